"""Simpler deciders to compare with: Wald's test, the best constant bound, the best fixed count."""

import math

import numpy as np
from numpy.typing import ArrayLike

from hetevidence_gym.actions import SAMPLE_CAP
from hetevidence_gym.checks import InputError, real
from hetevidence_gym.evidence import CONCLUSIVE_LOG10, LN10, Floats
from hetevidence_gym.normative.belief import Belief
from hetevidence_gym.normative.bellman import ConvergenceError
from hetevidence_gym.normative.grid import Grid
from hetevidence_gym.normative.prices import Prices
from hetevidence_gym.normative.rules import (
    ROUNDING,
    BoundRule,
    FixedSamples,
    Rule,
    side_of,
    stop_then_choose,
)
from hetevidence_gym.normative.solving import solve
from hetevidence_gym.task import Task, require_task


class Sprt(Rule):
    """Wald's sequential probability ratio test. At a deadline it chooses the side that pays more.

    `alpha` is the nominal P(choose B | A) and `beta` the nominal P(choose A | B). Wald's bounds
    ignore overshoot; `behaviour` has the true rates.
    """

    def __init__(self, task: Task, alpha: float = 0.05, beta: float = 0.05) -> None:
        super().__init__(task)
        self.alpha, self.beta = real("alpha", alpha, 1e-12, 1), real("beta", beta, 1e-12, 1)
        if self.alpha + self.beta >= 1:
            raise InputError(f"alpha + beta must be below 1, got {alpha} + {beta}")
        self.settles_at = 0
        self.lower_log10 = math.log10(self.beta / (1 - self.alpha))
        self.upper_log10 = math.log10((1 - self.beta) / self.alpha)

    def probabilities(self, evidence_log10: ArrayLike, step: ArrayLike) -> Floats:
        odds = self.belief.log10_odds(evidence_log10, step)
        ratio = odds - math.log10(self.task.prior_b / (1 - self.task.prior_b))
        above, below = ratio >= self.upper_log10 - ROUNDING, ratio <= self.lower_log10 + ROUNDING
        stops = above | below | ~self.task.shows_at(step)
        return stop_then_choose(
            1.0 * stops, np.where(above | below, above, side_of(odds - self.task.even_log10_odds))
        )

    @property
    def nominal_mean_samples(self) -> float | None:
        """Wald's approximation, which ignores overshoot and the deadline.

        None unless samples are identically distributed with finite, informative ratios.
        """
        task, source = self.task, self.task.source
        if np.ptp(task.strength) or np.ptp(task.difficulty or 1) or not source.is_sum:
            return None
        scales = task.signed_scales[:2] * np.max(task.strength)
        weights, chances = source.outcomes(scales)
        if not source.independent or CONCLUSIVE_LOG10 in np.abs(weights):
            return None
        mean_weights = (
            source.weight_drift_log10 * scales if source.weight_sd_log10 else chances @ weights
        )
        drifts = scales[1] * mean_weights - np.diff(source.log_normaliser(scales)) / LN10
        if np.abs(drifts).min() < 1e-15:
            return None
        p_upper = np.array([self.alpha, 1 - self.beta])
        ends = p_upper * self.upper_log10 + (1 - p_upper) * self.lower_log10
        return float((ends / drifts) @ (1 - task.prior_b, task.prior_b))


def _achievement(rule: Rule) -> float:
    try:
        exact = rule.behaviour
    except ConvergenceError:  # evidence that fades may never reach a high bound
        return -math.inf
    return exact.value if exact.rate is None else exact.rate


def best_constant_bound(task: Task) -> BoundRule:
    """The one hard bound on summed evidence, for every step, with the highest return or rate.

    For example, `evaluate(best_constant_bound(task), task).regret`.
    """
    require_task(task)
    steps = task.min_samples + 20 if task.deadline is None else task.deadline
    solution = solve(task)
    optimal = solution.bounds(steps).evidence_log10[task.min_samples :]
    widths = np.diff(optimal)[:, 0]
    longest = steps * task.source.usual_weight_log10  # where a sample pays whatever it shows
    high = 1.25 * np.where(np.isfinite(widths), widths / 2, longest).max() + 0.1
    grid = Grid(task)
    # On a lattice only the multiples of its unit differ, unless the prior shifts the centre.
    on_lattice = grid.exact and not np.any(np.abs(np.nan_to_num(optimal).sum(axis=1)) > 1e-6)
    resolution = grid.spacing if on_lattice else high / 1000
    rules: dict[int, BoundRule] = {}
    first, last = 0, math.ceil(high / resolution)
    while True:
        stride = math.ceil((last - first) / 10)
        for index in range(first, last + 1, stride):
            if index not in rules:
                rules[index] = BoundRule(task, round(index * resolution, 12))
        best = max(rules, key=lambda index: _achievement(rules[index]))
        if stride == 1:
            return rules[best]
        first, last = max(0, best - stride), best + stride


def best_fixed_samples(task: Task) -> FixedSamples:
    """The number of samples, settled before the trial, with the highest return or rate.

    For example, `evaluate(best_fixed_samples(task), task).regret`.
    """
    require_task(task)
    grid, belief, prices = Grid(task), Belief(task), Prices(task)
    most = SAMPLE_CAP - 1 if task.deadline is None else task.deadline
    mass, first, best, best_score, paid = np.ones(1), 0, 0, -math.inf, 0.0
    for samples in range(most + 1):
        p_b, mixture = belief.foresee(grid.points(first, len(mass)), samples)
        for_a, for_b = prices.choices(p_b, samples)
        score = float(mass @ np.maximum(for_a, for_b) - paid)
        paid += float(task.cost_at(samples))
        hope = task.payoffs.max() - paid  # the most that any later count could give
        if task.timing is not None:
            score /= task.seconds(samples, mass @ np.where(for_b > for_a, 1 - p_b, p_b)) or np.inf
            hope = max(hope, 0) / (
                task.seconds(samples + 1) + task.seconds(most, 0) - task.seconds(most)
            )
        if samples >= task.min_samples and score > best_score + ROUNDING * task.stake:
            best, best_score = samples, score
        if hope <= best_score + ROUNDING * task.stake:
            break
        mass, first = grid.spread(mass * mixture, first, samples)
    return FixedSamples(task, best)
