"""The advantage actor-critic objective, as pure functions."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hetevidence_gym.agents.batch import Batch
from hetevidence_gym.evidence import Floats


class Losses(NamedTuple):
    """Each is summed over the steps that the policy chose, and averaged over episodes."""

    policy: Tensor
    value: Tensor
    entropy: Tensor
    barrier: Tensor  # minus the actions' mean log chance; steep where one is all but ruled out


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


def actor_critic_losses(batch: Batch, advantage: Floats) -> Losses:
    """`advantage` has an entry a row."""
    logits, values = batch.logits, batch.values
    node, action, chosen_advantage = (
        torch.as_tensor(each[batch.chosen], device=logits.device)
        for each in (batch.node, batch.action, advantage)
    )
    chosen_advantage = chosen_advantage.to(logits.dtype)
    # Actions come first because torch's softmax is slow along a short last axis.
    log_policy = logits.T.contiguous().log_softmax(dim=0)
    log_chance = log_policy.ravel().index_select(0, action * len(logits) + node)
    entropy = -(log_policy.exp() * log_policy).sum(dim=0).index_select(0, node)
    value = values.index_select(0, node)
    target = value.detach() + chosen_advantage
    return Losses(
        policy=-(log_chance * chosen_advantage).sum() / batch.episodes,
        value=((target - value) ** 2).sum() / batch.episodes,
        entropy=entropy.sum() / batch.episodes,
        barrier=-log_policy.mean(dim=0).index_select(0, node).sum() / batch.episodes,
    )
