"""Summed evidence on an even grid, where taking a sample is a convolution.

If all weights are multiples of one unit, the grid divides that unit and nothing is approximated.
Other tables share each weight between its two neighbours on a fine grid. Gaussian weights use the
trapezoid rule. Evidence that is not a plain sum is interpolated on a fine grid before it moves.
"""

import math
from fractions import Fraction
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import fft, sparse

from hetevidence_gym.checks import InputError
from hetevidence_gym.evidence import CONCLUSIVE_LOG10, Floats
from hetevidence_gym.task import Task

MAX_GRID_CELLS = 8_000_000  # points x hidden states, at one step
_OFF_LATTICE_SPACING = 2.5e-4
_FADING_SPACING = 1e-3
_GAUSSIAN_POINTS_PER_SD, _WHEN_SAMPLES_ARE_CHEAP = 64, 12
_WIDEST_BAND = 200
_GAUSSIAN_REACH_SDS = 7


class Grid:
    """Point i is the summed evidence i x `spacing`.

    Args:
        resolution: The widest spacing wanted, in log10 odds. None leaves a lattice undivided,
            which is enough for states that a trial can reach.
    """

    def __init__(self, task: Task, resolution: float | None = None) -> None:
        self.task = task
        source = task.source
        strengths = np.unique(task.strength)
        strengths = strengths[strengths > 0]
        odds_per_evidence = task.signed_scales.max() or 1.0
        widest = math.inf if resolution is None else resolution / odds_per_evidence
        fine = _OFF_LATTICE_SPACING / odds_per_evidence
        self.continuous = bool(source.weight_sd_log10 and len(strengths))
        self._on_lattice = False
        if self.continuous:
            narrowest = source.weight_sd_log10 * max(strengths[0], strengths[-1] / 16)
            # The error comes from kinks in the value, which cheap samples make slight.
            price = np.max(task.cost) / task.stake
            endless = task.deadline is None and task.timing is None and not task.urgency
            cheap = endless and source.is_sum and price < narrowest * odds_per_evidence / 150
            points = _WHEN_SAMPLES_ARE_CHEAP if cheap else _GAUSSIAN_POINTS_PER_SD
            self.spacing = min(narrowest, 0.4 / odds_per_evidence) / points
        else:
            weights, _ = source.components(1.0)
            moves = np.outer(strengths, weights[np.abs(weights) != CONCLUSIVE_LOG10])
            if (unit := _lattice_unit(moves, fine)) is not None:
                self._on_lattice = True
                widest = widest if source.is_sum else _FADING_SPACING
                self.spacing = unit / max(1, math.ceil(unit / widest - 1e-9))
            else:
                self.spacing = min(fine, np.abs(moves).max() / 100)
        self.exact = self._on_lattice and source.is_sum
        self._kernel = lru_cache(maxsize=8)(self._build_kernel)
        self._spectrum = lru_cache(maxsize=8)(self._build_spectrum)

    def points(self, first: int, count: int) -> Floats:
        self._require_fits(count)
        return np.arange(first, first + count, dtype=np.float64) * self.spacing

    def longest_move(self, strength: float) -> int:
        """The most grid points that one sample can move the evidence."""
        return self._kernel(strength).shape[1] // 2

    def expect(self, values: Floats, first: int, step: int) -> Floats:
        """E[values after a sample | component], at all but `longest_move` points at each end.

        The result starts at point `first`.
        """
        strength, size = float(self.task.strength_at(step)), fft.next_fast_len(len(values), True)
        count = len(values) - 2 * self.longest_move(strength)
        product = fft.rfft(values, size) * self._spectrum(strength, size).conj()
        expected = fft.irfft(product, size)[:, :count]
        if self.task.source.is_sum:
            return np.asarray(expected)
        points = self.points(first, count)
        carried = self.task.source.carried(points, step)
        return np.array([np.interp(carried, points, row) for row in expected])

    def spread(self, shares: Floats, first: int, step: int) -> tuple[Floats, int]:
        """The mass after a sample, and its first point, from each component's share of it."""
        source, strength = self.task.source, float(self.task.strength_at(step))
        margin = self.longest_move(strength)
        if not source.is_sum:
            position = source.carried(self.points(first, shares.shape[1]), step) / self.spacing
            first = math.floor(position.min())
            shares = np.array([_shared(position - first, row) for row in shares])
        count = shares.shape[1] + 2 * margin
        size = fft.next_fast_len(count, real=True)
        product = fft.rfft(shares, size) * self._spectrum(strength, size)
        moved = fft.irfft(product.sum(axis=0), size)[:count]
        # Rounding in the transform would otherwise leave dust on unreachable points.
        occupied = moved > 1e-15 * moved.max()
        start, end = occupied.argmax(), count - occupied[::-1].argmax()
        return (moved * occupied)[start:end], first - margin + int(start)

    def is_banded(self, step: int) -> bool:
        """Whether `transitions` can stand in for many convolutions."""
        return self.exact and self.longest_move(float(self.task.strength_at(step))) <= _WIDEST_BAND

    def transitions(self, first: int, count: int, step: int) -> sparse.csr_array:
        """P(next point | point) among these points."""
        kernel = self._kernel(float(self.task.strength_at(step)))
        used = np.flatnonzero(kernel.any(axis=0))
        chances = self.task.source.mixture(self.points(first, count), step).T @ kernel[:, used]
        before = np.broadcast_to(np.arange(count)[:, None], chances.shape)
        after = before + used - kernel.shape[1] // 2
        inside = (after >= 0) & (after < count)
        return sparse.csr_array((chances[inside], (before[inside], after[inside])), (count, count))

    def _require_fits(self, count: int) -> None:
        if count * len(self.task.signed_scales) > MAX_GRID_CELLS:
            raise InputError(
                f"this task needs a grid of more than {MAX_GRID_CELLS:,} cells a step: its "
                "evidence, strength or difficulty spans too wide a range of scales"
            )

    def _build_spectrum(self, strength: float, size: int) -> NDArray[np.complex128]:
        return np.asarray(fft.rfft(self._kernel(strength), size))

    def _build_kernel(self, strength: float) -> Floats:
        """P(move | component), shape (components, 2 x reach + 1)."""
        source = self.task.source
        if self.continuous and strength:
            sd = source.weight_sd_log10 * strength / self.spacing
            means = source.weight_drift_log10 * self.task.signed_scales * strength**2 / self.spacing
            margin = math.ceil(means.max() + _GAUSSIAN_REACH_SDS * sd)
            self._require_fits(2 * margin)
            kernel = np.exp(-(((np.arange(-margin, margin + 1) - means[:, None]) / sd) ** 2) / 2)
            return np.asarray(kernel / kernel.sum(axis=1, keepdims=True))

        weights, chances = source.components(strength)
        moves = weights * strength / self.spacing
        if not moves.any():
            return np.ones((len(chances), 1))
        if self._on_lattice:
            moves = moves.round()
        margin = int(np.abs(np.floor(moves)).max()) + 1
        self._require_fits(2 * margin)
        return np.array([_shared(moves + margin, row, 2 * margin + 1) for row in chances])


def _shared(position: Floats, mass: Floats, count: int = 0) -> Floats:
    """Each mass is split between the two points around its position, which keeps the mean."""
    below = position.astype(np.intp)
    above = mass * (position - below)
    parts = np.append(below, below + 1), np.append(mass - above, above)
    return np.asarray(np.bincount(*parts, count), float)


def _lattice_unit(moves: Floats, smallest: float) -> float | None:
    """The largest unit of which every move is a multiple, if there is one above `smallest`."""
    sizes = np.abs(moves[np.abs(moves) > 1e-13])
    if not len(sizes):
        return 1.0
    largest, divisions = sizes.max(), 1
    most = max(1, int(largest / smallest))
    for size in np.unique(sizes):
        ratio = Fraction(size / largest).limit_denominator(most)
        divisions = math.lcm(divisions, ratio.denominator)
        if divisions > most or abs(float(ratio) * largest - size) > 1e-12:
            return None
    return float(largest / divisions)
