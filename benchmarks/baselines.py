"""Makes the suite's stored scores again: the foil's, and each baseline's at both budgets.

python benchmarks/baselines.py FOLDER experiments/training/suite/baselines.csv

It takes about twenty minutes on two cores. FOLDER keeps the runs, so that it can be interrupted.
"""

import sys
from pathlib import Path

import pandas as pd

from hetevidence_gym.experiments import score
from hetevidence_gym.experiments.core.processes import workers_kept
from hetevidence_gym.suite import ENVS, EXTRA_ENVS

BASELINES = ("no-memory", "four-frames", "gru", "lstm", "ours")

if __name__ == "__main__":
    folder, out = map(Path, sys.argv[1:])
    with workers_kept():
        foil = score("foil", folder / "foil", only=[*ENVS, *EXTRA_ENVS], seeds=1, trials=20_000)
        tables = [foil.runs.assign(budget=None, steps=None, seconds=None)]
        for quick in (True, False):
            for agent in BASELINES:
                scores = score(agent, folder / ("quick" if quick else "standard"), quick=quick)
            assert scores.failures.empty
            tables.append(scores.runs.sort_values("agent", key=lambda x: x.map(BASELINES.index)))
    pd.concat(tables).round(5).to_csv(out, index=False, float_format="%.7g")
