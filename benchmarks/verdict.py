"""How often the verdict calls a change in bounds whose truth is known.

python benchmarks/verdict.py [--seeds N]
"""

import argparse
from functools import partial

import numpy as np
import pandas as pd

from hetevidence_gym import Task
from hetevidence_gym.experiments import analyses, evaluate
from hetevidence_gym.experiments.processes import available_cores, call_all
from hetevidence_gym.normative import BoundRule

RISE = np.array([0.3, 0.3, 0.2, 0.1] + [0] * 6)
FALL = np.array([0] * 7 + [0.1, 0.2, 0.3])
# Bound by step, softness, trials and evidence.
DECIDERS = {
    "constant hard": (1.25, 0.0, 20_000, "shapes"),
    "constant soft": (1.25, 0.15, 20_000, "shapes"),
    "constant soft, 2,000 trials": (1.0, 0.15, 2_000, "shapes"),
    "constant soft, 600 trials": (1.1, 0.25, 600, "shapes"),
    "constant soft, Gaussian, 2,000 trials": (1.0, 0.15, 2_000, "gaussian"),
    "rising 0.3 by step 4": (1.25 - RISE, 0.15, 20_000, "shapes"),
    "rising 0.3 by step 9": (np.linspace(0.92, 1.25, 10), 0.15, 20_000, "shapes"),
    "collapsing 0.3": (1.25 - FALL, 0.15, 20_000, "shapes"),
    "both": (1.25 - RISE - FALL, 0.15, 20_000, "shapes"),
}


def judge(name: str, seed: int) -> dict[str, object]:
    bound, softness, trials, evidence = DECIDERS[name]
    task = Task(deadline=10, evidence=evidence)
    table = evaluate(BoundRule(task, bound, softness), task, trials, seed).trials
    rise, fall = analyses.verdict(table, task).query("measure == 'in the bound'")["finding"]
    return {
        "decider": name,
        "early commitment": rise == "found",
        "collapse": fall == "found",
        "any call": bool({rise, fall} & {"found", "reversed"}),
        "not identified": "not identified" in (rise, fall),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=60)
    jobs = [partial(judge, n, seed) for seed in range(parser.parse_args().seeds) for n in DECIDERS]
    rows = pd.DataFrame(call_all(jobs, available_cores()))
    print(rows.groupby("decider", sort=False).mean().to_string(float_format="{:.3f}".format))
