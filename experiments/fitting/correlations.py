"""How subjects' true values of a parameter go with a trait, or with themselves at another time.

Both are parts of the population's model. A correlation of point estimates would be too small, since
each has an error, and its interval would ignore that.
"""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from hetevidence_gym.checks import InputError
from hetevidence_gym.evidence import Floats
from hetevidence_gym.experiments.fitting.formulas import column_for, columns_named
from hetevidence_gym.experiments.fitting.layout import FreeParameter
from hetevidence_gym.experiments.fitting.model_fit import ModelFit, fit_model
from hetevidence_gym.experiments.fitting.prepared import OF_THE_LEVEL
from hetevidence_gym.experiments.inference.hierarchy import SHARED
from hetevidence_gym.experiments.inference.posterior import draws_from
from hetevidence_gym.experiments.inference.sites import Sites, at_likeliest_sds
from hetevidence_gym.experiments.observers.parameter import CONFOUND, LEVEL
from hetevidence_gym.experiments.reading.header import WITHIN
from hetevidence_gym.experiments.reading.numbers import number_in, with_decimal_points
from hetevidence_gym.experiments.trials.dataset import Dataset
from hetevidence_gym.experiments.trials.labels import is_missing

HALVES, _PART = "halves", "part_of_the_study"
FEWEST_SUBJECTS, _MOST_PARTS = 6, 8
# The prior SD of the trait's slope, in SDs across subjects: on the parameter, and on the others.
_SLOPE_SD, _OTHER_SLOPES_SD = 1.5, 0.5


def _varying(fit: ModelFit, name: str) -> FreeParameter:
    free = fit.problem.named(name)
    if fit.problem.hierarchy.sd_index[free.dimensions.start] == SHARED:
        raise InputError(
            f"all subjects share one {name} in this fit, so it correlates with nothing"
        )
    return free


def trait_values(data: Dataset, trait: str) -> Floats:
    """An entry a subject; NaN for one who has none."""
    text = data.labels[column_for(trait, list(data.labels))].astype("string").fillna("")
    by_subject = with_decimal_points(text, trait).groupby(data.subjects[0])
    if len(changing := np.flatnonzero(by_subject.nunique() > 1)):
        raise InputError(
            f"{trait} changes within {data.subjects[1][changing[0]]}, so it is no trait"
        )
    cells = by_subject.first()
    numbers = [np.nan if is_missing(cell) else number_in(cell) for cell in cells]
    if None in numbers:
        raise InputError(
            f"{trait} is {cells.iloc[numbers.index(None)]!r} for someone, but a correlation needs "
            "numbers. For groups, use an effect"
        )
    values = np.array(numbers, float)
    if np.isfinite(values).sum() < FEWEST_SUBJECTS or np.nanmin(values) == np.nanmax(values):
        raise InputError(f"{trait} must be known for {FEWEST_SUBJECTS} subjects, and differ")
    return values


def correlation_draws(fit: ModelFit, name: str, trait: Floats, rng: np.random.Generator) -> Floats:
    """The trait is added to the population's model. Each subject's site stays, so it is quick.

    Every other parameter may go with the trait too, so that its link is not taken for this one's.
    """
    dimension, peak = _varying(fit, name).dimensions.start, fit.posterior.gaussian
    known = np.isfinite(trait)
    score, old = (trait[known] - trait[known].mean()) / trait[known].std(), peak.hierarchy
    means = [each.dimensions.start for each in fit.problem.free]
    linked = [each for each in means if old.sd_index[each] != SHARED]
    slopes = np.zeros((len(score), old.shape[1], len(linked)))
    slopes[:, linked, range(len(linked))] = score[:, None]
    sds = np.hypot(old.sds(peak.log_sds), (old.design @ peak.mean).std(axis=0))[linked]
    sds *= np.where(np.equal(linked, dimension), _SLOPE_SD, _OTHER_SLOPES_SD)
    hierarchy = replace(
        old,
        design=np.concatenate([old.design[known], slopes], axis=2),
        prior_mean=np.append(old.prior_mean, np.zeros(len(linked))),
        prior_sd=np.append(old.prior_sd, sds),
    )
    given = peak.given_sites
    sites = Sites(given.centre[known], given.gradient[known], given.curvature[known])
    drawn = draws_from(at_likeliest_sds(hierarchy, sites, peak.log_sds, steps=60), rng)

    expected = drawn.coefficients @ hierarchy.design[:, dimension].T  # (draws, subjects)
    slope = expected @ score / len(score)
    rest = expected.var(axis=1) - slope**2 + hierarchy.sds(drawn.log_sds)[:, dimension] ** 2
    # The trait's own variance in the population is uncertain too.
    slope *= np.sqrt(len(score) / rng.chisquare(len(score) - 1, len(slope)))
    return np.asarray(slope / np.sqrt(slope**2 + rest))


def _parts(data: Dataset, across: str) -> pd.Series:
    labels = data.labels
    if across != HALVES:
        if across == "session" and across not in labels:
            raise InputError(f'the trials have no session column; give across="{HALVES}"')
        return "part " + labels[column_for(across, list(labels))].astype("string").fillna("")
    # Within each condition, so that a half is not a condition.
    names = [name for name in (*WITHIN, "trial") if name in labels]
    keys = labels[names].apply(lambda each: pd.to_numeric(each, errors="coerce"))
    in_order = labels.loc[keys.sort_values(names, kind="stable").index]
    groups = in_order.groupby(["subject", "condition"])
    is_late = groups.cumcount() >= groups["subject"].transform("size") / 2
    return is_late.sort_index().map({False: "first", True: "second"})


def reliability_of(
    fit: ModelFit, name: str, across: str, seed: int
) -> tuple[Floats, dict[str, Any]]:
    """Draws of the correlation between a subject's true values in two parts, and facts about it.

    The model is fitted again, with the parameter free to differ by part in each subject.
    """
    role, prepared = _varying(fit, name).parameter.role, fit.problem.prepared
    parts = _parts(prepared.data, across)
    repeated = parts.groupby(prepared.data.subjects[0]).nunique() > 1
    if not 2 <= parts.nunique() <= _MOST_PARTS or repeated.mean() < 0.5:
        raise InputError(
            f"{across} must have 2 to {_MOST_PARTS} values, and most subjects two of them"
        )
    key = OF_THE_LEVEL if role == LEVEL and name not in prepared.formulas else name
    formula = prepared.formulas.get(
        key, prepared.formulas.get(OF_THE_LEVEL) if role == CONFOUND else None
    )
    variable = across if across in columns_named(formula or "") else _PART
    if variable == _PART:
        formula = f"{formula or 1} + {_PART}"
    data = Dataset(prepared.data.labels.assign(**{_PART: parts}), prepared.data.parts)
    again = fit_model(
        replace(prepared, data=data, formulas={**prepared.formulas, key: str(formula)}),
        fit.problem.model,
        seed,
    )
    free, hierarchy, posterior = again.problem.named(name), again.problem.hierarchy, again.posterior
    columns = [
        free.dimensions.start + index
        for index, (term, _) in enumerate(free.design.own_terms, start=1)
        if columns_named(term.partition("[")[0]) == [variable] and ":" not in term
    ]
    if len(columns) != parts.nunique() - 1:
        raise InputError(f"{across} is a slope in the formula for {name}; write C({across}) there")
    sds, mean = hierarchy.sds(posterior.log_sds), free.dimensions.start
    between = sds[:, mean] ** 2 + (posterior.coefficients @ hierarchy.design[:, mean].T).var(axis=1)
    # A part's row of these columns has a squared length of their count; two rows, a product of -1.
    within = sds[:, columns[0]] ** 2
    error = np.median(
        fit.posterior.points.covariances[:, *[fit.problem.named(name).dimensions.start] * 2]
    )
    facts = {
        "subjects": int(repeated.sum()),
        "signal_share": float(np.clip(1 - error / np.median(between), 0, 1)),
        "passed": posterior.passed,
    }
    return (between - within) / (between + len(columns) * within), facts
