"""Can the fit find what is known to be there? Its subjects share no code with the models."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from hetevidence_gym.checks import seed_value, whole
from hetevidence_gym.experiments.core.dataset import as_dataset
from hetevidence_gym.experiments.core.runs import Entry, records_of
from hetevidence_gym.experiments.observers.builtin import DEFAULT_MODEL, MODELS
from hetevidence_gym.experiments.observers.observer import usual_late_step
from hetevidence_gym.experiments.observers.reference_subject import ReferenceSubject
from hetevidence_gym.experiments.people.fitting import tables
from hetevidence_gym.experiments.people.fitting.bound import FOUND
from hetevidence_gym.experiments.people.fitting.data import PreparedData
from hetevidence_gym.experiments.people.fitting.posterior import Fitted
from hetevidence_gym.experiments.people.fitting.summary import MEAN, interval
from hetevidence_gym.experiments.people.fitting.two_choices import Problem
from hetevidence_gym.formats import Record, fingerprint
from hetevidence_gym.normative import best_constant_bound
from hetevidence_gym.progress import messages
from hetevidence_gym.task import Task

TASK = Task(cost=0.01, deadline=10)
# How far each rises and falls, as a share of its height.
SHAPES = {
    "constant": (0, 0),
    "rising": (0.3, 0),
    "collapsing": (0, 0.4),
    "rise-and-fall": (0.3, 0.4),
}


def _recover(condition: str, shape: str, task: Task, trials: int, seed: int) -> Record:
    size = float(max(best_constant_bound(task).bound_log10[0], task.source.usual_weight_log10))
    (rise, fall), span = SHAPES[shape], max(usual_late_step(task) - 1, 1)
    elapsed = np.clip(np.arange(span + 2) - 1, 0, None) / span
    bound = size * (1 - rise * np.exp(-5 * elapsed) - fall * elapsed**2)
    flaws: Record = {
        "softness": 0.15 * size,
        "noise": 0.15 * size,
        "leak": 0.05,
        "bias": 0.04 * size,
    }
    played = ReferenceSubject(bound=bound.tolist(), lapse=0.01, **flaws).play(task, trials, seed)
    fitted = Fitted.of(Problem(PreparedData(as_dataset(played, task)), MODELS[DEFAULT_MODEL]))
    first, middle, last = bound.take(
        fitted.problem.prepared.parts[0].context.usual_stops, mode="clip"
    )
    truth = {
        "bound_log10": middle,
        "rise_log10": middle - first,
        "fall_log10": middle - last,
        "lapse": 0.01,
    }
    truth |= {name if name == "leak" else f"{name}_log10": value for name, value in flaws.items()}
    draws = fitted.summary.draws
    rows = [
        {"parameter": n, "truth": x} | interval(draws[n][MEAN])
        for n, x in truth.items()
        if n in draws
    ]
    calls = {row["change"]: row["call"] == FOUND for row in tables.changes(fitted, True)}
    return {"condition": condition, "generated_by": shape, "rows": rows} | calls


def recovery_tables(
    trials: int,
    repeats: int,
    seed: int,
    workers: int,
    task: Task | dict[str, Task] | None = None,
    out: Path | None = None,
    scheduler: str | None = None,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """How often each change is found, and how often each interval covers the truth."""
    trials, repeats = whole("trials", trials, 10, 1_000_000), whole("repeats", repeats, 1, 1_000)
    shapes = [name for name in SHAPES for _ in range(repeats)]
    seeds = np.random.default_rng(seed_value(seed)).choice(2**32, len(shapes), replace=False)
    jobs = {}
    for condition, own in (task if isinstance(task, dict) else {"": task or TASK}).items():
        for shape, each in zip(shapes, seeds.tolist(), strict=True):
            key = fingerprint({"recover": [condition, shape, own.to_dict(), trials, each]})
            entry = Entry(f"{condition} {shape}".strip(), each, key)
            jobs[entry] = partial(_recover, condition, shape, own, trials, each)
    records, failures = records_of(jobs, out, "Recovery", workers, scheduler, messages)
    for entry, error in failures.items():
        raise ChildProcessError(f"the run '{entry}' failed: {error}")
    keys = ["condition"] * isinstance(task, dict) + ["generated_by"]
    calls = pd.DataFrame(records).groupby(keys, sort=False)[["early_rise", "late_fall"]].mean()
    table = pd.json_normalize(records, "rows", keys)
    table["covered"] = table["truth"].between(table["low"], table["high"])
    coverage = table.groupby([*keys, "parameter"], sort=False).agg(
        truth=("truth", "median"),
        median_estimate=("estimate", "median"),
        covered=("covered", "mean"),
    )
    return calls.reset_index(), coverage.reset_index()
