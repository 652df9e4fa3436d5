"""What one sample shows, and how much it says.

A stimulus has weight w = log10(p_b / p_a). Evidence scaled by s shows it with probability
proportional to sqrt(p_a p_b) (p_b / p_a)^(s/2) when the target is B, and the same with -s when it
is A. So one *signed scale* describes a source completely: +1 is p_b, -1 is p_a, 0 is noise.
"""

import math
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from hetevidence_gym.checks import InputError, known_keys, one_of, real, reals

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
# Draws one stimulus for each row number; an int gives a scalar, an array gives an array.
Sampler = Callable[[np.random.Generator, Any], Any]

LN10 = math.log(10)
MAX_STIMULI = 256
# A stimulus that settles the answer counts as this weight, so that sums and means stay finite.
CONCLUSIVE_LOG10 = 12.0

_MOST_ROUNDING = 0.0101  # of a table's sum: three chances typed as 0.33 pass
_SHAPE_WEIGHTS_LOG10 = np.array([-0.9, -0.7, -0.5, -0.3, 0.3, 0.5, 0.7, 0.9])
_STUDY_MEAN, _STUDY_SD = 2.2, 5.0


class TableEvidence:
    """Stimuli 0 to K-1, shown one-hot. A blank is all zeros."""

    def __init__(self, p_a: Floats, p_b: Floats) -> None:
        self.p_a, self.p_b = p_a / p_a.sum(), p_b / p_b.sum()
        self.count = len(p_a)
        self.stimulus_count: int | None = self.count
        self.possible = (p_a > 0) | (p_b > 0)
        self.conclusive = (p_a > 0) != (p_b > 0)
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = np.log10(self.p_b) - np.log10(self.p_a)
        self.weights_log10 = np.nan_to_num(
            ratios, nan=0.0, posinf=CONCLUSIVE_LOG10, neginf=-CONCLUSIVE_LOG10
        )
        self._pictures = np.eye(self.count + 1, self.count, k=-1, dtype=np.float32)

    def observation_space(self) -> Box:
        return Box(0.0, 1.0, (self.count,), np.float32)

    def observe(self, stimulus: Any, shown: Any) -> NDArray[np.float32]:
        row: Any = np.intp((stimulus + 1) * shown)
        return self._pictures.take(row, axis=0)

    def weight_log10(self, stimulus: NDArray[Any]) -> Floats:
        return self.weights_log10[stimulus.astype(np.intp)]

    def observed_weight_log10(self, observation: NDArray[Any]) -> Floats:
        return np.asarray(observation @ self.weights_log10)

    def observed_stimulus(self, observation: NDArray[Any]) -> Floats:
        return observation.argmax(axis=-1).astype(float)

    def outcomes(self, signed_scales: Floats) -> tuple[Floats, Floats]:
        """The weights that a sample can have, and their chances, a row a scale."""
        return self.weights_log10, self.probabilities(signed_scales)

    def _log_unnormalised(self, signed_scale: Floats) -> Floats:
        power = (1 + signed_scale[..., None]) / 2
        with np.errstate(divide="ignore", invalid="ignore"):
            # 0 ** 0 is 1: at scale +1 or -1 the other column plays no part.
            from_a = np.where(power == 1, 0.0, (1 - power) * np.log(self.p_a))
            from_b = np.where(power == 0, 0.0, power * np.log(self.p_b))
            return np.where(self.possible, from_a + from_b, -np.inf)

    def log_normaliser(self, signed_scale: Floats) -> Floats:
        return np.asarray(np.logaddexp.reduce(self._log_unnormalised(signed_scale), axis=-1))

    def probabilities(self, signed_scale: Floats) -> Floats:
        """P(stimulus), shape (*signed_scale.shape, K)."""
        normaliser = self.log_normaliser(signed_scale)[..., None]
        return np.exp(self._log_unnormalised(signed_scale) - normaliser)

    def sampler(self, signed_scales: Floats) -> Sampler:
        """Walker's alias method: a draw costs the same however many stimuli there are."""
        count, rows = self.count, np.arange(len(signed_scales))
        share = self.probabilities(signed_scales) * count
        keep = np.ones_like(share)
        alias = np.tile(np.arange(count), (len(rows), 1))
        filled = np.zeros(share.shape, dtype=bool)
        for _ in range(count - 1):
            poor = np.where(filled, np.inf, share).argmin(axis=1)
            filled[rows, poor] = True
            rich = np.where(filled, -np.inf, share).argmax(axis=1)
            keep[rows, poor], alias[rows, poor] = share[rows, poor], rich
            share[rows, rich] -= 1 - share[rows, poor]
        thresholds = (keep + np.arange(count)).ravel()
        outcomes = np.stack([np.broadcast_to(np.arange(count), alias.shape), alias], -1).ravel()

        def draw(rng: np.random.Generator, row: Any) -> Any:
            position = rng.random(row.shape or None) * count
            cell = row * count + np.intp(position)
            return outcomes[2 * cell + (position >= thresholds[cell])]

        return draw


class GaussianEvidence:
    """A number x from N(-mean, sd²) or N(mean, sd²), shown as [1, x / sd]. A blank is [0, 0]."""

    stimulus_count: int | None = None

    def __init__(self, mean: float, sd: float) -> None:
        self.mean, self.sd = mean, sd
        # The weight of a sample is itself Gaussian: sd as below, mean (signed scale) x this drift.
        self.weight_sd_log10 = 2 * mean / sd / LN10
        self.weight_drift_log10 = self.weight_sd_log10 * mean / sd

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

    def observed_weight_log10(self, observation: NDArray[Any]) -> Floats:
        return observation[..., 1].astype(float) * self.weight_sd_log10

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


Evidence = TableEvidence | GaussianEvidence


def _shapes() -> TableEvidence:
    where = _SHAPE_WEIGHTS_LOG10 * LN10 * _STUDY_SD**2 / (2 * _STUDY_MEAN)
    density = np.exp(-(((where - _STUDY_MEAN) / _STUDY_SD) ** 2) / 2)
    return TableEvidence(density[::-1], density)


def _kira() -> TableEvidence:
    p_b = np.array([1, 2, 4, 8, 8, 4, 2, 1]) / (1 + 10**-_SHAPE_WEIGHTS_LOG10)
    return TableEvidence(p_b[::-1], p_b)


NAMED_EVIDENCE: dict[str, Callable[[], Evidence]] = {
    "shapes": _shapes,
    "kira": _kira,
    "gaussian": lambda: GaussianEvidence(_STUDY_MEAN, _STUDY_SD),
}


def checked_description(evidence: object) -> str | dict[str, Any]:
    """The `evidence` argument in its one canonical spelling."""
    if not isinstance(evidence, Mapping):
        return one_of("evidence (unless it is a dict)", evidence, NAMED_EVIDENCE)
    kind = one_of("evidence kind", evidence.get("kind"), ("table", "gaussian"))
    if kind == "gaussian":
        known_keys("evidence key", evidence, ("kind", "mean", "sd"))
        sd = real("evidence sd", evidence.get("sd", _STUDY_SD), 1e-9, 1e9)
        mean = real("evidence mean", evidence.get("mean", _STUDY_MEAN), 0, 10 * sd)
        return {"kind": kind, "mean": mean, "sd": sd}
    known_keys("evidence key", evidence, ("kind", "p_a", "p_b"))
    columns = {
        name: reals(f"evidence {name}", evidence.get(name), 0, 1, MAX_STIMULI)
        for name in ("p_a", "p_b")
    }
    if len(columns["p_a"]) != len(columns["p_b"]):
        raise InputError("evidence p_a and p_b must have the same length, one entry a stimulus")
    for name, column in columns.items():
        if abs((total := sum(column)) - 1) > _MOST_ROUNDING:
            raise InputError(f"evidence {name} must sum to 1, but sums to {total:.6g}")
        if abs(total - 1) > 1e-5:
            warnings.warn(f"evidence {name} sums to {total:.6g}; it is scaled to 1", stacklevel=5)
            columns[name] = tuple(each / total for each in column)
    return {"kind": kind, **columns}


def build_evidence(description: str | Mapping[str, Any]) -> Evidence:
    if isinstance(description, str):
        return NAMED_EVIDENCE[description]()
    if description["kind"] == "gaussian":
        return GaussianEvidence(description["mean"], description["sd"])
    return TableEvidence(np.array(description["p_a"]), np.array(description["p_b"]))
