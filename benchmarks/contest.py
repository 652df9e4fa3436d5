"""Stock SB3 agents and ours on three tasks, each trained for about as many seconds.

python benchmarks/contest.py [--seconds 10] [--seeds 3]
"""

import argparse
import itertools
import time
import warnings
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from hetevidence_gym.agents.threads import one_thread
from hetevidence_gym.experiments.core.evaluate import evaluate
from hetevidence_gym.experiments.core.processes import available_cores, call_all, workers_kept
from hetevidence_gym.experiments.core.scoring import solution_of
from hetevidence_gym.experiments.training.suite.peers import LEARNERS, Learner
from hetevidence_gym.normative import Sprt, best_constant_bound
from hetevidence_gym.task import Task

_MOST_TRIAL_RUNS, TRIALS = 8, 20_000
TASKS = {
    "cost 0.01": Task(cost=0.01),
    "cost 0.02, deadline 10": Task(cost=0.02, deadline=10),
    "hard or easy": Task(cost=0.01, difficulty=(0.5, 2)),
}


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


def contest(seconds: float, seeds: int) -> pd.DataFrame:
    """Means over the seeds, best first within each task."""
    workers, first = available_cores(), next(iter(TASKS.values()))
    with workers_kept():
        jobs = [partial(_steps_in, seconds, each, first) for each in LEARNERS.values()]
        steps = dict(zip(LEARNERS, call_all(jobs, workers), strict=True))
        runs = list(itertools.product(TASKS, LEARNERS, range(seeds)))
        jobs = [
            partial(train_and_score, LEARNERS[agent], TASKS[task], seed, steps[agent], TRIALS)
            for task, agent, seed in runs
        ]
        scores = call_all(jobs, workers)
    rows = [{"task": t, "agent": a} | score for (t, a, _), score in zip(runs, scores, strict=True)]
    for name, task in TASKS.items():
        for agent, rule in (("best constant bound", best_constant_bound), ("SPRT", Sprt)):
            regret = solution_of(task).regret_of(rule(task))
            rows.append({"task": name, "agent": agent, "sees": "(exact)", "greedy_regret": regret})
    table = pd.DataFrame(rows).drop(columns="seed").groupby(["task", "agent", "sees"]).mean()
    return table.reset_index().sort_values(["task", "greedy_regret"])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--seeds", type=int, default=3)
    print(contest(**vars(parser.parse_args())).to_string(index=False))
