"""The trials of blocks. Their table also has `block`, `position` and the hidden `prior_b`."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from hetevidence_gym.blocks.task import BlockTask
from hetevidence_gym.checks import InputError
from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.trials.base import BaseTrials
from hetevidence_gym.experiments.trials.table import Decisions, Trials, as_trials
from hetevidence_gym.task import NO_CHOICE


@dataclass(frozen=True)
class BlockTrials(BaseTrials[BlockTask]):
    """Block after block, each in its own order. One that was cut off has fewer trials."""

    position: Ints  # in its block, from 0
    prior_b: Floats  # the hidden one; NaN if it is unknown

    @cached_property
    def alone(self) -> Trials:
        """With nothing known of their blocks."""
        return Trials(self.task.trial, self.target, self.choice, self.samples, self.stimuli)

    @property
    def decisions(self) -> Decisions:
        return self.alone.decisions

    @cached_property
    def episode(self) -> Ints:
        return np.asarray(np.cumsum(self.position == 0) - 1)

    @cached_property
    def ideal_prior_b(self) -> Floats:
        """What an ideal learner would make of the earlier targets of each trial's block."""
        task, found = self.task, np.empty(len(self))
        beliefs = np.tile(task.first_belief, (self.episode.max(initial=0) + 1, 1))
        order = np.argsort(self.position, kind="stable")
        for rows in np.split(order, np.bincount(self.position).cumsum()[:-1]):
            block = self.episode[rows]
            found[rows] = task.prior_b_under(beliefs[block])
            beliefs[block] = task.next_belief(beliefs[block], self.target[rows])
        return found

    @property
    def previous_target(self) -> Ints:
        return np.where(self.position > 0, np.roll(self.target, 1), NO_CHOICE)

    def _pay_less_costs(self) -> Floats:
        return self.alone._pay_less_costs()

    def select(self, rows: Ints) -> Self:
        """`rows` must keep each block whole, or up to some trial."""
        own = super().select(rows)
        return replace(own, position=self.position[rows], prior_b=self.prior_b[rows])

    def to_table(self, subject: Any, first_trial: int = 1) -> pd.DataFrame:
        """A block is named by its first trial."""
        table = self.alone.to_table(subject, first_trial)
        return table.assign(
            block=table["trial"] - self.position,
            position=self.position + 1,
            prior_b=self.prior_b,
            ideal_prior_b=self.ideal_prior_b,
        )


def as_block_trials(table: pd.DataFrame | BlockTrials, task: BlockTask) -> BlockTrials:
    """Check a trial table against `task`. Errors name a row by its label in the table's index."""
    if not isinstance(table, pd.DataFrame | BlockTrials) or not isinstance(task, BlockTask):
        raise InputError("expected a trial table (a DataFrame) and then its BlockTask")
    if isinstance(table, BlockTrials):
        return table
    alone = as_trials(table, task.trial)
    if "position" not in table:
        raise InputError("the trial table has no column 'position', which counts within a block")
    position, prior_b = (
        pd.to_numeric(table.get(name, np.full(len(table), np.nan)), errors="coerce")
        for name in ("position", "prior_b")
    )
    position = np.asarray(position, float) - 1
    follows = (np.diff(position, prepend=np.nan) == 1) & (np.roll(alone.target, 1) != NO_CHOICE)
    if len(bad := np.flatnonzero(~((position == 0) | (follows & (position < task.trials))))):
        raise InputError(
            f"row {table.index[bad[0]]}: position is '{table['position'].iloc[bad[0]]}'. It must "
            f"count from 1 to at most {task.trials}, and every trial but a block's last needs its "
            "target"
        )
    arrays = alone.target, alone.choice, alone.samples, alone.stimuli
    return BlockTrials(task, *arrays, position.astype(np.intp), np.asarray(prior_b, float))
