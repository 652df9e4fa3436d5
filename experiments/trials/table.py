"""Between the trial table that users see and the arrays that analyses work on."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hetevidence_gym.checks import InputError
from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.task import NO_CHOICE, SAMPLE, SAMPLE_CAP, Task

COLUMNS = ("subject", "trial", "target", "stimuli", "samples", "choice")
BLANK, START = "blank", "start_log10"
_LARGEST_START = 50
STOPS = ("free", "imposed")
_SIDES = np.array(["A", "B", ""])  # NO_CHOICE reads the last


def positions_within(lengths: Ints) -> Ints:
    """[2, 3] gives [0, 1, 0, 1, 2]."""
    return np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)


@dataclass(frozen=True)
class Decisions:
    """One entry for each action taken, trial after trial."""

    trial: Ints
    step: Ints
    evidence_log10: Floats
    action: Ints
    free: NDArray[np.bool_]  # both to stop and to go on were open


@dataclass(frozen=True)
class Trials:
    """`target` and `choice` are 0 for A, 1 for B and -1 for none."""

    task: Task
    target: Ints
    choice: Ints
    samples: Ints
    stimuli: Floats  # every sample of every trial, end to end; a blank is 0
    ended_by_experimenter: NDArray[np.bool_] | None = None
    start_log10: Floats | None = None  # evidence given free before the first decision

    def __len__(self) -> int:
        return len(self.samples)

    @cached_property
    def starts(self) -> Ints:
        """Where each trial begins in `stimuli`."""
        return self.samples.cumsum() - self.samples

    @property
    def imposed(self) -> NDArray[np.bool_]:
        given = self.ended_by_experimenter
        return np.zeros(len(self), bool) if given is None else given

    @property
    def head_start(self) -> Floats:
        return np.zeros(len(self)) if self.start_log10 is None else self.start_log10

    @property
    def timed_out(self) -> NDArray[np.bool_]:
        return np.asarray((self.choice == NO_CHOICE) & self.task.times_out_at(self.samples))

    @property
    def unfinished(self) -> NDArray[np.bool_]:
        """Cut off with no choice and no timeout. What came next was not observed."""
        return np.asarray((self.choice == NO_CHOICE) & ~self.timed_out)

    @property
    def correct(self) -> NDArray[np.bool_]:
        return np.asarray((self.choice == self.target) & (self.choice != NO_CHOICE))

    @property
    def returns(self) -> Floats:
        """What each trial earned; NaN if it was stopped by another, or its target is unknown."""
        paid = np.append(0, self.task.cost_at(np.arange(self.samples.max(initial=0))).cumsum())
        known = self.timed_out | ((self.target != NO_CHOICE) & (self.choice != NO_CHOICE))
        pay = self.task.payoffs[self.choice, self.target]
        return np.where(known & ~self.imposed, pay - paid[self.samples], np.nan)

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

    @property
    def evidence_before_log10(self) -> Floats:
        """What had been summed before each entry of `stimuli`."""
        return np.delete(self._paths, (self.samples + 1).cumsum() - 1)

    @property
    def final_evidence_log10(self) -> Floats:
        return self._paths[(self.samples + 1).cumsum() - 1]

    @cached_property
    def decisions(self) -> Decisions:
        ends = (self.samples + 1).cumsum() - 1
        action = np.full(len(self._paths), SAMPLE)
        action[ends] = np.where(self.choice == NO_CHOICE, SAMPLE, self.choice)
        taken = np.ones(len(action), bool)
        taken[ends[self.unfinished]] = False
        trial = np.repeat(np.arange(len(self)), self.samples + 1)
        step = positions_within(self.samples + 1)
        free = self.task.is_free_at(step) & ~self.imposed[trial]
        return Decisions(trial[taken], step[taken], self._paths[taken], action[taken], free[taken])

    def select(self, rows: Ints) -> "Trials":
        starts = self.starts[rows]
        samples = self.samples[rows]
        stimuli = self.stimuli[np.repeat(starts, samples) + positions_within(samples)]
        ends = self.target[rows], self.choice[rows]
        return Trials(self.task, *ends, samples, stimuli, self.imposed[rows], self.head_start[rows])

    def blocks(self, samples: int = 1_000_000) -> Iterator["Trials"]:
        """Runs of trials with about this many samples, to keep per-step arrays small."""
        block = (self.samples + 1).cumsum() // samples
        for rows in np.split(np.arange(len(self)), np.flatnonzero(np.diff(block)) + 1):
            yield self.select(rows)

    def to_table(self, subject: Any, first_trial: int = 1) -> pd.DataFrame:
        words = pc.cast(pa.array(self.stimuli.round(6)), pa.large_string())
        words = pc.if_else(self.task.shows_at(positions_within(self.samples)), words, BLANK)
        lists = pa.LargeListArray.from_arrays(np.append(0, self.samples.cumsum()), words)
        stimuli = pc.binary_join(lists, pa.scalar(" ", pa.large_string()))
        table = pd.DataFrame(
            {
                "subject": subject,
                "trial": np.arange(len(self)) + first_trial,
                "target": _SIDES[self.target],
                "stimuli": stimuli.to_pandas(),
                "samples": self.samples,
                "choice": _SIDES[self.choice],
            }
        )
        return table.assign(**{START: self.head_start}) if self.head_start.any() else table


TrialTable: TypeAlias = pd.DataFrame | Trials


def as_trials(table: TrialTable, task: Task) -> Trials:
    """Check a trial table against `task`. Errors name a row by its label in the table's index."""
    if not isinstance(table, pd.DataFrame | Trials) or not isinstance(task, Task):
        raise InputError("expected a trial table (a DataFrame) and then its Task")
    if isinstance(table, Trials):
        return table
    if missing := [name for name in ("stimuli", "samples", "choice") if name not in table]:
        raise InputError(f"the trial table has no column {missing[0]!r}")
    if table.empty:
        raise InputError("the trial table has no trials")

    def refuse(row: Any, problem: str) -> NoReturn:
        raise InputError(f"row {table.index[int(row)]}: {problem}")

    def sides(column: str) -> Ints:
        labels = table[column].astype("string").fillna("")
        codes = pd.Index(_SIDES).get_indexer(pd.Index(labels))
        for row in np.flatnonzero(codes < 0)[:1]:
            refuse(row, f"{column} is {labels.iloc[row]!r}, but must be A, B or empty")
        return np.where(codes == 2, NO_CHOICE, codes)

    counts = pd.to_numeric(table["samples"], errors="coerce").to_numpy(float, na_value=np.nan)
    most = task.deadline if task.times_out_at(SAMPLE_CAP) else SAMPLE_CAP
    for row in np.flatnonzero(~((counts >= 0) & (counts <= most) & (counts == counts.round())))[:1]:
        limit = f"the deadline, {most}" if most == task.deadline else f"{most:,}"
        value = table["samples"].iloc[row]
        refuse(row, f"samples is '{value}', but must be a whole number from 0 to {limit}")
    samples = counts.astype(np.intp)

    text = pc.utf8_trim_whitespace(pa.array(table["stimuli"].astype("string").fillna("")))
    lists = pc.utf8_split_whitespace(text)
    words = pc.list_value_length(lists).to_numpy().astype(np.intp)
    listed = np.where(pc.equal(text, "").to_numpy(zero_copy_only=False), 0, words)
    needed = np.minimum(samples, SAMPLE_CAP if task.deadline is None else task.deadline)
    for row in np.flatnonzero(listed < needed)[:1]:
        refuse(row, f"samples is {samples[row]}, but only {listed[row]} stimuli are listed")

    position = positions_within(samples)
    shown = task.shows_at(position)
    at = (np.repeat(words.cumsum() - words, samples) + position)[shown]
    codes, names = pd.factorize(pc.list_flatten(lists).take(at).to_pandas())
    values = pd.to_numeric(pd.Series(names), errors="coerce").to_numpy(float, na_value=np.nan)
    known, count = task.source.recognises(values), task.source.stimulus_count
    expected = f"one of this task's stimuli, 0 to {count - 1}" if count else "a number"
    for entry in np.flatnonzero(~known[codes])[:1]:
        row = np.repeat(np.arange(len(table)), samples)[shown][entry]
        refuse(row, f"unknown stimulus {names[codes[entry]]!r}; expected {expected}")
    stimuli = np.zeros(len(position))
    stimuli[shown] = values[codes]
    target = sides("target") if "target" in table else np.full(len(table), NO_CHOICE)
    choice, imposed = sides("choice"), None
    if "stopped" in table:
        how = table["stopped"].astype("string").fillna("")
        is_ours = bool(how.isin(STOPS).any())  # a lab may use the name for something else
        for row in np.flatnonzero(~how.isin([*STOPS, ""]))[:is_ours]:
            refuse(row, f"stopped is {how.iloc[row]!r}, but must be free or imposed")
        imposed = (how == "imposed").to_numpy(bool)
    for row in np.flatnonzero((samples < task.min_samples) & (choice != NO_CHOICE))[:1]:
        refuse(row, f"samples is {samples[row]}, below the task's min_samples, {task.min_samples}")
    return Trials(task, target, choice, samples, stimuli, imposed, _head_start(table, task))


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
