"""Each subject's log likelihood at 16 points, worked out in pieces that threads can share.

A *careless* subject stops with some constant chance, and picks at random. Any other model would
give it a very high bound and many lapses, and the population would be dragged after it. So in a
population each subject is careless with the chance `CARELESS_SHARE`.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import betaln, gammaln

from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.core.trials import BaseTrials
from hetevidence_gym.experiments.observers.stages import Confidence, ResponseTime
from hetevidence_gym.experiments.people.fitting.data import PreparedData
from hetevidence_gym.experiments.people.fitting.parameters import Layout

CARELESS_SHARE = 0.05
# In samples. A smaller piece costs more in Python than a thread saves; a larger leaves the cache.
_SMALLEST_PIECE, _LARGEST_PIECE = 4_000, 100_000


def _counts(trials: BaseTrials) -> Floats:
    """A row a trial: stops and samples where it was free, and then where the deadline had come."""
    task, made = trials.task, trials.decisions
    stops, is_open = made.action < task.actions.first_source, task.shows_at(made.step)
    is_own = (made.step >= task.min_samples) & ~trials.imposed[made.trial]
    kinds = [is_own & (is_open == a) & (stops == b) for a in (True, False) for b in (True, False)]
    sources = task.tracker().open_actions(trials.states)[:, task.actions.first_source :].sum(axis=1)
    of_picks = -np.log(np.where(stops, len(task.actions.choices), np.maximum(sources, 1)))
    columns = *kinds, of_picks * (stops | is_own)
    return np.column_stack([np.bincount(made.trial, each, len(trials)) for each in columns])


def log_likelihood_if_careless(prepared: PreparedData, scores_overruns: bool) -> Floats:
    """Of each subject, over uniform priors on its own chances."""
    subject, data = prepared.subject, prepared.data
    stops, samples, in_time, overruns, found = (
        np.bincount(subject, each) for each in data.gathered(_counts).T
    )
    found += betaln(1 + stops, 1 + samples) + scores_overruns * betaln(1 + in_time, 1 + overruns)
    for stage in prepared.responses:
        given = ~np.isnan(observed := stage.observed(data.labels))
        if isinstance(stage, Confidence):
            counts = np.zeros((len(found), levels := len(stage.levels)))
            np.add.at(counts, (subject[given], observed[given].astype(np.intp)), 1)
            found += gammaln(1 + counts).sum(axis=1) + gammaln(levels)
            found -= gammaln(levels + counts.sum(axis=1))
        elif isinstance(stage, ResponseTime):
            is_free = data.gathered(lambda t: t.task.shows_at(t.samples) & ~t.imposed)
            found -= np.log(stage.sample_seconds) * np.bincount(subject, given & is_free)
    return np.asarray(found)


class _Piece(NamedTuple):
    rows: Ints  # of the data set
    of_trials: Any  # as `Layout.likelihood_of` gives it
    subject: Ints  # of each cell
    own: Floats  # and its row of `Layout.own`
    to_subjects: Any  # a sparse matrix that adds up what `of_trials` gives


@cache
def _threads(count: int) -> Callable[..., Iterator[Any]]:
    return ThreadPoolExecutor(count).map if count > 1 else map


class DataLikelihood:
    def __init__(self, layout: Layout) -> None:
        prepared, self._layout, self._pieces = layout.prepared, layout, []
        data, subject = prepared.data, prepared.subject
        work = data.gathered(lambda trials: trials.samples + 1)
        size = np.clip(work.sum() / prepared.workers + 1, _SMALLEST_PIECE, _LARGEST_PIECE)
        for condition, (rows, trials) in data.parts.items():
            keys = np.column_stack([subject[rows], layout.own[rows].round(9)])
            cell = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
            of_cells = np.bincount(cell, work[rows])
            piece = ((of_cells.cumsum() - of_cells / 2) // size)[cell]
            for own in (np.flatnonzero(piece == each) for each in np.unique(piece)):
                _, first, own_cell = np.unique(cell[own], return_index=True, return_inverse=True)
                at, labels = rows[own], data.labels.iloc[rows[own]]
                of_trials = layout.likelihood_of(condition, trials.select(own), labels, own_cell)
                shape = prepared.subject_count, of_trials.which.max() + 1
                adds = sparse.csr_array((np.ones(len(at)), (subject[at], of_trials.which)), shape)
                self._pieces.append(
                    _Piece(at, of_trials, subject[at[first]], layout.own[at[first]], adds)
                )
        self._map = _threads(prepared.workers if work.sum() > 2 * _SMALLEST_PIECE else 1)
        self._if_careless = None
        if prepared.subject_count > 1 and prepared.may_be_careless:
            of_each = log_likelihood_if_careless(prepared, layout.scores_overruns)
            self._if_careless = of_each[:, None] + np.log(CARELESS_SHARE / (1 - CARELESS_SHARE))

    def _by_piece(self, points: Floats) -> Iterator[tuple[_Piece, Floats]]:
        single: Any = points.astype(np.float32)

        def work_out(piece: _Piece) -> tuple[_Piece, Floats]:
            return piece, piece.of_trials(self._layout.values(single[piece.subject], piece.own))

        return self._map(work_out, self._pieces)

    def if_careful(self, points: Floats) -> Floats:
        return np.asarray(sum(piece.to_subjects @ found for piece, found in self._by_piece(points)))

    def __call__(self, points: Floats) -> Floats:
        """(subjects, lanes), from (subjects, dimensions, lanes)."""
        found = self.if_careful(points)
        return found if self._if_careless is None else np.logaddexp(found, self._if_careless)

    def chance_of_careless(self, points: Floats) -> Floats:
        if self._if_careless is None:
            return np.zeros((len(points), points.shape[-1]))
        return np.asarray(np.exp(self._if_careless - self(points)))

    def by_trial(self, points: Floats) -> Floats:
        """(trials of the data set, lanes), if their subjects are careful."""
        found: Any = np.empty((len(self._layout.prepared.data), points.shape[-1]), np.float32)
        for piece, own in self._by_piece(points):
            found[piece.rows] = own[piece.of_trials.which]
        return found
