"""The trials of blocks. Their table also has `block`, `position` and the hidden `prior_b`."""

from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from hetevidence_gym.actions import NO_CHOICE
from hetevidence_gym.blocks.task import BlockTask
from hetevidence_gym.checks import InputError
from hetevidence_gym.evidence import Floats
from hetevidence_gym.experiments.trials.base import BaseTrials, as_any_trials
from hetevidence_gym.experiments.trials.table import Trials
from hetevidence_gym.protocol import Observation


class BlockTrials(BaseTrials[BlockTask]):
    """Block after block, each in its own order. One that was cut off has fewer trials."""

    needs: ClassVar[str] = "a BlockTask"

    @classmethod
    def read(cls, table: pd.DataFrame, task: BlockTask) -> Self:
        alone = Trials.read(table, task.trial)
        if "position" not in table:
            raise InputError(
                "the trial table has no column 'position', which counts within a block"
            )
        position, prior_b = (
            np.asarray(pd.to_numeric(table.get(name, np.full(len(table), np.nan)), "coerce"), float)
            for name in ("position", "prior_b")
        )
        follows = (np.diff(position, prepend=np.nan) == 1) & (np.roll(alone.target, 1) != NO_CHOICE)
        for row in np.flatnonzero(~((position == 1) | (follows & (position <= task.trials)))):
            raise InputError(
                f"row {table.index[row]}: position is '{table['position'].iloc[row]}'. It must "
                f"count from 1 to at most {task.trials}, and every trial but a block's last needs "
                "its target"
            )
        facts = {"position": position.astype(np.intp) - 1, "prior_b": prior_b}
        return cls(task, alone.target, alone.choice, alone.samples, alone.stimuli, facts=facts)

    @cached_property
    def alone(self) -> Trials:
        """With nothing known of their blocks."""
        return Trials(self.task.trial, self.target, self.choice, self.samples, self.stimuli)

    @property
    def prior_b(self) -> Floats:
        """The hidden one; NaN if it is unknown."""
        return np.where(self.facts["prior_b"] > 0, self.facts["prior_b"], np.nan)

    @property
    def ideal_prior_b(self) -> Floats:
        """What an ideal learner would make of the earlier targets of each trial's block."""
        return self.task.tracker().known(self.first_states)["ideal_prior_b"]

    def _observations(self) -> Observation:
        previous = np.where(self.position > 0, np.roll(self.target, 1), NO_CHOICE)
        shown = np.where(self.visits.step == 0, previous[self.visits.trial], NO_CHOICE)
        return self.task.with_target(self.alone._observations(), shown)

    def to_table(self, subject: Any, first_trial: Any = 1) -> pd.DataFrame:
        """A block is named by its first trial."""
        table = self.alone.to_table(subject, first_trial)
        return table.assign(
            block=table["trial"] - self.position,
            position=self.position + 1,
            prior_b=self.prior_b,
            ideal_prior_b=self.ideal_prior_b,
        )


def as_block_trials(table: pd.DataFrame | BlockTrials, task: BlockTask) -> BlockTrials:
    return as_any_trials(table, task, BlockTrials)
