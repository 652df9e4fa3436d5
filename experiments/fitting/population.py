"""Subjects as draws from a Gaussian population, by Laplace's approximation.

Around the current estimates each subject's log likelihood is taken as quadratic. That is a linear
mixed model, which gives new population SDs, and a Newton step for the means and every subject at
once (after Huys et al. 2011). The SDs allow for the means' uncertainty, as REML does.
"""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import lsq_linear

from hetevidence_gym.evidence import Floats
from hetevidence_gym.experiments.fitting.effects import INTERCEPT
from hetevidence_gym.experiments.fitting.problem import Optimum, Population, Problem, useful_width
from hetevidence_gym.experiments.fitting.search import inverse, square_root

TOLERANCE = 0.004  # of log likelihood, for each subject
_MOST_STEPS, _SD_UPDATES, _REMEMBERED = 60, 6, 4
_STEEPEST = 1e3  # the most that one trial's log likelihood is taken to change over a useful width
_HARM = 0.3  # a fall in one subject's log likelihood
# A few trials say little of their own curvature, so this many average ones are mixed in.
_BORROWED_TRIALS = 20
# The weight, in subjects, of a parameter's `subject_sd`. It keeps an SD off exactly 0.
_PRIOR_SUBJECTS = 0.3


@dataclass(frozen=True)
class _Quadratic:
    """Each subject's log likelihood around `point` and `departures`."""

    point: Floats
    departures: Floats
    by_trial: Floats
    gradient: Floats  # (subjects, coefficients)
    information: Floats  # (subjects, coefficients, coefficients)

    @classmethod
    def around(
        cls, problem: Problem, point: Floats, departures: Floats, used: Any, evaluated: Any = None
    ) -> "_Quadratic":
        by_trial, scores = evaluated or problem.evaluate(point, departures, used)
        # A trial that the model all but rules out would swamp the arithmetic.
        widths = [useful_width(each) for each in problem.parameters]
        scores = scores / np.maximum(
            np.abs(scores * widths).max(axis=1, keepdims=True) / _STEEPEST, 1
        )
        subject, owner = problem.study.subject, problem.owner
        counted = np.arange(len(subject)) if used is None else np.flatnonzero(used)
        average = (scores.T @ scores / len(counted))[np.ix_(owner, owner)]
        counted = counted[np.argsort(subject[counted], kind="stable")]
        ends = np.bincount(subject[counted], minlength=len(departures)).cumsum()
        gradient, information = [], []
        for rows in np.split(counted, ends[:-1]):
            own, design = problem.by_coefficient(scores, rows), problem.design[rows]
            borrowed = _BORROWED_TRIALS / (_BORROWED_TRIALS + len(rows))
            gradient.append(own.sum(axis=0))
            information.append(
                (1 - borrowed) * own.T @ own + borrowed * average * (design.T @ design)
            )
        return cls(point, departures, by_trial, np.array(gradient), np.array(information))

    def corrected(self, problem: Problem, tried: Sequence["_Quadratic"]) -> "_Quadratic":
        """Where a model is wrong, the scores' squares misjudge the curvature, and steps zigzag.

        The gradients at other points that were `tried` put that right, by Powell's damped BFGS.
        """
        # Not the range's part: that would also pin the subjects' departures from a pinned mean.
        ridge = (problem.step_precision - problem.range_precision).clip(0) / len(self.gradient)
        information = self.information + 1e-3 * np.diag(ridge)
        for other in tried:
            move = np.tile(other.point - self.point, (len(self.gradient), 1))
            move[:, problem.random] += other.departures - self.departures
            seen, expected = (
                self.gradient - other.gradient,
                np.einsum("scd,sd->sc", information, move),
            )
            along, assumed = ((each * move).sum(axis=1, keepdims=True) for each in (seen, expected))
            assumed = np.maximum(assumed, 1e-12)
            trust = np.minimum(1, 0.7 * assumed / np.maximum(assumed - along, 1e-12))
            seen, along = (
                trust * seen + (1 - trust) * expected,
                trust * along + (1 - trust) * assumed,
            )
            new, old = seen / np.sqrt(along), expected / np.sqrt(assumed)
            information = (
                information + np.einsum("sc,sd->scd", new, new) - np.einsum("sc,sd->scd", old, old)
            )
        return replace(self, information=information)

    def height(self, sd: Floats) -> float:
        return float(self.by_trial.sum() - ((self.departures / sd) ** 2).sum() / 2)


class _MixedModel:
    """The best move under a `_Quadratic` and these population SDs."""

    def __init__(self, problem: Problem, local: _Quadratic, sd: Floats) -> None:
        random, information = problem.random, local.information
        # In units of `sd`, so that a tiny one does no harm.
        self.precision = information[:, random][:, :, random] * np.outer(sd, sd) + np.eye(len(sd))
        self.conditional = np.linalg.inv(self.precision) * np.outer(sd, sd)
        self.coupling = self.conditional @ information[:, random]
        pull = local.gradient[:, random] - local.departures / sd**2
        left = (information - information[:, :, random] @ self.coupling).sum(axis=0)
        left = _without_negative_directions(left, problem.step_precision)
        gradient = local.gradient.sum(axis=0) - np.einsum("src,sr->c", self.coupling, pull)
        self.covariance = inverse(left + np.diag(problem.range_precision))
        root = square_root(left + np.diag(problem.step_precision))
        room = problem.low - local.point, problem.high - local.point
        target = solve_triangular(root, gradient, trans="T")
        self.move = lsq_linear(root, target, room, method="bvls").x
        self.moves = np.einsum("srq,sq->sr", self.conditional, pull) - self.coupling @ self.move
        self.expected_gain = (
            float(local.gradient.sum(axis=0) @ self.move + (pull * self.moves).sum()) / 2
        )

    def better_sd(self, local: _Quadratic, sd: Floats, guess: Floats) -> Floats:
        """MacKay's form of the EM update, which converges far sooner."""
        variances = np.einsum("srr->sr", self.conditional) + np.einsum(
            "src,src->sr", self.coupling @ self.covariance, self.coupling
        )
        determined = np.maximum((1 - variances / sd**2).sum(axis=0), 0)
        squares = ((local.departures + self.moves) ** 2).sum(axis=0)
        return np.asarray(
            np.sqrt((squares + _PRIOR_SUBJECTS * guess**2) / (determined + _PRIOR_SUBJECTS))
        )


def _without_negative_directions(information: Floats, precision: Floats) -> Floats:
    """Rounding leaves some in a difference of large matrices."""
    scale = np.sqrt(np.outer(*[np.abs(information.diagonal()) + precision] * 2))
    sizes, directions = np.linalg.eigh(information / scale)
    return np.asarray((directions * sizes.clip(0)) @ directions.T * scale)


def _step(
    problem: Problem, local: _Quadratic, move: Floats, moves: Floats, sd: Floats, used: Any
) -> _Quadratic:
    """A subject that the step would harm takes less of it, and so does not hold up the rest."""
    subject, point = problem.study.subject, (local.point + move).clip(problem.low, problem.high)

    def heights(by_trial: Floats, departures: Floats) -> Floats:
        return np.asarray(np.bincount(subject, by_trial) - ((departures / sd) ** 2).sum(axis=1) / 2)

    departures, before = local.departures + moves, heights(local.by_trial, local.departures)
    by_trial, scores = problem.evaluate(point, departures, used)
    staying = local.departures - move[problem.random]
    for _ in range(2):
        now = heights(by_trial, departures)
        if not (harmed := now < before - _HARM).any() or harmed.mean() > 0.6:
            break
        shorter = np.where(harmed[:, None], staying + (departures - staying) / 3, departures)
        again = problem.evaluate(point, shorter, harmed[subject] & (True if used is None else used))
        better = harmed & (heights(again[0], shorter) > now)
        departures[better], rows = shorter[better], better[subject]
        by_trial[rows], scores[rows] = again[0][rows], again[1][rows]
    return _Quadratic.around(problem, point, departures, used, (by_trial, scores))


def _guessed_sd(problem: Problem) -> Floats:
    varying = (problem.coefficients[index] for index in problem.random)
    return np.array(
        [c.parameter.subject_sd / (1 if c.term == INTERCEPT else 4 * c.spread) for c in varying]
    )


def maximise_population(
    problem: Problem,
    start: Floats,
    earlier: Optimum | None = None,
    used: Any = None,
    tolerance: float = TOLERANCE,
    as_it_is: bool = False,
) -> Optimum:
    """Subjects start where they were in `earlier`. `as_it_is` scores that without a search."""
    guess = _guessed_sd(problem)
    sd = guess * (1e-6 if as_it_is else 1)
    departures = np.zeros((problem.study.subject_count, len(sd)))
    if earlier is not None and earlier.population is not None:
        keys = [earlier.problem.coefficients[index].key for index in earlier.problem.random]
        for column, index in enumerate(problem.random):
            if (key := problem.coefficients[index].key) in keys:
                departures[:, column] = earlier.population.departures[:, keys.index(key)]
                sd[column] = earlier.population.sd[keys.index(key)]
    local, settled, size = _Quadratic.around(problem, start, departures, used), as_it_is, 1.0
    others, tolerance = deque[_Quadratic](maxlen=_REMEMBERED), tolerance * max(len(departures), 25)
    # Far from the optimum, the quadratic says little about how subjects differ.
    steps_before_sds = 0 if departures.any() else 3
    for step in range(0 if as_it_is else _MOST_STEPS):
        before = sd
        for _ in range(_SD_UPDATES * (step >= steps_before_sds)):
            sd = (
                _MixedModel(problem, local, sd)
                .better_sd(local, sd, guess)
                .clip(before / 2, before * 2)
            )
        mixed = _MixedModel(problem, local.corrected(problem, others), sd)
        if settled := bool(step >= steps_before_sds and size * mixed.expected_gain < tolerance):
            break
        tried = _step(problem, local, size * mixed.move, size * mixed.moves, sd, used)
        if tried.height(sd) > local.height(sd):
            local, tried, size = tried, local, min(1.0, 2 * size)
        else:
            size /= 2
        others.append(tried)
    return _optimum(problem, local, sd, settled)


def _optimum(problem: Problem, local: _Quadratic, sd: Floats, settled: bool) -> Optimum:
    mixed, random = _MixedModel(problem, local, sd), problem.random
    evidence = (
        np.bincount(problem.study.subject, local.by_trial)
        - ((local.departures / sd) ** 2).sum(axis=1) / 2
        - np.linalg.slogdet(mixed.precision)[1] / 2
    )
    follows = np.tile(np.eye(len(local.point)), (len(evidence), 1, 1))
    follows[:, random] -= mixed.coupling
    covariances = follows @ mixed.covariance @ follows.transpose(0, 2, 1)
    covariances[:, random[:, None], random] += mixed.conditional
    population = Population(local.departures, sd, covariances, evidence)
    total = float(evidence.sum())
    return Optimum(
        problem, local.point, total, local.by_trial, mixed.covariance, settled, population
    )
