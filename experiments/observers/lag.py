"""How many samples go by between deciding and answering.

The distribution is a Gaussian on the whole numbers from 0, placed to have the given mean. Narrow,
it is a fixed delay; wide, it has the long tail of a Poisson or geometric one.
"""

from functools import lru_cache

import numpy as np
from scipy.optimize import brentq

from hetevidence_gym.evidence import Floats

LONGEST_MEAN_LAG = 8.0
LAGS = np.arange(21.0)


@lru_cache(maxsize=4_096)
def lag_distribution(mean: float, spread: float) -> Floats:
    """Three rows: the chance of each of `LAGS`, and its derivatives by `mean` and by `spread`."""

    def tilted(tilt: float) -> Floats:
        logits = tilt * LAGS - LAGS**2 / (2 * spread**2)
        chances = np.exp(logits - logits.max())
        return np.asarray(chances / chances.sum())

    mean = max(mean, 1e-10)
    highest = (mean + 1) / spread**2 + 1
    chances = tilted(brentq(lambda tilt: np.log(tilted(tilt) @ LAGS / mean), -30, highest))
    centred = LAGS - chances @ LAGS
    by_mean = chances * centred / (chances @ centred**2)
    # Widening the Gaussian moves the mean, which the tilt must then undo.
    widening = chances * (LAGS**2 - chances @ LAGS**2) / spread**3
    return np.stack([chances, by_mean, widening - by_mean * (widening @ LAGS)])
