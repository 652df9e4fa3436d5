"""The trials of an active task. Their table has one more column, `sources`."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from hetevidence_gym.actions import NO_CHOICE
from hetevidence_gym.active.task import ActiveTask
from hetevidence_gym.evidence import Bools, Ints
from hetevidence_gym.experiments.trials.base import BaseTrials, Cells, as_any_trials, numbers_in
from hetevidence_gym.normative.active.states import States, StateSpace

SOURCES = "sources"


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
        fields = trial, step, state, action, previous, step >= self.task.given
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
