"""The two changes in a bound that are called: a rise early in the trial, and a fall late in it."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hetevidence_gym.actions import NO_CHOICE
from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.fitting.bound.exact import estimate_bound
from hetevidence_gym.experiments.trials.dataset import Dataset

FOUND, REVERSED, NOT_FOUND, NOT_IDENTIFIED = "found", "reversed", "not found", "not identified"
NOT_FITTED = "not fitted"
EARLY, COLLAPSE = CHANGES = "early_rise", "late_fall"
CONFIDENCE = 0.99
# With many trials any wobble is significant. Half the shapes' lattice unit is worth a call.
SMALLEST_EFFECT_LOG10 = 0.05
# A window grows inwards until it holds this share of the decisions.
_EARLY_SHARE, _LATE_SHARE = 0.05, 0.02
_FEWEST_AT_RISK, _RAREST_SHARE = 20, 0.005

Row = dict[str, Any]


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


def decision_steps(data: Dataset) -> tuple[Ints, Ints]:
    """The steps from 1 that enough trials reached, and the step of each free stop."""
    trials = data.trials
    ends, is_free = trials.samples[~trials.imposed], trials.choice != NO_CHOICE
    stops = trials.samples[is_free & trials.task.shows_at(trials.samples) & ~trials.imposed]
    enough = min(max(_FEWEST_AT_RISK, int(_RAREST_SHARE * len(ends))), len(ends))
    last = min(np.sort(ends)[-enough], stops.max(initial=0)) if enough else 0
    return np.arange(max(trials.task.min_samples, 1), last + 1), stops


def if_exact(data: Dataset, confidence: float) -> list[Row]:
    (steps, decided), trials, rows = decision_steps(data), data.trials, []
    steps = steps[
        np.flatnonzero([estimate_bound(trials, [each], confidence).identified for each in steps])
    ]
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
    interval = {"estimate": size, "low": low, "high": high}
    return interval | {"call": finding, "step": step, "middle_step": middle_step}
