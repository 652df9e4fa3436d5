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
from hetevidence_gym.checks import real, whole
from hetevidence_gym.experiments.analyses.intervals import mean_interval
from hetevidence_gym.experiments.evaluation.evaluate import MAX_TRIALS, evaluate
from hetevidence_gym.experiments.evaluation.scoring import solution_of
from hetevidence_gym.experiments.leaderboard.entrants import LEARNERS, RULES, TASKS, Learner
from hetevidence_gym.experiments.processes import call_all, workers_kept
from hetevidence_gym.normative import Rule
from hetevidence_gym.task import Task

_MOST_TRIAL_RUNS = 8


def train_and_score(
    learner: Learner, task: Task, seed: int, steps: int, trials: int
) -> dict[str, Any]:
    with one_thread(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "the agent")  # unfinished trials get a column
        learner.build(task, seed).learn(100)  # so that loading and compiling are not timed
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


def _steps_in(seconds: float, learner: Learner, task: Task) -> int:
    """Each anneals over its budget, so a clock cannot just stop it. Trial runs find the steps."""
    steps, power, earlier = 10_000, 1.0, None
    with one_thread():
        learner.build(task, 0).learn(100)  # loads and compiles
        for _ in range(_MOST_TRIAL_RUNS):
            model, start = learner.build(task, 0), time.perf_counter()
            model.learn(steps)
            taken, share = model.num_timesteps, (time.perf_counter() - start) / seconds
            # Where updates cost more than steps, time grows more slowly than the steps do.
            if earlier is not None and taken != earlier[0]:
                power = np.clip(np.log(share / earlier[1]) / np.log(taken / earlier[0]), 0.5, 1)
            steps, earlier = max(int(taken / share ** (1 / power)), 1), (taken, share)
            if 0.85 < share < 1.15:
                break
    return steps


def hold_contest(
    steps: int,
    seeds: list[int],
    trials: int,
    workers: int,
    on_progress: Callable[[float], None],
    seconds: float | None = None,
) -> pd.DataFrame:
    """A row for each budget, task, entrant and seed."""
    steps, trials = (
        whole("steps", steps, int(seconds is None), MAX_BUDGET),
        whole("trials", trials, 1, MAX_TRIALS),
    )
    budgets = {f"{steps:,} steps": dict.fromkeys(LEARNERS, steps)} if steps else {}
    with workers_kept():
        if seconds is not None:
            seconds, first = real("seconds", seconds, 0.1, 1e6), next(iter(TASKS.values()))
            found = call_all(
                [partial(_steps_in, seconds, each, first) for each in LEARNERS.values()], workers
            )
            budgets[f"{seconds:g} seconds"] = dict(zip(LEARNERS, found, strict=True))
        runs = list(itertools.product(budgets, LEARNERS, TASKS, seeds))
        jobs = [
            partial(
                train_and_score, LEARNERS[agent], TASKS[task], seed, budgets[budget][agent], trials
            )
            for budget, agent, task, seed in runs
        ]
        scores = call_all(jobs, workers, on_progress)
    rows = [
        {"task": task, "agent": agent} | score | {"budget": budget}
        for (budget, agent, task, _), score in zip(runs, scores, strict=True)
    ]
    for agent, task in itertools.product(RULES, TASKS):
        rows.append(
            {"task": task, "agent": agent, "budget": ""} | _exact(RULES[agent](TASKS[task]))
        )
    return pd.DataFrame(rows).astype({"seed": "Int64"})


def standings(runs: pd.DataFrame) -> pd.DataFrame:
    """Means over seeds with 95% intervals, best first within each task and budget."""
    rows = []
    for (task, agent, sees, budget), seeds in runs.groupby(["task", "agent", "sees", "budget"]):
        row = {"task": task, "agent": agent, "sees": sees}
        for name in ("regret", "greedy_regret"):
            mean, low, high = mean_interval(seeds[name])
            row |= {name: mean, f"{name}_low": np.maximum(low, 0), f"{name}_high": high}
        rows.append(
            row | seeds[["unfinished", "steps", "seconds"]].mean().to_dict() | {"budget": budget}
        )
    table = pd.DataFrame(rows).round({"unfinished": 0, "steps": 0, "seconds": 1})
    table = table.astype({"unfinished": "Int64", "steps": "Int64"})
    return table.sort_values(["task", "budget", "regret"])
