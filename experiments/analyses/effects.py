"""Is early commitment, or a collapse, in the policy or only in the measure?"""

import numpy as np
import pandas as pd
from scipy.special import ndtri

from hetevidence_gym.checks import real
from hetevidence_gym.experiments.analyses.bounds import reading_of
from hetevidence_gym.experiments.analyses.choices import evidence_at_decision
from hetevidence_gym.experiments.analyses.optimum import expected_evidence_at_decision
from hetevidence_gym.experiments.core.dataset import as_dataset, by_condition
from hetevidence_gym.experiments.core.kinds_of_trials import Trials, TrialTable
from hetevidence_gym.experiments.people.fitting.bound import (
    CHANGES,
    CONFIDENCE,
    NOT_IDENTIFIED,
    Row,
    Windows,
    called,
    fit_constant_bound,
    if_exact,
)
from hetevidence_gym.experiments.people.fitting.tables import changes
from hetevidence_gym.task import Task

APPARENT, CONSTANT = "apparent", "constant bound predicts"
BOUND, EXACT = "in the bound", "if it summed exactly"
PREDICTION = "prediction"  # has no interval, and so gets no call
_FEWEST_TRIALS = 10
# A policy shows its bound only at reachable sums, which for the shapes are this far apart.
_SMALLEST_IN_A_POLICY = 0.1


@by_condition
def verdict(
    trials: TrialTable, task: Task, level: float = 0.05, most_trials: int | None = None
) -> pd.DataFrame:
    """Two changes, each measured four ways, in log10 units.

    `early_rise` is the middle of the trial minus its start, and `late_fall` is the middle minus its
    end. The row to read is "in the bound", which allows for noise, leak, misweighing, bias, lag
    and a bound that varies. "if it summed exactly" is the same estimate without those allowances.
    "apparent" is the mean evidence at the decision, and "constant bound predicts" is what that
    would be under the best-fitting constant bound.

    `call` is "found", "reversed", "not found" or "not identified". A constant bound gets a call
    on either effect at most `level` of the time. There are two effects, and the intervals are
    approximate, so to keep a margin each has confidence 1 - level / 5.

    Allowing for flaws is the slow part. `most_trials` limits how many trials, evenly spaced, that
    fit uses. With all the trials and the default level, its rows are those of `Fit.bound`.

    For example, `verdict(trials, task).query("measure == 'in the bound'")`.
    """
    data, confidence = as_dataset(trials, task), 1 - real("level", level, 1e-6, 0.5) / 5
    reading = reading_of(data, most_trials)
    has_bound, unknown = reading.fitted is not None or reading.is_flawless, [called(), called()]
    exact = if_exact(data, confidence) if has_bound else unknown
    in_bound = exact if reading.fitted is None else changes(reading.fitted, True, confidence)
    free = data.trials.select(np.flatnonzero(~data.trials.imposed))
    apparent, expected = _apparent(free, confidence) if len(free) else (unknown, unknown)
    if not has_bound:  # the evidence grows with time whoever ends the trial
        apparent = [row | {"call": NOT_IDENTIFIED} for row in apparent]
    return _table({APPARENT: apparent, CONSTANT: expected, BOUND: in_bound, EXACT: exact})


def verdict_of_policy(bounds: pd.DataFrame, trials: Trials) -> pd.DataFrame:
    """`verdict` from the table of `policy_bound`, at the steps that the decider's trials reach."""
    decisions = np.bincount(
        trials.decisions.step, minlength=bounds["step"].to_numpy().max(initial=0) + 1
    )
    bounds = bounds.assign(decisions=decisions[bounds["step"].to_numpy(int)]).dropna()
    bounds, rows = bounds[bounds["decisions"] >= _FEWEST_TRIALS], []
    for pair in Windows.among(bounds["step"].to_numpy(), bounds["decisions"].to_numpy(float)).pairs:
        if pair is None:
            rows.append(called())
            continue
        end, middle = (bounds.iloc[each].astype(float).mean() for each in pair)
        size = middle["bound_log10"] - end["bound_log10"]
        limits = middle["low"] - end["high"], middle["high"] - end["low"]
        rows.append(called(end["step"], middle["step"], size, *limits, _SMALLEST_IN_A_POLICY))
    apparent, expected = _apparent(trials, CONFIDENCE)
    return _table({APPARENT: apparent, CONSTANT: expected, BOUND: rows})


def _table(measured: dict[str, list[Row]]) -> pd.DataFrame:
    return pd.DataFrame(
        {"change": change, "measure": name} | rows[index]
        for index, change in enumerate(CHANGES)
        for name, rows in measured.items()
    )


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
    for pair in Windows.among(steps, seen["count"].to_numpy(float), pooled=False).pairs:
        if pair is None:
            apparent.append(called())
            expected.append(called())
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
        apparent.append(called(*where, size, size - half, size + half))
        expected.append(called(*where, prediction) | {"call": PREDICTION})
    return apparent, expected
