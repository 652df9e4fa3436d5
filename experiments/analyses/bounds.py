"""A decider's real bound, step by step: the sum at which it stops half the time."""

import warnings
from dataclasses import asdict, dataclass
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from hetevidence_gym.checks import flag, whole
from hetevidence_gym.dynamics import SAMPLE_CAP
from hetevidence_gym.experiments.analyses.choices import last_free_step
from hetevidence_gym.experiments.analyses.exact_bounds import BoundEstimate, estimate_bound
from hetevidence_gym.experiments.fitting.checks import check
from hetevidence_gym.experiments.fitting.steps import StepBounds, decision_steps, fit_step_bounds
from hetevidence_gym.experiments.trials.dataset import Dataset, as_dataset, by_condition
from hetevidence_gym.experiments.trials.intervals import Z95
from hetevidence_gym.experiments.trials.table import TrialTable
from hetevidence_gym.task import Task

_FEWEST_HARD_DECISIONS = 100


@dataclass(frozen=True)
class Reading:
    """What the bound is read from."""

    fitted: StepBounds | None = None
    # The true sum alone says when it stops, so it has no flaw, and the exact estimate serves.
    flawless: bool = False


_readings: WeakKeyDictionary[Dataset, dict[int, Reading]] = WeakKeyDictionary()


def reading_of(data: Dataset, most_trials: int | None) -> Reading:
    """Warns first of any doubt about the data."""
    count = (
        len(data)
        if most_trials is None
        else min(len(data), whole("most_trials", most_trials, 1, 10**9))
    )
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
            spread = np.linspace(0, len(data) - 1, count).astype(np.intp)
            with threadpool_limits(1):
                known[count] = Reading(fit_step_bounds(data.select(spread)))
    return known[count]


def _is_flawless(data: Dataset) -> bool:
    if len(data.parts) > 1 or len(data.subjects[1]) > 1:
        return False
    decisions = 0
    for step in decision_steps(data)[0]:
        if (found := estimate_bound(data.trials, [step], 0.95)).identified:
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
    data = as_dataset(trials, task)
    if last_step is None:
        last_step = max(last_free_step(task, data.trials.samples), 9 * (task.deadline is None))
    steps = range(1, max(1, whole("last_step", last_step, 0, SAMPLE_CAP)) + 1)
    if not flag("flaws", flaws) or (reading := reading_of(data, most_trials)).flawless:
        found = [estimate_bound(data.trials, [step], 0.95) for step in steps]
    else:
        decisions = data.trials.decisions
        counts = np.bincount(decisions.step[decisions.free], minlength=steps.stop)
        found = [_between_knots(reading.fitted, step, int(counts[step])) for step in steps]
    return pd.DataFrame(
        [{"step": step} | asdict(each) for step, each in zip(steps, found, strict=True)]
    )
