"""How many subjects give 80% power, from the sizes that were tried."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import log_ndtr, ndtri

ENOUGH = 0.8
_COUNTS = np.geomspace(2, 1e5, 2_000)


class Needed(NamedTuple):
    """With a 95% interval. Infinity means more than any study has."""

    subjects: float
    low: float
    high: float


def subjects_needed(rows: pd.DataFrame, level: float) -> Needed:
    """From the rows of `power.csv` for one number of trials.

    An estimate's error falls as the root of the subjects, so power = Phi(k x sqrt(subjects) - z).
    The one unknown is fitted to all the sizes by maximum likelihood, with a profile interval.
    """
    critical = ndtri(1 - level / 2)
    roots = np.sqrt(rows["subjects"].to_numpy(float) / _COUNTS[:, None])
    score = (critical + ndtri(ENOUGH)) * roots - critical
    found = (rows["power"] * rows["repeats"]).to_numpy(float)
    log_likelihood = log_ndtr(score) @ found + log_ndtr(-score) @ (
        rows["repeats"].to_numpy(float) - found
    )
    counts = np.append(np.ceil(_COUNTS[:-1]), np.inf)
    within = counts[log_likelihood > log_likelihood.max() - ndtri(0.975) ** 2 / 2]
    return Needed(counts[log_likelihood.argmax()], within[0], within[-1])
