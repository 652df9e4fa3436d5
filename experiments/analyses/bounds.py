"""A decider's real bound, step by step: the sum at which it stops half the time."""

import pandas as pd

from hetevidence_gym.actions import SAMPLE_CAP
from hetevidence_gym.checks import flag, whole
from hetevidence_gym.experiments.analyses.choices import last_free_step
from hetevidence_gym.experiments.fitting.bound.exact import EITHER, SIDES
from hetevidence_gym.experiments.fitting.bound.reading import BoundReader, reading_of
from hetevidence_gym.experiments.trials.dataset import Dataset, as_dataset, by_condition
from hetevidence_gym.experiments.trials.table import TrialTable
from hetevidence_gym.normative import Belief
from hetevidence_gym.task import Task


@by_condition
def bound_by_step(
    trials: TrialTable,
    task: Task,
    last_step: int | None = None,
    flaws: bool = True,
    most_trials: int | None = None,
) -> pd.DataFrame:
    """The bound after 1 to `last_step` samples, with 95% intervals; see `BoundEstimate`.

    It is read from the same fit as `verdict`. `flaws=False` assumes an exact integrator.
    """
    return _by_step(as_dataset(trials, task), last_step, flaws, most_trials, EITHER)


@by_condition
def bounds_by_side(
    trials: TrialTable,
    task: Task,
    last_step: int | None = None,
    flaws: bool = True,
    most_trials: int | None = None,
) -> pd.DataFrame:
    """`bound_by_step` for A and for B apart. `evidence_log10` is the sum at which each is chosen.

    `low` and `high` are its limits. `bound_log10` is its distance from where both pay the same.
    """
    data, tables = as_dataset(trials, task), []
    for name, side in zip("AB", SIDES, strict=True):
        table = _by_step(data, last_step, flaws, most_trials, side)
        centre = Belief(task).indifference(table["step"].to_numpy())[:, None]
        place, *ends = (centre + side * table[["bound_log10", "low", "high"]].to_numpy()).T
        low, high = ends[::side]
        tables.append(table.assign(side=name, evidence_log10=place, low=low, high=high))
    return pd.concat(tables, ignore_index=True)


@by_condition
def fitted_flaws(trials: TrialTable, task: Task, most_trials: int | None = None) -> pd.DataFrame:
    """The noise, leak, weights and other flaws from the fit behind `bound_by_step` and `verdict`.

    It has no rows if no fit was made: the true sum predicts every stop, or none.
    """
    fitted = reading_of(as_dataset(trials, task), most_trials).fitted()
    found = {} if fitted is None else fitted.flaws
    rows = [{"parameter": name} | row for name, row in found.items() if name != "lag_spread"]
    return pd.DataFrame(rows, columns=["parameter", "estimate", "low", "high", "identified"])


def _by_step(
    data: Dataset, last_step: int | None, flaws: bool, most_trials: int | None, side: int
) -> pd.DataFrame:
    task = data.trials.task
    if last_step is None:
        last_step = max(last_free_step(task, data.trials.samples), 9 * (task.deadline is None))
    steps = range(1, max(1, whole("last_step", last_step, 0, SAMPLE_CAP)) + 1)
    reading = reading_of(data, most_trials) if flag("flaws", flaws) else BoundReader(flawless=True)
    return reading.by_step(data, steps, side)
