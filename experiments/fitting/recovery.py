"""Can the fit find a model that is known? Simulated subjects on the shapes, deadline 10."""

from functools import partial

import numpy as np
import pandas as pd

from hetevidence_gym.checks import seed_value, whole
from hetevidence_gym.experiments.evaluation.play import play_batched, seeded
from hetevidence_gym.experiments.fitting.comparison import best_of, fit_all
from hetevidence_gym.experiments.fitting.models import MODELS, FittedRule, make_model
from hetevidence_gym.experiments.processes import call_all
from hetevidence_gym.task import Task

TASK = Task(cost=0.01, deadline=10)
_SHARED = {"bias_log10": 0.05, "lapse": 0.01, "overrun": 0.1}
_BOUND = {"bound_log10": 1.3, "softness_log10": 0.2}
_RISE, _FALL = {"rise_log10": 0.4, "rise_steps": 1.5}, {"fall_log10": 0.5, "fall_power": 2.0}
TRUTH = {
    "constant": _BOUND | _SHARED,
    "rising": _BOUND | _RISE | _SHARED,
    "collapsing": _BOUND | _FALL | _SHARED,
    "rise-and-fall": _BOUND | _RISE | _FALL | _SHARED,
    "optimal": {"cost": 0.02, "urgency": 0.002, "temperature": 0.015} | _SHARED,
}


def _recover(name: str, trials: int, seed: int) -> pd.DataFrame:
    subject = FittedRule(TASK, make_model(name, TASK, longest=10), TRUTH[name])
    with seeded(subject, seed):
        played = play_batched(subject, TASK, trials, seed, greedy=False, wrappers=(), cap=11).trials
    fits = fit_all(played, fold=None)
    table = pd.DataFrame(fits[name].estimates)
    truth = table["parameter"].map(TRUTH[name])
    covered = (table["low"] <= truth) & (truth <= table["high"])
    return table.assign(
        generated_by=name, seed=seed, winner=best_of(fits), truth=truth, covered=covered
    )


def recovery_tables(
    trials: int, repeats: int, seed: int, workers: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """How often each model wins, and how often each interval covers the truth."""
    trials, repeats = whole("trials", trials, 10, 1_000_000), whole("repeats", repeats, 1, 10_000)
    names = [name for name in MODELS for _ in range(repeats)]
    seeds = (
        np.random.default_rng(seed_value(seed)).choice(2**32, len(names), replace=False).tolist()
    )
    jobs = [partial(_recover, name, trials, each) for name, each in zip(names, seeds, strict=True)]
    table = pd.concat(call_all(jobs, workers))
    sets = table.drop_duplicates("seed", ignore_index=True)
    winners = pd.crosstab(sets["generated_by"], sets["winner"], normalize="index")
    winners = winners.reindex(index=MODELS, columns=MODELS, fill_value=0.0).rename_axis(
        columns=None
    )
    coverage = table.groupby(["generated_by", "parameter"], sort=False).agg(
        truth=("truth", "first"),
        median_estimate=("estimate", "median"),
        covered=("covered", "mean"),
        identified=("identified", "mean"),
    )
    return winners.reset_index(), coverage.reset_index()
