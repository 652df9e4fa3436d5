"""Each subject's log likelihood at 16 points, worked out in pieces that threads can share."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.fitting import careless
from hetevidence_gym.experiments.fitting.layout import Layout

# In samples. A smaller piece costs more in Python than a thread saves; a larger leaves the cache.
_SMALLEST_PIECE, _LARGEST_PIECE = 4_000, 100_000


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
            of_each = careless.log_likelihood_if_careless(prepared, layout.scores_overruns)
            self._if_careless = of_each[:, None] + np.log(careless.SHARE / (1 - careless.SHARE))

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
