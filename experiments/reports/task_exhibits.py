"""The part of a report that is about the task and its optimum, whoever played it."""

import json
from functools import partial

import pandas as pd
from matplotlib.axes import Axes

from hetevidence_gym.describing import in_words, value_text
from hetevidence_gym.experiments import analyses, figures
from hetevidence_gym.experiments.figures.layout import COLUMNS, panel_grid
from hetevidence_gym.experiments.reports.measures import ConditionTables
from hetevidence_gym.experiments.reports.page import (
    Exhibit,
    figure_exhibit,
    table_exhibit,
)
from hetevidence_gym.experiments.reports.task_words import NOUNS, task_sentences
from hetevidence_gym.task import Task


def _arguments(conditions: list[ConditionTables]) -> pd.DataFrame:
    rows = {
        each.name: {
            name: value_text(value) + (" (default)" if name in each.assumed else "")
            for name, value in each.task.to_dict().items()
        }
        for each in conditions
    }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("condition")


def task_statement(conditions: list[ConditionTables]) -> str:
    table, first = _arguments(conditions), conditions[0]
    varied = list(table.columns[table.nunique() > 1])
    sentences = [task_sentences(first.task, first.assumed, varied)]
    if varied:
        sentences.append(f"The conditions differ in {in_words([NOUNS[name] for name in varied])}.")
    if "timing" in varied:
        sentences.append("With timing, the aim is the most reward a second.")
    return " ".join(sentences).strip()


def task_table(conditions: list[ConditionTables]) -> Exhibit:
    caption = "Regret and the optimum hold for these values. One marked as a default was assumed."
    return table_exhibit(
        "tasks", "The task's values", caption, _arguments(conditions).reset_index()
    )


def task_picture(conditions: list[ConditionTables]) -> Exhibit:
    tasks: dict[str, tuple[str, Task]] = {}
    for each in conditions:
        evidence = each.task.evidence
        title = evidence if isinstance(evidence, str) else f"the evidence of {each.name}"
        tasks.setdefault(json.dumps(evidence), (title, each.task))
    tables = {
        title: analyses.stimulus_table(task) for title, task in list(tasks.values())[: 2 * COLUMNS]
    }
    return figure_exhibit(
        "task",
        "The task",
        "Samples are drawn as shown here. A sample's weight is its log₁₀ likelihood ratio "
        "at strength 1; summed evidence adds up strength times weight. Under hidden difficulty "
        "that sum is not the log odds. Nor is it for tokens, whose first jump is shown here. With "
        "a hazard, old samples fade from it.",
        panel_grid(
            {title: partial(figures.draw_stimulus_table, table=t) for title, t in tables.items()}
        ),
        pd.concat(tables, names=["evidence", None]).reset_index(level=0),
    )


def _draw_thresholds(table: pd.DataFrame, varied: str, axis: str, ax: Axes) -> None:
    figures.draw_study_thresholds(ax, table, varied, axis)


def thresholds() -> Exhibit:
    table = analyses.study_thresholds()
    titles = {"sweep": "by sweep, as published", "elapsed": "in elapsed time"}
    figure = panel_grid(
        {
            f"{varied} varied, {title}": partial(_draw_thresholds, table, varied, axis)
            for varied in ("cost", "urgency")
            for axis, title in titles.items()
        },
        columns=4,
    )
    return figure_exhibit(
        "thresholds",
        "The study's normative thresholds, two ways",
        "For continuous Gaussian evidence. A sweep of value iteration counts the samples that are "
        "left, so by sweep the threshold widens. By samples taken it is flat or falls. Urgency is "
        "how much dearer each sample is than the last, from a cost of 0.01.",
        figure,
        table,
    )


def shape_map() -> Exhibit:
    table = analyses.bound_shape_map()
    costs = {f"cost {cost}": rows for cost, rows in table.groupby("cost")}
    return figure_exhibit(
        "bound_shape_map",
        "Where the optimal bound rises",
        "From the solver alone, for the shapes with two hidden difficulties and no deadline: how "
        "the bound on summed evidence moves over the first ten samples. Larger markers move more. "
        "The CSV also gives the change in log odds.",
        panel_grid(
            {name: partial(figures.draw_bound_shape_map, table=t) for name, t in costs.items()}
        ),
        table,
    )
