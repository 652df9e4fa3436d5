"""What the target does between two samples: it stays as it is, or it may switch."""

import math
from typing import Any

import numpy as np

from hetevidence_gym.checks import InputError
from hetevidence_gym.evidence.numbers import LN10
from hetevidence_gym.evidence.setting import Setting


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
