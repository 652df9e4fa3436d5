"""Each flaw of a model, judged by its size."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy.special import ndtr

from hetevidence_gym.experiments.fitting.draws import ParameterDraws
from hetevidence_gym.experiments.fitting.effects import INTERCEPT
from hetevidence_gym.experiments.fitting.estimates import lower_reach
from hetevidence_gym.experiments.fitting.model_fit import ModelFit
from hetevidence_gym.experiments.observers.parameter import DETAIL
from hetevidence_gym.experiments.trials.intervals import BORDERLINE_SDS, Z95

PRESENT, IN_SOME, NEGLIGIBLE, CANNOT_TELL = (
    "present",
    "in some subjects",
    "negligible",
    "cannot tell",
)


def _call(draws: ParameterDraws, z: float) -> str:
    """From the interval that reaches `z` SDs each way."""
    parameter = draws.free.parameter
    absent = parameter.absent or 0
    low, median, high = np.quantile(draws.mean - absent, ndtr([-z, 0, z]))
    if lower_reach(parameter, median, low) > parameter.negligible or high < -parameter.negligible:
        return PRESENT
    least_sd = most_sd = 0.0
    if INTERCEPT in draws.sds:
        least_sd, most_sd = np.quantile(draws.sds[INTERCEPT][0], ndtr([-z, z]))
    # A size that may be absent on average has an SD which says only that its prior is skewed.
    if least_sd > 2 * parameter.negligible and parameter.low < absent:
        return IN_SOME
    if max(-low, high) < parameter.negligible and most_sd < 2 * parameter.negligible:
        return NEGLIGIBLE
    return CANNOT_TELL


def _bic_gain(fit: ModelFit, of_flaw: list[ParameterDraws]) -> float:
    """Wald's approximation to how much worse BIC would be without the flaw."""
    squared = sum(
        ((each.mean.mean() - each.free.parameter.absent) / each.mean.std()) ** 2
        for each in of_flaw
        if each.free.parameter.role != DETAIL
    )
    count = sum(len(each.prior_shares) + len({i for _, i in each.sds.values()}) for each in of_flaw)
    return float(squared - count * np.log(len(fit.problem.prepared.data)))


def flaw_rows(
    fit: ModelFit, draws: Mapping[str, ParameterDraws], estimates: Mapping[str, Mapping[str, Any]]
) -> list[dict[str, Any]]:
    rows = []
    for name, each in draws.items():
        parameter = each.free.parameter
        if parameter.flaw is None or parameter.role == DETAIL:
            continue
        call = _call(each, Z95) if fit.posterior.passed else CANNOT_TELL
        nearby = {_call(each, Z95 + side * BORDERLINE_SDS) for side in (-1, 1)}
        of_flaw = [other for other in draws.values() if other.free.parameter.flaw == parameter.flaw]
        rows.append(
            {"flaw": parameter.flaw, "supported": call in (PRESENT, IN_SOME)}
            | {"bic_gain": _bic_gain(fit, of_flaw), "parameter": name}
            | {key: estimates[name][key] for key in ("estimate", "low", "high")}
            | {"negligible": float(parameter.negligible), "call": call}
            | {"borderline": nearby != {call} and fit.posterior.passed}
        )
    return rows
