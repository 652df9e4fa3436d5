"""Does the default agent learn tasks that it was not tuned on?

python benchmarks/random_tasks.py [--tasks N] [--first-seed S] [--as-run] [--set NAME=VALUE ...]

--as-run draws tasks with a shrinking prize, sources that run out, costs by step or given samples.

A run is stuck if it takes under half the optimum's samples, or over twice as many, and loses over
1% of the stake.
"""

import argparse
import json
from collections.abc import Callable
from functools import partial

import gymnasium as gym
import numpy as np
import pandas as pd

from hetevidence_gym import ActiveTask, Task
from hetevidence_gym.agents import RecurrentA2C
from hetevidence_gym.experiments import evaluate
from hetevidence_gym.experiments.core.processes import available_cores, call_all
from hetevidence_gym.normative import solve

KINDS = (
    "strong prior",
    "late evidence",
    "falling cost",
    "big penalty",
    "rare stimuli",
    "hidden difficulty",
    "Gaussian",
)
AS_RUN = ("shrinking prize", "used once", "costs by step", "given", "all three")


def feature(kind: str, rng: np.random.Generator) -> dict:
    match kind:
        case "strong prior":
            against = rng.uniform(0.03, 0.2)
            return {"prior_b": rng.choice([against, 1 - against])}
        case "late evidence":
            return {"strength": [rng.choice([0, 0.2])] * rng.integers(2, 9) + [1]}
        case "falling cost":
            return {"cost": [rng.uniform(0.04, 0.1)] * rng.integers(1, 5) + [0.01]}
        case "big penalty":
            return {"penalty": rng.uniform(2, 10)}
        case "rare stimuli":
            rare, right = rng.uniform(0.1, 0.3), rng.uniform(0.85, 0.97)
            p_b = [rare * (1 - right), 1 - rare, rare * right]
            return {"evidence": {"kind": "table", "p_a": p_b[::-1], "p_b": p_b}}
        case "hidden difficulty":
            return {"difficulty": [rng.choice([0, 0.25, 0.5]), rng.choice([1, 1.5, 2])]}
    return {"evidence": {"kind": "gaussian", "mean": rng.uniform(0.3, 0.8), "sd": 1}}


def random_task(seed: int) -> tuple[str, Task]:
    """Each kind in turn, with a second kind half the time. Sampling must be worth something."""
    rng, kind = np.random.default_rng([seed, 7]), KINDS[seed % len(KINDS)]
    while True:
        arguments = {"cost": np.exp(rng.uniform(np.log(0.005), np.log(0.04)))}
        arguments["prior_b"] = rng.choice([0.5, rng.uniform(0.2, 0.8)])
        if rng.random() < 0.5:
            arguments |= feature(rng.choice(KINDS), rng)
        arguments |= feature(kind, rng)
        if rng.random() < 0.6:
            arguments["deadline"] = np.size(arguments.get("strength", 1)) + rng.integers(4, 20)
            arguments["at_deadline"] = str(rng.choice(["timeout", "blank"]))
        task = Task(**arguments)
        if solve(task).mean_samples > 0:
            return kind, task


def task_as_run(seed: int) -> tuple[str, Task | ActiveTask]:
    rng, kind = np.random.default_rng([seed, 8]), AS_RUN[seed % len(AS_RUN)]
    right, cost = rng.uniform(0.6, 0.85, rng.integers(3, 6)), rng.uniform(0.003, 0.03)
    if kind == "shrinking prize":
        beads = {"kind": "table", "p_a": [right[0], 1 - right[0]], "p_b": [1 - right[0], right[0]]}
        return kind, Task(0, 20, reward=1 - cost * np.arange(21), evidence=beads)
    sources = [
        {"name": f"s{n}", "p": [[p, 1 - p], [1 - p, p]], "cost": cost * rng.uniform(0.3, 1)}
        for n, p in enumerate(right)
    ]
    if kind in ("used once", "all three"):
        sources = [each | {"uses": 1} for each in sources]
    if kind in ("costs by step", "all three"):
        sources = [each | {"cost": each["cost"] * np.array([0, 1, 1, 3])} for each in sources]
    given = rng.integers(1, 3) * (kind in ("given", "all three"))
    return kind, ActiveTask(np.eye(2), sources, deadline=6, given=given)


def train(draw: Callable, seed: int, settings: dict) -> dict[str, object]:
    kind, task = draw(seed)
    env = gym.make("HetEvidence-v0", task=task)
    model = RecurrentA2C("GruPolicy", env, seed=seed, **settings).learn()
    result, optimal = evaluate(model, task, 20_000, seed, greedy=True), solve(task).mean_samples
    regret = result.regret / task.stake
    return {
        "seed": seed,
        "kind": kind,
        "regret": regret,
        "stuck": regret > 0.01 and not optimal / 2 < result.mean_samples < 2 * optimal,
        "samples": result.mean_samples,
        "optimal_samples": optimal,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=105)
    parser.add_argument("--first-seed", type=int, default=2_000)
    parser.add_argument("--as-run", action="store_true")
    parser.add_argument("--workers", type=int, default=available_cores())
    parser.add_argument("--set", action="append", default=[], help="a setting of the agent")
    given = parser.parse_args()
    settings = {name: json.loads(text) for name, text in (s.split("=") for s in given.set)}
    seeds = range(given.first_seed, given.first_seed + given.tasks)
    draw = task_as_run if given.as_run else random_task
    jobs = [partial(train, draw, seed, settings) for seed in seeds]
    runs = pd.DataFrame(call_all(jobs, given.workers))
    table = pd.concat([runs, runs.assign(kind="all")]).groupby("kind", sort=False)
    columns = {
        "median": ("regret", "median"),
        "worst": ("regret", "max"),
        "stuck": ("stuck", "sum"),
    }
    print("Regret with greedy actions, as a share of the stake:")
    print(table.agg(tasks=("seed", "size"), **columns).round(4).to_string())
    print("\nThe worst:")
    for run in runs.nlargest(5, "regret").itertuples():
        print(f"seed {run.seed}: {run.regret:.4f}, {run.samples:.1f} samples", end=" ")
        print(f"for {run.optimal_samples:.1f}, on {draw(run.seed)[1].described()}")
