"""The two changes in a bound that are called: a rise early in the trial, and a fall late in it."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri

from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.fitting.bound.exact import estimate_bound
from hetevidence_gym.experiments.fitting.bound.reading import BoundReader
from hetevidence_gym.experiments.fitting.bound.wide import StepBounds, decision_steps
from hetevidence_gym.experiments.trials.dataset import Dataset
from hetevidence_gym.experiments.trials.intervals import BORDERLINE_SDS

FOUND, REVERSED, NOT_FOUND, NOT_IDENTIFIED = "found", "reversed", "not found", "not identified"
CHANGES = "early_rise", "late_fall"
CONFIDENCE = 0.99
# With many trials any wobble is significant. Half the shapes' lattice unit is worth a call.
SMALLEST_EFFECT_LOG10 = 0.05
# A window grows inwards until it holds this share of the decisions.
_EARLY_SHARE, _LATE_SHARE = 0.05, 0.02

Row = dict[str, Any]


def in_the_bound(reading: BoundReader, data: Dataset, confidence: float = CONFIDENCE) -> list[Row]:
    """A row for each of `CHANGES`, allowing for the decider's flaws."""
    if (fitted := reading.fitted()) is None:
        return if_exact(data, confidence) if reading.flawless else [called(), called()]
    rows = _allowing_for_flaws(fitted, confidence)
    if fitted.passed:
        return rows
    warnings.warn("the fit of the bound failed its own checks, so nothing is called", stacklevel=4)
    return [row | {"finding": NOT_IDENTIFIED} for row in rows]


def is_borderline(row: Row, confidence: float = CONFIDENCE) -> bool:
    """Whether a small shift, such as another seed might make, would change its call."""
    if row["finding"] == NOT_IDENTIFIED:
        return False
    size, low, high = row["size_log10"], row["low"], row["high"]
    shift = BORDERLINE_SDS * (high - low) / (2 * ndtri(0.5 + confidence / 2))
    moved = (called(0, 0, size + by, low + by, high + by) for by in (-shift, shift))
    return any(each["finding"] != row["finding"] for each in moved)


@dataclass(frozen=True)
class Windows:
    """Positions among the usable steps. One is empty if the others leave it no room."""

    early: Ints
    middle: Ints
    late: Ints

    @classmethod
    def among(cls, steps: Ints, decisions: Floats, pooled: bool = True) -> "Windows":
        """The middle is two steps, since the shapes' sums alternate between odd and even tenths."""
        position = np.arange(len(steps))
        if len(steps) < 3:
            return cls(position[:1], position[1:], position[:0])
        most = len(steps) // 3 if pooled else 1
        early, late = (
            min(int(np.searchsorted(each.cumsum(), share * each.sum())) + 1, most)
            for each, share in ((decisions, _EARLY_SHARE), (decisions[::-1], _LATE_SHARE))
        )
        inner, halfway = position[early:-late], (steps[early - 1] + steps[-late] - 1.5) / 2
        middle = np.sort(inner[np.argsort(np.abs(steps[inner] - halfway), kind="stable")[:2]])
        return cls(position[:early], middle, position[-late:])

    @property
    def pairs(self) -> list[tuple[Ints, Ints] | None]:
        return [
            (end, self.middle) if len(end) and len(self.middle) else None
            for end in (self.early, self.late)
        ]


def _allowing_for_flaws(fitted: StepBounds, confidence: float) -> list[Row]:
    usable, rows = np.flatnonzero(fitted.reached), []
    for pair in Windows.among(fitted.knots[usable], fitted.decisions[usable]).pairs:
        if pair is None:
            rows.append(called())
            continue
        end, middle = np.zeros((2, len(fitted.knots)))
        for weights, window in zip((end, middle), pair, strict=True):
            weights[usable[window]] = (share := fitted.decisions[usable[window]] + 1) / share.sum()
        found = fitted.interval(middle - end, ndtri(0.5 + confidence / 2))
        rows.append(called(float(end @ fitted.knots), float(middle @ fitted.knots), *found))
    return rows


def if_exact(data: Dataset, confidence: float) -> list[Row]:
    (steps, decided), trials, rows = decision_steps(data), data.trials, []
    steps = (
        steps[[estimate_bound(trials, [step], confidence).identified for step in steps]]
        if len(steps)
        else steps
    )
    for pair in Windows.among(steps, np.bincount(decided)[steps].astype(float)).pairs:
        if pair is None:
            rows.append(called())
            continue
        other, plateau = (estimate_bound(trials, steps[each].tolist(), confidence) for each in pair)
        size = plateau.bound_log10 - other.bound_log10
        # Sampling errors add in quadrature; a bracket is not random, so it adds in full.
        combine = np.add if 0 in (plateau.softness_low, other.softness_low) else np.hypot
        down = combine(plateau.bound_log10 - plateau.low, other.high - other.bound_log10)
        up = combine(plateau.high - plateau.bound_log10, other.bound_log10 - other.low)
        rows.append(
            called(steps[pair[0]].mean(), steps[pair[1]].mean(), size, size - down, size + up)
        )
    return rows


def called(
    step: float = np.nan,
    middle_step: float = np.nan,
    size: float = np.nan,
    low: float = np.nan,
    high: float = np.nan,
    smallest: float = SMALLEST_EFFECT_LOG10,
) -> Row:
    finding = NOT_IDENTIFIED if np.isnan(size) else NOT_FOUND
    if abs(size) >= smallest and (low > 1e-6 or high < -1e-6):
        finding = FOUND if size > 0 else REVERSED
    interval = {"size_log10": size, "low": low, "high": high}
    return interval | {"finding": finding, "step": step, "middle_step": middle_step}
