"""A population of subjects, each of whom is a *point* with some dimensions:

    point[subject] ~ Normal(design[subject] @ coefficients, exp(log_sds)[sd_index])

The population's *numbers* are the coefficients and then the log SDs. Their priors are Gaussian.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hetevidence_gym.evidence import Floats, Ints

SHARED = -1  # the `sd_index` of a dimension in which subjects do not differ


@dataclass(frozen=True)
class Hierarchy:
    """`other_priors` are log densities that replace the Gaussians of some coefficients."""

    design: Floats  # (subjects, dimensions, coefficients)
    sd_index: Ints
    prior_mean: Floats  # of each number
    prior_sd: Floats
    other_priors: Mapping[int, Callable[[Floats], Floats]] = field(default_factory=dict)

    @property
    def coefficient_count(self) -> int:
        return int(self.design.shape[2])

    @cached_property
    def varying(self) -> Ints:
        return np.flatnonzero(self.sd_index != SHARED)

    def means(self, numbers: Floats) -> Floats:
        """(subjects, dimensions, draws), from (numbers, draws)."""
        flat = self.design.reshape(-1, self.coefficient_count) @ numbers[: self.coefficient_count]
        return flat.reshape(*self.design.shape[:2], -1)

    def sds(self, numbers: Floats) -> Floats:
        """(dimensions, draws)."""
        sds = np.exp(numbers[self.coefficient_count :])
        return np.vstack([sds, np.zeros(numbers.shape[1])])[self.sd_index]

    def gaussian_log_prior(self, numbers: Floats) -> Floats:
        """Of each number, up to a constant."""
        return -np.square((numbers - self.prior_mean[:, None]) / self.prior_sd[:, None]) / 2

    def other_log_prior(self, numbers: Floats) -> Floats | float:
        """What `other_priors` add to the sum of `gaussian_log_prior`."""
        if not self.other_priors:
            return 0.0
        replaced = self.gaussian_log_prior(numbers)
        return sum(own(numbers[k]) - replaced[k] for k, own in self.other_priors.items())


class Check(NamedTuple):
    """R-hat passes up to its limit, and the effective number of draws from its limit on."""

    check: str
    of: int  # which number, or subject, did worst
    value: float
    limit: float
    passed: bool


@dataclass(frozen=True)
class Posterior:
    numbers: Floats  # (numbers, draws), chain after chain
    points: Floats  # (subjects, dimensions, fewer draws)
    numbers_of_points: Floats  # the population at each of those
    checks: tuple[Check, ...] = ()
    unsettled_subjects: tuple[int, ...] = ()
    rounds: int = 0

    @property
    def passed(self) -> bool:
        return all(each.passed for each in self.checks)
