"""Training and scoring every entrant."""

import itertools
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from hetevidence_gym.agents.settings import MAX_BUDGET
from hetevidence_gym.agents.threads import one_thread
from hetevidence_gym.checks import whole
from hetevidence_gym.experiments.analyses.intervals import mean_interval
from hetevidence_gym.experiments.evaluation.evaluate import MAX_TRIALS, evaluate
from hetevidence_gym.experiments.evaluation.scoring import solution_of
from hetevidence_gym.experiments.leaderboard.entrants import LEARNERS, RULES, TASKS, Learner
from hetevidence_gym.experiments.processes import call_all
from hetevidence_gym.normative import Rule
from hetevidence_gym.task import Task


def train_and_score(
    learner: Learner, task: Task, seed: int, steps: int, trials: int
) -> dict[str, Any]:
    with one_thread(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the agent")  # unfinished trials get a column
        model = learner.build(task, seed)
        start = time.perf_counter()
        model.learn(steps)
        seconds = time.perf_counter() - start
        sampled, greedy = (
            evaluate(model, task, trials, seed, greedy=mode, wrappers=learner.wrappers)
            for mode in (False, True)
        )
    return {
        "sees": "sufficient state" if learner.wrappers else "stimuli",
        "seed": seed,
        "regret": sampled.regret,
        "greedy_regret": greedy.regret,
        "unfinished": sampled.unfinished + greedy.unfinished,
        "steps": model.num_timesteps,
        "seconds": seconds,
    }


def _exact(rule: Rule) -> dict[str, Any]:
    return {"sees": "(exact)", "regret": solution_of(rule.task).regret_of(rule)}


def hold_contest(
    steps: int, seeds: list[int], trials: int, workers: int, on_progress: Callable[[float], None]
) -> pd.DataFrame:
    """A row for each task, entrant and seed."""
    budget = whole("steps", steps, 1, MAX_BUDGET), whole("trials", trials, 1, MAX_TRIALS)
    runs = list(itertools.product(LEARNERS, TASKS, seeds))
    jobs = [
        partial(train_and_score, LEARNERS[agent], TASKS[task], seed, *budget)
        for agent, task, seed in runs
    ]
    rows = [
        {"task": task, "agent": agent} | score
        for (agent, task, _), score in zip(runs, call_all(jobs, workers, on_progress), strict=True)
    ]
    for agent, task in itertools.product(RULES, TASKS):
        rows.append({"task": task, "agent": agent} | _exact(RULES[agent](TASKS[task])))
    return pd.DataFrame(rows).astype({"seed": "Int64"})


def standings(runs: pd.DataFrame) -> pd.DataFrame:
    """Means over seeds with 95% intervals, best first within each task."""
    rows = []
    for (task, agent, sees), seeds in runs.groupby(["task", "agent", "sees"]):
        row = {"task": task, "agent": agent, "sees": sees}
        for name in ("regret", "greedy_regret"):
            mean, low, high = mean_interval(seeds[name])
            row |= {name: mean, f"{name}_low": np.maximum(low, 0), f"{name}_high": high}
        rows.append(row | seeds[["unfinished", "steps", "seconds"]].mean().to_dict())
    table = pd.DataFrame(rows).round({"unfinished": 0, "steps": 0, "seconds": 1})
    return table.astype({"unfinished": "Int64", "steps": "Int64"}).sort_values(["task", "regret"])
