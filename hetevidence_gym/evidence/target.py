"""What a source of evidence may ask of its task, and what the target does between two samples."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from hetevidence_gym.checks import InputError
from hetevidence_gym.evidence.numbers import LN10, Floats


class Setting(Protocol):
    """`Task` has these, and explains them."""

    @property
    def evidence(self) -> str | Mapping[str, Any]: ...
    @property
    def strength(self) -> float | Sequence[float]: ...
    @property
    def difficulty(self) -> Sequence[float] | None: ...
    @property
    def deadline(self) -> int | None: ...
    @property
    def hazard(self) -> float: ...
    @property
    def prior_b(self) -> float: ...
    @property
    def signed_scales(self) -> Floats: ...
    @property
    def hidden_priors(self) -> Floats: ...
    def strength_at(self, step: ArrayLike) -> Floats: ...
    def shows_at(self, step: ArrayLike) -> Any: ...


class SteadyTarget:
    """A hidden state's lowest bit is the target. Methods take one trial or an array of them."""

    def moved(self, rng: np.random.Generator, hidden: Any, step: Any) -> Any:
        """The hidden state that makes the sample after `step` others."""
        return hidden

    def faded(self, evidence_log10: Any, step: Any) -> Any:
        """What the evidence so far says of that state."""
        return evidence_log10


class SwitchingTarget(SteadyTarget):
    """It switches with the chance `hazard` before each sample but the first."""

    def __init__(self, task: Setting) -> None:
        if task.difficulty is not None:
            raise InputError(
                "hazard cannot be combined with difficulty: the belief would have to track the "
                "target under each difficulty, so no one number holds it and it cannot be solved "
                "exactly. For a known difficulty, use strength"
            )
        self._task = task

    def moved(self, rng: np.random.Generator, hidden: Any, step: Any) -> Any:
        return hidden ^ (rng.random(np.shape(hidden) or None) < self._task.hazard * (step > 0))

    def faded(self, evidence_log10: Any, step: Any) -> Any:
        task = self._task
        prior = math.log10(task.prior_b / (1 - task.prior_b))
        switch, stay = math.log(task.hazard), math.log1p(-task.hazard)
        odds = (evidence_log10 + prior) * LN10
        mixed = np.logaddexp(stay + odds, switch) - np.logaddexp(switch + odds, stay)
        may_switch = (np.asarray(step) > 0) & task.shows_at(step)
        return np.where(may_switch, mixed / LN10 - prior, evidence_log10)
