"""Comparing models by how well each would predict a trial that it was not fitted to.

That is leave-one-out, estimated from the same draws by Pareto-smoothed importance sampling
(Vehtari et al. 2017, 2024).
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from arviz_stats.base import array_stats
from scipy.special import logsumexp

from hetevidence_gym.evidence import Bools, Floats, Ints

NETWORK = "network"
_SUBJECTS_AS_THE_UNIT = 10  # with fewer, an error treats the trials as independent
_TIE_ERRORS, _LEAST_GAP = 2, 4.0


class HeldOut(NamedTuple):
    by_trial: Floats
    is_doubtful: Bools  # by Pareto's k


def leave_one_out(draws: Floats) -> HeldOut:
    """From log likelihoods, (trials, draws)."""
    # Trials that are alike have the same draws.
    _, first, which = np.unique(draws[:, :8], axis=0, return_index=True, return_inverse=True)
    draws = draws[first].astype(float)
    found, k = draws[:, 0].copy(), np.zeros(len(draws))
    if (varies := np.ptp(draws, axis=1) > 1e-6).any():
        with np.errstate(all="ignore"):
            log_weights, k[varies] = array_stats.psislw(draws[varies], axis=-1)
        found[varies] = logsumexp(log_weights + draws[varies], axis=1) - logsumexp(
            log_weights, axis=1
        )
    limit = min(1 - 1 / np.log10(draws.shape[1]), 0.7)
    return HeldOut(found[which.ravel()], (k > limit)[which.ravel()])


def difference(gains: Floats, subject: Ints) -> tuple[float, float]:
    """The sum of each trial's gain, and its standard error."""
    if len(np.unique(subject)) >= _SUBJECTS_AS_THE_UNIT:
        gains = np.bincount(np.unique(subject, return_inverse=True)[1], gains).astype(float)
    return float(gains.sum()), float(gains.std() * np.sqrt(len(gains)))


def ties_with_the_top(row: Mapping[str, Any]) -> bool:
    """Of a row of `Fit.models`."""
    return bool(row["gap"] < max(_TIE_ERRORS * row["gap_se"], _LEAST_GAP))
