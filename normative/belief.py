"""Bayes' rule on (summed evidence, step). The task's evidence source holds the mathematics."""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq

from hetevidence_gym.checks import InputError
from hetevidence_gym.evidence import Floats
from hetevidence_gym.task import Task, require_task

_FURTHEST_LOG10 = 1e100


class Belief:
    """What an ideal observer of `task` knows. `evidence_log10` and `step` broadcast together."""

    def __init__(self, task: Task) -> None:
        require_task(task)
        self.task = task

    @property
    def ignores_time(self) -> bool:
        """Whether the same evidence means the same at every step after the strength settles."""
        return self.task.source.ignores_time

    def posterior(self, evidence_log10: ArrayLike, step: ArrayLike) -> Floats:
        """The chance of each hidden state, along the first axis."""
        return self.task.source.posterior(evidence_log10, step)

    def p_b(self, evidence_log10: ArrayLike, step: ArrayLike) -> Floats:
        """P(target is B)."""
        return np.asarray(self.posterior(evidence_log10, step)[1::2].sum(axis=0))

    def foresee(self, evidence_log10: Floats, step: int) -> tuple[Floats, Floats]:
        """P(target is B), and the source's `mixture` for the next sample."""
        source, posterior = self.task.source, self.posterior(evidence_log10, step)
        unchanged = source.independent and source.is_sum
        mixture = posterior if unchanged else source.mixture(evidence_log10, step)
        return posterior[1::2].sum(axis=0), mixture

    def log10_odds(self, evidence_log10: ArrayLike, step: ArrayLike) -> Floats:
        """log10 of P(B) / P(A), prior included."""
        return self.task.source.log10_odds(evidence_log10, step)

    def evidence_at(self, log10_odds: float, step: int) -> float:
        """The summed evidence that gives these odds; 0 if no evidence can move them."""
        scales = self.task.signed_scales
        if (steepest := scales.max()) == 0:
            return 0.0
        shortfall = log10_odds - float(self.log10_odds(0.0, step))
        if abs(shortfall) < 1e-12:
            return 0.0
        if self.task.source.independent and np.ptp(np.abs(scales)) == 0:
            return float(shortfall / steepest)

        def excess(evidence: float) -> float:
            return float(self.log10_odds(evidence, step)) - log10_odds

        far = math.copysign(1.0, shortfall)
        while excess(far) * shortfall < 0:
            if abs(far := 2 * far) > _FURTHEST_LOG10:
                raise InputError(f"no evidence gives log10 odds of {log10_odds:g} at step {step}")
        return float(brentq(excess, 0.0, far, xtol=1e-10))

    def indifference(self, step: ArrayLike) -> Floats:
        """The summed evidence at which choosing A and choosing B pay the same."""
        steps, even = np.asarray(step), self.task.even_log10_odds
        points = np.zeros(steps.max(initial=0) + 1)
        occurring = np.flatnonzero(np.bincount(steps.ravel()))
        for each in occurring[np.abs(self.log10_odds(0.0, occurring) - even) >= 1e-12]:
            points[each] = self.evidence_at(even, each)
        return np.asarray(points[steps])
