"""The grids on which the likelihood carries the noise in the sum, and the offset of the bound."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from hetevidence_gym.evidence import Floats


def gaussian_grid(count: int, gap: float) -> Floats:
    """Two rows: points with a variance of exactly 1, and their chances."""
    points = (np.arange(count) - (count - 1) / 2) * gap
    chances = softmax(-(points**2) / 2)
    return np.stack([points / (np.sqrt(chances @ points**2) or 1), chances])


class Offsets(NamedTuple):
    grid: Floats
    width: float  # a bound that is sharper than this share of their SD is softened


NOISE_POINTS = 24
NOISE_GRID = gaussian_grid(NOISE_POINTS, 0.32)
_NODES, _WEIGHTS = np.polynomial.hermite_e.hermegauss(4)
# A fit takes few, which are twice as quick.
FEW_OFFSETS = Offsets(np.stack([_NODES, _WEIGHTS / _WEIGHTS.sum()]), 0.28)
MANY_OFFSETS = Offsets(gaussian_grid(8, 0.7), 0.14)
SHARE_ON_GRID = (
    0.99  # of the SD of the noise, for a choice on demand; the rest is about half a cell
)
NARROW_BELOW, NARROW_OVER = 0.56, 0.2  # variances of a move, in cells
_CORRELATIONS = 801


def cell_widths(steps: int) -> Floats:
    """By step: the SDs of noise to which a sharper bound is softened.

    Late in a long trial a cell is wide, and softening by as large a share would shift the bound.
    """
    share = np.clip(1.2 / np.sqrt(np.arange(steps) + 1), 0.14, 0.3)
    return np.asarray(share * np.diff(NOISE_GRID[0])[0])


def _moves_at(correlation: float) -> Floats:
    points = NOISE_GRID[0]
    gap, variance = points[1] - points[0], max(1 - correlation**2, 1e-12)
    gaussian = softmax(-((points - abs(correlation) * points[:, None]) ** 2) / (2 * variance), 1)
    # A Gaussian under a cell wide loses its mean and variance on the grid. Three points keep them.
    drift = (abs(correlation) - 1) * points / gap
    down, up = ((variance / gap**2 + drift**2 + side * drift) / 2 for side in (-1, 1))
    three = np.diag(up[:-1], 1) + np.diag(down[1:], -1)
    three += np.diag(1 - three.sum(axis=1))
    narrow = np.clip((NARROW_BELOW - variance / gap**2) / NARROW_OVER, 0, 1)
    moves = (1 - narrow) * gaussian + narrow * three
    moves[np.abs(moves) < 1e-30] = 0  # numbers near the smallest float are slow to multiply
    return moves if correlation >= 0 else moves[:, ::-1]


@cache
def _all_moves() -> Floats:
    return np.stack([_moves_at(each) for each in np.linspace(-1, 1, _CORRELATIONS)])


def noise_moves(correlation: Floats) -> Floats:
    """P(next point | point) for each."""
    position = (correlation + 1) * (_CORRELATIONS - 1) / 2
    below = np.minimum(position.astype(np.intp), _CORRELATIONS - 2)
    low, high = _all_moves()[below], _all_moves()[below + 1]
    return np.asarray(low + (position - below)[:, None, None] * (high - low))
