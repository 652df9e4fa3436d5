"""The log density of a hierarchical model, with its gradient.

Each subject has a *point*: a vector that its likelihood takes. With z standard normal,

    point[s] = design[s] @ coefficients + sds * z[s]

The coefficients and the logarithms of the SDs have proper priors. One subject alone is the case
with no SDs. The caller scales everything so that a coefficient's prior SD is about 1.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from hetevidence_gym.evidence import Floats, Ints

SHARED = -1  # in `sd_index`: all subjects have the same value
_NUDGE = 1e-6


class Evaluated(NamedTuple):
    values: Floats  # (draws, subjects)
    gradients: Floats  # (draws, subjects, dimensions)
    information: Floats  # the same by dimensions again, or empty: a rough, positive curvature


class LogLikelihood(Protocol):
    @property
    def cost(self) -> int:
        """Of one draw, as about the number of decisions in the data."""

    def values(self, points: Floats) -> Floats:
        """(draws, subjects), without the cost of a gradient."""

    def __call__(self, points: Floats, with_information: bool = False) -> Evaluated:
        """`points` is (draws, subjects, dimensions)."""


def log_gaussian(value: Floats, mean: Floats | float, sd: Floats | float) -> Floats:
    return np.asarray(-(((value - mean) / sd) ** 2) / 2 - np.log(sd) - np.log(2 * np.pi) / 2)


@dataclass(frozen=True)
class Hierarchy:
    """Args:
    design: (subjects, dimensions, coefficients).
    sd_index: For each dimension, which SD it has across subjects, or `SHARED`.
    log_sd_mean: With `log_sd_spread`, the Gaussian prior on the logarithm of each SD.
    other_priors: Log densities that replace some coefficients' Gaussian priors. `prior_mean` and
        `prior_sd` must still say roughly where these lie.
    """

    design: Floats
    prior_mean: Floats
    prior_sd: Floats
    sd_index: Ints
    log_sd_mean: Floats
    log_sd_spread: Floats
    other_priors: Mapping[int, Callable[[Floats], Floats]] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, int]:
        """Subjects and dimensions."""
        return self.design.shape[0], self.design.shape[1]

    @property
    def has_sd(self) -> Floats:
        """(dimensions, SDs): 1 where that dimension has that SD."""
        return (self.sd_index[:, None] == np.arange(len(self.log_sd_mean))).astype(float)

    def sds(self, log_sds: Floats) -> Floats:
        """By dimension, along the last axis."""
        return np.asarray(np.exp(log_sds) @ self.has_sd.T)

    def log_prior_of_sds(self, log_sds: Floats) -> Floats:
        return log_gaussian(log_sds, self.log_sd_mean, self.log_sd_spread).sum(axis=-1)

    def log_priors(self, coefficients: Floats) -> Floats:
        """Of each coefficient, along the last axis."""
        found = log_gaussian(coefficients, self.prior_mean, self.prior_sd)
        for index, log_prior in self.other_priors.items():
            found[..., index] = log_prior(coefficients[..., index])
        return found

    def log_density(
        self, log_likelihood: LogLikelihood, coefficients: Floats, log_sds: Floats, z: Floats
    ) -> tuple[float, tuple[Floats, Floats, Floats]]:
        """The joint log density, and its gradient by each of the last three arguments."""
        departures = self.sds(log_sds) * z
        values, (by_point,), _ = log_likelihood((self.design @ coefficients + departures)[None])
        log_priors = self.log_priors(coefficients)
        total = values.sum() + log_priors.sum() + self.log_prior_of_sds(log_sds)
        total += log_gaussian(z, 0, 1).sum()

        by_coefficients = np.einsum("sd,sdb->b", by_point, self.design)
        of_priors = (self.prior_mean - coefficients) / self.prior_sd**2
        for index, log_prior in self.other_priors.items():
            of_priors[index] = (
                log_prior(coefficients[index] + _NUDGE) - log_priors[index]
            ) / _NUDGE
        by_log_sds = (by_point * departures).sum(axis=0) @ self.has_sd
        by_log_sds += (self.log_sd_mean - log_sds) / self.log_sd_spread**2
        return float(total), (
            by_coefficients + of_priors,
            by_log_sds,
            by_point * self.sds(log_sds) - z,
        )
