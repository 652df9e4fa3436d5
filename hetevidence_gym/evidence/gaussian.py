"""Samples that are real numbers."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from hetevidence_gym.checks import known_keys, real
from hetevidence_gym.evidence.numbers import LN10, Floats, Ints
from hetevidence_gym.evidence.source import Evidence, Sampler
from hetevidence_gym.evidence.target import Setting

STUDY_MEAN, STUDY_SD = 2.2, 5.0
_BIN_EDGES_IN_SDS = np.linspace(-1.5, 1.5, 7)


class GaussianEvidence(Evidence, kind="gaussian"):
    """A number x from N(-mean, sd²) or N(mean, sd²), shown as [1, x / sd]. A blank is [0, 0]."""

    presets: ClassVar = {"gaussian": {"mean": STUDY_MEAN, "sd": STUDY_SD}}

    def __init__(self, task: Setting, mean: float, sd: float) -> None:
        super().__init__(task)
        self.mean, self.sd = mean, sd
        self.weight_sd_log10 = 2 * mean / sd / LN10
        self.weight_drift_log10 = self.weight_sd_log10 * mean / sd

    @classmethod
    def checked(cls, arguments: Mapping[str, Any]) -> dict[str, Any]:
        known_keys("evidence key", arguments, ("mean", "sd"))
        sd = real("evidence sd", arguments.get("sd", STUDY_SD), 1e-9, 1e9)
        return {
            "mean": real("evidence mean", arguments.get("mean", STUDY_MEAN), 0, 10 * sd),
            "sd": sd,
        }

    def recognises(self, stimulus: Floats) -> NDArray[np.bool_]:
        return np.isfinite(stimulus)

    def bins(self, stimulus: Floats) -> tuple[Ints, int]:
        return np.digitize(stimulus / self.sd, _BIN_EDGES_IN_SDS), len(_BIN_EDGES_IN_SDS) + 1

    def described(self) -> dict[str, Floats]:
        sample = np.linspace(-1, 1, 81) * (self.mean + 3 * self.sd)
        scale = (self.weight_sd_log10 or 1) * np.sqrt(2 * np.pi)
        density = np.exp(-(((sample - self.mean) / self.sd) ** 2) / 2) / scale
        return {"weight_log10": self.weight_log10(sample), "p_a": density[::-1], "p_b": density}

    @property
    def usual_weight_log10(self) -> float:
        return self.weight_sd_log10

    def observation_space(self) -> Box:
        largest = 1e6  # beyond the largest scaled mean that the limits allow
        return Box(np.array([0, -largest], np.float32), np.array([1, largest], np.float32))

    def observe(self, stimulus: Any, shown: Any) -> NDArray[np.float32]:
        observation = np.empty((*stimulus.shape, 2), np.float32)
        observation[..., 0] = shown
        observation[..., 1] = stimulus / self.sd * shown
        return observation

    def weight_log10(self, stimulus: NDArray[Any]) -> Floats:
        return np.asarray(stimulus / self.sd * self.weight_sd_log10)

    def observed_stimulus(self, observation: NDArray[Any]) -> Floats:
        return observation[..., 1].astype(float) * self.sd

    def outcomes(self, signed_scales: Floats) -> tuple[Floats, Floats]:
        """Weights on a grid that stands in for the Gaussians, and their chances, a row a scale."""
        means = signed_scales * self.mean / self.sd
        half = min(math.ceil(8 * (np.abs(means).max() + 4.5)), 400)
        scores = (np.arange(-half, half) + 0.5) * (np.abs(means).max() + 4.5) / half
        chances = np.exp(-((scores - means[:, None]) ** 2) / 2)
        return scores * self.weight_sd_log10, chances / chances.sum(axis=1, keepdims=True)

    def log_normaliser(self, signed_scale: Floats) -> Floats:
        return (signed_scale**2 - 1) * (self.mean / self.sd) ** 2 / 2

    def sampler(self, signed_scales: Floats) -> Sampler:
        means = signed_scales * self.mean
        return lambda rng, row: means[row] + self.sd * rng.standard_normal(row.shape or None)
