"""From a sweep folder or a result folder to `report.html`."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from hetevidence_gym.checks import InputError
from hetevidence_gym.experiments.analyses.effects import BOUND
from hetevidence_gym.experiments.evaluation.results import FAR_FROM_OPTIMUM, RECORD, Result
from hetevidence_gym.experiments.processes import call_all
from hetevidence_gym.experiments.reports import findings, task_exhibits
from hetevidence_gym.experiments.reports.catalogue import (
    CALLS,
    CHOICES,
    MEASURES,
    NETWORK,
    PANELS,
    REFERENCES,
    VERDICT,
)
from hetevidence_gym.experiments.reports.measures import Condition, stacked
from hetevidence_gym.experiments.reports.page import Exhibit, Page, sentence, table_exhibit
from hetevidence_gym.experiments.reports.subjects import SUBJECTS, add_subjects
from hetevidence_gym.experiments.sweeps.folder import MANIFEST, SweepFolder, stored_runs
from hetevidence_gym.experiments.sweeps.summary import condition_table, run_table, shown_scores
from hetevidence_gym.formats import DamagedError

_SCORES, _OPTIMUM = "Scores", "The task and its optimum"


def write_report(folder: Path, workers: int) -> tuple[Path, list[str]]:
    """Returns the page's path, and a line for each run that is missing from it."""
    title, results, missing = _open(folder)
    grouped = defaultdict(list)
    for name, result in results:
        grouped[name].append(result)
    workers = workers if len(grouped) > 2 else 1
    conditions = call_all([partial(_measured, *group) for group in grouped.items()], workers)
    runs = run_table(results)
    summary = condition_table(runs)

    page = Page(
        title, sections={name: [] for name in (_SCORES, SUBJECTS, VERDICT, CHOICES, NETWORK)}
    )
    if missing:
        page.notices.append(f"This report is partial. Missing: {findings.listed(missing, 20)}.")
    if not (is_fit := "fit" in results[0][1].record):
        page.notices += _notices(runs)
        notes = (note for _, each in results for note in each.record["score"].get("notes", ()))
        page.notices += map(sentence, dict.fromkeys(notes))
    page.task = task_exhibits.task_statement(conditions)
    page.findings = [
        *findings.score_findings(summary, conditions),
        *findings.effect_findings(conditions),
        *findings.optimum_findings(conditions),
        *findings.network_findings(conditions),
    ]
    page.sections[_SCORES].append(_scores(summary, conditions))
    optimum: list[Callable[[], Any]] = [
        partial(task_exhibits.task_picture, conditions),
        task_exhibits.thresholds,
    ]
    if len(conditions) > 1 and any(each.task.difficulty for each in conditions):
        optimum.insert(0, task_exhibits.shape_map)
    drawn = call_all(
        [*optimum, *(partial(_drawn, index, conditions) for index in range(len(PANELS)))], workers
    )
    for panel, exhibits in zip(PANELS, drawn[len(optimum) :], strict=True):
        page.sections[panel.section] += exhibits
    page.sections[VERDICT].append(_calls(conditions))
    page.sections[_OPTIMUM] = [
        task_exhibits.task_table(conditions),
        *drawn[: len(optimum)],
        _references(conditions),
    ]
    if is_fit:
        add_subjects(page, results[0][1])
    return page.write(folder), missing


def _measured(name: str, results: list[Result]) -> Condition:
    return Condition.measured(name, results, MEASURES)


def _drawn(index: int, conditions: list[Condition]) -> list[Exhibit]:
    return PANELS[index].exhibits(conditions)


def _open(folder: Path) -> tuple[str, list[tuple[str, Result]], list[str]]:
    if (folder / MANIFEST).is_file() or stored_runs(folder):
        try:
            sweep, missing = SweepFolder.open(folder), []
        except DamagedError as error:
            sweep = SweepFolder.from_runs(folder)
            missing = [f"the list of runs ({error}; the sweep's command writes it again)"]
        finished, lacking = sweep.survey()
        missing += [f"{entry} ({problem})" for entry, problem in lacking.items()]
        if not finished:
            raise InputError(f"{folder} has no finished run. Missing: {findings.listed(missing)}")
        return sweep.title, [(entry.condition, result) for entry, result in finished], missing
    if not (folder / RECORD).is_file():
        raise InputError(
            f"{folder} holds no results: it has neither {MANIFEST} nor {RECORD}. Give the --out "
            "folder of reproduce, sweep, train, evaluate or fit"
        )
    result = Result.open(folder)
    return f"Report on {result.record['name']}", [(result.record["name"], result)], []


def _notices(runs: pd.DataFrame) -> list[str]:
    far = f"Far from the optimum, with regret above {FAR_FROM_OPTIMUM:.0%} of the stake"
    problems = {
        far: "far_from_optimum",
        "Some trials were cut off with no choice, so regret is a lower bound": "unfinished",
    }
    return [
        f"{text}: {findings.listed(runs['condition'][runs[column] > 0].unique())}."
        for text, column in problems.items()
        if runs[column].any()
    ]


def _scores(summary: pd.DataFrame, conditions: list[Condition]) -> Exhibit:
    caption = (
        "Regret adds up, over a trial's actions, the expected return that each gave up against the "
        "best action for the evidence seen. It does not count which choices happened to be right, "
        "so it matches the shortfall in return only if the samples came from this task. Accuracy "
        "counts a trial with no choice as an error."
    )
    if summary["seeds"].max() > 1:
        caption += (
            " Rows are means over seeds. Here and in the figures, intervals are 95% across seeds, "
            "and in the figures never narrower than a single run's."
        )
    else:
        caption += " Intervals in the figures are 95%, over trials."
    loss = summary["condition"].map(findings.constant_bound_regrets(conditions))
    shown = shown_scores(summary).assign(**{"best constant bound loses": loss.map("{:.5f}".format)})
    table = summary.assign(best_constant_bound_regret=loss)
    return table_exhibit("scores", "Against the optimum", caption, table, shown)


def _calls(conditions: list[Condition]) -> Exhibit:
    calls = stacked(conditions, CALLS)

    def tally(each: pd.Series) -> str:
        counts = each.value_counts().items()
        return ", ".join(
            f"{call} ({n} of {len(each)})" if len(each) > 1 else call for call, n in counts
        )

    keys = ["condition", "effect"]
    sizes = calls.groupby([*keys, "measure"], sort=False)["size_log10"].mean().round(2)
    shown = sizes.unstack(sort=False).map(
        lambda size: "" if pd.isna(size) else f"{size + 0.0:+.2f}"
    )
    shown["verdict on the bound"] = (
        calls[calls["measure"] == BOUND].groupby(keys)["finding"].agg(tally)
    )
    caption = (
        "Sizes are in log₁₀ units. An effect is called only if its interval excludes 0 and it is "
        "at least 0.05, so a constant bound gets a call at most 5% of the time. “Not found” does "
        "not rule out an effect within the interval."
    )
    return table_exhibit("verdict", "The verdict", caption, calls, shown.reset_index())


def _references(conditions: list[Condition]) -> Exhibit:
    table = stacked(conditions, REFERENCES)
    shown = table.rename(columns={"p_b_given_a": "P(B | A)", "p_a_given_b": "P(A | B)"})
    caption = (
        "Exact, with no simulation. Wald's nominal error rates and mean ignore overshoot and the "
        "deadline; the other columns are the true ones."
    )
    return table_exhibit("references", "Reference deciders", caption, table, shown)
