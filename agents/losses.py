"""The advantage actor-critic objective, as pure functions."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hetevidence_gym.agents.batch import Batch
from hetevidence_gym.evidence import Floats


class Losses(NamedTuple):
    """Each is summed over an episode's steps and averaged over episodes."""

    policy: Tensor
    value: Tensor
    entropy: Tensor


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


def actor_critic_losses(batch: Batch, logits: Tensor, values: Tensor, advantage: Floats) -> Losses:
    """From `logits` (nodes, actions), `values` (nodes,) and `advantage` (rows,).

    Rows that share a node are summed first, so that torch sees each node once.
    """
    nodes, actions = logits.shape

    def tensor(array: Floats) -> Tensor:
        return torch.as_tensor(array / batch.episodes, dtype=logits.dtype, device=logits.device)

    by_action = np.bincount(batch.action * nodes + batch.node, advantage, actions * nodes)
    credit = tensor(by_action.reshape(actions, nodes).astype(float))
    visits = tensor(np.bincount(batch.node, minlength=nodes).astype(float))
    log_probabilities = logits.T.contiguous().log_softmax(dim=0)
    # A row's target is its value plus its advantage, held fixed. `moved` is 0 but has a gradient.
    moved = values - values.detach()
    squared_error = float(advantage @ advantage) / batch.episodes - 2 * credit.sum(dim=0) @ moved
    return Losses(
        policy=-(credit * log_probabilities).sum(),
        value=squared_error,
        entropy=-(log_probabilities.exp() * log_probabilities).sum(dim=0) @ visits,
    )
