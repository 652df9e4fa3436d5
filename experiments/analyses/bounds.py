"""A decider's real bound, step by step: the sum at which it stops half the time."""

import itertools
from dataclasses import asdict, dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from hetevidence_gym.actions import SAMPLE_CAP
from hetevidence_gym.checks import flag, warn, whole
from hetevidence_gym.experiments.analyses.choices import last_free_step
from hetevidence_gym.experiments.core.dataset import Dataset, as_dataset, by_condition
from hetevidence_gym.experiments.core.kinds_of_trials import TrialTable
from hetevidence_gym.experiments.observers.builtin import DEFAULT_MODEL, MODELS, TwoSidedBound
from hetevidence_gym.experiments.observers.model import Model
from hetevidence_gym.experiments.people.doubts import check
from hetevidence_gym.experiments.people.fitting import tables
from hetevidence_gym.experiments.people.fitting.bound import (
    EITHER,
    SIDES,
    BoundEstimate,
    decision_steps,
    estimate_bound,
)
from hetevidence_gym.experiments.people.fitting.data import PreparedData, usual_formulas
from hetevidence_gym.experiments.people.fitting.posterior import Fitted
from hetevidence_gym.experiments.people.fitting.summary import interval
from hetevidence_gym.experiments.people.fitting.two_choices import Problem
from hetevidence_gym.normative import Belief
from hetevidence_gym.task import Task

_FEWEST_HARD_DECISIONS = 100
_TWO_SIDED = Model("two-sided", TwoSidedBound())


@dataclass(frozen=True)
class Reading:
    """What a bound is read from. With neither, the trials do not show one."""

    fitted: Fitted | None = None
    # The true sum alone says when it stops, so it has no flaw, and the exact estimate serves.
    is_flawless: bool = False


_readings: WeakKeyDictionary[Dataset, dict[tuple[int, str], Reading]] = WeakKeyDictionary()


def reading_of(
    data: Dataset, most_trials: int | None, model: Model = MODELS[DEFAULT_MODEL]
) -> Reading:
    """As `fit` would have it. Warns first of any doubt about the data."""
    count = min(len(data), whole("most_trials", most_trials or 10**9, 1, 10**9))
    known, key = _readings.setdefault(data, {}), (count, model.name)
    if key not in known:
        checks = check(data)
        for note in checks.warnings:
            warn(note)
        if not (checks.choices_follow_evidence and checks.stops_follow_evidence):
            known[key] = Reading()
        elif _is_flawless(data):
            known[key] = Reading(is_flawless=True)
        else:
            some = data.select(np.linspace(0, len(data) - 1, count).astype(np.intp))
            prepared = PreparedData(some, usual_formulas(some), population=True)
            known[key] = Reading(fitted := Fitted.of(Problem(prepared, model)))
            if not fitted.posterior.passed:
                warn("the fit of the bound failed its own checks, so nothing is called")
    return known[key]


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


@by_condition
def bound_by_step(
    trials: TrialTable,
    task: Task,
    last_step: int | None = None,
    flaws: bool = True,
    most_trials: int | None = None,
) -> pd.DataFrame:
    """The bound after 1 to `last_step` samples, with 95% intervals; see `BoundEstimate`.

    It is the default model's, as in `verdict`. `flaws=False` assumes an exact integrator, and
    estimates each step by itself.

    For example, `bound_by_step(trials, task, last_step=10).set_index("step")["bound_log10"]`.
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

    For example, `bounds_by_side(trials, task).query("side == 'B'")`.
    """
    data = as_dataset(trials, task)
    apart = [_by_step(data, last_step, flaws, most_trials, side) for side in SIDES]
    return as_summed_evidence(apart, task)


def as_summed_evidence(apart: list[pd.DataFrame], task: Task) -> pd.DataFrame:
    """One table from A's and B's bounds, which are measured from where both pay the same."""
    sides = []
    for name, side, table in zip("AB", SIDES, apart, strict=True):
        centre = Belief(task).indifference(table["step"].to_numpy(int))[:, None]
        place, *ends = (centre + side * table[["bound_log10", "low", "high"]].to_numpy()).T
        low, high = ends[::side]
        sides.append(table.assign(side=name, evidence_log10=place, low=low, high=high))
    return pd.concat(sides, ignore_index=True)


@by_condition
def fitted_flaws(trials: TrialTable, task: Task, most_trials: int | None = None) -> pd.DataFrame:
    """The noise, leak, weights and other flaws from the fit behind `bound_by_step` and `verdict`.

    It has no rows if no fit was made: the true sum predicts every stop, or none.
    """
    fitted = reading_of(as_dataset(trials, task), most_trials).fitted
    rows = [] if fitted is None else tables.flaws(fitted)
    return pd.DataFrame(rows, columns=["parameter", "estimate", "low", "high", "call"])


def _by_step(
    data: Dataset, last_step: int | None, flaws: bool, most_trials: int | None, side: int
) -> pd.DataFrame:
    task = data.trials.task
    if last_step is None:
        last_step = max(last_free_step(task, data.trials.samples), 9 * (task.deadline is None))
    steps = range(1, max(1, whole("last_step", last_step, 0, SAMPLE_CAP)) + 1)
    reading = Reading(is_flawless=True)
    if flag("flaws", flaws):
        reading = reading_of(
            data, most_trials, MODELS[DEFAULT_MODEL] if side == EITHER else _TWO_SIDED
        )
    if reading.is_flawless:
        found = [estimate_bound(data.trials, [step], 0.95, side) for step in steps]
    else:
        made = data.trials.decisions
        counts = np.bincount(made.step[made.free], minlength=steps.stop)
        found = [_of_the_model(reading.fitted, step, side, int(counts[step])) for step in steps]
    return pd.DataFrame(
        {"step": step} | asdict(each) for step, each in zip(steps, found, strict=True)
    )


def _of_the_model(fitted: Fitted | None, step: int, side: int, decisions: int) -> BoundEstimate:
    if fitted is None or not fitted.posterior.passed or (bound := tables.bound_of(fitted)) is None:
        return BoundEstimate(decisions)
    (first, _, last), means = bound.context.usual_stops, fitted.summary.means_in()
    if not first <= step <= last:
        return BoundEstimate(decisions)
    shift = bound.shift(means, np.array(step)) if isinstance(bound, TwoSidedBound) else 0
    height = interval(tables.heights(fitted, [step])[0] + side * (shift - means["bias_log10"]))
    numbers: Any = *height.values(), *interval(means["softness_log10"]).values()
    return BoundEstimate(decisions, True, *numbers)
