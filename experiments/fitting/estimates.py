"""From an optimum to the estimates and 95% intervals that a user reads."""

from typing import Any

import numpy as np
from scipy.special import stdtrit, xlogy

from hetevidence_gym.evidence import Floats
from hetevidence_gym.experiments.fitting.effects import INTERCEPT
from hetevidence_gym.experiments.fitting.problem import Optimum, Study, useful_width
from hetevidence_gym.experiments.observers.parts import Parameter
from hetevidence_gym.experiments.trials.intervals import Z95, wilson

Row = dict[str, Any]


def _estimate(parameter: Parameter, value: float, half: float, of_subject: bool = False) -> Row:
    """From the fitting scale. Limits are kept within the parameter's range."""
    low, high = (-np.inf, np.inf) if of_subject and parameter.signed else parameter.limits
    value = abs(value) if parameter.is_sd else value
    ends = np.array([value - half, value + half])
    if parameter.is_sd:
        ends = np.sqrt(np.maximum(value**2 + 2 * max(value, low) * np.array([-half, half]), 0))
    margin = 1e-4 * useful_width(parameter)
    inside = low + margin < value < high - margin
    estimate, lowest, highest = parameter.from_scale(np.clip([value, *ends], low, high))
    if parameter.absent == 0 and not parameter.logarithmic:  # its range starts just above 0
        estimate, lowest = (0.0 if 0 < x <= low + margin else x for x in (estimate, lowest))
    return {
        "estimate": float(estimate),
        "low": float(lowest),
        "high": float(highest),
        "identified": bool(inside and np.diff(ends.clip(low, high))[0] < useful_width(parameter)),
    }


def _halves(optimum: Optimum, variances: Floats) -> Floats:
    """What differs between subjects is known only as well as that many subjects show it."""
    problem = optimum.problem
    study, varying = problem.study, {problem.coefficients[i].parameter for i in problem.random}
    critical = np.full(len(variances), Z95)
    for parameter in varying:
        own = [i for i, each in enumerate(problem.coefficients) if each.parameter is parameter]
        between = sum(not study.varies_within_subjects(problem.design[:, i]) for i in own)
        critical[own] = stdtrit(max(study.subject_count - between, 1), 0.975)
    return np.asarray(critical * np.sqrt(np.maximum(variances, 0)))


def overrun(study: Study) -> tuple[float, Floats]:
    """The chance of sampling at the deadline, and its part in each trial's log likelihood.

    It is separate from the rest, so it has a closed form. The halves keep any new trial possible.
    """
    asked, chose = study.overruns
    chance = (asked.sum() + 0.5) / (asked.sum() + chose.sum() + 1)
    return float(chance), xlogy(asked, chance) + xlogy(chose, 1 - chance)


def _overrun_estimate(study: Study) -> dict[str, Row]:
    asked, reached = study.overruns[0].sum(), study.overruns.sum()
    if not reached:
        return {}
    low, high = np.clip(wilson(asked, reached), 0, 1).tolist()
    identified = bool(0 < asked < reached and high - low < 0.5)
    row = {"estimate": float(asked / reached), "low": low, "high": high, "identified": identified}
    return {"overrun": row}


def means(optimum: Optimum) -> dict[str, Row]:
    """Of each parameter, over the trials and the population."""
    problem, halves = optimum.problem, _halves(optimum, optimum.covariance.diagonal())
    rows = {
        each.parameter.name: _estimate(each.parameter, value, half)
        for each, value, half in zip(problem.coefficients, optimum.point, halves, strict=True)
        if each.term == INTERCEPT
    }
    return rows | _overrun_estimate(problem.study)


def of_subjects(optimum: Optimum) -> list[dict[str, Row]]:
    """Of each parameter, over each subject's own trials."""
    problem, population = optimum.problem, optimum.population
    assert population is not None
    subject, shared, found = problem.study.subject, _overrun_estimate(problem.study), []
    counts = np.bincount(subject)
    averages = np.column_stack([np.bincount(subject, each) / counts for each in problem.design.T])
    owns = problem.owner == np.arange(len(problem.parameters))[:, None]
    for average, departures, covariance in zip(
        averages, population.departures, population.covariances, strict=True
    ):
        point, weights = optimum.point.copy(), owns * average
        point[problem.random] += departures
        halves = Z95 * np.sqrt(np.maximum(((weights @ covariance) * weights).sum(axis=1), 0))
        rows = zip(problem.parameters, weights @ point, halves, strict=True)
        found.append(
            {p.name: _estimate(p, value, half, p.subject_sd > 0) for p, value, half in rows}
            | shared
        )
    return found


def effects(optimum: Optimum) -> list[Row]:
    """On the fitting scale, with the intercept where every term is 0, as a formula has it."""
    problem, rows = optimum.problem, []
    coefficients = problem.coefficients
    uncentred = np.eye(len(coefficients))
    for index, each in enumerate(coefficients):
        uncentred[np.searchsorted(problem.owner, problem.owner[index]), index] -= each.centre
    halves = _halves(optimum, (uncentred @ optimum.covariance @ uncentred.T).diagonal())
    has_terms = np.bincount(problem.owner)[problem.owner] > 1
    for each, value, half, shown in zip(
        coefficients, uncentred @ optimum.point, halves, has_terms, strict=True
    ):
        if shown:
            interval = {
                "estimate": float(value),
                "low": float(value - half),
                "high": float(value + half),
            }
            scale = "log" if each.parameter.logarithmic else "own"
            rows.append(
                {"parameter": each.parameter.name, "term": each.term, **interval, "scale": scale}
            )
    return rows


def variation(optimum: Optimum) -> list[Row]:
    """The SD across subjects of whatever may differ between them, on the fitting scale."""
    if optimum.population is None:
        return []
    varying = (optimum.problem.coefficients[index] for index in optimum.problem.random)
    return [
        {"parameter": each.parameter.name, "term": each.term, "sd": float(sd)}
        for each, sd in zip(varying, optimum.population.sd, strict=True)
    ]
