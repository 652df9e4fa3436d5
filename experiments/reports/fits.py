"""The part of a report that is about a fit of subjects. It reads only the fit's tables."""

from collections.abc import Callable
from functools import partial

import pandas as pd

from hetevidence_gym.experiments.figures import fits as figures
from hetevidence_gym.experiments.figures.layout import panel_grid
from hetevidence_gym.experiments.people.fitting import sentences
from hetevidence_gym.experiments.people.fitting.formulas import INTERCEPT
from hetevidence_gym.experiments.people.fitting.result import Fit
from hetevidence_gym.experiments.people.fitting.tables import EVERYONE
from hetevidence_gym.experiments.reports.page import (
    HEADLINE,
    Exhibit,
    Page,
    figure_exhibit,
    sentence,
    table_exhibit,
)

_MODEL, _CHECKS, _SUBJECTS = "The model", "Does the model fit?", "Each subject"
_MOST_PANELS = 6
# Each table that is shown as it is: its section, its title and its caption.
_TABLES = {
    "groups": (
        _MODEL,
        "Side by side",
        "Means over subjects, and the model's estimate with its 95% interval.",
    ),
    "bound": (
        _MODEL,
        "Does the bound move",
        "Each change is between the middle step and the step given. Intervals are 99%, and a "
        "change is called if its interval excludes 0 and it is at least 0.05.",
    ),
    "effects": (_MODEL, "Effects", "With 95% intervals. On a log scale, an effect is a log ratio."),
    "contrasts": (_MODEL, "Contrasts", "Sums of effects, with 95% intervals."),
    "correlations": (
        _MODEL,
        "Correlations with traits",
        "Of subjects' true values, with 95% intervals that ignore how many traits were tried.",
    ),
    "reliabilities": (
        _MODEL,
        "Reliability",
        "The correlation between a subject's true values in two parts of the study. The signal "
        "share is about how much of the spread in subjects' estimates is real.",
    ),
    "estimates": (
        _MODEL,
        "Estimates",
        "Means over trials and subjects, with 95% intervals. A prior share near 1 means that the "
        "data said little.",
    ),
    "network_estimates": (
        _MODEL,
        "The network as a subject",
        "The same model, fitted to its own trials.",
    ),
    "models": (
        _MODEL,
        "The models",
        "The held-out likelihood says how well each predicts a trial that it was not fitted to. "
        "The gap is how far it is behind the best predictor.",
    ),
}
_TABLES_INSIDE = {
    "flaws": (
        _MODEL,
        "Flaws",
        "A flaw is present if its whole 95% interval is further from none than “negligible”, and "
        "negligible if it is all nearer. It is in some subjects if they differ by over twice that.",
    ),
    "variation": (_MODEL, "How subjects differ", "The SD across subjects, with its 95% interval."),
    "diagnostics": (_CHECKS, "The fit's checks on itself", "Each gives its worst case."),
    "subjects": (
        _SUBJECTS,
        "Each subject's scores",
        "Regret is against the optimum for the task's own cost.",
    ),
    "participants": (_SUBJECTS, "Participants and their bonus", "Points leave out practice."),
}


def _table(fit: Fit, name: str, title: str, caption: str) -> list[Exhibit]:
    shown = table = fit.tables[name]
    if name in ("effects", "estimates", "variation"):
        shown = sentences.of_best(fit, table)
    if name == "effects":
        shown = shown[shown["term"] != INTERCEPT]
        shown = shown.assign(term=shown["term"].map(partial(sentences.term_in_words, fit)))
        if len(shown) > 12:
            shown = shown[shown["parameter"].isin(sentences.asked_about(fit))]
            caption += " The CSV also has the effects on the flaws."
    if name == "estimates":
        shown = shown.assign(meaning=shown["parameter"].map(partial(sentences.meaning, fit)))
    says_nothing = {
        "models": len(shown) < 2,
        "groups": len(shown) < 2,
        "bound": shown.isna().to_numpy().all(axis=0).any(),
    }
    if shown.empty or says_nothing.get(name):
        return []
    return [table_exhibit(name, title, caption, table, shown.dropna(axis=1, how="all"))]


def _panels(
    name: str,
    title: str,
    caption: str,
    table: pd.DataFrame,
    by: str,
    draw: Callable[..., None],
    **layout: bool,
) -> list[Exhibit]:
    if table.empty:
        return []
    groups = list(table.groupby(by, sort=False))
    if len(groups) > _MOST_PANELS * 2:
        caption += f" The CSV has all {len(groups)}."
    panels = {
        "" if key == EVERYONE else str(key): partial(draw, table=rows)
        for key, rows in groups[: _MOST_PANELS * 2]
    }
    figure = panel_grid(panels, columns=2 if len(panels) in (2, 4) else 3, **layout)
    return [figure_exhibit(name, title, caption, figure, table)]


def _bounds(fit: Fit) -> list[Exhibit]:
    caption = "The mean over subjects, with 95% intervals. Evidence of 1 is odds of 10 to 1."
    return _panels(
        "bounds", "The bound", caption, fit.bound_by_step, "variable", figures.draw_bounds_by_group
    )


def _predictions(fit: Fit) -> list[Exhibit]:
    table = fit.predictions
    if "event" in table:
        caption = "Rates in the states that the subjects were in. z is their difference in SDs."
        return [table_exhibit("predictions", "The model beside the subjects", caption, table)]
    if "share" not in table:
        return []
    played = (
        "the subjects' own sequences" if fit.method["own_sequences"] else "new samples of the task"
    )
    caption = f"The model is played on {played}."
    if careless := (fit.subjects["flag"] != "").sum():
        caption += f" Subjects who look careless are left out: {careless} of {len(fit.subjects)}."
    titles = {"share": "decision times", "evidence_log10": "evidence at the decision"}
    groups = list(table.groupby("condition", sort=False))
    if len(groups) > _MOST_PANELS:
        caption += f" The CSV has all {len(groups)} conditions."
    panels = {
        f"{name}: " * (len(groups) > 1) + title: partial(
            figures.draw_predictions, table=rows, column=column
        )
        for name, rows in groups[:_MOST_PANELS]
        for column, title in titles.items()
    }
    figure = panel_grid(panels, share=False, columns=2)
    return [figure_exhibit("predictions", "Observed and fitted", caption, figure, table)]


def _responses(fit: Fit) -> list[Exhibit]:
    caption = "Trials are split at the median of the evidence for the side chosen."
    return [
        exhibit
        for name, table in fit.response_predictions.groupby("response")
        for exhibit in _panels(
            f"fitted_{name}",
            f"Observed and fitted: {name}",
            caption,
            table,
            "evidence",
            figures.draw_responses,
        )
    ]


def _subjects(fit: Fit) -> list[Exhibit]:
    if len(table := fit.subjects) < 2:
        return []
    panels = {"against the optimum": partial(figures.draw_subjects, table=table, y="regret")}
    if "fitted_samples" in table:
        panels["against the model"] = partial(
            figures.draw_subjects, table=table, y="fitted_samples"
        )
    caption = (
        "A point is a subject. Regret is the return that is lost a trial against the best strategy."
    )
    return [
        figure_exhibit(
            "each_subject", "The subjects", caption, panel_grid(panels, share=False), table
        )
    ]


def _subject_estimates(fit: Fit) -> list[Exhibit]:
    table = sentences.of_best(fit, fit.subject_estimates)
    table = table[table["parameter"].isin(fit.variation["parameter"])]
    caption = (
        "With 95% intervals. A subject with few trials is pulled towards its group, so do not test "
        "these numbers in a second step: use an effect or a correlation."
    )
    return _panels(
        "subject_estimates",
        "Each subject's estimates",
        caption,
        table,
        "parameter",
        figures.draw_subject_estimates,
        share=False,
    )


def _regret_sources(fit: Fit) -> list[Exhibit]:
    if "total" not in (table := fit.tables.get("regret_sources", pd.DataFrame())):
        return []
    caption = (
        "The regret of the fitted model, by simulation. “Bound” is what its way of stopping would "
        "lose with no flaw, and the rest is what each flaw adds. A flaw can have a negative share, "
        "as when a lag makes up for a low bound."
    )
    figure = panel_grid({"": partial(figures.draw_regret_sources, table=table)})
    return [figure_exhibit("regret_sources", "Where the regret comes from", caption, figure, table)]


def exhibits(fit: Fit, is_inside: bool) -> list[tuple[str, Callable[[], list[Exhibit]]]]:
    tables = (_TABLES_INSIDE if is_inside else _TABLES).items()
    jobs: list[tuple[str, Callable[[], list[Exhibit]]]] = [
        (place, partial(_table, fit, name, *words))
        for name, (place, *words) in tables
        if name in fit.tables
    ]
    drawn = [
        (HEADLINE, _bounds),
        (_MODEL, _regret_sources),
        (_CHECKS, _predictions),
        (_CHECKS, _responses),
        (_CHECKS, _subjects),
    ]
    return jobs + [
        (place, partial(job, fit))
        for place, job in ([(_SUBJECTS, _subject_estimates)] if is_inside else drawn)
    ]


def add_words(page: Page, fit: Fit) -> None:
    page.summary, page.findings = sentences.answer(fit), sentences.findings(fit) + page.findings
    page.notices += map(sentence, fit.warnings)
    page.notes += map(sentence, fit.notes)
    page.methods = [sentences.methods(fit)]
