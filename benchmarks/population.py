"""Are a population fit's effects right as often as their intervals say?

python benchmarks/population.py [--seeds N] [--compared N]
python benchmarks/population.py --timing [--subjects N]

30 noisy, leaky subjects play 60 trials in each of three conditions. Their bounds have SD 0.25.
The bound is the same in conditions a and b, and 0.3 higher in c. Half the subjects are noisier,
with the same bounds.
"""

import argparse
import resource
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from hetevidence_gym import Task
from hetevidence_gym.experiments import fit
from hetevidence_gym.experiments.fitting.reference_subject import ReferenceSubject
from hetevidence_gym.experiments.processes import available_cores, call_all
from hetevidence_gym.experiments.reports.build import write_report

TASK = Task(cost=0.01, deadline=10)
EFFECTS = {"bound_log10": "condition + group"}
TRUTH = {"Intercept": 1.3, "condition[T.b]": 0, "condition[T.c]": 0.3, "group[T.noisy]": 0}


def experiment(seed: int, subjects: int = 30) -> tuple[pd.DataFrame, np.ndarray]:
    """With each subject's mean bound."""
    rng = np.random.default_rng([seed, 12])
    bounds = rng.normal(1.3, 0.25, subjects)
    tables = [
        ReferenceSubject([bound + shift], noise=0.45 if index % 2 else 0.25, leak=0.1)
        .play(TASK, 60, int(rng.integers(2**32)), f"s{index:03}")
        .assign(condition=name, group="noisy" if index % 2 else "control")
        for index, bound in enumerate(bounds)
        for name, shift in {"a": 0, "b": 0, "c": 0.3}.items()
    ]
    return pd.concat(tables, ignore_index=True), bounds + 0.1


def own_bounds(result) -> np.ndarray:
    table = result.subject_estimates.query("model == 'constant' and parameter == 'bound_log10'")
    return table[["estimate", "low", "high"]].to_numpy().T


def judge(seed: int, compared: bool) -> tuple[pd.DataFrame, dict[str, float]]:
    """`compared` adds the other four models, and each subject's fit alone."""
    table, bounds = experiment(seed)
    result = fit(table, TASK, effects=EFFECTS, models=None if compared else ["constant"])
    terms = result.effects.query("model == 'constant' and parameter == 'bound_log10'")
    truth, (estimate, low, high) = terms["term"].map(TRUTH), own_bounds(result)
    terms = terms.assign(
        called=(terms["low"] > 0) | (terms["high"] < 0),
        covered=(terms["low"] <= truth) & (truth <= terms["high"]),
    )
    row = {"subjects covered": np.mean((low <= bounds) & (bounds <= high))}
    if compared:
        alone = fit(table, TASK, models=["constant"], pooled=True, held_out=False)
        row |= {
            "constant wins": result.best_model == "constant",
            "squared error, population": np.mean((estimate - bounds) ** 2),
            "squared error, each alone": np.mean((own_bounds(alone)[0] - bounds) ** 2),
        }
    return terms, row


def timing(fewer: int, workers: int) -> None:
    fit(experiment(0, 2)[0], TASK, models=["constant"])  # compiles the likelihood
    for subjects in (fewer, 10 * fewer):
        table, start = experiment(0, subjects)[0], time.perf_counter()
        result = fit(table, TASK, effects=EFFECTS, workers=workers)
        fitted = time.perf_counter()
        with tempfile.TemporaryDirectory() as folder:
            result.save(folder)
            write_report(Path(folder), workers)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"{subjects} subjects: fit {fitted - start:.0f} s, ", end="")
        print(f"report {time.perf_counter() - fitted:.0f} s, peak {peak:.0f} MB", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=60)
    parser.add_argument("--compared", type=int, default=4)
    parser.add_argument("--timing", action="store_true")
    parser.add_argument("--subjects", type=int, default=30, help="timed, then ten times as many")
    parser.add_argument("--workers", type=int, default=available_cores())
    given = parser.parse_args()
    if given.timing:
        timing(given.subjects, given.workers)
    else:
        jobs = [partial(judge, 100 + n, n < given.compared) for n in range(given.seeds)]
        terms, rows = zip(*call_all(jobs, given.workers), strict=True)
        means = pd.concat(terms).groupby("term")[["estimate", "called", "covered"]].mean()
        print(means.round(3).to_string())
        print(pd.DataFrame(rows).astype(float).mean().round(4).to_string())
