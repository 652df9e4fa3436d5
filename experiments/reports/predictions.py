"""Predictive checks: what the fitted models do, beside what the subjects did."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from hetevidence_gym.experiments.analyses.intervals import means
from hetevidence_gym.experiments.evaluation.evaluate import evaluate
from hetevidence_gym.experiments.evaluation.results import Result
from hetevidence_gym.experiments.figures.layout import panel_grid
from hetevidence_gym.experiments.figures.style import (
    BLACK,
    GREY,
    common,
    series,
    whole_ticks,
    with_bars,
)
from hetevidence_gym.experiments.fitting import predictive
from hetevidence_gym.experiments.fitting.comparison import NETWORK
from hetevidence_gym.experiments.observers import Observer
from hetevidence_gym.experiments.reports.page import Exhibit, figure_exhibit
from hetevidence_gym.experiments.trials.dataset import Dataset, as_dataset
from hetevidence_gym.experiments.trials.intervals import wilson
from hetevidence_gym.protocol import ONLY_CONDITION

OBSERVED = "observed"
SUBJECTS_A_FIGURE = 30
MOST_SUBJECTS_DRAWN = 300
_RESPONSES = {"confidence": "confidence", "rt": "response time (s)"}
_CURVES = {
    "share": ("decision_times", "share of trials"),
    "evidence_log10": ("evidence_at_decision", "evidence for the choice (log₁₀)"),
}


def _stored(result: Result, data: Dataset) -> pd.DataFrame:
    if "predictions.csv" in result.record["sha256"]:
        return result.table("predictions.csv")
    curves = {}  # the first release stored none, but its models are all still here
    for name, model in result.record["fit"]["models"].items():
        if name != NETWORK:
            values = {key: each["estimate"] for key, each in model["estimates"].items()}
            played = evaluate(Observer(result.task, name, **values), result.task, 10_000).trials
            curves[name] = predictive.curves(
                predictive.observed(as_dataset(played, result.task)), ["condition"]
            )
    return (
        pd.concat(curves, names=["model", None])
        .reset_index(level=0)
        .assign(condition=ONLY_CONDITION)
    )


def _observed(trials: pd.DataFrame, column: str) -> pd.DataFrame:
    keys = {name: trials[name] for name in ("condition", "samples")}
    table = means(keys, trials["evidence_log10" if column != "share" else "samples"], column).drop(
        columns="sd"
    )
    if column == "share":
        total = table.groupby("condition")["count"].transform("sum")
        low, high = wilson(table["count"], total)
        table = table.assign(share=table["count"] / total, low=low, high=high)
    return table.assign(model=OBSERVED)


def _draw_models(ax: Axes, table: pd.DataFrame, column: str) -> None:
    seen = table[table["model"] == OBSERVED]
    last = seen["samples"][seen["count"][::-1].cumsum()[::-1] >= 0.01 * seen["count"].sum()].max()
    table, seen = (each[each["samples"] <= last] for each in (table, seen))
    seen = seen if column == "share" else common(seen)
    for index, (name, curve) in enumerate(
        table[table["model"] != OBSERVED].groupby("model", sort=False)
    ):
        if column != "share":
            curve = curve[curve["samples"].between(seen["samples"].min(), seen["samples"].max())]
        ax.plot(
            curve["samples"], curve[column], label=name, mfc="none", lw=1, ms=3, **series(index)
        )
    with_bars(ax, seen["samples"], seen, column, color=BLACK, label="observed, 95%")
    ax.set(xlabel="samples taken", ylabel=_CURVES[column][1])
    whole_ticks(ax)


def _how(result: Result) -> str:
    if result.record["fit"].get("method", {}).get("own_sequences"):
        return "The models are played on the subjects' own sequences."
    return (
        "The listed sequences do not go on past where subjects stopped, so the models are played "
        "on new samples of the task. They can miss data whose sequences were drawn some other "
        "way."
    )


def by_model(result: Result, data: Dataset) -> list[Exhibit]:
    predicted, trials, exhibits = _stored(result, data), predictive.observed(data), []
    for column, (name, label) in _CURVES.items():
        table = pd.concat(
            [_observed(trials, column), predicted[["model", "condition", "samples", column]]],
            ignore_index=True,
        )
        panels = {
            each: partial(_draw_models, table=table[table["condition"] == each], column=column)
            for each in data.parts
        }
        exhibits.append(
            figure_exhibit(
                f"models_{name}",
                f"Observed and fitted: {name.replace('_', ' ')}",
                f"The {label}, by samples taken. {_how(result)}",
                panel_grid(panels),
                table[["condition", "model", "samples", column, "low", "high", "count"]],
            )
        )
    return exhibits


def _draw_responses(ax: Axes, table: pd.DataFrame) -> None:
    ax.plot(table["value"], table["fitted"], label="fitted", lw=1, ms=3, mfc="none", **series(0))
    with_bars(ax, table["value"], table, "observed", color=BLACK, label="observed, 95%")
    ax.set(xlabel=_RESPONSES[table["response"].iloc[0]], ylabel="share of trials")
    if table["response"].iloc[0] == "confidence":
        ax.set_xticks(table["value"])


def of_responses(result: Result) -> list[Exhibit]:
    exhibits = []
    for response, table in result.table("response_predictions.csv").groupby("response"):
        panels = {
            f"{name} evidence": partial(_draw_responses, table=rows)
            for name, rows in table.groupby("evidence", sort=False)
        }
        caption = (
            f"Under the {result.record['fit']['best_model']} model. Trials are split at the median "
            f"of the evidence for the side chosen. {_how(result)}"
        )
        title = f"Observed and fitted: {_RESPONSES[response]}"
        exhibits.append(
            figure_exhibit(f"fitted_{response}", title, caption, panel_grid(panels), table)
        )
    return exhibits


def _draw_subject(ax: Axes, table: pd.DataFrame, conditions: list[str], last: int) -> None:
    for (condition, source), curve in table.groupby(["condition", "source"]):
        ended = np.bincount(curve["samples"], curve["share"], last + 1).cumsum()[: last + 1]
        look = series(conditions.index(condition))
        look |= {"ls": "", "ms": 2.5} if source == OBSERVED else {"marker": "", "lw": 1}
        ax.plot(ended, label=f"{condition}, {source}" if len(conditions) > 1 else source, **look)
    ax.set(xlabel="samples taken", ylabel="share ended", ylim=(-0.04, 1.04))
    whole_ticks(ax)


def _draw_means(ax: Axes, table: pd.DataFrame) -> None:
    for index, (condition, rows) in enumerate(table.groupby("condition", sort=False)):
        ax.plot(rows["fitted"], rows[OBSERVED], ls="", label=condition, **series(index))
    ax.axline((table["fitted"].min(),) * 2, slope=1, color=GREY, lw=0.8)
    ax.set(xlabel="mean samples, fitted", ylabel="mean samples, observed")


def _subject_curves(result: Result, data: Dataset) -> pd.DataFrame:
    curves = {
        OBSERVED: predictive.curves(predictive.observed(data), ["subject", "condition"]),
        "fitted": result.table("subject_predictions.csv"),
    }
    return (
        pd.concat(curves, names=["source", None])
        .reset_index(level=0)
        .drop(columns="evidence_log10")
    )


def subject_means(result: Result, data: Dataset) -> list[Exhibit]:
    table = _subject_curves(result, data)
    table = table.assign(mean=table["samples"] * table["share"])
    wide = table.pivot_table("mean", ["subject", "condition"], "source", "sum").reset_index()
    caption = (
        "A point for each subject in each condition, under the "
        f"{result.record['fit']['best_model']} model. One far from the line is a subject whom the "
        "model misses."
    )
    figure = panel_grid({"": partial(_draw_means, table=wide)})
    return [
        figure_exhibit("subject_means", "Observed and fitted: mean samples", caption, figure, wide)
    ]


def by_subject(result: Result, data: Dataset, part: int) -> list[Exhibit]:
    """One figure of a series."""
    names, first = data.subjects[1], part * SUBJECTS_A_FIGURE
    table, shown = _subject_curves(result, data), names[first : first + SUBJECTS_A_FIGURE]
    last = int(np.quantile(data.gathered(lambda trials: trials.samples), 0.99)) + 1
    panels = {
        name: partial(
            _draw_subject,
            table=table[table["subject"] == name],
            conditions=list(data.parts),
            last=last,
        )
        for name in shown
    }
    caption = (
        f"The share of trials that have ended, for subjects {first + 1} to {first + len(shown)} of "
        f"{len(names)}. Points are observed, and lines are the best model's."
    )
    if first + len(shown) == MOST_SUBJECTS_DRAWN < len(names):
        caption += " The rest are in the figure of mean samples, and in subject_predictions.csv."
    numbers = table[table["subject"].isin(shown)]
    figure = panel_grid(panels, small=True)
    return [figure_exhibit(f"each_subject_{part + 1}", "Each subject", caption, figure, numbers)]
