"""Tasks with many choices and sources: the solver's size, the agent, and what both do.

python benchmarks/active.py solver
python benchmarks/active.py agent [--tasks N] [--first-seed S] [--peer] [--set NAME=VALUE ...]
python benchmarks/active.py findings [--seeds N]

agent: regret on random tasks, as a share of the range of payoffs. Seeds from 1000 on were used to
    choose settings. With --peer, RecurrentPPO gets as many seconds on each task as our agent took.
findings: the optimum and trained networks on three of the field's questions.
"""

import argparse
import json
import resource
import time
from dataclasses import replace
from functools import partial

import gymnasium as gym
import numpy as np
import pandas as pd
from stable_baselines3.common.callbacks import BaseCallback

from hetevidence_gym import ActiveTask
from hetevidence_gym.agents import RecurrentA2C
from hetevidence_gym.agents.threads import one_thread
from hetevidence_gym.experiments import analyses, evaluate
from hetevidence_gym.experiments.core.processes import available_cores, call_all
from hetevidence_gym.experiments.training.suite.peers import LEARNERS
from hetevidence_gym.normative import solve
from hetevidence_gym.normative.active.states import StateSpace

KINDS = ("options", "sure option", "cheap and dear", "items", "options and a sure one", "any")


def time_the_solver() -> None:
    for task in (
        ActiveTask.options(3, deadline=180),
        ActiveTask.items(3, deadline=27),
        ActiveTask.items(4, deadline=17),
    ):
        start = time.perf_counter()
        states = solve(task).space.count
        seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF)
        print(f"{len(task.pay)} hidden states, {states:,} states: {seconds:.1f} s", end="; ")
        print(f"peak memory so far {peak.ru_maxrss / 1e3:.0f} MB, torch included")


def drawn_task(kind: str, rng: np.random.Generator) -> ActiveTask:
    cost, deadline = np.exp(rng.uniform(np.log(0.003), np.log(0.03))), rng.integers(6, 17)
    match kind:
        case "options":
            count = rng.integers(3, 6)
            task = ActiveTask.options(count, 1 / count + rng.uniform(0.15, 0.4), cost, deadline)
            return replace(task, prior=rng.dirichlet([8] * count))
        case "options and a sure one":
            task = drawn_task("options", rng)
            sure = np.full(len(task.pay), rng.uniform(0.5, 0.85))
            return replace(task, payoffs=np.column_stack([task.pay, sure]))
        case "sure option":
            p = rng.uniform(0.55, 0.8, rng.integers(1, 3))
            return ActiveTask.sure_option(p, rng.uniform(0.55, 0.85), cost, deadline)
        case "cheap and dear":
            p = rng.uniform(0.55, 0.7), rng.uniform(0.75, 0.92)
            return ActiveTask.cheap_and_dear(p, (cost / 3, cost * rng.uniform(1.5, 5)), deadline)
        case "items":
            worth = np.sort(rng.uniform(0.05, 0.95, rng.integers(2, 4)))
            return ActiveTask.items(rng.integers(2, 4), worth, cost / 2, deadline)
    hidden, scale = rng.integers(2, 6), 10 ** rng.uniform(-1, 2)
    sources = [
        {
            "name": f"s{index}",
            "p": rng.dirichlet([2] * rng.integers(2, 4), hidden),
            "cost": scale * cost * rng.uniform(0.5, 2),
        }
        for index in range(rng.integers(1, 4))
    ]
    payoffs = scale * (rng.random((hidden, rng.integers(2, 5))) + rng.uniform(-1.5, 0.5))
    return ActiveTask(payoffs, sources, min(deadline, 12), rng.dirichlet([4] * hidden))


def random_task(seed: int) -> tuple[str, ActiveTask]:
    """Each kind in turn. Never sampling must lose 2% of the range, so that sticking would show."""
    rng, kind = np.random.default_rng([seed, 24]), KINDS[seed % len(KINDS)]
    while True:
        task = drawn_task(kind, rng)
        if StateSpace(task).count <= 300_000:
            gain = solve(task).value - (task.hidden_priors @ task.pay).max()
            if gain > 0.02 * task.stake:
                return kind, task


class Clock(BaseCallback):
    """Ends training after so many seconds, and lets the rate fall to 0 over them."""

    def __init__(self, seconds: float) -> None:
        super().__init__()
        self.seconds = seconds

    def left(self) -> float:
        return 1 - (time.process_time() - self.start) / self.seconds

    def _on_training_start(self) -> None:
        self.start, rate = time.process_time(), self.model.lr_schedule(1)
        self.model.lr_schedule = lambda _: rate * max(self.left(), 0)

    def _on_step(self) -> bool:
        return self.left() > 0


def trained(task: ActiveTask, seed: int, settings: dict) -> RecurrentA2C:
    env = gym.make("HetEvidenceActive-v0", task=task)
    return RecurrentA2C("GruPolicy", env, seed=seed, **settings).learn()


def contest(seed: int, settings: dict, peer: bool) -> dict[str, object]:
    kind, task = random_task(seed)
    trained(task, seed, {"episodes": 100})  # so that compiling is not timed
    start = time.process_time()
    model = trained(task, seed, settings)
    seconds, result = time.process_time() - start, evaluate(model, task, 20_000, seed, greedy=True)
    row = {
        "seed": seed,
        "kind": kind,
        "seconds": seconds,
        "regret": result.regret / task.stake,
        "samples": result.mean_samples,
        "optimal samples": solve(task).mean_samples,
    }
    if peer:
        with one_thread():
            other = LEARNERS["RecurrentPPO"].build(task, seed).learn(10**9, Clock(seconds))
            row["RecurrentPPO"] = min(
                evaluate(other, task, 5_000, seed, greedy=greedy).regret / task.stake
                for greedy in (False, True)
            )
    print(row, flush=True)
    return row


QUESTIONS = {
    "three options": ActiveTask.options(3, deadline=30),
    "sure option": ActiveTask.sure_option([0.55, 0.7], pays=0.7),
    "three items": ActiveTask.items(3),
}


def answers(name: str, seed: int | None) -> dict[str, object]:
    """Of a network or, with no seed, of the optimum."""
    task = QUESTIONS[name]
    decider = solve(task).policy if seed is None else trained(task, seed, {})
    result = evaluate(decider, task, 100_000, seed or 0, greedy=seed is not None)
    row = {"task": name, "who": "optimum" if seed is None else "networks", "regret": result.regret}
    if name == "three options":
        stops = analyses.confidence_at_stopping(result.trials, task).set_index("step")
        for step in (3, 4, 5, 6, 10, 16, 22, 28):
            row[f"mean confidence at a stop after {step}"] = stops["confidence"].get(step)
            row[f"stops against the optimum's after {step}"] = stops["excess"].get(step)
    elif name == "sure option":
        outcomes = analyses.sure_option_outcomes(result.trials, task).set_index("sure_option")
        row["share taken"] = outcomes["count"]["taken"] / result.trial_count
        row |= {f"leader right when {k}": v for k, v in outcomes["leader_right"].items()}
        use = analyses.sure_option_use(result.trials, task)
        for level, own in use.groupby("difficulty"):
            row[f"taken at difficulty {level}"] = np.average(own["share"], weights=own["count"])
    else:
        looks = analyses.looks_by_rank(result.trials, task)
        row |= {f"looks at rank {each.rank}": each.share for each in looks.itertuples()}
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["solver", "agent", "findings"])
    parser.add_argument("--tasks", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--peer", action="store_true")
    parser.add_argument("--set", action="append", default=[], help="a setting of the agent")
    parser.add_argument("--workers", type=int, default=available_cores())
    given = parser.parse_args()
    if given.what == "solver":
        time_the_solver()
    elif given.what == "agent":
        settings = {name: json.loads(text) for name, text in (s.split("=") for s in given.set)}
        seeds = range(given.first_seed, given.first_seed + given.tasks)
        jobs = [partial(contest, seed, settings, given.peer) for seed in seeds]
        runs = pd.DataFrame(call_all(jobs, given.workers))
        print(runs.round(4).to_string(index=False))
        print(runs.drop(columns=["seed", "kind"]).agg(["median", "max"]).round(4).to_string())
    else:
        seeds = [None, *range(given.seeds)]
        jobs = [partial(answers, name, seed) for name in QUESTIONS for seed in seeds]
        for name, rows in pd.DataFrame(call_all(jobs, given.workers)).groupby("task", sort=False):
            by_who = rows.drop(columns="task").dropna(axis=1, how="all").groupby("who")
            print(name, by_who.agg(["min", "max"]).T.unstack().round(4).to_string(), sep="\n")
