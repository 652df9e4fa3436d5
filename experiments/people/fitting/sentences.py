"""A fit's answer in words, from its tables alone. The command, a notebook and the report say it."""

import re
from typing import Any

import pandas as pd

from hetevidence_gym.describing import in_words
from hetevidence_gym.experiments.core.labels import some_of
from hetevidence_gym.experiments.people.fitting.bound import FOUND, NOT_FOUND, REVERSED
from hetevidence_gym.experiments.people.fitting.formulas import INTERCEPT
from hetevidence_gym.experiments.people.fitting.held_out import ties_with_the_top

_LARGE_CHANGE_LOG10 = 0.25  # an interval that reaches past this is no ground for a plain no
_MOVES = {"early_rise": ("rise", "fall", "early"), "late_fall": ("fall", "rise", "late")}
_MOST_EFFECTS_TOLD = 4


def meaning(fit: Any, parameter: str) -> str:
    return str(fit.method["meanings"].get(parameter, parameter))


def term_in_words(fit: Any, term: str) -> str:
    def factor(text: str) -> str:
        if (found := re.fullmatch(r"(.+?)\[T\.(.*)\]", text)) is None:
            return text if "[" in text else f"each unit of {text}"
        reference = fit.method["references"].get(found[1])
        return text if reference is None else f"{found[2]} against {reference}"

    # A level's own name may hold a colon, but only inside its brackets.
    return ", by ".join(map(factor, re.split(r":(?![^\[]*\])", term)))


def of_best(fit: Any, table: pd.DataFrame) -> pd.DataFrame:
    return table[table["model"] == fit.best_model].drop(columns="model")


def _with_interval(row: Any, sign: int = 1) -> str:
    low, high = sorted((sign * row.low, sign * row.high))
    return f"{sign * row.estimate:.2g} ({low:.2g} to {high:.2g})"


def _between(row: Any) -> str:
    return " from step {:.0f} to {:.0f}".format(*sorted((row.step, row.middle_step)))


def _of_the_bound(fit: Any) -> list[str]:
    parts = []
    for row in fit.bound.itertuples():
        move, opposite, when = _MOVES[row.Index]
        if row.call in (FOUND, REVERSED):
            verb, sign = (move, 1) if row.call == FOUND else (opposite, -1)
            parts.append(
                f"{verb}s {when} in a trial, by {_with_interval(row, sign)}{_between(row)}"
            )
        elif row.call == NOT_FOUND and row.high > _LARGE_CHANGE_LOG10:
            parts.append(
                f"is not seen to {move} {when}, though a {move} of {row.high:.2f} is not ruled out"
            )
        elif row.call == NOT_FOUND:
            parts.append(f"does not {move} {when} in a trial")
    opening = "The bound, which is the evidence needed to stop,"
    if parts:
        return [f"{opening} {', and '.join(parts)}."]
    is_fitted = (fit.bound["call"] == "not identified").any()
    return [f"{opening} cannot be followed through a trial in these data."] * bool(is_fitted)


def asked_about(fit: Any) -> list[str]:
    """The parameters with a formula. Effects on any others only keep these honest."""
    level = fit.method["models"][fit.best_model]["level"]
    return [level if name == "bound_log10" and level else name for name in fit.method["effects"]]


def _of_effects(fit: Any) -> list[str]:
    effects = of_best(fit, fit.effects)
    effects = effects[effects["parameter"].isin(asked_about(fit)) & (effects["term"] != INTERCEPT)]
    clear, found = effects[(effects["low"] > 0) | (effects["high"] < 0)], []
    for row in clear[:_MOST_EFFECTS_TOLD].itertuples():
        size = _with_interval(row, 1 if row.low > 0 else -1)
        size = f"a log ratio of {size}" if row.scale == "log" else size
        found.append(
            f"For {term_in_words(fit, row.term)}, {meaning(fit, row.parameter)} is "
            f"{'higher' if row.low > 0 else 'lower'} by {size}."
        )
    if len(clear) > _MOST_EFFECTS_TOLD:
        found.append(f"Of the {len(effects)} effects, {len(clear)} in all are clear of 0.")
    elif len(others := effects.drop(clear.index)):
        terms = some_of([term_in_words(fit, each) for each in others["term"].unique()])
        found.append(f"No {'other ' * bool(found)}effect is clear of 0: {terms}.")
    return found


def answer(fit: Any) -> list[str]:
    """The scores, the bound and the effects."""
    count = len(fit.subjects)
    who = f"{count:,} subjects took" if count > 1 else "the subject took"
    found = [
        f"In {fit.trial_count:,} trials, {who} {fit.mean_samples:.1f} samples on average, and lost "
        f"{fit.regret:.2g} a trial against the best strategy."
    ]
    if fit.method["data_in_doubt"]:
        return [
            *found,
            "Nothing more is concluded, because the choices do not follow the evidence.",
        ]
    if not fit.diagnostics["passed"].all():
        return ["The fit failed its own checks, so nothing is concluded from its model.", *found]
    return found + _of_the_bound(fit) + _of_effects(fit)


def findings(fit: Any) -> list[str]:
    """What else a reader should know."""
    if fit.method["data_in_doubt"] or not fit.diagnostics["passed"].all():
        return []
    found, models = [], fit.models[fit.models["model"].isin(list(fit.method["models"]))]
    if len(models) > 1:
        tied = [r["model"] for r in models.to_dict("records") if ties_with_the_top(r)]
        others = in_words([each for each in tied if each != fit.best_model])
        found.append(
            f"The best model is {fit.best_model}"
            + f", the simplest of those that tie: also {others}" * bool(others)
            + "."
        )
    if flaws := list(fit.flaws["flaw"][fit.flaws["supported"].astype(bool)].unique()):
        found.append(f"The flaws that are large enough to matter are: {in_words(flaws)}.")
    if len(careless := fit.subjects["subject"][fit.subjects["flag"] != ""]):
        found.append(
            "These subjects probably answered at random, and so hardly count in the model: "
            f"{some_of(list(careless))}."
        )
    for row in fit.yardstick.itertuples():
        found.append(
            f"On held-out trials, a small network fitted to the actions gains {row.gain:+,.0f} "
            f"({row.low:,.0f} to {row.high:,.0f}) over {row.over}, so "
            f"{'the model misses something' if row.low > 0 else 'nothing is seen to be missed'}."
        )
    for row in fit.correlations[
        (fit.correlations["low"] > 0) | (fit.correlations["high"] < 0)
    ].itertuples():
        found.append(
            f"{meaning(fit, row.parameter).capitalize()} correlates with {row.trait}, at "
            f"{_with_interval(row)}."
        )
    return found


def methods(fit: Any) -> str:
    method, model = fit.method, fit.method["models"][fit.best_model]
    said = [f"The {fit.best_model} model was fitted: a subject {model['description']}."]
    if method["flaws"]:
        said.append(f"It allowed for these flaws: {in_words(method['flaws'])}.")
    said += [f"{name} was fixed at {value:g}." for name, value in method["fixed"].items()]
    if method["population"]:
        said.append("Subjects were drawn from a population, whose means and SDs were fitted.")
    effects = (
        of_best(fit, fit.effects)
        .query("term != @INTERCEPT")
        .groupby("parameter", sort=False)["term"]
    )
    by_terms = effects.agg(", ".join).reset_index().groupby("term", sort=False)["parameter"]
    said += [f"{in_words(list(names))} had the effects {terms}." for terms, names in by_terms]
    if method["excluded"]:
        said.append(f"{len(method['excluded'])} subjects were excluded beforehand.")
    if method["responses"]:
        said.append(f"The likelihood included {in_words(method['responses'])}.")
    if priors := "; ".join(
        f"{n}, {p['low']:.2g} to {p['high']:.2g}" for n, p in model["priors"].items()
    ):
        said.append(f"The middle 95% of each prior was: {priors}.")
    return " ".join([*said, method["inference"]])
