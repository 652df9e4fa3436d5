"""A simulated study to try the package on. Nobody took part in it, so its truth is known."""

import numpy as np
import pandas as pd

from hetevidence_gym.experiments.observers.reference_subject import ReferenceSubject
from hetevidence_gym.task import Task

TASK = Task(evidence="shapes", cost=0.01, deadline=15)
EFFECTS = {"bound_log10": "group"}
BOUNDS = {"careful": 1.4, "hasty": 1.0}  # each group's mean
_SD_OF_BOUNDS, _NOISE = 0.15, 0.15
NOTE = (
    "these data are SIMULATED, and nobody took part. The true bound is constant, with a mean of "
    f"{BOUNDS['careful']} in the careful group and {BOUNDS['hasty']} in the hasty one. The only "
    f"flaw is a noise of {_NOISE}"
)


def simulated_trials(people: int = 8, trials: int = 80, seed: int = 0) -> pd.DataFrame:
    """Returns a trial table with `people` in each of two groups, who play `TASK`.

    Use it as `fit(simulated_trials(), TASK, effects=EFFECTS)`.
    """
    rng, tables = np.random.default_rng(seed), []
    for group, mean in BOUNDS.items():
        for number, bound in enumerate(rng.normal(mean, _SD_OF_BOUNDS, people), start=1):
            subject, name = ReferenceSubject([bound], noise=_NOISE), f"simulated-{group}-{number}"
            played = subject.play(TASK, trials, int(rng.integers(2**32)), name)
            tables.append(played.assign(group=group))
    return pd.concat(tables, ignore_index=True)
