"""What each kind of task adds to the trial table, and to its arrays."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from hetevidence_gym.actions import NO_CHOICE
from hetevidence_gym.active.task import ActiveTask
from hetevidence_gym.blocks.task import BlockTask
from hetevidence_gym.checks import InputError
from hetevidence_gym.cues import Cues
from hetevidence_gym.evidence import Bools, Floats, Ints
from hetevidence_gym.experiments.core.trials import (
    BaseTrials,
    Cells,
    as_any_trials,
    numbers_in,
    positions_within,
    trials_of,
)
from hetevidence_gym.normative.active.states import States, StateSpace
from hetevidence_gym.protocol import Observation
from hetevidence_gym.task import Task

COLUMNS = ("subject", "trial", "target", "stimuli", "samples", "choice")
START = "start_log10"
_LARGEST_START = 50
STOPS = ("free", "imposed")
SOURCES = "sources"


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


class ActiveDecisions(NamedTuple):
    """One entry for each action taken, trial after trial."""

    trial: Ints
    step: Ints
    state: Ints  # its index, among those of its step
    action: Ints
    previous: Ints  # the action before, or -1
    is_own: Bools  # and not the experimenter's


@dataclass(frozen=True)
class ActiveTrials(BaseTrials[ActiveTask]):
    """`target` is the hidden state, and `stimuli` holds the numbers of outcomes."""

    needs: ClassVar[str] = "an ActiveTask"

    @classmethod
    def read(cls, table: pd.DataFrame, task: ActiveTask) -> Self:
        """With one source, `sources` may be left out."""
        names = task.actions.sources
        has_sources = SOURCES in table or len(names) > 1
        cells = Cells(table, task, [SOURCES] * has_sources + ["stimuli", "samples", "choice"])
        source = np.zeros(cells.samples.sum(), np.intp)
        if has_sources:
            codes, words = cells.words(SOURCES)
            source = pd.Index(names).get_indexer(words)[codes]
            if len(bad := np.flatnonzero(source < 0)):
                word = words[codes[bad[0]]]
                cells.refuse_sample(bad[0], f"unknown source {word!r}; expected {', '.join(names)}")
        codes, words = cells.words("stimuli")
        outcomes = task.outcome_of(source, numbers_in(words)[codes])
        if len(bad := np.flatnonzero(outcomes < 0)):
            own = source[bad[0]]
            shows = np.flatnonzero(task.chances[:, task.source_of == own].any(axis=0))
            cells.refuse_sample(
                bad[0],
                f"the source {names[own]} cannot show the stimulus {words[codes[bad[0]]]!r}; "
                f"it shows {', '.join(map(str, shows))}",
            )
        trials = cls(task, *cells.outcomes(), outcomes.astype(float))
        _require_possible(trials, cells)
        return trials

    @cached_property
    def outcomes(self) -> Ints:
        return self.stimuli.astype(np.intp)

    @property
    def final_counts(self) -> Ints:
        """(trials, outcomes)."""
        shape = len(self), len(self.task.source_of)
        cells = self.owners * shape[1] + self.outcomes
        return np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)

    @cached_property
    def space(self) -> StateSpace:
        return StateSpace(self.task)

    @cached_property
    def decisions(self) -> ActiveDecisions:
        trial, step, action, acted = self.visits
        _, state = self.space.places_of(self._visited_states)
        previous = np.where(step > 0, np.roll(action, 1), -1)
        fields: tuple[Any, ...] = trial, step, state, action, previous, step >= self.task.given
        return ActiveDecisions(*(each[acted] for each in fields))

    def at_decisions(self, of: Callable[[States], Any]) -> Any:
        """What `of` gives for the state of each decision. It is asked once about each state."""
        decisions = self.decisions
        example = of(self.space.states(0))
        found = np.empty((len(decisions.step), *example.shape[1:]), example.dtype)
        for step in np.unique(decisions.step).tolist():
            rows = decisions.step == step
            distinct, which = np.unique(decisions.state[rows], return_inverse=True)
            found[rows] = np.concatenate([*map(of, self.space.in_parts(step, distinct))])[which]
        return found

    def to_table(self, subject: Any, first_trial: Any = 1) -> pd.DataFrame:
        task = self.task
        sources = pa.array(task.actions.sources, pa.large_string()).take(self.sources)
        stimuli = pc.cast(self.outcomes - task.first_outcome[self.sources], pa.large_string())
        return self._table(subject, first_trial, sources=sources, stimuli=stimuli)


def as_active_trials(table: pd.DataFrame | ActiveTrials, task: ActiveTask) -> ActiveTrials:
    return as_any_trials(table, task, ActiveTrials)


def _require_possible(trials: ActiveTrials, cells: Cells) -> None:
    task = trials.task
    counts = trials.final_counts
    for row, source in np.argwhere(task.looks_in(counts) > task.uses):
        cells.refuse(row, task.used_too_often(source))
    for row in np.flatnonzero((trials.samples < task.given) & (trials.choice != NO_CHOICE)):
        cells.refuse(row, f"samples is {trials.samples[row]}, but the task gives {task.given}")
    distinct, which = np.unique(counts > 0, axis=0, return_inverse=True)
    if len(bad := np.flatnonzero(~task.can_happen(distinct)[which.ravel()])):
        cells.refuse(bad[0], "no hidden state of this task could show all these stimuli")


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


class CuedTrials(BaseTrials[Cues]):
    @classmethod
    def read(cls, table: pd.DataFrame, task: Cues) -> Self:
        cells = Cells(table, task, ["condition"])
        condition = cells.numbered("condition", list(task.conditions))
        for row in np.flatnonzero(condition < 0):
            cells.refuse(row, "condition is empty")
        tasks = list(task.conditions.values())
        parts = [as_any_trials(table[condition == n], tasks[n]) for n in np.unique(condition)]
        order = np.argsort(condition, kind="stable")
        names = "target", "choice", "samples", "stimuli"
        arrays = (np.concatenate([getattr(part, name) for part in parts]) for name in names)
        facts = {key: np.concatenate([part.facts[key] for part in parts]) for key in parts[0].facts}
        by_condition = cls(task, *arrays, facts=facts | {"condition": condition[order]})
        return by_condition.select(np.argsort(order))

    @cached_property
    def parts(self) -> list[tuple[Ints, BaseTrials]]:
        tasks, found = list(self.task.conditions.values()), []
        for number in np.unique(self.facts["condition"]):
            own = self.select(rows := np.flatnonzero(self.facts["condition"] == number))
            arrays = own.target, own.choice, own.samples, own.stimuli
            found.append((rows, trials_of(tasks[number], *arrays, facts=own.facts)))
        return found

    def _gathered(self, of: Callable[[Any], Any], entries: Any = 1) -> Any:
        """What `of` gives for each part, with so many `entries` a trial, in the trials' order."""
        condition = np.repeat(self.facts["condition"], entries)
        values = np.concatenate([of(part) for _, part in self.parts])
        return values[np.argsort(np.argsort(condition, kind="stable"))]

    @property
    def timed_out(self) -> Bools:
        return self._gathered(lambda part: part.timed_out)

    @property
    def correct(self) -> Bools:
        return self._gathered(lambda part: part.correct)

    @property
    def pay(self) -> Floats:
        return self._gathered(lambda part: part.pay)

    @property
    def costs(self) -> Floats:
        return self._gathered(lambda part: part.costs, self.samples)

    @cached_property
    def sources(self) -> Ints:
        return self._gathered(lambda part: part.sources, self.samples)

    def _observations(self) -> Observation:
        own = self._gathered(lambda part: part._observations(), self.samples + 1)
        return self.task.with_cue(own, self.facts["condition"][self.visits.trial])

    @cached_property
    def _visited_states(self) -> Floats:
        own = self._gathered(lambda part: part._visited_states, self.samples + 1)
        return np.column_stack([own, self.facts["condition"][self.visits.trial]])

    def to_table(self, subject: Any, first_trial: Any = 1) -> pd.DataFrame:
        tables = [
            part.to_table(subject, first_trial + rows - np.arange(len(rows))).set_axis(rows)
            for rows, part in self.parts
        ]
        names = np.array(list(self.task.conditions))[self.facts["condition"]]
        return pd.concat(tables).sort_index().assign(condition=names)
