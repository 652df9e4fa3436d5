"""Contrasts of effects, and correlations of subjects' true values with a trait or over time.

A correlation is part of the population's model. One of point estimates would be too small, since
each has an error, and its interval would ignore that.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from hetevidence_gym.checks import InputError
from hetevidence_gym.evidence import Floats
from hetevidence_gym.experiments.core.dataset import Dataset
from hetevidence_gym.experiments.core.labels import is_missing, number_in, with_decimal_points
from hetevidence_gym.experiments.observers.parameter import CONFOUND, LEVEL
from hetevidence_gym.experiments.people.fitting.data import OF_THE_LEVEL
from hetevidence_gym.experiments.people.fitting.formulas import INTERCEPT, column_for, columns_named
from hetevidence_gym.experiments.people.fitting.parameters import FreeParameter, Layout
from hetevidence_gym.experiments.people.fitting.posterior import Fitted
from hetevidence_gym.experiments.people.mcmc.hierarchy import SHARED, Hierarchy, Posterior
from hetevidence_gym.experiments.people.mcmc.sampler import sample
from hetevidence_gym.experiments.people.reading.header import WITHIN

HALVES, _PART = "halves", "part_of_the_study"
FEWEST_SUBJECTS, _MOST_PARTS = 6, 8
_DRAWS = 320  # of each subject


def contrast_of(
    name: str, effects: Mapping[str, Floats], references: Mapping[str, str], expression: object
) -> Floats:
    """From the draws of each term of the parameter `name`, and each variable's reference level."""
    from formulaic.utils.constraints import LinearConstraints

    if not (terms := dict(effects)):
        raise InputError(f"{name} has no effects to contrast; give it a formula in the fit")
    listed = ", ".join(terms)
    if not isinstance(expression, str):
        raise InputError(f"a contrast must be text, made of {listed}; got {expression!r}")
    # A reference level differs from itself by nothing.
    for variable, level in references.items():
        if any(term.startswith(f"{variable}[T.") for term in terms):
            terms[f"{variable}[T.{level}]"] = 0 * terms[INTERCEPT]
    symbols = {term: f"t{index}" for index, term in enumerate(terms)}
    pattern = "|".join(map(re.escape, sorted(terms, key=len, reverse=True)))
    pattern = rf"`?(?<![\w.:])({pattern})(?![\w\[:])`?"
    if unknown := re.search(r"[^-+*/()\d.\s]\S*", re.sub(pattern, " ", expression)):
        raise InputError(f"{unknown[0]!r} is not a term of {name}; its terms are {listed}")
    try:
        text = re.sub(pattern, lambda found: symbols[found[1]], expression)
        found = LinearConstraints.from_spec(text, list(symbols.values()))
        (weights,), (constant,) = found.constraint_matrix, found.constraint_values
    except Exception:  # formulaic has many kinds
        raise InputError(
            f"the contrast {expression!r} must be a sum of terms, each perhaps times a number"
        ) from None
    if not np.isfinite(values := weights @ np.array(list(terms.values())) - constant).all():
        raise InputError(f"the contrast {expression!r} is not finite")
    if not np.ptp(values):
        raise InputError(f"the contrast {expression!r} is the same whatever the data")
    return np.asarray(values)


def _varying(layout: Layout, name: str) -> FreeParameter:
    _, free = layout.fitted[name]
    if layout.hierarchy.sd_index[free.dimensions.start] == SHARED:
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


def correlation_draws(fitted: Fitted, name: str, trait: Floats, seed: int) -> Posterior:
    """Its first number is the correlation's inverse hyperbolic tangent.

    A subject's draws, divided by the population that they were drawn in, stand for its own trials.
    They are weighed again under a population whose mean follows the trait.
    """
    layout, posterior, known = fitted.problem, fitted.posterior, np.isfinite(trait)
    free, some = _varying(layout, name), slice(None, None, -(-posterior.points.shape[-1] // _DRAWS))
    numbers, points = posterior.numbers_of_points[:, some], posterior.points[known][..., some]
    values = layout.unbounded(name, points)
    # What the fit expected of each, were the subject's trials unknown.
    expected = layout.hierarchy.means(numbers)[known, free.dimensions.start]
    sd = layout.hierarchy.sds(numbers)[free.dimensions.start]
    if name != free.parameter.name:  # it is a share of the randomness
        expected = (
            values.mean(axis=0) + (expected - expected.mean(axis=0)) * free.parameter.prior_sd
        )
        sd = np.sqrt(np.square(values - expected).mean(axis=0))
    before = -np.square((values - expected) / sd) / 2 - np.log(sd)
    values = ((values - values.mean()) / values.std()).astype(np.float32)[..., None]
    before = (before - before.min(axis=1, keepdims=True)).astype(np.float32)[..., None]
    score = (trait[known] - trait[known].mean()) / trait[known].std()

    def log_likelihood(point: Floats) -> Floats:
        link, mean, log_sd, of_trait = point[0].astype(np.float32)
        # The trait's own SD in the population is uncertain too.
        own = score.astype(np.float32)[:, None, None] * np.exp(-of_trait)
        rest = np.exp(log_sd) / np.cosh(link)
        errors = (values - mean - np.tanh(link) * np.exp(log_sd) * own) / rest
        each = np.log(np.exp(-errors * errors / 2 - before).sum(axis=1) + 1e-35) - np.log(rest)
        return np.asarray((each - own[:, 0] ** 2 / 2 - of_trait).sum(axis=0, dtype=float)[None])

    prior = Hierarchy(
        np.eye(4)[None], np.full(4, SHARED), np.zeros(4), np.array([0.8, 1, 0.5, 0.5])
    )
    return sample(prior, log_likelihood, seed)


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
    fitted: Fitted, name: str, across: str, seed: int
) -> tuple[Floats, dict[str, Any]]:
    """Draws of the correlation between a subject's true values in two parts, and facts about it.

    The model is fitted again, with the parameter free to differ by part in each subject.
    """
    _varying(fitted.problem, name)
    role, prepared = fitted.problem.fitted[name][0].role, fitted.problem.prepared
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
    formulas = {**prepared.formulas, key: str(formula)}
    again = Fitted.of(fitted.problem.on(replace(prepared, data=data, formulas=formulas)), seed)
    (_, free), hierarchy = again.problem.fitted[name], again.problem.hierarchy
    columns = [
        free.dimensions.start + index
        for index, (term, _) in enumerate(free.design.own_terms, start=1)
        if columns_named(term.partition("[")[0]) == [variable] and ":" not in term
    ]
    if len(columns) != parts.nunique() - 1:
        raise InputError(f"{across} is a slope in the formula for {name}; write C({across}) there")
    numbers, mean = again.posterior.numbers, free.dimensions.start
    sds = hierarchy.sds(numbers)
    between = sds[mean] ** 2 + (
        hierarchy.design[:, mean] @ numbers[: hierarchy.coefficient_count]
    ).var(axis=0)
    # A part's row of these columns has a squared length of their count; two rows, a product of -1.
    within = sds[columns[0]] ** 2
    error = np.median(again.posterior.points[:, mean].var(axis=1))
    facts = {
        "subjects": int(repeated.sum()),
        "signal_share": float(np.clip(1 - error / np.median(between), 0, 1)),
        "passed": again.posterior.passed,
    }
    return (between - within) / (between + len(columns) * within), facts
