"""The tables of a `Fit` that are summaries of one model's draws."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from hetevidence_gym.evidence import Floats
from hetevidence_gym.experiments.core.labels import some_of
from hetevidence_gym.experiments.observers.parameter import DETAIL, Logarithmic, Parameter
from hetevidence_gym.experiments.observers.parts import Bound
from hetevidence_gym.experiments.people.fitting.bound import (
    CHANGES,
    CONFIDENCE,
    NOT_FITTED,
    NOT_IDENTIFIED,
    called,
)
from hetevidence_gym.experiments.people.fitting.formulas import INTERCEPT
from hetevidence_gym.experiments.people.fitting.posterior import Fitted
from hetevidence_gym.experiments.people.fitting.summary import MEAN, Summary, interval
from hetevidence_gym.experiments.people.mcmc.sampler import SUBJECTS_R_HAT

Row = dict[str, Any]
EVERYONE = "all"
PRESENT, IN_SOME, NEGLIGIBLE, CANNOT_TELL = (
    "present",
    "in some subjects",
    "negligible",
    "cannot tell",
)
_INTERVAL = ["estimate", "low", "high"]
# The columns that each table always has, even if it has no rows.
COLUMNS = {
    "bound": ["change", *_INTERVAL, "call", "step", "middle_step"],
    "bound_by_step": ["variable", "level", "step", *_INTERVAL],
    "groups": ["variable", "level", "subjects", "mean_samples", "regret", "parameter", *_INTERVAL],
    "estimates": ["model", "parameter", *_INTERVAL, "prior_share"],
    "effects": ["model", "parameter", "term", *_INTERVAL, "scale", "p_above_0", "prior_share"],
    "variation": ["model", "parameter", "term", "sd", "low", "high", "prior_share"],
    "flaws": ["flaw", "supported", "parameter", *_INTERVAL, "negligible", "call"],
    "subject_estimates": ["subject", "model", "parameter", *_INTERVAL],
    "diagnostics": ["model", "check", "of", "value", "limit", "passed"],
    "models": ["model", "parameters", "log_likelihood", "held_out_log_likelihood", "gap", "gap_se"],
    "yardstick": ["model", "over", "gain", "low", "high"],
    "network_estimates": ["parameter", *_INTERVAL],
    "subjects": ["subject", "p_careless", "flag"],
    "conditions": ["condition"],
    "predictions": ["condition"],
    "response_predictions": ["response"],
    # What a fit was asked. The first three columns are the question.
    "contrasts": ["model", "parameter", "contrast", *_INTERVAL, "p_above_0"],
    "correlations": ["model", "parameter", "trait", *_INTERVAL, "p_above_0", "subjects"],
    "reliabilities": ["model", "parameter", "across", *_INTERVAL, "subjects", "signal_share"],
}
_DRAWS_OF_THE_PRIOR, _NUMBERS_AT_ONCE = 500, 5_000_000


def _lower_reach(parameter: Parameter, row: Row) -> float:
    """How far down the data allow it to go, which for a size can be further than `low`.

    A prior on a logarithm rules out 0 by itself. The same width on a straight scale does not.
    """
    if not isinstance(parameter.transform, Logarithmic) or parameter.absent != 0 or row["low"] <= 0:
        return float(row["low"])
    return float(row["estimate"] * (1 - np.log(row["estimate"] / row["low"])))


def _estimate(parameter: Parameter, draws: Floats) -> Row:
    row = interval(draws)
    reach = _lower_reach(parameter, row)
    may_be_absent = reach < min(parameter.negligible, row["estimate"] / 2, row["low"])
    return row | {"low": 0.0} if may_be_absent else row


def of_parameters(fitted: Fitted) -> dict[str, list[Row]]:
    """`estimates`, `effects` and `variation`."""
    layout, hierarchy, rng = fitted.problem, fitted.problem.hierarchy, np.random.default_rng(0)
    scores = rng.standard_normal((len(hierarchy.prior_sd), _DRAWS_OF_THE_PRIOR))
    prior = Summary(layout, hierarchy.prior_mean[:, None] + hierarchy.prior_sd[:, None] * scores)
    tables: dict[str, list[Row]] = {"estimates": [], "effects": [], "variation": []}
    for name, (parameter, _) in layout.fitted.items():
        for term, draws in fitted.summary.draws[name].items():
            # On the scale of the prior's own quantiles, where its variance is 1 / 12.
            ranks = np.interp(
                draws, np.sort(prior.draws[name][term]), np.linspace(0, 1, scores.shape[1])
            )
            row = {"parameter": name, "prior_share": min(12 * float(ranks.var()), 1.0)}
            if term == MEAN:
                tables["estimates"].append(row | _estimate(parameter, draws))
            elif term.startswith("sd("):
                found = interval(draws)
                tables["variation"].append(
                    row | {"term": term[3:-1], "sd": found.pop("estimate")} | found
                )
            else:
                row |= {"term": term, "scale": "log" if parameter.logarithmic else "own"}
                tables["effects"].append(
                    row | interval(draws) | {"p_above_0": float(np.mean(draws > 0))}
                )
    for name, value in layout.constants.items():
        if name in layout.prepared.fixed:  # so that the table describes the whole model
            tables["estimates"].append({"parameter": name} | dict.fromkeys(_INTERVAL, value))
    return tables


def flaws(fitted: Fitted) -> list[Row]:
    """Each is judged by its size."""
    rows = []
    for name, (parameter, _) in fitted.problem.fitted.items():
        if parameter.flaw is None or parameter.role == DETAIL:
            continue
        draws, absent, small = (
            fitted.summary.draws[name],
            parameter.absent or 0,
            parameter.negligible,
        )
        size, sd = (
            interval(draws[MEAN] - absent),
            interval(draws.get(f"sd({INTERCEPT})", np.zeros(1))),
        )
        if not fitted.posterior.passed:
            call = CANNOT_TELL
        elif _lower_reach(parameter, size) > small or size["high"] < -small:
            call = PRESENT
        # A size that may be absent on average has an SD which says only that its prior is skewed.
        elif sd["low"] > 2 * small and parameter.low < absent:
            call = IN_SOME
        else:
            is_small = max(-size["low"], size["high"], sd["high"] / 2) < small
            call = NEGLIGIBLE if is_small else CANNOT_TELL
        row = {"flaw": parameter.flaw, "supported": call in (PRESENT, IN_SOME), "parameter": name}
        rows.append(row | _estimate(parameter, draws[MEAN]) | {"negligible": small, "call": call})
    return rows


def subject_estimates(fitted: Fitted) -> list[Row]:
    """Over each subject's own trials."""
    layout, points, rows = fitted.problem, fitted.posterior.points, []
    names = layout.prepared.data.subjects[1]
    usual = pd.DataFrame(layout.own).groupby(layout.prepared.subject).mean().to_numpy()
    for some in np.array_split(np.arange(len(points)), -(-points.size // _NUMBERS_AT_ONCE)):
        values = layout.values(points[some], usual[some])
        ends = {
            name: np.quantile(values[name], [0.5, 0.025, 0.975], axis=1).T for name in layout.fitted
        }
        rows += [
            {"subject": names[subject], "parameter": name}
            | dict(zip(_INTERVAL, own[at], strict=True))
            for at, subject in enumerate(some)
            for name, own in ends.items()
        ]
    return rows


def diagnostics(fitted: Fitted) -> list[Row]:
    layout, posterior, rows = fitted.problem, fitted.posterior, []
    for each in posterior.checks:
        if each.check == SUBJECTS_R_HAT:
            subjects = posterior.unsettled_subjects or [each.of]
            of = some_of([layout.prepared.data.subjects[1][index] for index in subjects])
        else:
            of = layout.meanings_of_numbers[each.of]
        rows.append(each._asdict() | {"of": of})
    return rows


def bound_of(fitted: Fitted) -> Bound | None:
    """In the condition whose trials can be longest."""
    rules = [each.stopping for each in getattr(fitted.problem, "models", {}).values()]
    bounds = [each for each in rules if isinstance(each, Bound)]
    return max(bounds, key=lambda each: each.context.late_step, default=None)


def heights(fitted: Fitted, steps: Any, trials: Any = slice(None)) -> Floats:
    """(steps, draws) of the mean subject's bound."""
    bound, values = bound_of(fitted), fitted.summary.means_in(trials)
    assert bound is not None
    found = bound.height(values, np.asarray(steps)[:, None])
    return np.broadcast_to(found, (len(steps), len(values["lapse"])))


def changes(fitted: Fitted, is_seen: bool, confidence: float = CONFIDENCE) -> list[Row]:
    """The bound at the median stop, less that at the first stops; and less that at the last."""
    if (bound := bound_of(fitted)) is None:
        return [{"change": each} | called() | {"call": NOT_FITTED} for each in CHANGES]
    (first, middle, last), rows = bound.context.usual_stops, []
    for change, end, may_change in zip(CHANGES, (first, last), bound.changes, strict=True):
        draws = np.subtract(*heights(fitted, [middle, end]))
        if end == middle or not is_seen:
            row = called()
        elif not may_change or not np.ptp(draws):
            row = called() | {"call": NOT_FITTED}
        else:
            row = called(end, middle, *interval(draws, confidence).values())
            row |= {} if fitted.posterior.passed else {"call": NOT_IDENTIFIED}
        rows.append({"change": change} | row)
    return rows


def groups_in(fitted: Fitted) -> Iterator[tuple[Row, Any]]:
    """Each level of each variable that the bound depends on, with its trials; or else everyone."""
    level = fitted.problem.level
    variables = level.terms.variables if level and level.terms else pd.DataFrame()
    if (variables := variables.select_dtypes("category")).empty:
        yield {"variable": EVERYONE, "level": EVERYONE}, slice(None)
    for variable, column in variables.items():
        for name in column.cat.categories:
            yield {"variable": variable, "level": name}, (column == name).to_numpy()


def bound_by_step(fitted: Fitted) -> list[Row]:
    if (bound := bound_of(fitted)) is None:
        return []
    steps = range(bound.context.usual_stops[0], bound.context.usual_stops[2] + 1)
    return [
        group | {"step": step} | interval(np.maximum(draws, bound.floor))
        for group, trials in groups_in(fitted)
        for step, draws in zip(steps, heights(fitted, steps, trials), strict=True)
    ]


def groups(fitted: Fitted, scores: pd.DataFrame) -> list[Row]:
    """`scores` has each trial's `subject` and, if it ended, its `mean_samples` and `regret`."""
    level, rows = fitted.problem.level, []
    for group, trials in groups_in(fitted):
        by_subject = scores.iloc[trials].groupby("subject").mean()
        row = group | {"subjects": len(by_subject)} | by_subject.mean().to_dict()
        if level is not None:
            name = level.parameter.name
            row |= {"parameter": name} | interval(fitted.summary.means_in(trials)[name])
        rows.append(row)
    return rows
