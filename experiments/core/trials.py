"""What the trials of every kind of task share, as arrays and as a table."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Generic, NamedTuple, NoReturn, Self, TypeVar

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hetevidence_gym.actions import NO_CHOICE, SAMPLE_CAP
from hetevidence_gym.checks import InputError
from hetevidence_gym.evidence import Bools, Floats, Ints
from hetevidence_gym.protocol import AnyTask, Observation

BLANK = "blank"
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


class Visits(NamedTuple):
    """An entry for each state that a trial was in, trial after trial."""

    trial: Ints
    step: Ints
    action: Ints  # a timeout counts as the first source's
    acted: Bools  # false only in the last state of a trial that was cut off


@dataclass(frozen=True)
class BaseTrials(Generic[_Task]):
    """`target` and `choice` are numbered as the env has them, with -1 for none.

    A kind of task needs a subclass only if its table, or what it shows, has more than these.
    """

    task: _Task
    target: Ints
    choice: Ints
    samples: Ints
    stimuli: Floats  # every sample of every trial, end to end; a blank is 0
    # An entry a trial: its `position` in its episode, and what else the env's info said of it.
    facts: Mapping[str, NDArray[Any]] = field(default_factory=dict, kw_only=True)

    needs: ClassVar[str] = "a task"  # for the message, if an analysis gets another kind

    @classmethod
    def read(cls, table: pd.DataFrame, task: Any) -> Self:
        """Check a trial table against `task`. Errors name a row by its label in the index."""
        cells = Cells(table, task, ("stimuli", "samples", "choice"))
        count = task.dynamics().stimulus_count
        stimuli = cells.stimuli(lambda x: np.isin(x, range(count)) if count else np.isfinite(x))
        return cls(task, *cells.outcomes(), stimuli)

    def __len__(self) -> int:
        return len(self.samples)

    @property
    def parts(self) -> list[tuple[Ints, "BaseTrials"]]:
        """The rows of each condition that the task draws from, and their trials under its task."""
        return [(np.arange(len(self)), self)]

    @cached_property
    def starts(self) -> Ints:
        """Where each trial begins in `stimuli`."""
        return self.samples.cumsum() - self.samples

    @property
    def owners(self) -> Ints:
        """The trial of each sample."""
        return np.repeat(np.arange(len(self)), self.samples)

    @cached_property
    def sources(self) -> Ints:
        """Of each sample."""
        return self.task.source_for(self.stimuli)

    @property
    def position(self) -> Ints:
        return self.facts.get("position", np.zeros(len(self), np.intp))

    @cached_property
    def episode(self) -> Ints:
        """The episode that each trial was in, from 0."""
        return np.asarray(np.cumsum(self.position == 0) - 1)

    @property
    def imposed(self) -> Bools:
        """Ended by the experimenter."""
        return np.zeros(len(self), bool)

    @property
    def head_start(self) -> Floats:
        return np.zeros(len(self))

    @property
    def timed_out(self) -> Bools:
        return np.asarray((self.choice == NO_CHOICE) & self.task.times_out_at(self.samples))

    @property
    def unfinished(self) -> Bools:
        """Cut off with no choice and no timeout. What came next was not observed."""
        return np.asarray((self.choice == NO_CHOICE) & ~self.timed_out)

    @property
    def correct(self) -> Bools:
        return np.asarray(self.task.is_right(self.choice, self.target))

    @property
    def pay(self) -> Floats:
        """For each trial's last action."""
        return self.task.pay_for(self.choice, self.target, self.samples)

    @property
    def costs(self) -> Floats:
        """Of each sample."""
        return self.task.cost_of(positions_within(self.samples), self.stimuli)

    @property
    def returns(self) -> Floats:
        """What each trial earned; NaN if it was stopped by another, or its target is unknown."""
        known = self.timed_out | ((self.target != NO_CHOICE) & (self.choice != NO_CHOICE))
        earned = self.pay - np.bincount(self.owners, self.costs, len(self))
        return np.where(known & ~self.imposed, earned, np.nan)

    def by_visit(self, of_samples: Any, of_trials: Any) -> NDArray[Any]:
        """Each trial's entries of the first, and then its entry of the second."""
        return np.insert(of_samples, self.samples.cumsum(), of_trials)

    @cached_property
    def visits(self) -> Visits:
        first_source = self.task.actions.first_source
        last = np.where(self.choice == NO_CHOICE, first_source, self.choice)
        return Visits(
            np.repeat(np.arange(len(self)), self.samples + 1),
            positions_within(self.samples + 1),
            self.by_visit(first_source + self.sources, last),
            self.by_visit(np.ones(len(self.stimuli), bool), ~self.unfinished),
        )

    @cached_property
    def decisions(self) -> Any:
        """The visits at which an action was taken."""
        return Visits._make(each[self.visits.acted] for each in self.visits)

    def _observations(self) -> Observation:
        """At each visit."""
        latest, step = np.insert(self.stimuli, self.starts, 0), self.visits.step
        return self.task.observe(latest, (step > 0) & self.task.shows_at(step - 1))

    @property
    def observations(self) -> Observation:
        """What the env showed before each decision."""
        return self._observations()[self.visits.acted]

    @cached_property
    def _visited_states(self) -> Floats:
        tracker, seen = self.task.tracker(), self._observations()
        lengths = np.bincount(self.episode, self.samples + 1).astype(np.intp)
        rows = lengths.cumsum() - lengths
        state = tracker.initial(seen[rows])
        states = np.empty((len(seen), state.shape[1]))
        states[rows] = state
        for step in range(1, lengths.max(initial=0)):
            rows, lengths = rows[lengths > step] + 1, lengths[lengths > step]
            states[rows] = tracker.advance(states[rows - 1], seen[rows])
        return states

    @property
    def states(self) -> Floats:
        """The ideal observer's, at each decision."""
        return self._visited_states[self.visits.acted]

    @property
    def first_states(self) -> Floats:
        """The same as each trial began."""
        return self._visited_states[self.starts + np.arange(len(self))]

    def select(self, rows: Ints) -> Self:
        """`rows` must keep each episode whole, or up to some trial."""
        samples = self.samples[rows]
        return replace(
            self,
            target=self.target[rows],
            choice=self.choice[rows],
            samples=samples,
            stimuli=self.stimuli[np.repeat(self.starts[rows], samples) + positions_within(samples)],
            facts={name: each[rows] for name, each in self.facts.items()},
        )

    def finished(self) -> Self:
        """Without the `unfinished` trials."""
        return self.select(np.flatnonzero(~self.unfinished)) if self.unfinished.any() else self

    def chunks(self, samples: int = 1_000_000) -> Iterator[Self]:
        """Runs of whole episodes with about this many samples, to keep per-step arrays small."""
        block = (np.bincount(self.episode, self.samples + 1).cumsum() // samples)[self.episode]
        runs = np.split(np.arange(len(self)), np.flatnonzero(np.diff(block)) + 1)
        yield from map(self.select, runs) if len(runs) > 1 else [self]

    def to_table(self, subject: Any, first_trial: Any = 1) -> pd.DataFrame:
        words = pc.cast(pa.array(self.stimuli.round(6)), pa.large_string())
        words = pc.if_else(self.task.shows_at(positions_within(self.samples)), words, BLANK)
        return self._table(subject, first_trial, stimuli=words)

    def _table(self, subject: Any, first_trial: Any, **words: Any) -> pd.DataFrame:
        """Each of `words` has an entry a sample, and becomes a column with a list a trial."""
        columns = {
            "subject": subject,
            "trial": np.arange(len(self)) + first_trial,
            "target": _named(self.target, self.task.target_names),
        }
        for name, each in words.items():
            lists = pa.LargeListArray.from_arrays(np.append(0, self.samples.cumsum()), each)
            columns[name] = pc.binary_join(lists, pa.scalar(" ", pa.large_string())).to_pandas()
        choices = _named(self.choice, self.task.actions.choices)
        return pd.DataFrame(columns | {"samples": self.samples, "choice": choices})


def trials_of(task: AnyTask, *arrays: Any, facts: Mapping[str, Any]) -> BaseTrials:
    """From each trial's target, choice and samples, and all their stimuli end to end."""
    return task.kind.part("trials")(task, *arrays, facts=facts)


def as_any_trials(table: Any, task: Any, only: type[BaseTrials] = BaseTrials) -> Any:
    """Returns a trial table as the arrays of its task's kind, which must be a kind of `only`."""
    if not isinstance(table, pd.DataFrame | BaseTrials) or not isinstance(task, AnyTask):
        raise InputError("expected a trial table (a DataFrame) and then its Task")
    if not issubclass(own := task.kind.part("trials"), only):
        raise InputError(f"this needs {only.needs}; got one of the kind {task.kind.name}")
    return table if isinstance(table, BaseTrials) else own.read(table, task)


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

    def outcomes(self) -> tuple[Ints, Ints, Ints]:
        """Each trial's target, choice and samples."""
        target = self.numbered("target", self._task.target_names)
        return target, self.numbered("choice", self._task.actions.choices), self.samples

    def stimuli(self, recognises: Callable[[Floats], Bools]) -> Floats:
        codes, names = self.words("stimuli")
        values, count = numbers_in(names), self._task.stimuli_per_source
        for entry in np.flatnonzero(~recognises(values)[codes]):
            expected = f"one of this task's stimuli, 0 to {count - 1}" if count else "a number"
            self.refuse_sample(
                entry, f"unknown stimulus {names[codes[entry]]!r}; expected {expected}"
            )
        stimuli = np.zeros(self.samples.sum())
        stimuli[self.shown] = values[codes]
        return stimuli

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
