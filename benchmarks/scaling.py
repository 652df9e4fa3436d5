"""Time and peak memory at the usual size and at ten times that, each in a new process.

python benchmarks/scaling.py [TEXT]

With TEXT, only the rows that hold it are run.
"""

import resource
import sys
import time
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from hetevidence_gym import Task
from hetevidence_gym.experiments import evaluate, fit
from hetevidence_gym.experiments.core.processes import in_processes
from hetevidence_gym.experiments.observers import Observer
from hetevidence_gym.experiments.observers.reference_subject import ReferenceSubject
from hetevidence_gym.normative import solve


def network(**settings):
    from hetevidence_gym.agents import RecurrentA2C

    return RecurrentA2C("GruPolicy", "HetEvidence-v0", seed=0, **settings)


def evaluating(trials):
    return partial(evaluate, network().learn(1_000_000), Task(), trials)


def solving(deadline):
    return lambda: [solve(Task(evidence="gaussian", deadline=deadline)).value for _ in range(100)]


def training(batch):
    model = network().learn(1_000_000)
    fixed = {"learning_rate": 0.0, "fewest_updates": 0}  # the same trial lengths at both sizes
    model.settings = replace(model.settings, batch_episodes=batch, episodes=30 * batch, **fixed)
    return model.learn


def fitting(trials, deadline=10):
    """A longer deadline comes with weaker evidence, so that the trials are longer."""
    strength = (10 / deadline) ** 0.5
    task = Task(deadline=deadline, strength=strength, cost=0.1 / deadline)
    subject = Observer(task, bound_log10=1.3, softness_log10=0.15, noise_log10=0.3 * strength)
    table = evaluate(subject, task, trials).trials
    fit(table[:100], task, models=["constant"])  # compiles the likelihood
    print(f"({table['samples'].sum():,} samples)", flush=True)
    return partial(fit, table, task)


def fitting_people(count):
    task, rng = Task(deadline=10), np.random.default_rng(0)
    subjects = (ReferenceSubject([each], noise=0.3) for each in rng.normal(1.3, 0.25, count))
    table = pd.concat(each.play(task, 25, n, f"s{n}") for n, each in enumerate(subjects))
    return partial(fit, table, task)


def measure(job, _on_progress):
    prepare, size = job
    call = prepare(size)
    start = time.perf_counter()
    call()
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


if __name__ == "__main__":
    for what, prepare, usual in (
        ("evaluating a network, trials", evaluating, 100_000),
        ("100 Gaussian solves, deadline", solving, 10),
        ("30 updates, batch", training, 4_096),
        ("fitting, subjects", fitting_people, 20),
        ("fitting, trials", fitting, 2_000),
        ("fitting 500 trials, deadline", partial(fitting, 500), 10),
    ):
        for size in (usual, 10 * usual) if "".join(sys.argv[1:]) in what else ():
            (event,) = in_processes(measure, [(prepare, size)], workers=1)
            if event.error:
                raise SystemExit(event.error)
            print("{} {:,}: {:.2f} s, peak {:.0f} MB".format(what, size, *event.result), flush=True)
