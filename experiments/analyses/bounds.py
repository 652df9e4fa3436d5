"""A decider's real bound, step by step: the sum at which it stops half the time."""

import itertools
import warnings
from dataclasses import asdict, dataclass, field
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from hetevidence_gym.checks import flag, whole
from hetevidence_gym.experiments.analyses.choices import last_free_step
from hetevidence_gym.experiments.analyses.exact_bounds import BoundEstimate, estimate_bound
from hetevidence_gym.experiments.fitting.checks import check
from hetevidence_gym.experiments.fitting.steps import (
    EITHER,
    SIDES,
    StepBounds,
    decision_steps,
    fit_step_bounds,
)
from hetevidence_gym.experiments.trials.dataset import Dataset, as_dataset, by_condition
from hetevidence_gym.experiments.trials.intervals import Z95
from hetevidence_gym.experiments.trials.table import TrialTable
from hetevidence_gym.normative import Belief
from hetevidence_gym.task import SAMPLE_CAP, Task

_FEWEST_HARD_DECISIONS = 100


@dataclass(frozen=True)
class Reading:
    """What the bound is read from: `sample` is fitted, unless it is None."""

    sample: Dataset | None = None
    # The true sum alone says when it stops, so it has no flaw, and the exact estimate serves.
    flawless: bool = False
    _fits: dict[int, StepBounds | None] = field(default_factory=dict)

    def fitted(self, side: int = EITHER) -> StepBounds | None:
        if side not in self._fits and self.sample is not None:
            sides = (EITHER,) if side == EITHER else SIDES
            with threadpool_limits(1):
                self._fits.update(dict.fromkeys(sides) | fit_step_bounds(self.sample, sides))
        return self._fits.get(side)


_readings: WeakKeyDictionary[Dataset, dict[int, Reading]] = WeakKeyDictionary()


def reading_of(data: Dataset, most_trials: int | None) -> Reading:
    """Warns first of any doubt about the data."""
    count = len(data)
    if most_trials is not None:
        count = min(count, whole("most_trials", most_trials, 1, 10**9))
    known = _readings.setdefault(data, {})
    if count not in known:
        checks = check(data)
        for note in checks.warnings:
            warnings.warn(note, stacklevel=4)
        if not (checks.choices_follow_evidence and checks.stops_follow_evidence):
            known[count] = Reading()
        elif _is_flawless(data):
            known[count] = Reading(flawless=True)
        else:
            known[count] = Reading(
                data.select(np.linspace(0, len(data) - 1, count).astype(np.intp))
            )
    return known[count]


def is_lopsided(task: Task) -> bool:
    """Whether the sides pay differently, so that their bounds should differ."""
    return bool((task.payoffs[:2] != task.payoffs[1::-1, ::-1]).any())


def _is_flawless(data: Dataset) -> bool:
    if len(data.parts) > 1 or len(data.subjects[1]) > 1:
        return False
    decisions, sides = 0, SIDES if is_lopsided(data.trials.task) else [EITHER]
    for step, side in itertools.product(decision_steps(data)[0], sides):
        if (found := estimate_bound(data.trials, [step], 0.95, side)).identified:
            if found.softness_log10 > 0:
                return False
            decisions += found.decisions
    return decisions >= _FEWEST_HARD_DECISIONS


def _between_knots(fitted: StepBounds | None, step: int, decisions: int) -> BoundEstimate:
    if fitted is None or not fitted.knots[0] <= step <= fitted.knots[-1]:
        return BoundEstimate(decisions)
    (weights,) = fitted.at([step])
    if not fitted.identified[weights > 0].all():
        return BoundEstimate(decisions)
    bound, low, high = fitted.interval(weights, 0.95)
    log_softness, error = fitted.softness
    softness, sharpest, softest = np.exp(
        log_softness + Z95 * min(error, 5) * np.array([0, -1, 1])
    ).tolist()
    return BoundEstimate(
        decisions,
        True,
        bound,
        max(low, 0),
        high,
        softness,
        sharpest,
        softest,
        bool(weights @ fitted.slack > 0),
    )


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
    if not flag("flaws", flaws) or (reading := reading_of(data, most_trials)).flawless:
        found = [estimate_bound(data.trials, [step], 0.95, side) for step in steps]
    else:
        decisions = data.trials.decisions
        counts = np.bincount(decisions.step[decisions.free], minlength=steps.stop)
        found = [_between_knots(reading.fitted(side), step, int(counts[step])) for step in steps]
    return pd.DataFrame(
        [{"step": step} | asdict(each) for step, each in zip(steps, found, strict=True)]
    )
