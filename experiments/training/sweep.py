"""Running a sweep, and its tables of scores: a row a run, and a row a condition."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from rich.console import Console

from hetevidence_gym.agents.requirements import require_torch
from hetevidence_gym.checks import InputError
from hetevidence_gym.experiments.core.intervals import mean_interval
from hetevidence_gym.experiments.core.results import Result
from hetevidence_gym.experiments.core.runs import (
    Entry,
    FollowUp,
    SweepFolder,
    finish_runs,
    networks_in,
)
from hetevidence_gym.experiments.core.spreadsheet import csv_bytes
from hetevidence_gym.experiments.training.plan import (
    Plan,
    execute,
    on_other_tasks,
    plan_for,
    read_description,
)
from hetevidence_gym.files import write_file
from hetevidence_gym.progress import messages
from hetevidence_gym.protocol import AnyTask

_TRIALS_SCORED = 5_000
_AVERAGED = ["regret", "greedy_regret", "accuracy", "mean_samples"]
_RATES = ["rate", "optimal_rate"]


def run_sweep(
    plan: Plan,
    out: Path,
    workers: int,
    scheduler: str | None,
    console: Console,
    follow_up: FollowUp | None = None,
) -> tuple[pd.DataFrame | None, dict[Entry, str]]:
    """Returns the table of finished runs, if there are any, and the error of each failed one."""
    if scheduler is None:
        require_torch()
    runs = plan.entries
    folder = SweepFolder(out, plan.title, list(runs))
    with folder.claimed():
        if plan.note:
            console.print(plan.note)
        failures = finish_runs(folder, runs, execute, workers, scheduler, console, True, follow_up)
        finished, _ = folder.survey()
        if not finished:
            return None, failures
        table = run_table([(entry.condition, result) for entry, result in finished])
        folders = [f"runs/{entry.folder_name}" for entry, _ in finished]
        write_file(out / "runs.csv", csv_bytes(table.assign(folder=folders)))
        write_file(out / "summary.csv", csv_bytes(condition_table(table).assign(sweep=plan.title)))
    return table, failures


def networks_for(
    tasks: Mapping[str, AnyTask], sweep: Path, seeds: int, out: Path, workers: int
) -> dict[str, Any]:
    """By name: those in a folder, or a sweep's, trained in `out` for each of the tasks."""
    from hetevidence_gym.agents import load_agent

    if sweep.is_dir():
        return {str(entry): load_agent(place) for entry, place in networks_in(sweep).items()}
    description = read_description(sweep)
    changes = {"title": "Networks for your task", "seeds": seeds, "trials": _TRIALS_SCORED}
    plan = plan_for(on_other_tasks(description, tasks) | changes, out)
    for entry, error in run_sweep(plan, out, workers, None, messages)[1].items():
        raise InputError(f"the run '{entry}' failed: {error}")
    places = {(each.condition, each.seed): place for each, place in networks_in(out).items()}
    return {
        f"{network}, seed {seed}" if seeds > 1 else network: {
            name: load_agent(places[f"{network} in {name}", seed]) for name in tasks
        }
        for network in (each["name"] for each in description["conditions"])
        for seed in range(seeds)
    }


def _row(condition: str, result: Result) -> dict[str, Any]:
    record, score = result.record, result.record["score"]
    greedy, run = record.get("greedy_score", {}), record.get("run", {})
    task = {
        name: str(value) if isinstance(value, list | dict) else value
        for name, value in result.task.to_dict().items()
    }
    if "trials" in task:  # the table's own `trials` counts those that were played
        task["block_trials"] = task.pop("trials")
    return {
        "condition": condition,
        **task,
        "deadline": result.task.deadline,
        "preset": run.get("preset"),
        "optimal_value": score["optimal_value"],
        "optimal_accuracy": record.get("optimal", {}).get("accuracy"),
        "optimal_mean_samples": record.get("optimal", {}).get("mean_samples"),
        "seed": score.get("seed"),
        "trials": score["trial_count"],
        "regret": score["regret"],
        "regret_se": score["regret_se"],
        "greedy_regret": greedy.get("regret"),
        "greedy_regret_se": greedy.get("regret_se"),
        "accuracy": score["accuracy"],
        "mean_samples": score["mean_samples"],
        "timeouts": score["timeouts"],
        "unfinished": score["unfinished"] + greedy.get("unfinished", 0),
        **{name: score.get(name) for name in _RATES},
        "far_from_optimum": result.is_far_from_optimum,
    }


def run_table(results: Sequence[tuple[str, Result]]) -> pd.DataFrame:
    table = pd.DataFrame([_row(condition, result) for condition, result in results])
    numbers = [
        *_AVERAGED,
        *_RATES,
        "regret_se",
        "greedy_regret_se",
        "optimal_accuracy",
        "optimal_mean_samples",
    ]
    return table.astype({"deadline": "Int64"} | dict.fromkeys(numbers, float))


def condition_table(runs: pd.DataFrame) -> pd.DataFrame:
    """Means over seeds. `_se` is the error of evaluation; `_low` and `_high` span the seeds."""
    rows = []
    for _, seeds in runs.groupby("condition", sort=False):
        row = seeds.iloc[0].loc[:"optimal_mean_samples"].to_dict() | {"seeds": len(seeds)}
        for name in _AVERAGED:
            row[name], low, high = mean_interval(seeds[name])
            if name.endswith("regret"):
                error = (seeds[f"{name}_se"] ** 2).sum(min_count=1) ** 0.5 / len(seeds)
                row |= {
                    f"{name}_se": error,
                    f"{name}_low": np.maximum(low, 0),
                    f"{name}_high": high,
                }
        counts = ["trials", "timeouts", "unfinished", "far_from_optimum"]
        rows.append(row | seeds[counts].sum().to_dict() | seeds[_RATES].mean().to_dict())
    return pd.DataFrame(rows).astype({"deadline": "Int64"})


def shown_scores(summary: pd.DataFrame) -> pd.DataFrame:
    """`condition_table` as text for a reader."""

    def regret(row: pd.Series, name: str) -> str:
        if row["seeds"] > 1:
            return f"{row[name]:.4f} ({row[f'{name}_low']:.4f} to {row[f'{name}_high']:.4f})"
        error = row[f"{name}_se"]
        return f"{row[name]:.4f}" + (f" ± {error:.4f}" if error >= 5e-5 else "")

    def beside_optimum(row: pd.Series, name: str, digits: int) -> str:
        own, optimal = (f"{row[key]:.{digits}f}" for key in (name, f"optimal_{name}"))
        return own if optimal == "nan" else f"{own} ({optimal})"

    def share_of_rate(row: pd.Series) -> str:
        share = row["rate"] / row["optimal_rate"]
        return "" if np.isnan(share) else f"{row['rate']:.4f} ({share:.1%})"

    error = " (95% over seeds)" if summary["seeds"].max() > 1 else ""
    sampled = "sampled regret" if summary["greedy_regret"].notna().any() else f"regret{error}"
    optimal = " (optimal)" if summary["optimal_accuracy"].notna().any() else ""
    columns = {
        "optimal_value": ("optimal value", lambda row: f"{row['optimal_value']:.4f}"),
        "greedy_regret": (f"greedy regret{error}", lambda row: regret(row, "greedy_regret")),
        "regret": (sampled, lambda row: regret(row, "regret")),
        "accuracy": (f"accuracy{optimal}", lambda row: beside_optimum(row, "accuracy", 3)),
        "mean_samples": (f"samples{optimal}", lambda row: beside_optimum(row, "mean_samples", 2)),
        "rate": ("reward a second (of the best)", share_of_rate),
    }
    shown = {
        heading: summary.apply(text, axis=1)
        for name, (heading, text) in columns.items()
        if summary[name].notna().any()
    }
    return summary[["condition"]].assign(**shown)
