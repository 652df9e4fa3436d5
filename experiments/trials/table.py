"""Between the trial table that users see and the arrays that analyses work on."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from hetevidence_gym.actions import NO_CHOICE
from hetevidence_gym.checks import InputError
from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.trials.base import (
    BaseTrials,
    Cells,
    as_any_trials,
    positions_within,
)
from hetevidence_gym.task import Task

COLUMNS = ("subject", "trial", "target", "stimuli", "samples", "choice")
START = "start_log10"
_LARGEST_START = 50
STOPS = ("free", "imposed")


@dataclass(frozen=True)
class Decisions:
    """One entry for each action taken, trial after trial."""

    trial: Ints
    step: Ints
    evidence_log10: Floats
    action: Ints
    free: NDArray[np.bool_]  # both to stop and to go on were open


@dataclass(frozen=True)
class Trials(BaseTrials[Task]):
    """`target` and `choice` are 0 for A, 1 for B and -1 for none."""

    ended_by_experimenter: NDArray[np.bool_] | None = None
    start_log10: Floats | None = None  # evidence given free before the first decision

    needs: ClassVar[str] = "a Task, with two choices, one source and independent trials"

    @classmethod
    def read(cls, table: pd.DataFrame, task: Task) -> Self:
        cells = Cells(table, task, ("stimuli", "samples", "choice"))
        stimuli = cells.stimuli(task.source.recognises)
        (target, choice, samples), imposed = cells.outcomes(), _imposed(table, cells)
        for row in np.flatnonzero((samples < task.min_samples) & (choice != NO_CHOICE)):
            least = f"the task's min_samples, {task.min_samples}"
            cells.refuse(row, f"samples is {samples[row]}, below {least}")
        return cls(task, target, choice, samples, stimuli, imposed, _head_start(table, task))

    @property
    def imposed(self) -> NDArray[np.bool_]:
        given = self.ended_by_experimenter
        return super().imposed if given is None else given

    @property
    def head_start(self) -> Floats:
        return super().head_start if self.start_log10 is None else self.start_log10

    @cached_property
    def weights_log10(self) -> Floats:
        """Strength x weight of each entry of `stimuli`."""
        strength = self.task.strength_at(positions_within(self.samples))
        return self.task.source.weight_log10(self.stimuli) * strength

    @cached_property
    def _paths(self) -> Floats:
        """The summed evidence of each trial after 0, 1, ... samples, end to end."""
        paths = np.zeros(len(self.stimuli) + len(self))
        running, advance = np.arange(len(self)), self.task.source.advance
        paths[self.starts + running] = self.head_start
        # Step by step: one cumulative sum over all trials would lose precision.
        for step in range(self.samples.max(initial=0)):
            running = running[self.samples[running] > step]
            at = self.starts[running] + step
            paths[at + running + 1] = advance(paths[at + running], self.stimuli[at], step)
        return paths

    @cached_property
    def _visited_states(self) -> Floats:
        """From the stimuli and any head start, which observations would round or leave out."""
        return np.column_stack([self.visits.step, self._paths])

    @property
    def evidence_before_log10(self) -> Floats:
        """What had been summed before each entry of `stimuli`."""
        return np.delete(self._paths, (self.samples + 1).cumsum() - 1)

    @property
    def final_evidence_log10(self) -> Floats:
        return self._paths[(self.samples + 1).cumsum() - 1]

    @cached_property
    def decisions(self) -> Decisions:
        trial, step, action, taken = self.visits
        free = self.task.is_free_at(step) & ~self.imposed[trial]
        return Decisions(trial[taken], step[taken], self._paths[taken], action[taken], free[taken])

    def select(self, rows: Ints) -> Self:
        return replace(
            super().select(rows),
            ended_by_experimenter=self.imposed[rows],
            start_log10=self.head_start[rows],
        )

    def to_table(self, subject: Any, first_trial: Any = 1) -> pd.DataFrame:
        table = super().to_table(subject, first_trial)
        return table.assign(**{START: self.head_start}) if self.head_start.any() else table


TrialTable: TypeAlias = pd.DataFrame | Trials


def as_trials(table: TrialTable, task: Task) -> Trials:
    return as_any_trials(table, task, Trials)


def _imposed(table: pd.DataFrame, cells: Cells) -> NDArray[np.bool_] | None:
    if "stopped" not in table:
        return None
    how = table["stopped"].astype("string").fillna("")
    is_ours = bool(how.isin(STOPS).any())  # a lab may use the name for something else
    for row in np.flatnonzero(~how.isin([*STOPS, ""]))[:is_ours]:
        cells.refuse(row, f"stopped is {how.iloc[row]!r}, but must be free or imposed")
    return (how == "imposed").to_numpy(bool)


def _head_start(table: pd.DataFrame, task: Task) -> Floats | None:
    if START not in table:
        return None
    start = pd.to_numeric(table[START], errors="coerce").to_numpy(float, na_value=np.nan)
    if len(bad := np.flatnonzero(~(np.abs(start) <= _LARGEST_START))):
        raise InputError(
            f"row {table.index[bad[0]]}: {START} is '{table[START].iloc[bad[0]]}', but must be a "
            f"number from -{_LARGEST_START} to {_LARGEST_START}; write 0 for none"
        )
    if start.any() and task.source.deadline is not None:
        raise InputError(f"{START} does not apply to evidence whose target is decided by a count")
    return np.asarray(start)
