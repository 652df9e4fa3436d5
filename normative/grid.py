"""Summed evidence on an even grid, where taking a sample is a convolution.

If all weights are multiples of one unit, the grid divides that unit and nothing is approximated.
Other tables share each weight between its two neighbours on a fine grid. Gaussian weights use the
trapezoid rule.
"""

import math
from fractions import Fraction
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from hetevidence_gym.checks import InputError
from hetevidence_gym.evidence import Floats, GaussianEvidence, TableEvidence
from hetevidence_gym.task import Task, require_task

MAX_GRID_CELLS = 8_000_000  # points x hidden states, at one step
_OFF_LATTICE_SPACING = 2.5e-4
_GAUSSIAN_POINTS_PER_SD = 64
_GAUSSIAN_REACH_SDS = 7


class Grid:
    """Point i is the summed evidence i x `spacing`.

    Args:
        resolution: The widest spacing wanted, in log10 odds. None leaves a lattice undivided,
            which is enough for states that a trial can reach.
    """

    def __init__(self, task: Task, resolution: float | None = None) -> None:
        require_task(task)
        self.task = task
        source = task.source
        strengths = np.unique(task.strength)
        strengths = strengths[strengths > 0]
        odds_per_evidence = task.signed_scales.max() or 1.0
        widest = math.inf if resolution is None else resolution / odds_per_evidence
        self.continuous = False
        self.exact = True
        if isinstance(source, TableEvidence):
            moves = np.outer(strengths, source.weights_log10[~source.conclusive])
            fine = _OFF_LATTICE_SPACING / odds_per_evidence
            if (unit := _lattice_unit(moves, fine)) is not None:
                self.spacing = unit / max(1, math.ceil(unit / widest - 1e-9))
            else:
                self.exact = False
                self.spacing = min(fine, np.abs(moves).max() / 100)
        elif source.mean > 0 and len(strengths):
            self.continuous, self.exact = True, False
            narrowest = source.weight_sd_log10 * max(strengths[0], strengths[-1] / 16)
            per_odds = 0.4 / odds_per_evidence
            self.spacing = min(narrowest, per_odds) / _GAUSSIAN_POINTS_PER_SD
        else:
            self.spacing = min(1.0, widest)
        self._kernel = lru_cache(maxsize=8)(self._build_kernel)
        self._spectrum = lru_cache(maxsize=8)(self._build_spectrum)

    def points(self, first: int, count: int) -> Floats:
        self._require_fits(count)
        return np.arange(first, first + count, dtype=np.float64) * self.spacing

    def longest_move(self, strength: float) -> int:
        """The most grid points that one sample can move the evidence."""
        return self._kernel(strength).shape[1] // 2

    def expect(self, values: Floats, strength: float) -> Floats:
        """E[values after a sample | hidden state], at all but `longest_move` points at each end."""
        size = fft.next_fast_len(len(values), real=True)
        product = fft.rfft(values, size) * self._spectrum(strength, size).conj()
        return np.asarray(
            fft.irfft(product, size)[:, : len(values) - 2 * self.longest_move(strength)]
        )

    def spread(self, mass: Floats, strength: float) -> Floats:
        """Each hidden state's mass after a sample, on `longest_move` more points at each end."""
        count = mass.shape[1] + 2 * self.longest_move(strength)
        size = fft.next_fast_len(count, real=True)
        moved = fft.irfft(fft.rfft(mass, size) * self._spectrum(strength, size), size)[:, :count]
        # Rounding in the transform would otherwise leave dust on unreachable points.
        return np.where(moved > 1e-15 * moved.max(axis=1, keepdims=True), moved, 0.0)

    def _require_fits(self, count: int) -> None:
        if count * len(self.task.signed_scales) > MAX_GRID_CELLS:
            raise InputError(
                f"this task needs a grid of more than {MAX_GRID_CELLS:,} cells a step: its "
                "evidence, strength or difficulty spans too wide a range of scales"
            )

    def _build_spectrum(self, strength: float, size: int) -> NDArray[np.complex128]:
        return np.asarray(fft.rfft(self._kernel(strength), size))

    def _build_kernel(self, strength: float) -> Floats:
        """P(move | hidden state), shape (hidden states, 2 x reach + 1)."""
        source, scales = self.task.source, self.task.signed_scales * strength
        if strength == 0 or (isinstance(source, GaussianEvidence) and source.mean == 0):
            return np.ones((len(scales), 1))
        if isinstance(source, GaussianEvidence):
            sd = source.weight_sd_log10 * strength / self.spacing
            means = source.weight_drift_log10 * scales * strength / self.spacing
            margin = math.ceil(means.max() + _GAUSSIAN_REACH_SDS * sd)
            self._require_fits(2 * margin)
            kernel = np.exp(-(((np.arange(-margin, margin + 1) - means[:, None]) / sd) ** 2) / 2)
            return np.asarray(kernel / kernel.sum(axis=1, keepdims=True))
        moves = source.weights_log10 * strength / self.spacing
        if self.exact:
            moves = moves.round()
        below = np.floor(moves).astype(int)
        margin = int(np.abs(below).max()) + 1
        self._require_fits(2 * margin)
        kernel = np.zeros((len(scales), 2 * margin + 1))
        chances = source.probabilities(scales)
        np.add.at(kernel.T, margin + below, (chances * (1 - (moves - below))).T)
        np.add.at(kernel.T, margin + below + 1, (chances * (moves - below)).T)
        return kernel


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
