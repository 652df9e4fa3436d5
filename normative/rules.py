"""Deciders that depend on (summed evidence, step). Each plays the env and has exact behaviour."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from hetevidence_gym.actions import SAMPLE_CAP
from hetevidence_gym.checks import is_list, real, reals, whole
from hetevidence_gym.evidence import Floats
from hetevidence_gym.normative.behaviour import Behaviour, exact_behaviour
from hetevidence_gym.normative.belief import Belief
from hetevidence_gym.normative.optimum import Policy
from hetevidence_gym.task import Task

# Sums of weights that should equal a bound miss it by rounding.
ROUNDING = 1e-9


class Rule(Policy):
    """Subclass this and write `probabilities` to get `predict` and `behaviour`."""

    # From this step on, the same belief always gets the same chances. It speeds up `behaviour`.
    settles_at: int | None = None

    def __init__(self, task: Task) -> None:
        self.belief = Belief(task)
        super().__init__(task)

    @abstractmethod
    def probabilities(self, evidence_log10: ArrayLike, step: ArrayLike) -> Floats:
        """P(choose A), P(choose B), P(sample) along a new last axis."""

    def task_allows(self, chances: Floats, step: ArrayLike) -> Floats:
        """What `chances` come to when choices before `min_samples` act as samples."""
        early = np.asarray(step)[..., None] < self.task.min_samples
        return np.where(early, (0.0, 0.0, 1.0), chances) if early.any() else chances

    @cached_property
    def behaviour(self) -> Behaviour:
        return exact_behaviour(
            self.task,
            lambda evidence, step: self.task_allows(self.probabilities(evidence, step), step),
            self.settles_at,
        )

    def chances_in(self, states: Floats) -> Floats:
        steps = states[:, 0].astype(np.intp)
        return self.task_allows(self.probabilities(states[:, 1], steps), steps)


def stop_then_choose(p_stop: Any, p_b: Any) -> Floats:
    """The three action probabilities from P(stop) and P(choose B | stop)."""
    return np.stack(np.broadcast_arrays(p_stop * (1 - p_b), p_stop * p_b, 1 - p_stop), axis=-1)


def side_of(lead: Floats) -> Floats:
    """1 where `lead` is positive, 0 where it is negative, and a half at a tie."""
    return np.asarray((lead > ROUNDING) + 0.5 * (np.abs(lead) <= ROUNDING))


def soft_bound(lead: Floats, bound: Any, softness: float) -> tuple[Floats, Floats]:
    """P(stop) and P(choose B | stop), when the evidence leads for B by `lead`."""
    if softness == 0:
        return 1.0 * (np.abs(lead) >= bound - ROUNDING), side_of(lead)
    return expit((np.abs(lead) - bound) / softness), expit(2 * lead / softness)


class BoundRule(Rule):
    """Stop with probability logistic((|evidence| - bound) / softness), and always at the deadline.

    Evidence is measured from the point where choosing A and choosing B pay the same.

    Args:
        bound_log10: A list gives the bound by step from step 0, and its last entry holds.
        softness_log10: 0 is a hard bound.
    """

    def __init__(
        self, task: Task, bound_log10: float | Sequence[float], softness_log10: float = 0.0
    ) -> None:
        super().__init__(task)
        bounds = bound_log10 if is_list(bound_log10) else [bound_log10]
        self.bound_log10 = np.array(reals("bound_log10", bounds, 0, 1e6, SAMPLE_CAP))
        self.settles_at = len(self.bound_log10)
        self.softness_log10 = real("softness_log10", softness_log10, 0, 1e6)

    def probabilities(self, evidence_log10: ArrayLike, step: ArrayLike) -> Floats:
        lead = np.asarray(evidence_log10) - self.belief.indifference(step)
        bound = self.bound_log10.take(np.asarray(step), mode="clip")
        p_stop, p_b = soft_bound(lead, bound, self.softness_log10)
        return stop_then_choose(np.where(self.task.shows_at(step), p_stop, 1.0), p_b)


class FixedSamples(Rule):
    """Take this many samples, then choose the side that pays more."""

    def __init__(self, task: Task, samples: int) -> None:
        super().__init__(task)
        most = SAMPLE_CAP - 1 if task.deadline is None else task.deadline
        self.samples = whole("samples", samples, 0, most)

    def probabilities(self, evidence_log10: ArrayLike, step: ArrayLike) -> Floats:
        p_b = side_of(self.belief.log10_odds(evidence_log10, step) - self.task.even_log10_odds)
        return stop_then_choose(1.0 * (np.asarray(step) >= self.samples), p_b)
