"""Whole episodes, packed with no padding."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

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
