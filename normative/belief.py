"""Bayes' rule on (summed evidence, step).

Summed evidence is the sum of strength x weight over the samples seen, in log10 units. A hidden
state with signed scale s has log likelihood

    s x evidence x ln(10) / 2  -  sum over the steps so far of ln Z(s x strength),

up to a term that all hidden states share, where Z normalises the scaled source. So (evidence,
step) is a sufficient state. With one difficulty of 1 and a symmetric source, the evidence is the
log10 likelihood ratio; with hidden difficulty it is not.
"""

import math

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq

from hetevidence_gym.evidence import LN10, Floats
from hetevidence_gym.task import Task, require_task


class Belief:
    """What an ideal observer of `task` knows. `evidence_log10` and `step` broadcast together."""

    def __init__(self, task: Task) -> None:
        require_task(task)
        self.task = task
        self._slopes = task.signed_scales * LN10 / 2
        # [step, hidden state]; the last row holds for all later steps.
        scales = np.outer(np.atleast_1d(task.strength), task.signed_scales)
        self._normalisers = task.source.log_normaliser(scales)
        spent = np.cumsum(self._normalisers, axis=0) - self._normalisers
        self._offsets = np.log(task.hidden_priors) - spent
        self._one_difficulty = np.ptp(np.abs(self._slopes)) == 0

    @property
    def ignores_time(self) -> bool:
        """Whether the same evidence means the same at every step after the strength settles."""
        return bool(self._one_difficulty and np.ptp(self._normalisers[-1]) < 1e-13)

    def _log_joint(self, evidence_log10: ArrayLike, step: ArrayLike) -> Floats:
        """Shape (hidden states, *broadcast shape)."""
        evidence, steps = np.asarray(evidence_log10, dtype=float), np.asarray(step)
        if self.task.deadline is not None:
            steps = np.minimum(steps, self.task.deadline)
        row = np.minimum(steps, len(self._offsets) - 1)
        offsets = self._offsets.T[:, row] - np.multiply.outer(self._normalisers[-1], steps - row)
        extra = (None,) * max(0, evidence.ndim - steps.ndim)
        slopes = self._slopes.reshape(-1, *[1] * max(evidence.ndim, steps.ndim))
        return np.asarray(slopes * evidence + offsets[:, *extra])

    def posterior(self, evidence_log10: ArrayLike, step: ArrayLike) -> Floats:
        """The chance of each hidden state, along the first axis."""
        log_joint = self._log_joint(evidence_log10, step)
        joint = np.exp(log_joint - log_joint.max(axis=0))
        return np.asarray(joint / joint.sum(axis=0))

    def p_b(self, evidence_log10: ArrayLike, step: ArrayLike) -> Floats:
        """P(target is B)."""
        return np.asarray(self.posterior(evidence_log10, step)[1::2].sum(axis=0))

    def log10_odds(self, evidence_log10: ArrayLike, step: ArrayLike) -> Floats:
        """log10 of P(B) / P(A), prior included."""
        log_joint = self._log_joint(evidence_log10, step)
        for_a, for_b = np.logaddexp.reduce(log_joint[0::2]), np.logaddexp.reduce(log_joint[1::2])
        return np.asarray((for_b - for_a) / LN10)

    def evidence_at(self, log10_odds: float, step: int) -> float:
        """The summed evidence that gives these odds; 0 if no evidence can move them."""
        steepest = self.task.signed_scales.max()
        if steepest == 0:
            return 0.0
        shortfall = log10_odds - float(self.log10_odds(0.0, step))
        if abs(shortfall) < 1e-12:
            return 0.0
        if self._one_difficulty:
            return float(shortfall / steepest)

        def excess(evidence: float) -> float:
            return float(self.log10_odds(evidence, step)) - log10_odds

        far = math.copysign(1.0, shortfall)
        while excess(far) * shortfall < 0:
            far *= 2
        return float(brentq(excess, 0.0, far, xtol=1e-10))

    def indifference(self, step: ArrayLike) -> Floats:
        """The summed evidence at which A and B are equally likely."""
        steps = np.asarray(step)
        points = np.zeros(steps.max(initial=0) + 1)
        occurring = np.flatnonzero(np.bincount(steps.ravel()))
        for each in occurring[np.abs(self.log10_odds(0.0, occurring)) >= 1e-12]:
            points[each] = self.evidence_at(0.0, each)
        return np.asarray(points[steps])
