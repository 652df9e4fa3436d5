"""Chooses the one set of settings that the suite's four unaided baselines share.

python benchmarks/tune_baselines.py

Each candidate trains a GRU and four frames on the medium size of each ability, and the GRU on
three larger ones, with seeds that the stored baselines do not use.
"""

from functools import partial

import pandas as pd

from hetevidence_gym.agents.settings import UNAIDED
from hetevidence_gym.experiments import score
from hetevidence_gym.experiments.core.processes import workers_kept
from hetevidence_gym.experiments.training.suite.entrants import ours, with_frames

CANDIDATES = [
    {},
    {"learning_rate": 0.004},
    {"gae_lambda": 1.0},
    {"gae_lambda": 0.95, "fewest_updates": 1_000},
    {"gae_lambda": 0.95, "fewest_updates": 1_000, "learning_rate": 0.004},
    {"gae_lambda": 0.95, "fewest_updates": 1_000, "ent_coef": 0.01, "final_ent_coef": 0.0},
    {"gae_lambda": 0.95, "ent_coef": 0.003, "final_ent_coef": 0.0},
    {"gae_lambda": 0.95, "fewest_updates": 1_000, "ent_coef": 0.003, "final_ent_coef": 0.0},
]
RUN = {"steps": 2_000_000, "seeds": 1, "seed": 100}
AGENTS = {
    "gru": (ours, ["medium", "timing-128", "forgetting-128", "tracking-10"]),
    "frames": (partial(with_frames, frames=4), "medium"),
}

if __name__ == "__main__":
    with workers_kept():
        for changes in CANDIDATES:
            settings = UNAIDED | {"head_size": 64} | changes
            runs = pd.concat(
                score(partial(make, **settings), name=name, only=only, **RUN).runs
                for name, (make, only) in AGENTS.items()
            )
            means = runs.groupby("agent")["score"].mean().round(3).to_dict()
            print(f"{runs['score'].mean():.3f}", means, changes, flush=True)
