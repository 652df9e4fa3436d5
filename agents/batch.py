"""A batch of whole episodes, and the advantage actor-critic objective over it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from hetevidence_gym.agents import kernels
from hetevidence_gym.evidence import Floats, Ints

NONE = -1


@dataclass(frozen=True)
class Outcomes:
    """An entry an episode, for logs and callbacks. No loss reads these."""

    returns: Floats  # as Monitor would give them: before any normalising
    lengths: Ints
    success: Floats  # NaN where the env does not say
    explored: NDArray[np.bool_]  # began with forced samples


@dataclass(frozen=True)
class Batch:
    """A *row* is one action in one episode, and a *node* is a history of observations.

    Rows are time-major: all first actions, then all second ones. Rows may share a node.
    """

    # A row a node, attached to the policy's parameters.
    logits: Tensor
    values: Tensor
    states: Tensor
    level_sizes: list[int]  # rows at each time step
    outcomes: Outcomes
    condition: Ints  # of each episode, if the env cues one; otherwise 0
    # The rest have one entry a row.
    episode: Ints
    node: Ints
    action: Ints
    chosen: NDArray[np.bool_]  # by the policy, not forced by an exploring start
    reward: Floats
    seconds: Floats | None  # if the env says how long its steps take
    # In a block no action changes a later trial, so credit stops at the end of each trial.
    next_row: Ints  # NONE at a trial's last action
    next_node: Ints  # NONE if that action ended the trial; a truncated one is bootstrapped

    @property
    def episodes(self) -> int:
        return self.level_sizes[0]

    @property
    def trials(self) -> int:
        """As many as the episodes, unless those are blocks."""
        return int(np.count_nonzero(self.next_row == NONE))


def row_budget(episodes: int) -> int:
    """Episodes still running past this many rows are cut short, which bounds a batch's memory."""
    return max(2**18, 32 * episodes)


class Losses(NamedTuple):
    """Each is summed over the steps that the policy chose, and averaged over trials."""

    policy: float
    value: float
    entropy: float
    barrier: float  # minus the actions' mean log chance; steep where one is all but ruled out


def advantages(
    batch: Batch, rewards: Floats, values: Floats, gamma: float, gae_lambda: float
) -> Floats:
    """Generalised advantage of each row, from `rewards` (rows,) and `values` (nodes,).

    With gamma = lambda = 1 it is the return from that row on, minus its value.
    """
    values = np.append(values, 0.0)  # index NONE reads this 0
    result = np.append(rewards + gamma * values[batch.next_node] - values[batch.node], 0.0)
    end = len(rewards)
    for size in reversed(batch.level_sizes):
        rows = slice(end - size, end)
        result[rows] += gamma * gae_lambda * result[batch.next_row[rows]]
        end -= size
    return result[:-1]


def backpropagate(
    batch: Batch, advantage: Floats, weights: Losses, activity_cost: float = 0.0
) -> Losses:
    """Adds the gradient of the losses, summed with `weights`. `advantage` has an entry a row.

    The cost of activity shapes the states alone. It is no reward, so it is no reason to stop.
    """
    logits = np.ascontiguousarray(batch.logits.detach().cpu().numpy(), np.float32)
    by_logits, (by_values, visits) = np.zeros_like(logits), np.zeros((2, len(logits)), np.float32)
    rows = batch.node, batch.action.astype(np.intp, copy=False), batch.chosen, advantage
    scaled = np.array(weights) / batch.trials
    totals = kernels.loss_gradients(logits, *rows, scaled, visits, by_logits, by_values)
    gradients = [(batch.logits, by_logits), (batch.values, by_values)]
    if activity_cost:
        states = batch.states.detach().cpu().numpy()
        scale = 2 * activity_cost / batch.trials / states.shape[1]
        gradients.append((batch.states, states * (visits[:, None] * scale)))
    wanted = [(out, torch.from_numpy(by).to(out)) for out, by in gradients if out.requires_grad]
    torch.autograd.backward([out for out, _ in wanted], [by for _, by in wanted])
    return Losses(*(each / batch.trials for each in totals))
