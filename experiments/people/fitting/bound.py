"""The bound of a decider that is taken to sum its evidence exactly.

P(stop) = logistic((|evidence| - bound) / softness) is fitted by maximum likelihood, with profile
likelihood intervals, which stay valid when the bound is perfectly hard.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq, isotonic_regression, minimize_scalar
from scipy.special import expit, log_expit, ndtri

from hetevidence_gym.actions import NO_CHOICE, SAMPLE
from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.core.dataset import Dataset
from hetevidence_gym.experiments.core.intervals import bin_width
from hetevidence_gym.experiments.core.kinds_of_trials import Trials, TrialTable, as_trials
from hetevidence_gym.normative import Belief, BoundRule
from hetevidence_gym.task import Task

EITHER, SIDES = 0, (-1, 1)  # the sign of the lead at which a bound is met
_LOG_SOFTNESS = (np.log(1e-5), np.log(1e2))
# Stop rates outside this range are the tails, where lapses live and the bound is not.
_TRANSITION = (0.05, 0.95)
_FLANK_DECISIONS = 50
_MOST_CELLS = 200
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
class BoundEstimate:
    """All NaN unless `identified`.

    `bracketed` means that the stop rate jumps from about 0 to about 1 between two reachable levels
    of evidence, so the bound may be anywhere between them.
    """

    decisions: int
    identified: bool = False
    bound_log10: float = np.nan
    low: float = np.nan
    high: float = np.nan
    softness_log10: float = np.nan
    softness_low: float = np.nan
    softness_high: float = np.nan
    bracketed: bool = False


class _Cells:
    """How often a decider stopped at each distance from indifference."""

    def __init__(self, distance: Floats, count: Floats, stops: Floats) -> None:
        self.distance, self.count, self.stops = distance, count, stops

    def _log_likelihood(self, bound: float, log_softness: float) -> float:
        logit = (self.distance - bound) / np.exp(log_softness)
        return float(log_expit(logit) @ self.stops + log_expit(-logit) @ (self.count - self.stops))

    def _surplus_stops(self, bound: float, log_softness: float) -> Floats:
        return self.stops - self.count * expit((self.distance - bound) / np.exp(log_softness))

    def best_log_softness(self, bound: float) -> float:
        return _where_it_falls_to_zero(
            lambda each: self._surplus_stops(bound, each) @ (bound - self.distance), *_LOG_SOFTNESS
        )

    def profile_bound(self, bound: float) -> float:
        return self._log_likelihood(bound, self.best_log_softness(bound))

    def profile_softness(self, log_softness: float) -> float:
        bound = _where_it_falls_to_zero(
            lambda each: -self._surplus_stops(each, log_softness).sum(), *self.distance[[0, -1]]
        )
        return self._log_likelihood(bound, log_softness)

    def best_bound(self, low: float, high: float) -> tuple[float, float]:
        """With its log likelihood. The profile has flat tails, so a grid finds the hill first."""
        grid = np.linspace(low, high, 11)
        top = int(np.argmax([self.profile_bound(each) for each in grid]))
        around = grid[max(top - 1, 0)], grid[min(top + 1, len(grid) - 1)]
        best = minimize_scalar(lambda each: -self.profile_bound(each), bounds=around)
        return float(best.x), -float(best.fun)


def _where_it_falls_to_zero(function: Callable[[float], Any], start: float, end: float) -> float:
    """`start` if it is never positive, and `end` if it always is."""
    if function(start) <= 0:
        return start
    return end if function(end) >= 0 else float(brentq(function, start, end, xtol=1e-6))


def _last_above(profile: Callable[[float], float], start: float, end: float, floor: float) -> float:
    return _where_it_falls_to_zero(lambda each: profile(each) - floor, start, end)


def _stop_cells(trials: Trials, steps: Collection[int], side: int = EITHER) -> tuple[_Cells, float]:
    """The cells of these steps pooled, and by how much binning may have moved a decision."""
    decisions = trials.decisions
    is_wanted = np.isin(np.arange(trials.samples.max() + 1), list(steps))
    used = np.flatnonzero(is_wanted[decisions.step] & decisions.free)
    lead = decisions.evidence_log10[used] - Belief(trials.task).indifference(decisions.step[used])
    on_side = side * lead >= 0
    used, distance = used[on_side], np.abs(lead[on_side])
    cell, levels = pd.factorize(distance.round(7), sort=True)
    rounding = 0.0
    if len(levels) > _MOST_CELLS:
        rounding = bin_width(trials.task) / 10
        cell, _ = pd.factorize(np.floor(distance / rounding), sort=True)
    count = np.bincount(cell).astype(float)
    stops = np.bincount(cell, decisions.action[used] != SAMPLE).astype(float)
    return _Cells(np.bincount(cell, distance) / count, count, stops), rounding / 2


def estimate_bound(
    trials: Trials, steps: Collection[int], confidence: float, side: int = EITHER
) -> BoundEstimate:
    """One bound for these steps. It is never extrapolated beyond the evidence that was seen."""
    every, rounding = _stop_cells(trials, steps, side)
    unknown = BoundEstimate(int(every.count.sum()))
    if len(every.count) < 2:
        return unknown
    rates = isotonic_regression(every.stops / every.count, weights=every.count).x
    if not rates[0] < 0.5 < rates[-1]:
        return unknown
    first, stop = np.searchsorted(rates, _TRANSITION)
    left = np.searchsorted(every.count[:first][::-1].cumsum(), _FLANK_DECISIONS) + 1
    right = np.searchsorted(every.count[stop:].cumsum(), _FLANK_DECISIONS) + 1
    near = slice(max(first - left, 0), stop + right)
    cells = _Cells(every.distance[near], every.count[near], every.stops[near])

    drop = ndtri(0.5 + confidence / 2) ** 2 / 2
    ends = float(cells.distance[0]), float(cells.distance[-1])
    bound, height = cells.best_bound(*ends)
    low, high = (_last_above(cells.profile_bound, bound, end, height - drop) for end in ends)
    log_softness = float(cells.best_log_softness(bound))
    softness_low, softness_high = (
        np.exp(_last_above(cells.profile_softness, log_softness, end, height - drop))
        for end in _LOG_SOFTNESS
    )
    # The rate must be seen to climb through a half inside the range that was observed.
    beyond = np.array([every.distance[0] - 1e-3, every.distance[-1] + 1e-3])
    if max(map(every.profile_bound, beyond)) > every.best_bound(*beyond)[1] - drop:
        return unknown
    if bracketed := bool(first == stop):
        gap = every.distance[first - 1 : first + 1]
        bound, low, high = gap.mean(), min(low, gap[0]), max(high, gap[1])
        softness_low = 0.0
    return BoundEstimate(
        decisions=unknown.decisions,
        identified=True,
        bound_log10=float(bound),
        low=float(low - rounding),
        high=float(high + rounding),
        softness_log10=_zero_at_floor(np.exp(log_softness)),
        softness_low=_zero_at_floor(softness_low),
        softness_high=float(softness_high),
        bracketed=bracketed,
    )


def _zero_at_floor(softness: float) -> float:
    return 0.0 if softness < 2 * np.exp(_LOG_SOFTNESS[0]) else float(softness)


def fit_constant_bound(trials: TrialTable, task: Task) -> BoundRule | None:
    """The constant soft bound under which all the decisions before the deadline are likeliest.

    None if the decider never stops before it, or never samples.
    """
    trials = as_trials(trials, task)
    cells, _ = _stop_cells(trials, range(trials.samples.max() + 1))
    if len(cells.count) < 2 or cells.stops.sum() in (0, cells.count.sum()):
        return None
    ends = 0.0, 2 * float(cells.distance[-1])
    peak, height = cells.best_bound(*ends)
    # A hard bound's likelihood is flat between two reachable levels: take the middle.
    bound = np.mean([_last_above(cells.profile_bound, peak, end, height - 1e-3) for end in ends])
    softness = np.exp(cells.best_log_softness(float(bound)))
    return BoundRule(task, float(bound), _zero_at_floor(softness))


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
