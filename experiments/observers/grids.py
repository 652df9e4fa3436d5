"""The grids on which the likelihood carries the noise in the sum, and the offset of the bound."""

from functools import cache

import numpy as np
from scipy.special import softmax

from hetevidence_gym.evidence import Bools, Floats


def gaussian_grid(count: int, gap: float) -> Floats:
    """Two rows: points with a variance of exactly 1, and their chances."""
    points = (np.arange(count) - (count - 1) / 2) * gap
    chances = softmax(-(points**2) / 2)
    return np.stack([points / (np.sqrt(chances @ points**2) or 1), chances])


NOISE_POINTS = 24
NOISE_GRID, BOUND_GRID = gaussian_grid(NOISE_POINTS, 0.32), gaussian_grid(8, 0.7)
ONE_POINT = gaussian_grid(1, 0)
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(4)
_FEW_OFFSETS = np.stack([_NODES, _WEIGHTS / _WEIGHTS.sum()])
_NARROW = 0.5  # the offset's SD, as a share of the softness and the noise together


def bound_grids(sd: Floats, total_softness: Floats) -> list[tuple[Floats, Bools]]:
    """Each grid of offsets, and which sets of values use it. A narrow offset needs few points."""
    if not sd.any():
        return [(ONE_POINT, sd == 0)]
    narrow = sd < _NARROW * total_softness
    return [(_FEW_OFFSETS, narrow), (BOUND_GRID, ~narrow)]


def _moves_at(correlation: float) -> Floats:
    points = NOISE_GRID[0]
    gap, variance = points[1] - points[0], max(1 - correlation**2, 1e-12)
    gaussian = softmax(-((points - abs(correlation) * points[:, None]) ** 2) / (2 * variance), 1)
    # A Gaussian under a cell wide loses its mean and variance on the grid. Three points keep them.
    drift = (abs(correlation) - 1) * points / gap
    down, up = ((variance / gap**2 + drift**2 + side * drift) / 2 for side in (-1, 1))
    three = np.diag(up[:-1], 1) + np.diag(down[1:], -1)
    three += np.diag(1 - three.sum(axis=1))
    narrow = np.clip((0.56 - variance / gap**2) / 0.2, 0, 1)
    moves = (1 - narrow) * gaussian + narrow * three
    moves[np.abs(moves) < 1e-30] = 0  # numbers near the smallest float are slow to multiply
    return moves if correlation >= 0 else moves[:, ::-1]


@cache
def noise_moves() -> Floats:
    """P(next point | point) and its transpose, for evenly spaced correlations from -1 to 1."""
    moves = np.stack([_moves_at(each) for each in np.linspace(-1, 1, 801)])
    return np.ascontiguousarray(np.stack([moves, moves.mT], axis=1))
