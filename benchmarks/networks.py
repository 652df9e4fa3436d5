"""One cued network against ten, other cells' speed, and what the small GRU finds.

python benchmarks/networks.py [--seeds N] [--only cued|cells|yardstick]
"""

import argparse
import time
from functools import partial

import gymnasium as gym
import numpy as np
import pandas as pd

from hetevidence_gym import Task
from hetevidence_gym.agents import RecurrentA2C
from hetevidence_gym.experiments import evaluate, fit
from hetevidence_gym.experiments.core.processes import available_cores, call_all
from hetevidence_gym.experiments.observers import Observer
from hetevidence_gym.normative import BoundRule

TEN = {
    f"{cost}, {deadline}": Task(cost=cost, deadline=deadline, at_deadline="blank")
    for deadline in (None, 10)
    for cost in (0.01, 0.02, 0.03, 0.04, 0.05)
}
BETWEEN = [
    Task(cost=c, deadline=d, at_deadline="blank") for d in (None, 10) for c in (0.015, 0.035)
]


def trained(env: gym.Env, seed: int, **settings) -> tuple[RecurrentA2C, float]:
    """With the processor seconds that it took."""
    RecurrentA2C("GruPolicy", env, **settings).learn(100)
    start = time.process_time()
    return RecurrentA2C(
        "GruPolicy", env, seed=seed, **settings
    ).learn(), time.process_time() - start


def one_cued(cue, seed: int) -> dict:
    model, seconds = trained(gym.make("HetEvidenceCued-v0", conditions=TEN, cue=cue), seed)
    tasks = {"trained": TEN.values(), "between": BETWEEN * (cue != "one-hot")}
    row = {"cue": str(cue), "seed": seed, "seconds": seconds}
    for name, some in tasks.items():
        if regrets := [
            evaluate(model.for_condition(t), t, 30_000, greedy=True).regret for t in some
        ]:
            row |= {f"{name}: median": np.median(regrets), f"{name}: worst": max(regrets)}
    return row


def one_alone(task: Task) -> float:
    return trained(gym.make("HetEvidence-v0", task=task), 0)[1]


def cued(seeds: int) -> None:
    jobs = [
        partial(one_cued, cue, s) for cue in ("one-hot", ["cost", "deadline"]) for s in range(seeds)
    ]
    print(pd.DataFrame(call_all(jobs, available_cores())).round(4).to_string(index=False))
    alone = call_all([partial(one_alone, task) for task in TEN.values()], available_cores())
    print(f"ten separate networks: {sum(alone):.0f} seconds")


def cells(_seeds: int) -> None:
    env, kinds, speeds = (
        gym.make("HetEvidence-v0", deadline=10),
        [{}, {"cell": "lstm"}, {"cell": "rnn"}, {"cell": "relu"}],
        [],
    )
    for settings in [
        *kinds,
        {"recurrent_noise": 0.05},
        {"activity_cost": 0.01},
        {"weight_cost": 1e-5},
    ]:
        model, seconds = trained(env, 0, episodes=400_000, **settings)
        speeds.append(model.num_timesteps / seconds)
        regret = evaluate(model, model.task, 20_000, greedy=True).regret
        print(f"{settings or 'gru'}: speed {speeds[-1] / speeds[0]:.2f}, regret {regret:.4f}")


class Superstitious(BoundRule):
    """Also stops whenever it has just seen the same stimulus twice running."""

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        own, before = state or (None, 0 * observation)
        action, own = super().predict(observation, own, episode_start)
        repeats = (observation * before).any(axis=1)
        sums = own[:, 1]  # after the step
        return np.where(repeats, sums > 0, action), (own, observation.copy())


def one_subject(quirk: bool, seed: int) -> pd.DataFrame:
    task, values = Task(deadline=10), {"bound_log10": 1.3, "softness_log10": 0.15}
    subject = Superstitious(task, **values) if quirk else Observer(task, noise_log10=0.3, **values)
    found = fit(evaluate(subject, task, 2_000, seed).trials, task, models=["constant", "gru"])
    return found.yardstick.assign(quirk=quirk, seed=seed)


def yardstick(seeds: int) -> None:
    jobs = [partial(one_subject, quirk, seed) for quirk in (True, False) for seed in range(seeds)]
    print(pd.concat(call_all(jobs, available_cores())).round().to_string(index=False))


if __name__ == "__main__":
    studies = {each.__name__: each for each in (cued, cells, yardstick)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", nargs="+", choices=studies, default=list(studies))
    options = parser.parse_args()
    for name in options.only:
        studies[name](options.seeds)
