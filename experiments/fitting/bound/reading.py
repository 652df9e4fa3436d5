"""How a decider's bound can be read: by the wide model, exactly, or not at all."""

import itertools
import warnings
from dataclasses import asdict, dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from hetevidence_gym.checks import whole
from hetevidence_gym.experiments.fitting.bound.exact import (
    EITHER,
    SIDES,
    BoundEstimate,
    estimate_bound,
)
from hetevidence_gym.experiments.fitting.bound.wide import (
    StepBounds,
    decision_steps,
    fit_step_bounds,
)
from hetevidence_gym.experiments.fitting.checks import Checks, check
from hetevidence_gym.experiments.fitting.prepared import PreparedData, usual_formulas
from hetevidence_gym.experiments.processes import OnProgress, ignore_progress
from hetevidence_gym.experiments.trials.dataset import Dataset
from hetevidence_gym.experiments.trials.intervals import Z95
from hetevidence_gym.task import Task

_FEWEST_HARD_DECISIONS = 100


@dataclass(frozen=True)
class BoundReader:
    """What the bound is read from: `prepared` is fitted, unless it is None."""

    prepared: PreparedData | None = None
    # The true sum alone says when it stops, so it has no flaw, and the exact estimate serves.
    flawless: bool = False
    # Only some of the trials were asked for, to save time. So the peak alone may serve.
    is_a_sample: bool = False
    _fits: dict[int, StepBounds | None] = field(default_factory=dict)

    @classmethod
    def of(cls, data: Dataset, checks: Checks, count: int, **options: Any) -> "BoundReader":
        """It fits `count` of the trials, evenly spaced. `options` are those of a `PreparedData`."""
        if not (checks.choices_follow_evidence and checks.stops_follow_evidence):
            return cls()
        if _is_flawless(data):
            return cls(flawless=True)
        sample = data.select(np.linspace(0, len(data) - 1, count).astype(np.intp))
        prepared = PreparedData(sample, usual_formulas(sample), population=True, **options)
        return cls(prepared, is_a_sample=count < len(data))

    def fitted(
        self, side: int = EITHER, on_progress: OnProgress = ignore_progress
    ) -> StepBounds | None:
        if side not in self._fits and self.prepared is not None:
            sides = (EITHER,) if side == EITHER else SIDES
            with threadpool_limits(1):
                found = fit_step_bounds(self.prepared, sides, on_progress, self.is_a_sample)
            self._fits.update(dict.fromkeys(sides) | found)
        return self._fits.get(side)

    def by_step(self, data: Dataset, steps: range, side: int = EITHER) -> pd.DataFrame:
        if self.flawless:
            found = [estimate_bound(data.trials, [step], 0.95, side) for step in steps]
        else:
            decisions = data.trials.decisions
            counts = np.bincount(decisions.step[decisions.free], minlength=steps.stop)
            found = [_between_knots(self.fitted(side), step, int(counts[step])) for step in steps]
        return pd.DataFrame(
            [{"step": step} | asdict(each) for step, each in zip(steps, found, strict=True)]
        )


_readings: WeakKeyDictionary[Dataset, dict[int, BoundReader]] = WeakKeyDictionary()


def reading_of(data: Dataset, most_trials: int | None) -> BoundReader:
    """Warns first of any doubt about the data."""
    count = len(data)
    if most_trials is not None:
        count = min(count, whole("most_trials", most_trials, 1, 10**9))
    known = _readings.setdefault(data, {})
    if count not in known:
        checks = check(data)
        for note in checks.warnings:
            warnings.warn(note, stacklevel=4)
        known[count] = BoundReader.of(data, checks, count)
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
    if fitted is None or not fitted.passed or not fitted.knots[0] <= step <= fitted.knots[-1]:
        return BoundEstimate(decisions)
    (weights,) = fitted.at([step])
    if not fitted.identified[weights > 0].all():
        return BoundEstimate(decisions)
    bound, low, high = fitted.interval(weights, Z95)
    softness, sharpest, softest = (fitted.softness[key] for key in ("estimate", "low", "high"))
    bracketed = bool(weights @ fitted.slack > 0)
    return BoundEstimate(decisions, True, bound, low, high, softness, sharpest, softest, bracketed)
