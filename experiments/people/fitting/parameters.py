"""Parameters and their formulas, as the hierarchy that `inference` takes.

A subject's *point* holds, for each parameter, its mean and its slopes on whatever varies within the
subject. It is measured from the parameter's start, in units of its prior SD.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import ndtr

from hetevidence_gym.checks import InputError
from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.core.intervals import Z95
from hetevidence_gym.experiments.observers.observer import checked_value
from hetevidence_gym.experiments.observers.parameter import (
    CONFOUND,
    DETAIL,
    LEVEL,
    Linear,
    Parameter,
)
from hetevidence_gym.experiments.people.fitting.data import OF_THE_LEVEL, PreparedData
from hetevidence_gym.experiments.people.fitting.design import Design, design_of
from hetevidence_gym.experiments.people.fitting.formulas import Terms
from hetevidence_gym.experiments.people.mcmc.hierarchy import SHARED, Hierarchy

# The prior SD of an effect, for one SD of its variable, as a share of its parameter's prior SD.
# A confound's effects were not asked for, so they are expected to be smaller.
EFFECT_SD, CONFOUND_EFFECT_SD = 0.5, 0.2
MOST_CONFOUND_TERMS = 8
_RANDOMNESS = "randomness"
_QUANTILES = ndtr(np.linspace(-3, 3, 61))


@dataclass(frozen=True)
class FreeParameter:
    """A parameter that is fitted, and where it lies in a point and among the coefficients."""

    parameter: Parameter
    terms: Terms | None
    design: Design
    dimensions: slice
    coefficients: slice
    effect_sd: float

    def unbounded(self, scaled: Any) -> Any:
        return self._start + float(self.parameter.prior_sd) * scaled

    @cached_property
    def _start(self) -> float:
        return float(self.parameter.transform.unbounded(self.parameter.start))

    def value(self, scaled: Any) -> Any:
        return self.parameter.transform.value(self.unbounded(scaled))

    def slope(self, scaled: Any) -> Any:
        return self.parameter.prior_sd * self.parameter.transform.slope(self.unbounded(scaled))

    def scaled(self, value: Any) -> Any:
        return (
            self.parameter.transform.unbounded(value) - self.unbounded(0)
        ) / self.parameter.prior_sd

    @property
    def prior_summary(self) -> dict[str, Any]:
        """For a typical subject's value: the middle 95% of its prior, and whose prior that is."""
        if (prior := self.parameter.prior) is None:
            low, high = self.value(np.array([-Z95, Z95])).tolist()
        else:
            below, within = prior.cdf(self.value(np.array([-1e9, 1e9])))
            low, high = prior.ppf(below + (within - below) * np.array([0.025, 0.975])).tolist()
        return {"low": low, "high": high, "given": prior is not None}


class Layout:
    """Where each of the `declared` parameters lies in a point, unless it is held constant.

    Noise, softness and a varying bound can stand in for each other, and chains creep along such a
    ridge. So a point has their total, `randomness`, and the logs of their ratios. `random_parts`
    gives each one's weight in that total.

    Attributes:
        free: What a point holds.
        fitted: Each declared parameter that is not constant, with the part of a point that has
            its effects.
    """

    description: str
    scores_overruns = True  # whether asking for a sample past the deadline counts

    def __init__(
        self,
        prepared: PreparedData,
        name: str,
        declared: list[Parameter],
        unused: Collection[str] = (),
        random_parts: Mapping[str, float] = {},
    ) -> None:
        self.prepared, self.name, self.declared = prepared, name, declared
        self.constants: dict[str, float] = {}
        self.free: list[FreeParameter] = []
        fitted = []
        for each in declared:
            if each.name in prepared.fixed:
                self.constants[each.name] = checked_value(each, prepared.fixed[each.name])
            elif each.name in unused or self._shapes_nothing(each):
                self.constants[each.name] = float(each.absent or 0)
            else:
                fitted.append(replace(each, prior=prepared.priors.get(each.name, each.prior)))
        if not fitted:
            raise InputError(f"every parameter of {name} is fixed, so there is nothing to fit")
        # One that has a formula or a prior of the user's must be fitted as itself.
        parts = [
            p for p in fitted if p.name in random_parts.keys() - prepared.terms and not p.prior
        ]
        parts.sort(key=lambda each: list(random_parts).index(each.name))
        parts = parts if len(parts) > 1 and prepared.shares_randomness else []
        self._parts = [(each, float(random_parts[each.name])) for each in parts]
        for each in [p for p in fitted if p not in parts] + _randomness(self._parts):
            self._add(each)
        by_name = {each.parameter.name: each for each in self.free}
        self.fitted = {p.name: (p, by_name[_RANDOMNESS if p in parts else p.name]) for p in fitted}

    def on(self, prepared: PreparedData) -> Self:
        """The same model for other data."""
        raise NotImplementedError

    def likelihood_of(
        self, condition: str, trials: Any, labels: pd.DataFrame, cell: Ints, finely: bool = False
    ) -> Any:
        """Something that is called as an `observers.likelihood.Likelihood` is, and has `which`."""
        raise NotImplementedError

    def predictions(self, fitted: Any, seed: int) -> tuple[dict[str, pd.DataFrame], list[str]]:
        """Tables of what the model does beside what the subjects did, and warnings of a misfit."""
        raise NotImplementedError

    def _shapes_nothing(self, parameter: Parameter) -> bool:
        """Such as the spread of a lag that is fixed at 0."""
        main = [p for p in self.declared if p.flaw == parameter.flaw and p.role != DETAIL]
        is_of_a_flaw = parameter.role == DETAIL and parameter.flaw is not None and bool(main)
        return is_of_a_flaw and all(self.prepared.fixed.get(p.name) == p.absent for p in main)

    def _add(self, parameter: Parameter) -> None:
        terms, effect_sd = self.prepared.terms.get(parameter.name), EFFECT_SD
        if terms is None and parameter.role == LEVEL:
            terms = self.prepared.terms.get(OF_THE_LEVEL)
        elif terms is None and parameter.role == CONFOUND:
            terms, effect_sd = confound_terms(self.prepared), CONFOUND_EFFECT_SD
        design = design_of(terms, self.prepared.subject)
        _, dimensions, coefficients = design.between.shape
        first_dimension = self.free[-1].dimensions.stop if self.free else 0
        first_coefficient = self.free[-1].coefficients.stop if self.free else 0
        self.free.append(
            FreeParameter(
                parameter,
                terms,
                design,
                slice(first_dimension, first_dimension + dimensions),
                slice(first_coefficient, first_coefficient + coefficients),
                effect_sd,
            )
        )

    @property
    def level(self) -> FreeParameter | None:
        return next((each for each in self.free if each.parameter.role == LEVEL), None)

    @cached_property
    def hierarchy(self) -> Hierarchy:
        last, subjects = self.free[-1], self.prepared.subject_count
        design = np.zeros((subjects, last.dimensions.stop, last.coefficients.stop))
        prior_mean, prior_sd = np.zeros((2, last.coefficients.stop))
        sd_index, other_priors = np.full(last.dimensions.stop, SHARED), {}
        typical_sds: list[float] = []
        spreads: list[float] = []
        for each in self.free:
            parameter, mean = each.parameter, each.coefficients.start
            design[:, each.dimensions, each.coefficients] = each.design.between
            prior_sd[each.coefficients], prior_sd[mean] = each.effect_sd, 1
            if parameter.prior is not None:
                other_priors[mean], prior_mean[mean], prior_sd[mean] = _users_prior(each)
            if subjects == 1 or parameter.subject_sd == 0:
                continue
            for group in np.unique(each.design.group[each.design.differs]):
                members = each.design.group == group
                sd_index[each.dimensions][members] = len(typical_sds)
                share = 1 if group == 0 else each.effect_sd / np.sqrt(members.sum())
                typical_sds.append(share * parameter.subject_sd / parameter.prior_sd)
                spreads.append(parameter.subject_sd_spread)
        priors = np.append(prior_mean, np.log(typical_sds)), np.append(prior_sd, spreads)
        return Hierarchy(design, sd_index, *priors, other_priors)

    @cached_property
    def meanings_of_numbers(self) -> list[str]:
        means: list[str] = []
        sds: dict[int, str] = {}
        for each in self.free:
            meaning, (_, _, count) = each.parameter.meaning, each.design.between.shape
            means += [meaning] + [f"an effect on {meaning}"] * (count - 1)
            sds |= dict.fromkeys(
                self.hierarchy.sd_index[each.dimensions], f"how subjects differ in {meaning}"
            )
        return means + [sds[index] for index in sorted(sds) if index != SHARED]

    @cached_property
    def own(self) -> Floats:
        """(trials, dimensions): what each dimension of a point is multiplied by in each trial."""
        return np.hstack([each.design.own for each in self.free])

    def values(self, points: Floats, own: Floats) -> dict[str, Floats]:
        """(cells, draws) of every parameter, from (cells, dimensions, draws) and rows of `own`."""
        shape, own = (len(points), points.shape[2]), own.astype(points.dtype)
        found = {
            name: np.full(shape, value, points.dtype) for name, value in self.constants.items()
        }
        for each in self.free:
            first, *slopes = range(each.dimensions.start, each.dimensions.stop)
            scaled = sum((own[:, k, None] * points[:, k] for k in slopes), points[:, first])
            found[each.parameter.name] = each.value(scaled)
        if self._parts:
            ratios: list[Any] = [
                1.0,
                *(np.exp(found.pop(f"{p.name} ratio")) for p, _ in self._parts[1:]),
            ]
            unit = found.pop(_RANDOMNESS) / np.sqrt(sum(each * each for each in ratios))
            for (parameter, weight), ratio in zip(self._parts, ratios, strict=True):
                found[parameter.name] = parameter.low + unit * ratio / weight
        return found

    def unbounded(self, name: str, points: Floats) -> Floats:
        """Each subject's own mean, on a scale where subjects differ by about a Gaussian."""
        parameter, free = self.fitted[name]
        if parameter is free.parameter:
            return points[:, free.dimensions.start]
        means = np.zeros(points.shape[:2])
        return np.log(self.values(points, means)[name] - parameter.low)


def _randomness(parts: list[tuple[Parameter, float]]) -> list[Parameter]:
    if not parts:
        return []
    usual = float(np.linalg.norm([each.start * weight for each, weight in parts]))
    total = Parameter(
        _RANDOMNESS,
        start=usual,
        low=usual / 1e3,
        high=50 * usual,
        logarithmic=True,
        subject_sd=0.3,
        meaning="the amount of randomness",
        role=CONFOUND,
        prior_sd=1,
    )
    return [total] + [
        Parameter(
            f"{each.name} ratio",
            start=-0.5 if each.flaw == "varying bound" else 0,
            low=-8,
            high=8,
            # The data can hardly tell them apart, so how much subjects differ in them is assumed.
            subject_sd=0.3,
            subject_sd_spread=0.1,
            meaning=f"the share of the randomness that is {each.meaning}",
            role=DETAIL,
            prior_sd=1,
            transform=Linear(-8, 8, 0.5),
        )
        for each, _ in parts[1:]
    ]


def confound_terms(prepared: PreparedData) -> Terms | None:
    """The level's terms, unless there are too many to fit again for each confound."""
    terms = prepared.terms.get(OF_THE_LEVEL)
    return terms if terms and terms.columns.shape[1] <= MOST_CONFOUND_TERMS else None


def _users_prior(free: FreeParameter) -> tuple[Callable[[Floats], Floats], float, float]:
    """Its log density on the scale of a point, with about its mean and SD there."""
    parameter, prior = free.parameter, free.parameter.prior
    low, high = prior.cdf(free.value(np.array([-1e9, 1e9])))
    if not high - low > 0.01:
        raise InputError(
            f"the prior for {parameter.name} lies outside its range, which is from "
            f"{parameter.low:g} to {parameter.high:g}"
        )

    def log_density(scaled: Floats) -> Floats:
        with np.errstate(divide="ignore"):
            stretch = np.log(free.slope(scaled) / (high - low))
        return np.asarray(np.nan_to_num(prior.logpdf(free.value(scaled)), posinf=0) + stretch)

    typical = free.scaled(prior.ppf(low + (high - low) * _QUANTILES))
    weights = np.gradient(_QUANTILES)
    mean = np.average(typical, weights=weights)
    return log_density, mean, max(np.sqrt(np.average((typical - mean) ** 2, weights=weights)), 1e-6)
