"""What `verdict` makes of subjects whose truth is known.

python benchmarks/verdict.py [--seeds N] [--only TEXT]

The subjects come from `ReferenceSubject`, which shares no code with the likelihood.
"""

import argparse
from functools import partial

import numpy as np
import pandas as pd

from hetevidence_gym import Task
from hetevidence_gym.experiments import analyses
from hetevidence_gym.experiments.analyses.effects import BOUND, EXACT
from hetevidence_gym.experiments.core.processes import available_cores, call_all
from hetevidence_gym.experiments.observers.reference_subject import ReferenceSubject as Subject

TRIALS = 2_000
SHAPES, GAUSSIAN = Task(deadline=10), Task(deadline=10, evidence="gaussian")
BEADS = Task(deadline=10, evidence={"kind": "table", "p_a": [0.7, 0.3], "p_b": [0.3, 0.7]})
ALL = {"noise": 0.3, "leak": 0.15, "weight_power": 0.3, "bias": 0.3, "lag": 1, "bound_sd": 0.3}
NOISY = partial(Subject, noise=0.3, leak=0.1)
STEPS = np.arange(10)
CONSTANT = {
    "no flaw": (SHAPES, Subject()),
    "noise 0.3": (SHAPES, Subject(noise=0.3)),
    "leak 0.15": (SHAPES, Subject(leak=0.15)),
    "weights to the power 0.3": (SHAPES, Subject(weight_power=0.3)),
    "bias 0.3": (SHAPES, Subject(bias=0.3)),
    "one sample late": (SHAPES, Subject(lag=1)),
    "bound varies, SD 0.3": (SHAPES, Subject(bound_sd=0.3)),
    "all six": (SHAPES, Subject(**ALL)),
    "all six, Gaussian": (GAUSSIAN, Subject(**ALL)),
    "all six, beads": (BEADS, Subject(**ALL)),
}
OTHERS = {
    "outside the model: noise 0.2 x the sum": (SHAPES, Subject(growing_noise=0.2)),
    "rises 0.5 by step 4": (SHAPES, NOISY(np.interp(STEPS, (1, 4), (0.8, 1.3)))),
    "rises 0.5 by step 9": (SHAPES, NOISY(np.interp(STEPS, (1, 9), (0.8, 1.3)))),
    "falls 0.5 from step 5": (SHAPES, NOISY(np.interp(STEPS, (5, 9), (1.3, 0.8)))),
    "falls 0.5 from step 1": (SHAPES, NOISY(np.interp(STEPS, (1, 9), (1.3, 0.8)))),
}


def judge(name: str, seed: int) -> dict[str, object]:
    task, subject = (CONSTANT | OTHERS)[name]
    table = subject.play(task, TRIALS, seed)
    calls = analyses.verdict(table, task).groupby("measure")["call"].agg(list)
    row = {
        "subject": name,
        "early": calls[BOUND][0] == "found",
        "late": calls[BOUND][1] == "found",
        "any call": bool({"found", "reversed"} & set(calls[BOUND])),
        "not identified": "not identified" in calls[BOUND],
        "any call, if exact": bool({"found", "reversed"} & set(calls[EXACT])),
    }
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=100)
    parser.add_argument("--only", default="")
    parser.add_argument("--workers", type=int, default=available_cores())
    given = parser.parse_args()
    jobs = [
        partial(judge, name, given.first_seed + 1_000 * row + index)
        for index in range(given.seeds)
        for row, name in enumerate(CONSTANT | OTHERS)
        if given.only in name
    ]
    runs = pd.DataFrame(call_all(jobs, given.workers))
    runs = pd.concat([runs, runs[runs["subject"].isin(CONSTANT)].assign(subject="every constant")])
    groups = runs.set_index("subject").astype(float).groupby("subject", sort=False)
    print(groups.mean().to_string(float_format="{:.3f}".format))
