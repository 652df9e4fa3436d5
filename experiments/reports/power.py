"""The report on a power analysis."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from hetevidence_gym.experiments.figures.fits import draw_power
from hetevidence_gym.experiments.figures.layout import panel_grid
from hetevidence_gym.experiments.reports.page import Page, figure_exhibit, sentence, table_exhibit
from hetevidence_gym.experiments.reports.task_words import active_task_sentences, task_sentences
from hetevidence_gym.experiments.reports.wording import written
from hetevidence_gym.experiments.studies.power import ENOUGH, read_summary, subjects_needed
from hetevidence_gym.protocol import task_from
from hetevidence_gym.task import Task

_WIDEST_USEFUL_RATIO = 1.6  # of the two ends of the interval for the subjects needed


def _needed_finding(rows: pd.DataFrame, level: float) -> str:
    needed = subjects_needed(rows, level)
    return written(
        "power",
        "subjects_needed",
        rows=rows,
        needed=needed,
        has_upper_limit=not math.isinf(needed.high),
        is_vague=needed.high > _WIDEST_USEFUL_RATIO * needed.low,
    )


def power_findings(table: pd.DataFrame, level: float) -> list[str]:
    enough = table[table["power"] >= ENOUGH].sort_values(["subjects", "trials"])
    row = enough.iloc[0] if len(enough) else table.loc[table["power"].idxmax()]
    opening = (
        "The smallest tried that reaches 80% is" if len(enough) else "None reaches 80%. The best is"
    )
    of = f"{row['repeats']:.0f} simulated experiments" if "repeats" in row else "experiments"
    answer = (
        f"How large an experiment is needed? {opening} {row['subjects']:.0f} subjects with "
        f"{row['trials']:.0f} trials a condition, which finds the effect in {row['power']:.0%} of "
        f"{of} ({row['power_low']:.0%} to {row['power_high']:.0%})."
    )
    if "repeats" not in row:
        return [
            answer,
            f"That is worked out from {row['fits']:.0f} fits, and the range is theirs. "
            "Give --repeats to count calls instead.",
        ]
    findings = [
        answer,
        f"With no effect, one is called in {table['false_alarms'].mean():.1%}, where {level:.1%} "
        "is expected.",
    ]
    if (table["false_alarms_low"] > level).any():
        findings[1] += " At some sizes that is clearly too often, so the power there is overstated."
    return [_needed_finding(rows, level) for _, rows in table.groupby("trials")] + findings


def _in_words(task: Any) -> str:
    return task_sentences(task, ()) if isinstance(task, Task) else active_task_sentences(task)


def write_power_report(folder: Path) -> Path:
    summary = read_summary(folder)
    power, costs = (pd.DataFrame(summary[name]) for name in ("power", "wrong_bound"))
    figure = panel_grid({"": partial(draw_power, table=power, level=summary["level"])})
    design = pd.DataFrame(
        {"condition": name, "task": _in_words(task_from(each))}
        for name, each in summary["tasks"].items()
    )
    exhibits = [
        table_exhibit("design", "The design", "Every subject does every condition.", design),
        figure_exhibit(
            "power",
            "Power",
            "Bars span what the simulated experiments allow. The flat solid line is at 80%.",
            figure,
            power,
        ),
        table_exhibit(
            "power_table",
            "Power as numbers",
            "Trials are for each subject in each condition.",
            power,
        ),
        table_exhibit(
            "wrong_bound",
            "What a wrong bound costs",
            "The share of reward + penalty that a constant bound gives up in a trial, if it is "
            "half the best one, the best, or double. An empty cell is a bound that is never "
            "reached.",
            costs,
        ),
    ]
    page = Page("Power")
    page.summary = [
        "Simulated subjects did the design's task, and each experiment was fitted as a lab's would "
        "be. Power is the share of experiments that find an effect which is really there.",
        sentence(summary["notes"][0]),
    ]
    page.findings, page.notes = (
        power_findings(power, summary["level"]),
        list(map(sentence, summary["notes"][1:])),
    )
    page.sections = {"Power": exhibits if len(costs) else exhibits[:-1]}
    return page.write(folder)
