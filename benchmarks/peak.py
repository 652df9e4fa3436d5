"""The bound from the posterior's peak alone, against the bound from the chains, on the same trials.

python benchmarks/peak.py [--seeds N] [--sweep FOLDER]

The subjects are those of verdict.py, with enough trials for the peak to be used. With `--sweep`
they are that sweep's networks.
"""

import argparse
import time
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from verdict import CONSTANT, OTHERS

from hetevidence_gym.experiments import analyses
from hetevidence_gym.experiments.analyses.effects import BOUND
from hetevidence_gym.experiments.fitting.bound import wide
from hetevidence_gym.experiments.processes import available_cores, call_all
from hetevidence_gym.experiments.reports.measures import FITTED_DECISIONS
from hetevidence_gym.experiments.sweeps.folder import SweepFolder
from hetevidence_gym.experiments.trials.dataset import as_dataset


def read(table, task):
    data, start = as_dataset(table, task), time.process_time()
    most = int(FITTED_DECISIONS / (data.trials.samples.mean() + 1))
    bounds = analyses.bound_by_step(data, task, most_trials=most)
    seconds = time.process_time() - start
    calls = analyses.verdict(data, task, most_trials=most).query(f"measure == '{BOUND}'")
    return bounds, calls["call"].to_numpy(), seconds


def compared(name, table, task):
    peak, calls, seconds = read(table, task)
    with patch.object(wide, "fit_at_the_peak", return_value=None):
        chains, their_calls, their_seconds = read(table, task)
    width, their_width = (each["high"] - each["low"] for each in (peak, chains))
    apart = (peak["bound_log10"] - chains["bound_log10"]).abs() / their_width
    return {
        "decider": name,
        "steps": apart.count(),
        "steps lost": (chains["identified"] & ~peak["identified"]).sum(),
        "furthest apart, in widths": apart.max(),
        "least ratio of widths": (width / their_width).min(),
        "median ratio": (width / their_width).median(),
        "calls made": np.isin(calls, ["found", "reversed"]).sum(),
        "calls that differ": (calls != their_calls).sum(),
        "share of the time": seconds / their_seconds,
    }


def of_a_subject(name, seed):
    task, subject = (CONSTANT | OTHERS)[name]
    return compared(name, subject.play(task, 15_000, seed), task)


def of_a_network(name, result):
    return compared(name, result.modelled_trials(), result.task)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--sweep", type=Path)
    parser.add_argument("--workers", type=int, default=available_cores())
    given = parser.parse_args()
    if given.sweep:
        runs, _ = SweepFolder.open(given.sweep).survey()
        jobs = [partial(of_a_network, str(entry), result) for entry, result in runs]
    else:
        names = CONSTANT | OTHERS
        jobs = [partial(of_a_subject, name, seed) for name in names for seed in range(given.seeds)]
    print(pd.DataFrame(call_all(jobs, given.workers)).to_string(float_format="{:.2f}".format))
