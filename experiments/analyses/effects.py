"""Is early commitment, or a collapse, in the policy or only in the measure?"""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from hetevidence_gym.checks import real
from hetevidence_gym.experiments.analyses.bounds import (
    BoundEstimate,
    estimate_bound,
    fit_constant_bound,
)
from hetevidence_gym.experiments.analyses.choices import evidence_at_decision, last_free_step
from hetevidence_gym.experiments.analyses.optimum import expected_evidence_at_decision
from hetevidence_gym.experiments.trials.table import Trials, TrialTable, as_trials
from hetevidence_gym.task import Task

EARLY, COLLAPSE = "early commitment", "collapse"
APPARENT, CONSTANT, BOUND = "apparent", "constant bound predicts", "in the bound"
FOUND, REVERSED, NOT_FOUND, NOT_IDENTIFIED = "found", "reversed", "not found", "not identified"
PREDICTION = "prediction"  # has no interval, and so gets no call
# With many trials any wobble is significant. Half the shapes' lattice unit is worth a call.
SMALLEST_EFFECT_LOG10 = 0.05
_FEWEST_TRIALS = 10


def verdict(trials: TrialTable, task: Task, level: float = 0.05) -> pd.DataFrame:
    """Two effects, each measured three ways, in log10 units.

    Early commitment is the middle of the trial minus its start, and collapse is the middle minus
    its end. The measures are the mean evidence at the decision (apparent), the same under the
    best-fitting constant bound, and the estimated bound itself.

    `finding` is "found", "reversed", "not found" or "not identified". A constant bound gets a call
    on either effect at most `level` of the time. There are two effects, and the intervals are
    approximate, so to keep a margin each has confidence 1 - level / 5.
    """
    trials, confidence = as_trials(trials, task), 1 - real("level", level, 1e-6, 0.5) / 5
    bound_rows = _in_the_bound(trials, confidence)
    observed = evidence_at_decision(trials, task).set_index("samples")
    observed = observed[observed["count"] >= _FEWEST_TRIALS]
    rule = fit_constant_bound(trials, task)
    predicted = expected_evidence_at_decision(rule).set_index("samples")["evidence_log10"]
    steps = [step for step in observed.index if 1 <= step <= last_free_step(task)]
    start, middle, end = _anchors(steps, last_free_step(task))
    rows = []
    for effect, step, in_bound in zip((EARLY, COLLAPSE), (start, end), bound_rows, strict=True):
        apparent = expected = _row()
        if step is not None:
            size = observed["evidence_log10"][middle].mean() - observed["evidence_log10"][step]
            variance = observed["sd_log10"] ** 2 / observed["count"]
            error = np.sqrt(variance[middle].mean() / len(middle) + variance[step])
            half = ndtri(0.5 + confidence / 2) * error
            apparent = _row(step, middle, size, size - half, size + half)
            size = predicted.reindex(middle).mean() - predicted.get(step, np.nan)
            expected = _row(step, middle, size) | {"finding": PREDICTION}
        measured = {APPARENT: apparent, CONSTANT: expected, BOUND: in_bound}
        rows += [{"effect": effect, "measure": name} | row for name, row in measured.items()]
    return pd.DataFrame(rows)


def _anchors(usable: list[int], last: int) -> tuple[int | None, list[int], int | None]:
    """The first usable step, the middle and the last. None where the middle leaves no room.

    The middle is two steps, 4 and 5 in the study's task, because the sums that the shapes can
    reach alternate between odd and even tenths.
    """
    later = [step for step in usable[1:] if step >= min(4, (last + 1) // 2)]
    if not later:
        return None, [], None
    middle = later[:2] if len(later) > 2 else later[:1]
    return usable[0], middle, later[-1] if len(later) > 1 else None


def _in_the_bound(trials: Trials, confidence: float) -> list[dict[str, Any]]:
    last = last_free_step(trials.task)
    estimates: dict[int, BoundEstimate] = {}

    def identified(step: int) -> bool:
        if step not in estimates:
            estimates[step] = estimate_bound(trials, [step], confidence)
        return estimates[step].identified

    # Only the anchors are needed, so a long deadline's other steps are never fitted.
    steps = range(1, min(last, trials.samples.max()) + 1)
    usable = list(islice(filter(identified, steps), 7))
    usable += [
        step for step in islice(filter(identified, reversed(steps)), 1) if step not in usable
    ]
    start, middle, end = _anchors(usable, last)
    plateau = estimate_bound(trials, middle, confidence)
    rows = []
    for step in (start, end):
        if step is None or not plateau.identified:
            rows.append(_row())
            continue
        other = estimates[step]
        size = plateau.bound_log10 - other.bound_log10
        # Sampling errors add in quadrature; a bracket is not random, so it adds in full.
        combine = np.add if 0 in (plateau.softness_low, other.softness_low) else np.hypot
        down = combine(plateau.bound_log10 - plateau.low, other.high - other.bound_log10)
        up = combine(plateau.high - plateau.bound_log10, other.bound_log10 - other.low)
        rows.append(_row(step, middle, size, size - down, size + up))
    return rows


def _row(
    step: int | None = None,
    middle: Sequence[int] = (),
    size: float = np.nan,
    low: float = np.nan,
    high: float = np.nan,
) -> dict[str, Any]:
    finding = NOT_IDENTIFIED if np.isnan(size) else NOT_FOUND
    if abs(size) >= SMALLEST_EFFECT_LOG10 and (low > 1e-6 or high < -1e-6):
        finding = FOUND if size > 0 else REVERSED
    return {
        "size_log10": size,
        "low": low,
        "high": high,
        "finding": finding,
        "step": np.nan if step is None else step,
        "middle_step": np.mean(middle) if len(middle) else np.nan,
    }
