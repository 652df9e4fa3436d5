"""How much each stimulus and each position sways the choice, by logistic regression.

A good decider's choice follows the sign of the evidence without fail. Plain logistic regression
then has no finite answer, so a weak ridge is added. The size of the coefficients depends on that
ridge; their pattern is reported, scaled to the true weights. Stopping at a bound bends that pattern
even for the optimal policy, so compare with the same analysis of its trials.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import expit, log_expit

from hetevidence_gym.actions import NO_CHOICE
from hetevidence_gym.evidence import LN10, Floats, Ints
from hetevidence_gym.experiments.core.dataset import by_condition
from hetevidence_gym.experiments.core.intervals import Z95
from hetevidence_gym.experiments.core.kinds_of_trials import TrialTable, as_trials
from hetevidence_gym.experiments.core.trials import positions_within
from hetevidence_gym.task import Task

_RIDGE = 0.1
_FEWEST_TRIALS = 30
_MAX_DESIGN_CELLS = 20_000_000
_COLUMNS = ["count", "coefficient_log10", "separable", "low", "high"]


def _regress(design: Floats, choice: Ints, truth: Floats, name: str) -> pd.DataFrame:
    """`name` is the coefficients divided by their least-squares slope on `truth`."""
    every = np.column_stack([design, np.ones(len(design))]) * (2 * choice - 1)[:, None]
    alike = pd.DataFrame(every).value_counts(sort=False)  # many trials are, which saves time
    signed, counts = alike.index.to_frame().to_numpy(), alike.to_numpy(float)
    ridge = _RIDGE * np.eye(signed.shape[1])

    def loss_and_gradient(weights: Floats) -> tuple[float, Floats]:
        margins = signed @ weights
        loss = weights @ ridge @ weights / 2 - counts @ log_expit(margins)
        return float(loss), ridge @ weights - signed.T @ (counts * expit(-margins))

    def curvature(weights: Floats) -> Floats:
        miss = expit(-signed @ weights)
        return np.asarray((signed.T * (counts * miss * (1 - miss))) @ signed + ridge)

    start, limits = np.zeros(signed.shape[1]), {"initial_trust_radius": 10.0, "gtol": 1e-3}
    weights = minimize(
        loss_and_gradient, start, jac=True, hess=curvature, method="trust-exact", options=limits
    ).x
    miss, hessian = expit(-signed @ weights), curvature(weights)
    influence = np.linalg.solve(hessian, signed.T * (np.sqrt(counts) * miss))[:-1]
    coefficients, slope_of = weights[:-1], truth / (truth @ truth or np.nan)
    slope = float(slope_of @ coefficients)
    # A choice that does not follow the evidence has no pattern to scale.
    if not abs(slope) > Z95 * np.linalg.norm(slope_of @ influence):
        slope = np.nan
    scaled = coefficients / abs(slope)
    jacobian = (np.eye(len(truth)) - np.outer(coefficients / slope, slope_of)) / slope
    half = Z95 * np.linalg.norm(jacobian @ influence, axis=1)
    values = (
        len(design),
        coefficients / LN10,
        bool((miss < 0.5).all()),
        scaled - half,
        scaled + half,
    )
    return pd.DataFrame({name: scaled} | dict(zip(_COLUMNS, values, strict=True)))


@by_condition
def stimulus_weights(trials: TrialTable, task: Task) -> pd.DataFrame:
    """Each stimulus's weight in the choice, beside its true one. Gaussian samples go in 8 bins.

    `separable` says that the regression predicts every choice.
    """
    trials, source = as_trials(trials, task), task.source
    _, kinds = source.bins(np.empty(0))
    chosen = np.flatnonzero(trials.choice != NO_CHOICE)[: _MAX_DESIGN_CELLS // kinds]
    if len(chosen) < _FEWEST_TRIALS:
        return pd.DataFrame(
            columns=["stimulus", "true_log10", "weight_log10", *_COLUMNS], dtype=float
        )
    trials = trials.select(chosen)
    strength = task.strength_at(positions_within(trials.samples))
    kind, _ = source.bins(trials.stimuli)
    cell = np.repeat(np.arange(len(trials)), trials.samples) * kinds + kind
    design = np.bincount(cell, strength, len(trials) * kinds).reshape(-1, kinds).astype(float)
    seen = np.flatnonzero(design.any(axis=0))
    truth = np.bincount(kind, trials.weights_log10, kinds)[seen] / design.sum(axis=0)[seen]
    table = _regress(design[:, seen], trials.choice, truth, "weight_log10")
    return pd.concat([pd.DataFrame({"stimulus": seen, "true_log10": truth}), table], axis=1)


@by_condition
def position_weights(
    trials: TrialTable, task: Task, decision_times: Sequence[int] = (3, 5, 7)
) -> pd.DataFrame:
    """The weight of each position among trials of the same length, scaled to a mean of 1.

    Stopping selects which sequences have that length, so an ideal observer's is not flat either.
    """
    trials = as_trials(trials, task)
    tables = []
    for samples in decision_times:
        rows = np.flatnonzero((trials.samples == samples) & (trials.choice != NO_CHOICE))
        if len(rows) >= _FEWEST_TRIALS and samples > 0:
            design = trials.select(rows).weights_log10.reshape(-1, samples)
            table = _regress(design, trials.choice[rows], np.ones(samples), "relative_weight")
            keys = pd.DataFrame({"samples": samples, "position": np.arange(samples) + 1})
            tables.append(pd.concat([keys, table], axis=1))
    if not tables:
        return pd.DataFrame(
            columns=["samples", "position", "relative_weight", *_COLUMNS], dtype=float
        )
    return pd.concat(tables, ignore_index=True)
