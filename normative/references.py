"""Simpler deciders to compare with: Wald's test, the best constant bound, the best fixed count."""

import math

import numpy as np
from numpy.typing import ArrayLike

from hetevidence_gym.checks import InputError, real
from hetevidence_gym.dynamics import SAMPLE_CAP
from hetevidence_gym.evidence import LN10, Floats, TableEvidence
from hetevidence_gym.normative.grid import Grid
from hetevidence_gym.normative.rules import (
    ROUNDING,
    BoundRule,
    FixedSamples,
    Rule,
    side_of,
    stop_then_choose,
)
from hetevidence_gym.normative.solution import solve
from hetevidence_gym.task import Task, require_task


class Sprt(Rule):
    """Wald's sequential probability ratio test. At a deadline it chooses the likelier target.

    `alpha` is the nominal P(choose B | A) and `beta` the nominal P(choose A | B). Wald's bounds
    ignore overshoot; `behaviour` has the true rates.
    """

    def __init__(self, task: Task, alpha: float = 0.05, beta: float = 0.05) -> None:
        super().__init__(task)
        self.alpha, self.beta = real("alpha", alpha, 1e-12, 1), real("beta", beta, 1e-12, 1)
        if self.alpha + self.beta >= 1:
            raise InputError(f"alpha + beta must be below 1, got {alpha} + {beta}")
        self.lower_log10 = math.log10(self.beta / (1 - self.alpha))
        self.upper_log10 = math.log10((1 - self.beta) / self.alpha)

    def probabilities(self, evidence_log10: ArrayLike, step: ArrayLike) -> Floats:
        odds = self.belief.log10_odds(evidence_log10, step)
        ratio = odds - math.log10(self.task.prior_b / (1 - self.task.prior_b))
        above, below = ratio >= self.upper_log10 - ROUNDING, ratio <= self.lower_log10 + ROUNDING
        stops = above | below | ~self.task.shows_at(step)
        return stop_then_choose(1.0 * stops, np.where(above | below, above, side_of(odds)))

    @property
    def nominal_mean_samples(self) -> float | None:
        """Wald's approximation, which ignores overshoot and the deadline.

        None unless samples are identically distributed with finite, informative ratios.
        """
        task, source = self.task, self.task.source
        if np.ptp(task.strength) > 0 or np.ptp(task.difficulty or 1) > 0:
            return None
        scales = task.signed_scales[:2] * np.max(task.strength)
        if isinstance(source, TableEvidence):
            if source.conclusive.any():
                return None
            mean_weights = source.probabilities(scales) @ source.weights_log10
        else:
            mean_weights = source.weight_drift_log10 * scales
        drifts = scales[1] * mean_weights - np.diff(source.log_normaliser(scales)) / LN10
        if np.abs(drifts).min() < 1e-15:
            return None
        p_upper = np.array([self.alpha, 1 - self.beta])
        ends = p_upper * self.upper_log10 + (1 - p_upper) * self.lower_log10
        return float((ends / drifts) @ (1 - task.prior_b, task.prior_b))


def best_constant_bound(task: Task) -> BoundRule:
    """The hard bound on summed evidence, the same at every step, with the highest return."""
    require_task(task)
    steps = task.min_samples + 20 if task.deadline is None else task.deadline
    optimal = solve(task).bounds(steps).evidence_log10[task.min_samples :]
    high = 1.25 * np.diff(optimal).max() / 2 + 0.1
    grid = Grid(task)
    # On a lattice only the multiples of its unit differ, unless the prior shifts the centre.
    on_lattice = grid.exact and not np.any(np.abs(optimal.sum(axis=1)) > 1e-6)
    resolution = grid.spacing if on_lattice else high / 1000
    rules: dict[int, BoundRule] = {}
    first, last = 0, math.ceil(high / resolution)
    while True:
        stride = math.ceil((last - first) / 10)
        for index in range(first, last + 1, stride):
            if index not in rules:
                rules[index] = BoundRule(task, round(index * resolution, 12))
        best = max(rules, key=lambda index: rules[index].behaviour.value)
        if stride == 1:
            return rules[best]
        first, last = max(0, best - stride), best + stride


def best_fixed_samples(task: Task) -> FixedSamples:
    """The number of samples, settled before the trial, with the highest return."""
    grid = Grid(task)
    most = SAMPLE_CAP - 1 if task.deadline is None else task.deadline
    mass, best, best_value, paid = task.hidden_priors[:, None], 0, -math.inf, 0.0
    for samples in range(most + 1):
        accuracy = mass.reshape(-1, 2, mass.shape[1]).sum(axis=0).max(axis=0).sum()
        value = task.payoff(accuracy) - paid
        if samples >= task.min_samples and value > best_value + ROUNDING * task.stake:
            best, best_value = samples, value
        paid += float(task.cost_at(samples))
        if task.reward - paid <= best_value + ROUNDING * task.stake:
            break
        mass = grid.spread(mass, float(task.strength_at(samples)))
    return FixedSamples(task, best)
