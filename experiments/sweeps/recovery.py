"""Can the fit find what is known to be there?"""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hetevidence_gym.checks import seed_value, whole
from hetevidence_gym.experiments.evaluation.evaluate import evaluate
from hetevidence_gym.experiments.evaluation.scoring import solution_of
from hetevidence_gym.experiments.fitting.fitted import Fitted
from hetevidence_gym.experiments.fitting.prepared import PreparedData
from hetevidence_gym.experiments.fitting.reference_subject import ReferenceSubject
from hetevidence_gym.experiments.observers import MODELS, Observer
from hetevidence_gym.experiments.observers.builtin import DEFAULT_MODELS
from hetevidence_gym.experiments.observers.parts import Context
from hetevidence_gym.experiments.sweeps.folder import Entry
from hetevidence_gym.experiments.sweeps.runner import records_of
from hetevidence_gym.experiments.trials.dataset import as_dataset
from hetevidence_gym.formats import Record, fingerprint
from hetevidence_gym.normative import best_constant_bound
from hetevidence_gym.progress import messages
from hetevidence_gym.task import Task

TASK = Task(cost=0.01, deadline=10)
_FLAWED = ReferenceSubject(softness=0.2, noise=0.2, leak=0.05, bias=0.05, lapse=0.01)
_FLAWS = {"noise_log10": 0.2, "leak": 0.05, "weight_power": 1.0, "bias_log10": 0.05, "lapse": 0.01}
_BOUND = {"bound_log10": 1.3, "softness_log10": 0.2}
_RISE, _FALL = {"rise_log10": 0.4, "rise_steps": 1.5}, {"fall_log10": 0.5, "fall_power": 2.0}
TRUTH = {
    "constant": _BOUND | _FLAWS,
    "rising": _BOUND | _RISE | _FLAWS,
    "collapsing": _BOUND | _FALL | _FLAWS,
    "rise-and-fall": _BOUND | _RISE | _FALL | _FLAWS,
    "optimal": {"cost": 0.02, "urgency": 0.002, "temperature": 0.015} | _FLAWS,
}


def _truth_for(name: str, task: Task) -> dict[str, float]:
    """`TRUTH`, scaled to the task's own best bound and cost."""
    size = max(best_constant_bound(task).bound_log10[0], task.source.usual_weight_log10) / 1.3
    price = max(float(solution_of(task).prices.sample(1)), task.stake / 500) / 0.02
    own = {p.name for p in MODELS[name].within(Context(task, 9, 9)).every_parameter}
    scales = dict.fromkeys(("cost", "urgency", "temperature"), price)
    return {
        key: float(value * scales.get(key, size if key.endswith("log10") else 1))
        for key, value in TRUTH[name].items()
        if key in own
    }


def _played(name: str, trials: int, seed: int) -> pd.DataFrame:
    truth: dict[str, Any] = TRUTH[name]
    if name == "optimal":  # the reference subject has a bound, and cannot plan
        return evaluate(Observer(TASK, name, **truth), TASK, trials, seed).trials
    elapsed = np.maximum(np.arange(10) - 1, 0)
    unrisen = 1 - np.expm1(-elapsed / 1.5) / np.expm1(-8 / 1.5)
    bound = (
        1.3 - truth.get("rise_log10", 0) * unrisen - truth.get("fall_log10", 0) * (elapsed / 8) ** 2
    )
    return replace(_FLAWED, bound=bound.tolist()).play(TASK, trials, seed)


def _recover(
    condition: str, name: str, truth: dict[str, Any], task: Task | None, trials: int, seed: int
) -> Record:
    table = (
        _played(name, trials, seed)
        if task is None
        else evaluate(Observer(task, name, **truth), task, trials, seed).trials
    )
    prepared = PreparedData(as_dataset(table, task or TASK), {}, time_from_data=False)
    fitted = Fitted.of(prepared, [MODELS[each] for each in DEFAULT_MODELS])
    found = fitted.models()[name]["estimates"]
    table = pd.DataFrame(
        [{"parameter": key, "truth": value} | found[key] for key, value in truth.items()]
    )
    covered = (table["low"] <= table["truth"]) & (table["truth"] <= table["high"])
    table = table.assign(
        condition=condition, generated_by=name, seed=seed, winner=fitted.best, covered=covered
    )
    return {"rows": json.loads(table.to_json(orient="records"))}


def recovery_tables(
    trials: int,
    repeats: int,
    seed: int,
    workers: int,
    task: Task | dict[str, Task] | None = None,
    out: Path | None = None,
    scheduler: str | None = None,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """How often each model wins, and how often each interval covers the truth."""
    trials, repeats = whole("trials", trials, 10, 1_000_000), whole("repeats", repeats, 1, 1_000)
    names = [name for name in TRUTH for _ in range(repeats)]
    seeds = np.random.default_rng(seed_value(seed)).choice(2**32, len(names), replace=False)
    jobs = {}
    for condition, own in (task if isinstance(task, dict) else {"": task}).items():
        truths = {name: _truth_for(name, own) for name in TRUTH} if own else TRUTH
        for name, each in zip(names, seeds.tolist(), strict=True):
            key = fingerprint({"recover": [condition, name, own and own.to_dict(), trials, each]})
            job = partial(_recover, condition, name, truths[name], own, trials, each)
            jobs[Entry(f"{condition} {name}".strip(), each, key)] = job
    records, failures = records_of(jobs, out, "Recovery", workers, scheduler, messages)
    for entry, error in failures.items():
        raise ChildProcessError(f"the run '{entry}' failed: {error}")
    table = pd.DataFrame([row for record in records for row in record["rows"]])
    keys = ["condition"] * isinstance(task, dict) + ["generated_by"]
    wins = table.drop_duplicates(["condition", "seed"]).groupby(keys, sort=False)["winner"]
    winners = wins.value_counts(normalize=True).unstack(fill_value=0.0, sort=False)
    coverage = table.groupby([*keys, "parameter"], sort=False).agg(
        truth=("truth", "first"),
        median_estimate=("estimate", "median"),
        covered=("covered", "mean"),
        identified=("identified", "mean"),
    )
    winners = winners.reindex(columns=list(TRUTH), fill_value=0.0).rename_axis(columns=None)
    return winners.reset_index(), coverage.reset_index()
