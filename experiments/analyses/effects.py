"""Is early commitment, or a collapse, in the policy or only in the measure?"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from hetevidence_gym.checks import real
from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.analyses.bounds import reading_of
from hetevidence_gym.experiments.analyses.choices import evidence_at_decision
from hetevidence_gym.experiments.analyses.exact_bounds import estimate_bound, fit_constant_bound
from hetevidence_gym.experiments.analyses.optimum import expected_evidence_at_decision
from hetevidence_gym.experiments.fitting.steps import StepBounds, decision_steps
from hetevidence_gym.experiments.trials.dataset import Dataset, as_dataset, by_condition
from hetevidence_gym.experiments.trials.table import Trials, TrialTable
from hetevidence_gym.task import Task

EARLY, COLLAPSE = "early commitment", "collapse"
APPARENT, CONSTANT = "apparent", "constant bound predicts"
BOUND, EXACT = "in the bound", "if it summed exactly"
FOUND, REVERSED, NOT_FOUND, NOT_IDENTIFIED = "found", "reversed", "not found", "not identified"
PREDICTION = "prediction"  # has no interval, and so gets no call
# With many trials any wobble is significant. Half the shapes' lattice unit is worth a call.
SMALLEST_EFFECT_LOG10 = 0.05
_FEWEST_TRIALS = 10
# A window grows inwards until it holds this share of the decisions.
_EARLY_SHARE, _LATE_SHARE = 0.05, 0.02

Row = dict[str, Any]


@by_condition
def verdict(
    trials: TrialTable, task: Task, level: float = 0.05, most_trials: int | None = None
) -> pd.DataFrame:
    """Two effects, each measured four ways, in log10 units.

    Early commitment is the middle of the trial minus its start, and collapse is the middle minus
    its end. The row to read is "in the bound", which allows for noise, leak, misweighing, bias, lag
    and a bound that varies. "if it summed exactly" is the same estimate without those allowances.
    "apparent" is the mean evidence at the decision, and "constant bound predicts" is what that
    would be under the best-fitting constant bound.

    `finding` is "found", "reversed", "not found" or "not identified". A constant bound gets a call
    on either effect at most `level` of the time. There are two effects, and the intervals are
    approximate, so to keep a margin each has confidence 1 - level / 5.

    Allowing for flaws takes about a second for each 2,000 trials. `most_trials` limits how many,
    evenly spaced, that fit uses.
    """
    data, confidence = as_dataset(trials, task), 1 - real("level", level, 1e-6, 0.5) / 5
    reading, unknown = reading_of(data, most_trials), [_row(), _row()]
    has_bound = (fitted := reading.fitted()) is not None or reading.flawless
    exact = _exact(data, confidence) if has_bound else unknown
    in_bound = exact if fitted is None else _allowing_for_flaws(fitted, confidence)
    free = data.trials.select(np.flatnonzero(~data.trials.imposed))
    apparent, expected = _apparent(free, confidence) if len(free) else (unknown, unknown)
    if not has_bound:  # the evidence grows with time whoever ends the trial
        apparent = [row | {"finding": NOT_IDENTIFIED} for row in apparent]
    measured = {APPARENT: apparent, CONSTANT: expected, BOUND: in_bound, EXACT: exact}
    return pd.DataFrame(
        {"effect": effect, "measure": name} | rows[index]
        for index, effect in enumerate((EARLY, COLLAPSE))
        for name, rows in measured.items()
    )


@dataclass(frozen=True)
class _Windows:
    """Positions among the usable steps. One is empty if the others leave it no room."""

    early: Ints
    middle: Ints
    late: Ints

    @classmethod
    def among(cls, steps: Ints, decisions: Floats, pooled: bool = True) -> "_Windows":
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
    usable, rows = np.flatnonzero(fitted.identified), []
    for pair in _Windows.among(fitted.knots[usable], fitted.decisions[usable]).pairs:
        if pair is None:
            rows.append(_row())
            continue
        end, middle = np.zeros((2, len(fitted.knots)))
        for weights, window in zip((end, middle), pair, strict=True):
            weights[usable[window]] = (share := fitted.decisions[usable[window]] + 1) / share.sum()
        rows.append(
            _row(
                float(end @ fitted.knots),
                float(middle @ fitted.knots),
                *fitted.interval(middle - end, confidence),
            )
        )
    return rows


def _exact(data: Dataset, confidence: float) -> list[Row]:
    (steps, decided), trials, rows = decision_steps(data), data.trials, []
    steps = (
        steps[[estimate_bound(trials, [step], confidence).identified for step in steps]]
        if len(steps)
        else steps
    )
    for pair in _Windows.among(steps, np.bincount(decided)[steps].astype(float)).pairs:
        if pair is None:
            rows.append(_row())
            continue
        other, plateau = (estimate_bound(trials, steps[each].tolist(), confidence) for each in pair)
        size = plateau.bound_log10 - other.bound_log10
        # Sampling errors add in quadrature; a bracket is not random, so it adds in full.
        combine = np.add if 0 in (plateau.softness_low, other.softness_low) else np.hypot
        down = combine(plateau.bound_log10 - plateau.low, other.high - other.bound_log10)
        up = combine(plateau.high - plateau.bound_log10, other.bound_log10 - other.low)
        rows.append(
            _row(steps[pair[0]].mean(), steps[pair[1]].mean(), size, size - down, size + up)
        )
    return rows


def _apparent(trials: Trials, confidence: float) -> tuple[list[Row], list[Row]]:
    """As observed, and under the best constant bound."""
    task, apparent, expected = trials.task, [], []
    seen = evidence_at_decision(trials, task).set_index("samples")
    seen = seen[(seen["count"] >= _FEWEST_TRIALS) & (seen.index >= 1) & task.is_free_at(seen.index)]
    seen = seen[(seen["count"][::-1].cumsum() >= 0.005 * len(trials))[::-1]]
    rule = fit_constant_bound(trials, task)
    predicted = (
        expected_evidence_at_decision(rule)
        .set_index("samples")["evidence_log10"]
        .reindex(seen.index)
    )
    steps, variance = seen.index.to_numpy(), seen["sd_log10"] ** 2 / seen["count"]
    for pair in _Windows.among(steps, seen["count"].to_numpy(float), pooled=False).pairs:
        if pair is None:
            apparent.append(_row())
            expected.append(_row())
            continue
        end, middle = pair
        size, prediction = (
            each.iloc[middle].mean() - each.iloc[end].mean()
            for each in (seen["evidence_log10"], predicted)
        )
        half = ndtri(0.5 + confidence / 2) * np.sqrt(
            sum(variance.iloc[w].mean() / len(w) for w in pair)
        )
        where = steps[end].mean(), steps[middle].mean()
        apparent.append(_row(*where, size, size - half, size + half))
        expected.append(_row(*where, prediction) | {"finding": PREDICTION})
    return apparent, expected


def _row(
    step: float = np.nan,
    middle_step: float = np.nan,
    size: float = np.nan,
    low: float = np.nan,
    high: float = np.nan,
) -> Row:
    finding = NOT_IDENTIFIED if np.isnan(size) else NOT_FOUND
    if abs(size) >= SMALLEST_EFFECT_LOG10 and (low > 1e-6 or high < -1e-6):
        finding = FOUND if size > 0 else REVERSED
    interval = {"size_log10": size, "low": low, "high": high}
    return interval | {"finding": finding, "step": step, "middle_step": middle_step}
