"""Parameters and their formulas, as the hierarchy that `inference` takes.

A subject's *point* holds, for each parameter, its mean and its slopes on whatever varies within the
subject. It is measured from the parameter's start, in units of its prior SD.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import ndtr

from hetevidence_gym.checks import InputError, known_keys
from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.fitting.design import Design, design_of
from hetevidence_gym.experiments.fitting.effects import Terms
from hetevidence_gym.experiments.fitting.prepared import OF_THE_LEVEL, PreparedData
from hetevidence_gym.experiments.inference.approach import Start
from hetevidence_gym.experiments.inference.hierarchy import SHARED, Hierarchy
from hetevidence_gym.experiments.observers.observer import checked_value
from hetevidence_gym.experiments.observers.parameter import CONFOUND, DETAIL, LEVEL, Parameter
from hetevidence_gym.experiments.observers.transforms import Logarithmic
from hetevidence_gym.experiments.trials.intervals import Z95

# The prior SD of an effect, for one SD of its variable, as a share of its parameter's prior SD.
# A confound's effects were not asked for, so they are expected to be smaller.
EFFECT_SD, CONFOUND_EFFECT_SD = 0.5, 0.2
MOST_CONFOUND_TERMS = 8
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
        parameter = self.parameter
        return parameter.transform.unbounded(parameter.start) + parameter.prior_sd * scaled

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
    """Where each of the `declared` parameters lies in a point, unless it is held constant."""

    def __init__(
        self,
        prepared: PreparedData,
        name: str,
        declared: list[Parameter],
        unused: Collection[str] = (),
    ) -> None:
        self.prepared, self.name, self.declared = prepared, name, declared
        self.constants: dict[str, float] = {}
        self.free: list[FreeParameter] = []
        for parameter in declared:
            if parameter.name in prepared.fixed:
                self.constants[parameter.name] = checked_value(
                    parameter, prepared.fixed[parameter.name]
                )
            elif parameter.name in unused or self._shapes_nothing(parameter):
                self.constants[parameter.name] = float(parameter.absent or 0)
            else:
                self._add(
                    replace(parameter, prior=prepared.priors.get(parameter.name, parameter.prior))
                )
        if not self.free:
            raise InputError(f"every parameter of {name} is fixed, so there is nothing to fit")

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

    def named(self, name: str) -> FreeParameter:
        """`bound_log10` is the level of a model that has no parameter of that name."""
        by_name = {each.parameter.name: each for each in self.free}
        if name == OF_THE_LEVEL and name not in by_name and self.level is not None:
            return self.level
        known_keys(f"fitted parameter of {self.name}", [name], by_name)
        return by_name[name]

    @property
    def level(self) -> FreeParameter | None:
        return next((each for each in self.free if each.parameter.role == LEVEL), None)

    def coefficients_of(self, roles: Collection[str]) -> list[int]:
        places = (each.coefficients for each in self.free if each.parameter.role in roles)
        return [index for place in places for index in range(place.start, place.stop)]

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
        sd_priors = np.log(typical_sds), np.array(spreads)
        return Hierarchy(design, prior_mean, prior_sd, sd_index, *sd_priors, other_priors)

    @property
    def starts(self) -> list[Start]:
        """Far apart: a cautious subject whose flaws are small, and a hasty one's that are large.

        Both begin with some noise and lapses, without which a few trials would be all that counts.
        """
        offsets = np.zeros((2, len(self.hierarchy.prior_mean)))
        for each in self.free:
            parameter = each.parameter
            if parameter.role == LEVEL:
                offsets[:, each.coefficients.start] = 0.25, -0.25
            elif parameter.flaw in ("noise", "lapses"):
                offsets[:, each.coefficients.start] = 0.3, 1
            elif isinstance(parameter.transform, Logarithmic) and parameter.role != DETAIL:
                offsets[:, each.coefficients.start] = -1, 1
            else:
                offsets[:, each.coefficients.start] = -0.2, 0.2
        cautious, hasty = self.hierarchy.prior_mean + offsets * self.hierarchy.prior_sd
        # A varying bound trades against noise and softness along a ridge, on which chains only
        # creep. Set free at once, both would land at one place on it, and agree for no reason.
        held = [e.coefficients.start for e in self.free if e.parameter.flaw == "varying bound"]
        return [
            Start(each, held if self.prepared.subject_count > 1 else ())
            for each in (cautious, hasty)
        ]

    def scaled(self, points: Floats, rows: Ints) -> dict[str, Floats]:
        """In these rows of the data set, from a point for each."""
        return {
            each.parameter.name: (each.design.own[rows] * points[:, each.dimensions]).sum(axis=1)
            for each in self.free
        }

    def values(self, points: Floats, rows: Ints) -> dict[str, Floats]:
        """Of every parameter, in these rows of the data set, from a point for each."""
        scaled = self.scaled(points, rows)
        constants = {name: np.full(len(rows), value) for name, value in self.constants.items()}
        return constants | {
            each.parameter.name: each.value(scaled[each.parameter.name]) for each in self.free
        }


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
