"""The states of an active task, numbered so that no table of them has to be searched.

Given the hidden state, samples are independent, so how often each outcome was seen says all that a
history does. Outcomes whose chances are proportional across the hidden states say the same thing,
and count as one *kind*. A *state* is a count for each kind, and the counts sum to the step.

With K kinds, let s_j be the sum of the first j counts. A state's *index* is the sum over j < K of
C(s_j + j - 1, j), which is the combinatorial number system. It does not depend on the last count,
so the states of a step are numbered from 0, and each step's are the first of the next one's.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from hetevidence_gym.active.task import ActiveTask
from hetevidence_gym.checks import InputError
from hetevidence_gym.evidence import Floats, Ints

MAX_STATES = 5_000_000
# A wide task gets fewer states. Its width is its hidden states, outcomes and actions, summed.
_MOST_ACTION_VALUES, _MOST_WORK = 50_000_000, 1_000_000_000
_NUMBERS_AT_ONCE = 2_000_000


def _count_of_states(kinds: int, deadline: int) -> int:
    return math.comb(deadline + kinds, kinds)


class StateSpace:
    """Making one only counts the states, and refuses if there are too many."""

    def __init__(self, task: ActiveTask) -> None:
        self.task = task
        possible = task.chances * (task.hidden_priors > 0)[:, None]
        totals = possible.sum(axis=0)
        shown = np.flatnonzero(totals)
        shapes = (possible[:, shown] / totals[shown]).round(12)
        _, first, kind = np.unique(shapes, axis=1, return_index=True, return_inverse=True)
        self.kinds, self.examples = len(first), shown[first]  # an outcome of each kind
        self.kind_of = np.zeros(len(totals), np.intp)  # of each outcome; 0 if it is never shown
        self.kind_of[shown] = kind.ravel()
        self.count = _count_of_states(self.kinds, task.deadline)
        self._width = len(task.pay) + len(totals) + task.actions.count
        self.require_at_most(
            min(MAX_STATES, _MOST_ACTION_VALUES // task.actions.count, _MOST_WORK // self._width),
            "the solver's limit",
        )
        sums, places = np.ogrid[: task.deadline + 2, 1 : self.kinds]
        self._terms = np.vectorize(math.comb, [np.int64])(sums + places - 1, places)

    def require_at_most(self, limit: int, whose: str) -> None:
        if self.count <= limit:
            return
        deadline, kinds = self.task.deadline, self.kinds
        shorter = max(t for t in range(deadline) if _count_of_states(kinds, t) <= limit)
        fewer = max(k for k in range(kinds) if _count_of_states(k, deadline) <= limit)
        count = f"{self.count:,}" if self.count < 1e15 else f"about 10^{len(str(self.count)) - 1}"
        raise InputError(
            f"{kinds} different stimuli and a deadline of {deadline} make {count} states, and "
            f"{whose} for this task is {limit:,}. A deadline of {shorter} would fit, or {fewer} "
            "different stimuli"
        )

    def size(self, step: int) -> int:
        return math.comb(step + self.kinds - 1, step)

    def index_of(self, counts: Ints) -> Ints:
        """From the count of each kind, along the last axis."""
        sums = counts.cumsum(axis=-1)[..., :-1]
        return np.asarray(self._terms[sums, np.arange(self.kinds - 1)].sum(axis=-1))

    def places_of(self, tracked: Floats) -> tuple[Ints, Ints]:
        """The step and the index of each of the tracker's states."""
        by_kind = tracked[:, 1:] @ np.eye(self.kinds)[self.kind_of]
        return tracked[:, 0].astype(np.intp), self.index_of(by_kind.astype(np.intp))

    def in_parts(self, step: int, index: Ints | None = None) -> Iterator["States"]:
        """These states of a step, or all of them, a few at a time to bound the memory."""
        index = np.arange(self.size(step)) if index is None else index
        part = max(_NUMBERS_AT_ONCE // self._width, 1)
        for first in range(0, len(index), part):
            yield States(self, step, index[first : first + part])


@dataclass(frozen=True)
class States:
    """Some of the states after `step` samples. Each array has a row a state."""

    space: StateSpace
    step: int
    index: Ints

    def __len__(self) -> int:
        return len(self.index)

    @cached_property
    def _sums(self) -> Ints:
        terms, rest = self.space._terms, self.index.copy()
        sums = np.empty((len(self), terms.shape[1]), np.intp)
        for place in reversed(range(terms.shape[1])):
            sums[:, place] = np.searchsorted(terms[:, place], rest, side="right") - 1
            rest -= terms[sums[:, place], place]
        return sums

    @cached_property
    def beliefs(self) -> Floats:
        """The chance of each hidden state."""
        counts = np.diff(self._sums, prepend=0, append=self.step, axis=1)
        return self.space.task.beliefs(counts, self.space.examples)

    @cached_property
    def choice_values(self) -> Floats:
        """The expected pay of each choice."""
        return self.beliefs @ self.space.task.pay

    @cached_property
    def outcome_chances(self) -> Floats:
        """Of each outcome, if its source is asked."""
        return self.beliefs @ self.space.task.chances

    @cached_property
    def successors(self) -> Ints:
        """The index, at the next step, that each outcome leads to."""
        terms, places = self.space._terms, np.arange(self.space.kinds - 1)
        gains = terms[self._sums + 1, places] - terms[self._sums, places]
        # One more of a kind adds 1 to its own sum and to each later one.
        moves = np.pad(gains[:, ::-1].cumsum(axis=1)[:, ::-1], ((0, 0), (0, 1)))
        return (self.index[:, None] + moves)[:, self.space.kind_of]

    @cached_property
    def transitions(self) -> sparse.csr_array | None:
        """To the next step's states, with a row for each state and source. None at the deadline."""
        task = self.space.task
        if self.step == task.deadline:
            return None
        starts = np.add.outer(np.arange(len(self)) * len(task.source_of), task.first_outcome)
        rows = np.append(starts, self.outcome_chances.size)
        return sparse.csr_array(
            (self.outcome_chances.ravel(), self.successors.ravel(), rows),
            (starts.size, self.space.size(self.step + 1)),
        )
