"""From a model's draws to the estimates and 95% intervals that a user reads."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hetevidence_gym.evidence import Floats
from hetevidence_gym.experiments.fitting.draws import ParameterDraws
from hetevidence_gym.experiments.fitting.model_fit import Solved
from hetevidence_gym.experiments.inference.hierarchy import SHARED
from hetevidence_gym.experiments.observers.parameter import Parameter
from hetevidence_gym.experiments.observers.transforms import Logarithmic
from hetevidence_gym.experiments.trials.intervals import Z95

Row = dict[str, Any]
MOSTLY_PRIOR = 0.5  # the share of the prior's variance that is left
_OPEN_SHIFT, _OPEN_LOSS = 3, 2.0  # a move of so many prior SDs costs under this log likelihood


def interval(draws: Floats) -> Row:
    estimate, low, high = np.quantile(draws, [0.5, 0.025, 0.975]).tolist()
    return {"estimate": estimate, "low": low, "high": high}


def _stops_short(parameter: Parameter) -> bool:
    return isinstance(parameter.transform, Logarithmic) and parameter.absent == 0


def lower_reach(parameter: Parameter, median: float, low: float) -> float:
    """How far down the data allow it to go, which for a size can be further than `low`.

    A prior on a logarithm rules out 0 by itself. The same width on a straight scale does not.
    """
    if not _stops_short(parameter) or low <= 0:
        return low
    return float(median * (1 - np.log(median / low)))


def _judged(parameter: Parameter, row: Row, prior_share: float) -> Row:
    width = parameter.to_scale(row["high"]) - parameter.to_scale(row["low"])
    identified = bool(width < parameter.widest_useful_interval and prior_share < MOSTLY_PRIOR)
    reach = lower_reach(parameter, row["estimate"], row["low"])
    if _stops_short(parameter) and reach < min(parameter.negligible, row["estimate"] / 2):
        row = row | {"low": 0.0}
    return row | {"identified": identified, "prior_share": float(prior_share)}


def _fixed(fit: Solved) -> dict[str, Row]:
    """What the user fixed is listed too, so that a table describes the whole model."""
    return {
        name: dict.fromkeys(("estimate", "low", "high"), value)
        | {"identified": False, "prior_share": 1.0}
        for name, value in fit.problem.constants.items()
        if name in fit.problem.prepared.fixed
    }


def means(fit: Solved, draws: Mapping[str, ParameterDraws]) -> dict[str, Row]:
    """Of each parameter, over the trials and the population."""
    return {
        name: _judged(each.free.parameter, interval(each.mean), each.prior_shares[0])
        for name, each in draws.items()
    } | _fixed(fit)


def effects(draws: Mapping[str, ParameterDraws]) -> list[Row]:
    """With the intercept where every term is 0, as a formula has it."""
    return [
        {"parameter": name, "term": term, **interval(values)}
        | {"scale": "log" if each.free.parameter.logarithmic else "own"}
        | {"p_above_0": float(np.mean(values > 0)), "prior_share": float(share)}
        for name, each in draws.items()
        if each.effects
        for (term, values), share in zip(each.effects.items(), each.prior_shares, strict=True)
    ]


def variation(fit: Solved, draws: Mapping[str, ParameterDraws]) -> list[Row]:
    """The SD across subjects of whatever may differ between them."""
    shares = fit.posterior.log_sds.var(axis=0) / fit.problem.hierarchy.log_sd_spread**2
    rows = []
    for name, each in draws.items():
        for term, (values, index) in each.sds.items():
            found = interval(values)
            row = {"parameter": name, "term": term, "sd": found.pop("estimate"), **found}
            rows.append(row | {"prior_share": float(min(shares[index], 1))})
    return rows


def of_subjects(fit: Solved) -> list[dict[str, Row]]:
    """Of each parameter, over each subject's own trials.

    A subject is drawn towards the whole population and not towards its group, or a test of groups
    on these numbers would find the differences that the shrinking itself had made.
    """
    problem, hierarchy = fit.problem, fit.problem.hierarchy
    between = np.zeros(len(hierarchy.prior_mean), bool)
    for each in problem.free:
        if hierarchy.sd_index[each.dimensions.start] != SHARED:
            between[each.coefficients] = each.design.is_between
    points, subject = fit.posterior.points_without(between), problem.prepared.subject
    spread = points.means.var(axis=0) + np.einsum("sdd->d", points.covariances) / len(points.means)
    found: list[dict[str, Row]] = [{} for _ in points.means]
    for each in problem.free:
        own = each.dimensions
        sums = [np.bincount(subject, column) for column in each.design.own.T]
        average = np.column_stack(sums) / np.bincount(subject)[:, None]
        centre = (average * points.means[:, own]).sum(axis=1)
        variance = np.einsum("si,sij,sj->s", average, points.covariances[:, own, own], average)
        values = each.value(centre + Z95 * np.sqrt(variance) * np.array([[0], [-1], [1]]))
        differs = hierarchy.sd_index[own.start] != SHARED
        shares = np.minimum(variance / (spread[own.start] if differs else 1), 1)
        for rows, ends, share in zip(found, values.T.tolist(), shares, strict=True):
            row = dict(zip(("estimate", "low", "high"), ends, strict=True))
            rows[each.parameter.name] = _judged(each.parameter, row, share)
    _open_one_sided_levels(fit, found)
    return [rows | _fixed(fit) for rows in found]


def _open_one_sided_levels(fit: Solved, found: list[dict[str, Row]]) -> None:
    """A subject who always waits shows only that its bound is high. The rest would be the prior."""
    if (level := fit.problem.level) is None:
        return
    points = np.tile(fit.posterior.points.means, (3, 1, 1))
    points[:, :, level.dimensions.start] += _OPEN_SHIFT * np.array([[0], [-1], [1]])
    here, lower, higher = fit.likelihood.values(points)
    parameter = level.parameter
    for end, limit, there in (("low", parameter.lowest, lower), ("high", parameter.high, higher)):
        for subject in np.flatnonzero(here - there < _OPEN_LOSS):
            found[subject][parameter.name] |= {end: float(limit), "identified": False}
