"""The random search behind the settings of the stock agents.

python benchmarks/tune_peers.py [--only NAME ...] [--workers N]

Each peer gets 16 candidates on the first task, and the best 4 go on to the other two. The winner
has the lowest mean of sampled and greedy regret. The contest's seeds are not used.
"""

import argparse
import itertools
import random
from dataclasses import replace
from functools import partial

import pandas as pd
from contest import TASKS, train_and_score

from hetevidence_gym.experiments.core.processes import available_cores, call_all
from hetevidence_gym.experiments.training.suite.peers import LEARNERS

CANDIDATES, FINALISTS, STEPS, TRIALS, FIRST_SEED = 16, 4, 150_000, 4_000, 100

ON_POLICY = {"ent_coef": [0.0, 0.003, 0.01], "gae_lambda": [0.5, 0.8, 0.95]}
LSTM = {"lstm_hidden_size": 64, "net_arch": [32]}
SPACES = {
    "DQN": {
        "learning_rate": [0.001, 0.002, 0.005],
        "gamma": [0.99, 0.995, 1.0],
        "n_steps": [1, 2],
        "train_freq": [1, 2],
        "target_update_interval": [1_000, 2_000, 5_000],
        "exploration_fraction": [0.1, 0.3],
        "exploration_final_eps": [0.0, 0.01],
    },
    "PPO": ON_POLICY
    | {
        "learning_rate": [0.001, 0.003, 0.01],
        "n_steps": [8, 16, 32],
        "batch_size": [256, 512],
        "n_epochs": [3, 5, 10],
    },
    "A2C": ON_POLICY
    | {
        "learning_rate": [0.001, 0.003, 0.01],
        "n_steps": [4, 8, 16],
        "use_rms_prop": [True, False],
        "normalize_advantage": [True, False],
    },
    "RecurrentPPO": ON_POLICY
    | {
        "learning_rate": [0.002, 0.005, 0.01],
        "n_steps": [8, 16],
        "batch_size": [512, 1_024],
        "n_epochs": [2, 4],
        "policy_kwargs": [LSTM, LSTM | {"shared_lstm": True, "enable_critic_lstm": False}],
    },
}


def search(name: str, workers: int) -> None:
    space, base = SPACES[name], LEARNERS[name]
    points = random.Random(0).sample(list(itertools.product(*space.values())), CANDIDATES)
    candidates = [dict(zip(space, point, strict=True)) for point in points]
    learners = [replace(base, settings=base.settings | each) for each in candidates]
    remaining, rounds = list(range(CANDIDATES)), []
    for seed, task in enumerate(TASKS.values(), FIRST_SEED):
        jobs = [partial(train_and_score, learners[i], task, seed, STEPS, TRIALS) for i in remaining]
        scores = pd.DataFrame(call_all(jobs, workers), index=remaining)
        rounds.append(scores[["regret", "greedy_regret", "seconds"]])
        means = pd.concat(rounds).loc[remaining].groupby(level=0).mean()
        remaining = list((means["regret"] + means["greedy_regret"]).nsmallest(FINALISTS).index)
        print(f"{name}, means after {len(rounds)} of {len(TASKS)} tasks")
        print(means.join(pd.DataFrame(candidates)).to_string(), flush=True)
    print(f"{name} does best with {candidates[remaining[0]]}\n", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SPACES, default=list(SPACES))
    parser.add_argument("--workers", type=int, default=available_cores())
    options = parser.parse_args()
    for peer in options.only:
        search(peer, options.workers)
