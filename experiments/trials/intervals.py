"""The 95% interval of a share of trials, and the bins in which trials are counted."""

from typing import Any

import numpy as np
from scipy.special import ndtri

from hetevidence_gym.normative.grid import Grid
from hetevidence_gym.task import Task

Z95 = float(ndtri(0.975))


def wilson(successes: Any, count: Any) -> tuple[Any, Any]:
    centre = (successes + Z95**2 / 2) / (count + Z95**2)
    half = Z95 * np.sqrt(successes * (count - successes) / count + Z95**2 / 4) / (count + Z95**2)
    return centre - half, centre + half


def bin_width(task: Task) -> float:
    """The lattice's own unit where it is wide enough to draw, or about a quarter of a sample."""
    usual = float(task.source.usual_weight_log10 * np.max(task.strength)) or 1.0
    grid = Grid(task)
    return grid.spacing if grid.exact and grid.spacing > usual / 6 else float(f"{usual / 4:.1g}")
