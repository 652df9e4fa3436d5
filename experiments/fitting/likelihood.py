"""Maximum likelihood for any stopping model, by Fisher scoring on counts of actions."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.optimize import brentq

from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.analyses.intervals import Z95, wilson
from hetevidence_gym.experiments.fitting.models import Model, States, Values, action_probabilities
from hetevidence_gym.experiments.trials.table import Trials
from hetevidence_gym.normative import Belief
from hetevidence_gym.task import SAMPLE

_SMALLEST_CHANCE = 1e-12
_MOST_EXACT_LEVELS = 2_000
_ROUNDED_TO_LOG10 = 0.005
_MOST_ITERATIONS = 60
_DIFFERENCE = 1e-7  # of a parameter's range


@dataclass(frozen=True)
class Observations:
    """Decisions taken in the same state share a cell, so the work grows with cells, not trials."""

    states: States
    cell: Ints
    action: Ints
    trial: Ints
    trials: int

    @classmethod
    def of(cls, trials: Trials, merged: bool = True) -> "Observations":
        decisions = trials.decisions
        evidence, step = decisions.evidence_log10, decisions.step
        cell = np.arange(len(step))
        if merged:
            level, levels = pd.factorize(evidence.round(7))
            if len(levels) > _MOST_EXACT_LEVELS:
                level, levels = pd.factorize(
                    (evidence / _ROUNDED_TO_LOG10).round() * _ROUNDED_TO_LOG10
                )
            cell, keys = pd.factorize(step * len(levels) + level)
            evidence, step = levels[keys % len(levels)], keys // len(levels)
        states = States(Belief(trials.task), evidence, step)
        return cls(states, cell, decisions.action, decisions.trial, len(trials))

    def counts(self, of_trials: NDArray[np.bool_] | None = None) -> Floats:
        """Shape (cells, actions)."""
        weights = None if of_trials is None else of_trials[self.trial]
        counts = np.bincount(3 * self.cell + self.action, weights, 3 * len(self.states.step))
        return counts.reshape(-1, 3).astype(float)


class Likelihood:
    """A *point* holds the model's parameters on their fitting scale."""

    def __init__(self, model: Model, states: States, counts: Floats) -> None:
        self.model, self.states, self.counts = model, states, counts
        self._logarithmic = np.array([each.logarithmic for each in model.parameters])
        self.low, self.high = (
            self.point({each.name: getattr(each, end) for each in model.parameters})
            for end in ("low", "high")
        )
        self._nudges = _DIFFERENCE * (self.high - self.low)
        self._faint = 1 / (self.high - self.low) ** 2
        at_deadline = counts[states.past_deadline].sum(axis=0)
        self.deadline_counts = at_deadline[SAMPLE], at_deadline.sum()
        # Separate from the rest, so it has a closed form. The halves keep held-out trials possible.
        self._overrun = (at_deadline[SAMPLE] + 0.5) / (at_deadline.sum() + 1)

    def point(self, values: Values) -> Floats:
        numbers = [values.get(each.name, each.start) for each in self.model.parameters]
        return np.log(numbers, where=self._logarithmic, out=np.array(numbers, float))

    def values(self, point: Floats) -> dict[str, float]:
        numbers = np.exp(point, where=self._logarithmic, out=point.copy()).tolist()
        names = (each.name for each in self.model.parameters)
        return dict(zip(names, numbers, strict=True)) | {"overrun": float(self._overrun)}

    def chances(self, point: Floats) -> Floats:
        chances = action_probabilities(self.model, self.values(point), self.states)
        return np.maximum(chances, _SMALLEST_CHANCE)

    def of(self, chances: Floats, counts: Floats | None = None) -> float:
        return float(np.vdot(self.counts if counts is None else counts, np.log(chances)))

    def _score_and_information(self, point: Floats, chances: Floats) -> tuple[Floats, Floats]:
        moved = np.array([self.chances(point + move) for move in np.diag(self._nudges)])
        slopes = (moved - chances).reshape(len(point), -1) / self._nudges[:, None]
        expected = self.counts.sum(axis=1, keepdims=True) * chances
        # An action that was seen although all but impossible informs more than its expectation.
        weights = (
            np.where(expected < 1e-2, np.maximum(expected, self.counts), expected) / chances**2
        )
        return slopes @ (self.counts / chances).ravel(), (slopes * weights.ravel()) @ slopes.T

    def maximise(self, start: Floats, tolerance: float = 1e-3) -> tuple[Floats, float, bool]:
        """The best point, its log likelihood, and whether the search settled."""
        point = start.clip(self.low, self.high)
        chances = self.chances(point)
        height, damping = self.of(chances), 1e-4
        for _ in range(_MOST_ITERATIONS):
            score, information = self._score_and_information(point, chances)
            at_low, at_high = point <= self.low, point >= self.high
            free = ~((at_low & (score < 0)) | (at_high & (score > 0)))
            while True:
                damped = information + np.diag(damping * (information.diagonal() + self._faint))
                move = _bounded_move(damped, score, free, self.low - point, self.high - point)
                if (score @ move < tolerance and damping < 1e-2) or damping > 1e8:
                    return point, height, True
                tried = self.chances((point + move).clip(self.low, self.high))
                if (gain := self.of(tried) - height) > 0:
                    break
                damping *= 10
            point, chances, height = (point + move).clip(self.low, self.high), tried, height + gain
            if gain < tolerance / 10:
                return point, height, True
            damping = max(damping / 10, 1e-7)
        return point, height, False

    def estimates(self, point: Floats) -> list[dict[str, Any]]:
        """95% intervals: Wald's on the fitting scale unless profiled, kept within each range."""
        chances = self.chances(point)
        _, information = self._score_and_information(point, chances)
        # A faint prior as wide as each range stops one loose parameter from blurring the rest.
        information += np.diag(self._faint)
        scale = np.sqrt(information.diagonal())
        half = (
            Z95 * np.sqrt(np.linalg.pinv(information / np.outer(scale, scale)).diagonal()) / scale
        )
        low, high = np.maximum(point - half, self.low), np.minimum(point + half, self.high)
        for index in (i for i, each in enumerate(self.model.parameters) if each.profiled):
            low[index], high[index] = (
                self._profile_limit(point, index, s * half[index]) for s in (-1, 1)
            )
        high[-1] = max(high[-1], self._highest_lapse(point, self.of(chances)))
        named = [self.values(each) for each in (point, low, high)]
        rows = [
            {"parameter": each.name, "identified": bool(width < each.vague)}
            | {
                key: values[each.name]
                for key, values in zip(("estimate", "low", "high"), named, strict=True)
            }
            for each, width in zip(self.model.parameters, high - low, strict=True)
        ]
        overruns, reached = self.deadline_counts
        if reached:
            interval = dict(
                zip(("low", "high"), np.clip(wilson(overruns, reached), 0, 1), strict=True)
            )
            identified = bool(interval["high"] - interval["low"] < 0.5)
            rows.append(
                {"parameter": "overrun", "identified": identified, "estimate": overruns / reached}
                | interval
            )
        return rows

    def _profile_limit(self, point: Floats, index: int, offset: float) -> float:
        """Where the best fit with this parameter held falls to the 95% level; `offset` guesses."""
        height, held, tried = self.of(self.chances(point)), copy.copy(self), point.copy()
        held.low, held.high = self.low.copy(), self.high.copy()
        inside, outside = 0.0, np.inf  # as multiples of the offset
        reach = 1.0
        for _ in range(6):
            value = np.clip(point[index] + reach * offset, self.low[index], self.high[index])
            held.low[index] = held.high[index] = value
            tried, lowered, _ = held.maximise(tried, tolerance=0.01)
            z = np.sqrt(2 * max(height - lowered, 1e-9))
            if abs(z - Z95) < 0.05 or (z < Z95 and value in (self.low[index], self.high[index])):
                break
            inside, outside = (reach, outside) if z < Z95 else (inside, reach)
            reach *= min(Z95 / z, 4)
            if not inside < reach < outside:
                reach = (inside + outside) / 2
        return float(value)

    def _highest_lapse(self, point: Floats, height: float) -> float:
        """Lapses are rare events, for which Wald's upper limit is too low. Lapse is listed last."""

        def margin(lapse: float) -> float:
            return self.of(self.chances(np.append(point[:-1], lapse))) - height + Z95**2 / 2

        highest = float(self.high[-1])
        return (
            highest if margin(highest) > 0 else float(brentq(margin, point[-1], highest, rtol=1e-2))
        )


def _bounded_move(
    curvature: Floats, score: Floats, free: NDArray[np.bool_], down: Floats, up: Floats
) -> Floats:
    """Newton's move, with each parameter that would leave its range held at the edge."""
    move, free = np.zeros(len(score)), free.copy()
    while free.any():
        pull = score[free] - curvature[np.ix_(free, ~free)] @ move[~free]
        move[free] = np.linalg.solve(curvature[np.ix_(free, free)], pull)
        outside = (move < down) | (move > up)
        if not outside.any():
            break
        worst = np.where(
            outside, np.abs(move.clip(down, up)) / (np.abs(move) + 1e-300), np.inf
        ).argmin()
        move[worst], free[worst] = np.clip(move[worst], down[worst], up[worst]), False
    return move.clip(down, up)


@dataclass(frozen=True)
class ModelFit:
    values: dict[str, float]
    estimates: list[dict[str, Any]]
    log_likelihood: float
    bic: float
    held_out_log_likelihood: float | None
    settled: bool


def fit_model(
    model: Model, seen: Observations, starts: list[Values], fold: Ints | None
) -> ModelFit:
    """`fold` puts each trial in one of the groups that are held out in turn."""
    whole = Likelihood(model, seen.states, seen.counts())
    point, height, settled = max(
        (whole.maximise(whole.point(s)) for s in starts), key=lambda end: end[1]
    )
    estimates = whole.estimates(point)
    held_out = None
    if fold is not None and fold.max() > 0:
        held_out = 0.0
        for group in range(fold.max() + 1):
            rest = Likelihood(model, seen.states, seen.counts(fold != group))
            # One lapse's worth, or a single held-out lapse would count as impossible.
            rest.low[-1] = min(1 / max(rest.counts.sum(), 1), 0.1)
            chances = rest.chances(rest.maximise(point, tolerance=0.02)[0])
            held_out += rest.of(chances, whole.counts - rest.counts)
    bic = len(estimates) * np.log(seen.trials) - 2 * height
    return ModelFit(whole.values(point), estimates, height, float(bic), held_out, settled)
