"""Looking for a higher peak in each subject's posterior, with the population held as it is.

A subject who fits a model badly can often do so in two ways, such as by noise or by lapses. A chain
stays on whichever peak it met first, and two chains may both meet the lower one.
"""

import numpy as np

from hetevidence_gym.evidence import Floats
from hetevidence_gym.experiments.inference.hierarchy import LogLikelihood
from hetevidence_gym.experiments.inference.sites import Gaussian, inverted, times

_RESTARTS, _STEPS = 3, 14
_FEWEST_DEGREES = 3
_LONGEST_STEP = 1.5  # in SDs of the population


class Landscape:
    """Each subject's log posterior by z, its departure from the population in SDs.

    One subject who lies far out would widen the population. So the SDs are integrated out, which
    makes the population a Student's t.
    """

    def __init__(self, gaussian: Gaussian, log_likelihood: LogLikelihood) -> None:
        self._log_likelihood = log_likelihood
        self._mean = gaussian.hierarchy.design @ gaussian.mean
        self._sds = gaussian.hierarchy.sds(gaussian.log_sds)
        self._varies = self._sds > 0
        variances = gaussian.hierarchy.has_sd @ np.linalg.inv(gaussian.log_sd_precision).diagonal()
        # Each SD is known as well as it would be from so many subjects seen exactly.
        self._degrees = np.maximum(1 / (2 * np.where(self._varies, variances, 1)), _FEWEST_DEGREES)

    def higher_centres(self, centre: Floats, margin: float, rng: np.random.Generator) -> Floats:
        """`centre`, but for subjects who have a peak with more mass, by `margin` in its log."""
        best = (centre - self._mean) / np.where(self._varies, self._sds, np.inf)
        height, _, precision = self._at(best)
        to_beat, moved = _log_mass(height, precision) + margin, np.zeros(len(centre), bool)
        for width in np.linspace(1, 2, _RESTARTS):
            z, mass = self._climbed(width * rng.standard_normal(centre.shape) * self._varies)
            higher = mass > to_beat
            best[higher], to_beat[higher] = z[higher], mass[higher]
            moved |= higher
        return np.where(moved[:, None] & self._varies, self._mean + self._sds * best, centre)

    def _at(self, z: Floats) -> tuple[Floats, Floats, Floats]:
        """The height, its slope and a rough curvature."""
        points = self._mean + self._sds * z
        (values,), (gradient,), (information,) = self._log_likelihood(points[None], True)
        degrees, pull = self._degrees, (self._degrees + 1) / (self._degrees + z**2)
        height = values - ((degrees + 1) / 2 * np.log1p(z**2 / degrees)).sum(axis=1)
        precision = information * np.outer(self._sds, self._sds)
        return (
            height,
            gradient * self._sds - pull * z,
            precision + pull[..., None] * np.eye(len(degrees)),
        )

    def _climbed(self, z: Floats) -> tuple[Floats, Floats]:
        """Fisher scoring. Each subject's stride grows while it gains, and shrinks when it fails."""
        (height, slope, precision), stride = self._at(z), np.ones((len(z), 1))
        for _ in range(_STEPS):
            step = stride * times(inverted(precision)[0], slope)
            step /= np.maximum(np.abs(step).max(axis=1, keepdims=True) / _LONGEST_STEP, 1)
            tried = z + step, *self._at(z + step)
            gains = tried[1] > height
            for kept, new in zip((z, height, slope, precision), tried, strict=True):
                kept[gains] = new[gains]
            stride = np.where(gains[:, None], 2 * stride, stride / 4)
        return z, _log_mass(height, precision)


def _log_mass(height: Floats, precision: Floats) -> Floats:
    """By Laplace's method."""
    return np.asarray(height - np.linalg.slogdet(precision)[1] / 2)
