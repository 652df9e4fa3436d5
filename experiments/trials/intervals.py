"""The 95% interval of a share of trials."""

from typing import Any

import numpy as np
from scipy.special import ndtri

Z95 = float(ndtri(0.975))


def wilson(successes: Any, count: Any) -> tuple[Any, Any]:
    centre = (successes + Z95**2 / 2) / (count + Z95**2)
    half = Z95 * np.sqrt(successes * (count - successes) / count + Z95**2 / 4) / (count + Z95**2)
    return centre - half, centre + half
