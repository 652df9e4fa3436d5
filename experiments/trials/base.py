"""What the trials of every kind of task share, as arrays and as a table."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Generic, NoReturn, Self, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hetevidence_gym.checks import InputError
from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.task import NO_CHOICE, SAMPLE_CAP
from hetevidence_gym.tasks import AnyTask

_Task = TypeVar("_Task", bound=AnyTask, covariant=True)


def positions_within(lengths: Ints) -> Ints:
    """[2, 3] gives [0, 1, 0, 1, 2]."""
    return np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)


class StimulusLog:
    """Takes the stimuli of trials that are played side by side, a step at a time."""

    def __init__(self) -> None:
        self._trials: list[Ints] = []
        self._stimuli: list[NDArray[Any]] = []

    def add(self, trials: Ints, stimuli: NDArray[Any]) -> None:
        self._trials.append(trials)
        self._stimuli.append(stimuli)

    def samples(self, trial_count: int) -> Ints:
        return np.bincount(np.concatenate(self._trials), minlength=trial_count)

    def in_order(self) -> Floats:
        """Trial after trial."""
        order = np.argsort(np.concatenate(self._trials), kind="stable")
        return np.concatenate(self._stimuli, dtype=float)[order]


@dataclass(frozen=True)
class BaseTrials(Generic[_Task]):
    """`target` and `choice` are numbered as the env has them, with -1 for none."""

    task: _Task
    target: Ints
    choice: Ints
    samples: Ints
    stimuli: Floats  # every sample of every trial, end to end; a blank is 0

    def __len__(self) -> int:
        return len(self.samples)

    @cached_property
    def starts(self) -> Ints:
        """Where each trial begins in `stimuli`."""
        return self.samples.cumsum() - self.samples

    @cached_property
    def episode(self) -> Ints:
        """The episode that each trial was in, from 0."""
        return np.arange(len(self))

    @property
    def imposed(self) -> NDArray[np.bool_]:
        """Ended by the experimenter."""
        return np.zeros(len(self), bool)

    @property
    def head_start(self) -> Floats:
        return np.zeros(len(self))

    @property
    def timed_out(self) -> NDArray[np.bool_]:
        return np.asarray((self.choice == NO_CHOICE) & self.task.times_out_at(self.samples))

    @property
    def unfinished(self) -> NDArray[np.bool_]:
        """Cut off with no choice and no timeout. What came next was not observed."""
        return np.asarray((self.choice == NO_CHOICE) & ~self.timed_out)

    @property
    def correct(self) -> NDArray[np.bool_]:
        return np.asarray(self.task.is_right(self.choice, self.target))

    @property
    def returns(self) -> Floats:
        """What each trial earned; NaN if it was stopped by another, or its target is unknown."""
        known = self.timed_out | ((self.target != NO_CHOICE) & (self.choice != NO_CHOICE))
        return np.where(known & ~self.imposed, self._pay_less_costs(), np.nan)

    def _pay_less_costs(self) -> Floats:
        raise NotImplementedError

    def _actions(self, sampling: Any) -> tuple[Ints, Ints, Ints, NDArray[np.bool_]]:
        """Trial, step and action for each state that a trial was in, and whether it acted there.

        `sampling` is the action of each entry of `stimuli`. A timeout counts as the first source's.
        """
        ends = (self.samples + 1).cumsum() - 1
        last = np.where(self.choice == NO_CHOICE, self.task.actions.first_source, self.choice)
        is_last = np.zeros(len(self.stimuli) + len(self), bool)
        is_last[ends] = True
        action = np.empty(len(is_last), np.intp)
        action[ends], action[~is_last] = last, sampling
        trial = np.repeat(np.arange(len(self)), self.samples + 1)
        acted = ~(is_last & self.unfinished[trial])
        return trial, positions_within(self.samples + 1), action, acted

    def select(self, rows: Ints) -> Self:
        samples = self.samples[rows]
        stimuli = self.stimuli[np.repeat(self.starts[rows], samples) + positions_within(samples)]
        target, choice = self.target[rows], self.choice[rows]
        return replace(self, target=target, choice=choice, samples=samples, stimuli=stimuli)

    def finished(self) -> Self:
        """Without the `unfinished` trials."""
        return self.select(np.flatnonzero(~self.unfinished)) if self.unfinished.any() else self

    def chunks(self, samples: int = 1_000_000) -> Iterator[Self]:
        """Runs of whole episodes with about this many samples, to keep per-step arrays small."""
        block = (np.bincount(self.episode, self.samples + 1).cumsum() // samples)[self.episode]
        for rows in np.split(np.arange(len(self)), np.flatnonzero(np.diff(block)) + 1):
            yield self.select(rows)

    def to_table(self, subject: Any, first_trial: int = 1) -> pd.DataFrame:
        raise NotImplementedError

    def _table(
        self, subject: Any, first_trial: int, targets: Sequence[str], **words: Any
    ) -> pd.DataFrame:
        """Each of `words` has an entry a sample, and becomes a column with a list a trial."""
        columns = {
            "subject": subject,
            "trial": np.arange(len(self)) + first_trial,
            "target": _named(self.target, targets),
        }
        for name, each in words.items():
            lists = pa.LargeListArray.from_arrays(np.append(0, self.samples.cumsum()), each)
            columns[name] = pc.binary_join(lists, pa.scalar(" ", pa.large_string())).to_pandas()
        choices = _named(self.choice, self.task.actions.choices)
        return pd.DataFrame(columns | {"samples": self.samples, "choice": choices})


def _named(numbers: Ints, names: Sequence[str]) -> Any:
    return np.array([*names, ""])[numbers]  # NO_CHOICE reads the last


class Cells:
    """Reads a trial table's columns. Errors name a row by its label in the table's index."""

    def __init__(self, table: pd.DataFrame, task: AnyTask, needed: Sequence[str]) -> None:
        if missing := [name for name in needed if name not in table]:
            raise InputError(f"the trial table has no column {missing[0]!r}")
        if table.empty:
            raise InputError("the trial table has no trials")
        self._table, self._task = table, task
        self.samples = self._samples()
        self.shown = task.shows_at(positions_within(self.samples))

    def refuse(self, row: Any, problem: str) -> NoReturn:
        raise InputError(f"row {self._table.index[int(row)]}: {problem}")

    def refuse_sample(self, entry: Any, problem: str) -> NoReturn:
        """`entry` counts the samples that were shown."""
        self.refuse(
            np.repeat(np.arange(len(self._table)), self.samples)[self.shown][entry], problem
        )

    def _samples(self) -> Ints:
        task, column = self._task, self._table["samples"]
        counts = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
        most = task.deadline if task.times_out_at(SAMPLE_CAP) else SAMPLE_CAP
        fits = (counts >= 0) & (counts <= most) & (counts == counts.round())
        if len(bad := np.flatnonzero(~fits)):
            limit = f"the deadline, {most}" if most == task.deadline else f"{most:,}"
            self.refuse(
                bad[0],
                f"samples is '{column.iloc[bad[0]]}', but must be a whole number from 0 to {limit}",
            )
        return np.asarray(counts.astype(np.intp))

    def numbered(self, column: str, names: Sequence[str]) -> Ints:
        """Each cell's position in `names`; -1 where it is empty, or there is no such column."""
        if column not in self._table:
            return np.full(len(self._table), NO_CHOICE)
        labels = self._table[column].astype("string").fillna("")
        codes = pd.Index([*names, ""]).get_indexer(pd.Index(labels))
        if len(bad := np.flatnonzero(codes < 0)):
            known = ", ".join(names if len(names) <= 12 else [*names[:12], "…"])
            self.refuse(
                bad[0], f"{column} is {labels.iloc[bad[0]]!r}, but must be {known} or empty"
            )
        return np.where(codes == len(names), NO_CHOICE, codes)

    def words(self, column: str) -> tuple[Ints, pd.Index]:
        """For each sample that was shown, the position of its word among the distinct ones."""
        samples, deadline = self.samples, self._task.deadline
        text = pc.utf8_trim_whitespace(pa.array(self._table[column].astype("string").fillna("")))
        lists = pc.utf8_split_whitespace(text)
        words = pc.list_value_length(lists).to_numpy().astype(np.intp)
        listed = np.where(pc.equal(text, "").to_numpy(zero_copy_only=False), 0, words)
        needed = np.minimum(samples, SAMPLE_CAP if deadline is None else deadline)
        if len(bad := np.flatnonzero(listed < needed)):
            row = bad[0]
            self.refuse(
                row, f"samples is {samples[row]}, but only {listed[row]} {column} are listed"
            )
        at = (np.repeat(words.cumsum() - words, samples) + positions_within(samples))[self.shown]
        return pd.factorize(pc.list_flatten(lists).take(at).to_pandas())


def numbers_in(words: pd.Index) -> Floats:
    return pd.to_numeric(pd.Series(words), errors="coerce").to_numpy(float, na_value=np.nan)
