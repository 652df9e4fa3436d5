"""The states of an active task, numbered so that no table of them has to be searched.

Given the hidden state, samples are independent, so how often each outcome was seen says all that a
history does. Outcomes whose chances are proportional across the hidden states say the same thing,
and count as one *kind* unless one of their sources can be used up.
A *state* is a count for each kind, and the counts sum to the step.

With K kinds, let s_j be the sum of the first j counts. A state's *key* is the sum over j < K of
C(s_j + j - 1, j), which is the combinatorial number system. It does not depend on the last count,
so the keys of a step run from 0. A state's *index* is its key or, if sources can be used up, the
rank of its key among those that a trial can reach.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from hetevidence_gym.active.task import ActiveTask
from hetevidence_gym.checks import InputError
from hetevidence_gym.evidence import Bools, Floats, Ints

MAX_STATES = 5_000_000
# A wide task gets fewer states. Its width is its hidden states, outcomes and actions, summed.
_MOST_ACTION_VALUES, _MOST_WORK = 50_000_000, 1_000_000_000
_NUMBERS_AT_ONCE = 2_000_000


class StateSpace:
    """Making one only counts the states. It refuses if they pass the lowest of the limits.

    Args:
        limits: Any beside the solver's own, by what they are called.
    """

    def __init__(self, task: ActiveTask, limits: Mapping[str, int] = {}) -> None:
        self.task = task
        possible = task.chances * (task.hidden_priors > 0)[:, None]
        totals = possible.sum(axis=0)
        shown = np.flatnonzero(totals)
        owner = np.where(np.isin(task.source_of, task.limited), task.source_of, -1)
        shapes = np.vstack([owner[shown], (possible[:, shown] / totals[shown]).round(12)])
        _, first, kind = np.unique(shapes, axis=1, return_index=True, return_inverse=True)
        self.kinds, self.examples = len(first), shown[first]  # an outcome of each kind
        self.kind_of = np.zeros(len(totals), np.intp)  # of each outcome; 0 if it is never shown
        self.kind_of[shown] = kind.ravel()
        # (kinds, sources): whether that kind spends a use of that source.
        self.spends = owner[self.examples, None] == np.arange(len(task.sources))
        self._width = len(task.pay) + len(totals) + task.actions.count
        own = min(MAX_STATES, _MOST_ACTION_VALUES // task.actions.count, _MOST_WORK // self._width)
        self._sizes = self._counted()
        self._require_at_most({"the solver's limit for this task": own, **limits})
        self.count = int(self._sizes.sum())
        sums, places = np.ogrid[: task.deadline + 2, 1 : self.kinds]
        self._terms = np.vectorize(math.comb, [np.int64])(sums + places - 1, places)

    def _counted(self) -> Floats:
        """The states of each step. Each limited source, and all the others, add their own ways."""
        task, sizes = self.task, np.ones(1)
        groups = [(self.spends[:, each].sum(), task.uses[each]) for each in task.limited]
        for kinds, most in [*groups, (self.kinds - self.spends.sum(), task.deadline)]:
            ways = [float(math.comb(n + kinds - 1, n)) for n in range(most + 1)] if kinds else [1]
            sizes = np.convolve(sizes, ways)[: task.deadline + 1]
        return sizes

    def _require_at_most(self, limits: Mapping[str, int]) -> None:
        whose, deadline = min(limits, key=limits.__getitem__), self.task.deadline
        counts, steps = self._sizes.cumsum(), range(deadline + 1)
        has_key = [math.comb(step + self.kinds, self.kinds - 1) < 2**63 for step in steps]
        if (fits := (counts <= limits[whose]) & has_key).all():
            return
        count = f"{counts[-1]:,.0f}" if counts[-1] < 1e15 else f"about {counts[-1]:.0e}"
        problem = f"{count} states, and {whose} is {limits[whose]:,}"
        if counts[-1] <= limits[whose]:
            problem = "more combinations than the solver can number"
        raise InputError(
            f"{self.kinds} different stimuli and a deadline of {deadline} make {problem}. A "
            f"deadline of {max(fits.sum() - 1, 0)} would fit"
        )

    def size(self, step: int) -> int:
        return int(self._sizes[step])

    @cached_property
    def _keys(self) -> list[Ints]:
        """Of each step's states, in order. Only a task with limited sources needs them."""
        keys = [np.zeros(1, np.int64)]
        for step in range(self.task.deadline):
            parts = (States(self, step, None, each) for each in self._split(keys[-1]))
            keys.append(np.unique(np.concatenate([each.keys_reached() for each in parts])))
        return keys

    def key_at(self, step: int, index: Ints) -> Ints:
        return self._keys[step][index] if len(self.task.limited) else index

    def index_at(self, step: int, key: Ints) -> Ints:
        """A key that cannot be reached gets some other state's index."""
        if not len(self.task.limited):
            return key
        return np.asarray(self._keys[step][:-1].searchsorted(key))

    def places_of(self, tracked: Floats) -> tuple[Ints, Ints]:
        """The step and the index of each of the tracker's states."""
        by_kind = (tracked[:, 1:] @ np.eye(self.kinds)[self.kind_of]).astype(np.intp)
        sums, steps = by_kind.cumsum(axis=-1)[:, :-1], tracked[:, 0].astype(np.intp)
        index = self._terms[sums, np.arange(self.kinds - 1)].sum(axis=-1)
        for step in np.unique(steps).tolist() if len(self.task.limited) else ():
            index[steps == step] = self.index_at(step, index[steps == step])
        return steps, index

    def _split(self, rows: Ints) -> Iterator[Ints]:
        part = max(_NUMBERS_AT_ONCE // self._width, 1)
        return (rows[first : first + part] for first in range(0, len(rows), part))

    def states(self, step: int, index: Ints | None = None) -> "States":
        """These states of a step, or all of them."""
        index = np.arange(self.size(step)) if index is None else index
        return States(self, step, index, self.key_at(step, index))

    def in_parts(self, step: int, index: Ints | None = None) -> Iterator["States"]:
        """The same, a few at a time to bound the memory."""
        index = np.arange(self.size(step)) if index is None else index
        return (self.states(step, each) for each in self._split(index))


@dataclass(frozen=True)
class States:
    """Some of the states after `step` samples. Each array has a row a state."""

    space: StateSpace
    step: int
    index: Any
    key: Ints

    def __len__(self) -> int:
        return len(self.key)

    @cached_property
    def _sums(self) -> Ints:
        terms, rest = self.space._terms, self.key.copy()
        sums = np.empty((len(self), terms.shape[1]), np.intp)
        for place in reversed(range(terms.shape[1])):
            sums[:, place] = np.searchsorted(terms[:, place], rest, side="right") - 1
            rest -= terms[sums[:, place], place]
        return sums

    @property
    def _counts(self) -> Ints:
        return np.diff(self._sums, prepend=0, append=self.step, axis=1)

    @cached_property
    def beliefs(self) -> Floats:
        """The chance of each hidden state."""
        return self.space.task.beliefs(self._counts, self.space.examples)

    @cached_property
    def is_open(self) -> Bools:
        """Whether each source has a use left."""
        task = self.space.task
        if not len(task.limited):
            return np.ones((len(self), len(task.sources)), bool)
        return np.asarray(1.0 * self._counts @ self.space.spends < task.uses)

    @cached_property
    def choice_values(self) -> Floats:
        """The expected pay of each choice."""
        return self.beliefs @ self.space.task.pay

    @cached_property
    def outcome_chances(self) -> Floats:
        """Of each outcome, if its source is asked."""
        return self.beliefs @ self.space.task.chances

    @property
    def _next_keys(self) -> Ints:
        """After one more of each kind."""
        terms, places = self.space._terms, np.arange(self.space.kinds - 1)
        gains = terms[self._sums + 1, places] - terms[self._sums, places]
        # One more of a kind adds 1 to its own sum and to each later one.
        moves = np.pad(gains[:, ::-1].cumsum(axis=1)[:, ::-1], ((0, 0), (0, 1)))
        return np.asarray(self.key[:, None] + moves)

    def keys_reached(self) -> Ints:
        return np.unique(self._next_keys[~(~self.is_open @ self.space.spends.T)])

    @cached_property
    def transitions(self) -> sparse.csr_array | None:
        """To the next step's states, with a row for each state and source. None at the deadline."""
        task = self.space.task
        if self.step == task.deadline:
            return None
        starts = np.add.outer(np.arange(len(self)) * len(task.source_of), task.first_outcome)
        rows = np.append(starts, self.outcome_chances.size)
        successors = self.space.index_at(self.step + 1, self._next_keys)[:, self.space.kind_of]
        return sparse.csr_array(
            (self.outcome_chances.ravel(), successors.ravel(), rows),
            (starts.size, self.space.size(self.step + 1)),
        )
