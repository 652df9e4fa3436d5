"""Each subject's log likelihood at many points, worked out in pieces of a bounded size."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from hetevidence_gym.evidence import Bools, Floats, Ints
from hetevidence_gym.experiments.fitting.prepared import ConditionTrials
from hetevidence_gym.experiments.fitting.problem import Problem
from hetevidence_gym.experiments.inference.hierarchy import Evaluated
from hetevidence_gym.experiments.observers.likelihood import log_likelihoods
from hetevidence_gym.experiments.observers.model import Model

_PIECE_STEPS = 20_000  # a cell counts as one trial of the longest length, for its table


class _Distinct(NamedTuple):
    """A condition's trials, by cell. Those alike within a cell appear once, with a count."""

    part: ConditionTrials
    model: Model
    trials: Ints
    counts: Ints
    cost: Ints  # in steps, of all trials up to each


class _Piece(NamedTuple):
    distinct: _Distinct
    draw: Ints
    position: Ints  # in `distinct.trials`


class DataLikelihood:
    """Of the trials that are `used`, or of all. By default it has a thread for each worker."""

    def __init__(self, problem: Problem, used: Bools | None = None, threads: int = 0) -> None:
        self._threads = threads or problem.prepared.workers
        self._problem, self._used, self._distinct = problem, used, []
        for part, model in zip(problem.prepared.parts, problem.models, strict=True):
            chosen = np.flatnonzero(np.ones(len(part.rows)) if used is None else used[part.rows])
            if not len(chosen):
                continue
            keys = part.cell[chosen] * len(part.rows) + part.seen.first_alike[chosen]
            _, first, counts = np.unique(keys, return_index=True, return_counts=True)
            trials = chosen[first]
            new_cell = np.diff(part.cell[trials], prepend=-1) > 0
            cost = part.seen.length[trials] + 2 + new_cell * len(part.seen.centre)
            self._distinct.append(_Distinct(part, model, trials, counts, cost.cumsum()))

    @property
    def cost(self) -> int:
        """About the steps of the kernel for one draw."""
        return sum(int(each.cost[-1]) for each in self._distinct)

    def __call__(self, points: Floats, with_information: bool = False) -> Evaluated:
        draws, subjects, dimensions = points.shape
        values, gradients = np.zeros((draws, subjects)), np.zeros(points.shape)
        information = np.zeros((draws * with_information, subjects, dimensions, dimensions))

        def work_out(piece: _Piece) -> tuple[Ints, Ints, Floats, Floats, list[Floats]]:
            subject, total, scores = self._by_trial(piece, points, with_gradient=True)
            counts = piece.distinct.counts[piece.position]
            starts = np.flatnonzero(np.diff(piece.draw * subjects + subject, prepend=-1))
            products = []
            if with_information:
                runs = np.split(scores * np.sqrt(counts)[:, None], starts[1:])
                products = [run.T @ run for run in runs]
            total = np.add.reduceat(total * counts, starts)
            scores = np.add.reduceat(scores * counts[:, None], starts)
            return piece.draw[starts], subject[starts], total, scores, products

        with ThreadPoolExecutor(self._threads) as pool:
            apply = pool.map if self._threads > 1 else map
            for draw, subject, total, scores, products in apply(work_out, self._pieces(draws)):
                values[draw, subject] += total
                gradients[draw, subject] += scores
                if with_information:
                    information[draw, subject] += products
        return Evaluated(values, gradients, information)

    def values(self, points: Floats) -> Floats:
        """(draws, subjects), without the cost of a gradient."""
        values = np.zeros(points.shape[:2])
        for piece in self._pieces(len(points)):
            subject, total, _ = self._by_trial(piece, points, with_gradient=False)
            np.add.at(values, (piece.draw, subject), total * piece.distinct.counts[piece.position])
        return values

    def by_trial(self, points: Floats) -> Floats:
        """(draws, trials of the data set). Trials that are not used get 0."""
        found = np.zeros((len(points), len(self._problem.prepared.data)))
        for piece in self._pieces(len(points)):
            rows = piece.distinct.part.rows[piece.distinct.trials[piece.position]]
            found[piece.draw, rows] = self._by_trial(piece, points, with_gradient=False)[1]
        for part, _, trials, _, _ in self._distinct:
            keys = part.cell * len(part.rows) + part.seen.first_alike
            twin = trials[np.minimum(np.searchsorted(keys[trials], keys), len(trials) - 1)]
            found[:, part.rows] = found[:, part.rows[twin]] * self._is_used(part)
        return found

    def _is_used(self, part: ConditionTrials) -> Bools | bool:
        return True if self._used is None else self._used[part.rows]

    def _pieces(self, draws: int) -> Iterator[_Piece]:
        for distinct in self._distinct:
            count, cost = len(distinct.trials), int(distinct.cost[-1])
            together = max(_PIECE_STEPS // cost, 1)
            ends = np.searchsorted(distinct.cost, np.arange(_PIECE_STEPS, cost, _PIECE_STEPS))
            runs = [run for run in np.split(np.arange(count), ends) if len(run)]
            for first in range(0, draws, together):
                chosen = np.arange(first, min(first + together, draws))
                for run in runs:
                    yield _Piece(distinct, np.repeat(chosen, len(run)), np.tile(run, len(chosen)))

    def _by_trial(
        self, piece: _Piece, points: Floats, with_gradient: bool
    ) -> tuple[Ints, Floats, Floats]:
        """Each trial's subject, log likelihood, and gradient by the point."""
        problem, (part, model, trials, _, _) = self._problem, piece.distinct
        trials = trials[piece.position]
        rows = part.rows[trials]
        subject = problem.prepared.subject[rows]
        is_new = np.diff(piece.draw * len(part.example) + part.cell[trials], prepend=-1) != 0
        cell, own_points = is_new.cumsum() - 1, points[piece.draw[is_new], subject[is_new]]
        wanted = [each.parameter.name for each in problem.free] if with_gradient else []
        values = problem.values(own_points, rows[is_new])
        total, by_value = log_likelihoods(model, part.seen.take(trials), values, cell, wanted)
        scores = np.zeros((len(rows), points.shape[2]))
        scaled = problem.scaled(own_points, rows[is_new])
        for each in problem.free if with_gradient else ():
            name = each.parameter.name
            by_scaled = by_value[name] * each.slope(scaled[name])[cell]
            scores[:, each.dimensions] = by_scaled[:, None] * each.design.own[rows]
        return subject, total, scores
