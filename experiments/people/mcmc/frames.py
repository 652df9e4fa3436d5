"""Coordinates in which a subject's point is about standard normal, whatever the population is.

A subject's *site* is a Gaussian guess at its likelihood, and its *frame* is site x population.
They only shape the sampler's proposals. A poor site makes it slower, and never wrong.
The last axis of an array is the chain.
"""

from typing import NamedTuple, Self

import numpy as np

from hetevidence_gym.compiling import compiler
from hetevidence_gym.evidence import Bools, Floats

CHAINS = 16
_compiled = compiler(fastmath=True, error_model="numpy", _nrt=False)
_LEAST_NARROWING = 1.4  # of a variance; a direction that the data narrow less is left to the prior
_TAILS = 8  # degrees of freedom of a jump


class Sites(NamedTuple):
    precision: Floats  # (subjects, dimensions, dimensions)
    pull: Floats  # (subjects, dimensions): the precision times the centre

    @classmethod
    def flat(cls, subjects: int, dimensions: int) -> Self:
        return cls(np.zeros((subjects, dimensions, dimensions)), np.zeros((subjects, dimensions)))

    @classmethod
    def behind(cls, centre: Floats, precision: Floats, mean: Floats, sd: Floats) -> Self:
        """Those that turn a population's `mean` and `sd` into this `centre` and `precision`."""
        units = np.outer(sd, sd)
        narrowing, axes = np.linalg.eigh(precision * units)
        added = np.where(narrowing > _LEAST_NARROWING, narrowing - 1, 0)
        own = (axes * added[:, None]) @ axes.mT / units
        return cls(own, np.einsum("sij,sj->si", own, centre) + (centre - mean) / sd**2)


class Frame:
    """`root` @ `root`ᵀ is its precision. A point's coordinates are `root`ᵀ @ point - `shift`."""

    def __init__(self, sites: Sites, mean: Floats, sd: Floats) -> None:
        self.root = np.empty((*sites.precision.shape, CHAINS))
        self.shift = sites.pull[..., None] + mean / sd**2
        self._narrowing = np.ones((len(mean), CHAINS))
        _factor(sites.precision, sd**-2, self.root, self.shift, self._narrowing)

    @property
    def log_volume(self) -> Floats:
        return -np.log(self._narrowing)

    def updated(self, chains: Bools, other: Self) -> Self:
        """In place: these chains get the other's frame."""
        for name, own in vars(self).items():
            np.copyto(own, getattr(other, name), where=chains)
        return self

    def coordinates(self, points: Floats) -> Floats:
        _add_product(self.root, points, found := -self.shift)
        return found

    def points(self, coordinates: Floats) -> Floats:
        _solve(self.root, found := self.shift + coordinates)
        return found


@_compiled
def _factor(
    of_site: Floats, of_population: Floats, root: Floats, shift: Floats, product: Floats
) -> None:
    """Cholesky's factor, row by row. It divides `shift` by it, and multiplies up its diagonal."""
    for s in range(len(root)):
        for i in range(root.shape[1]):
            for j in range(i + 1):
                entry = root[s, i, j]
                for c in range(CHAINS):
                    entry[c] = of_site[s, i, j] + (i == j) * of_population[i, c]
                for k in range(j):
                    for c in range(CHAINS):
                        entry[c] -= root[s, i, k, c] * root[s, j, k, c]
                if j < i:
                    for c in range(CHAINS):
                        entry[c] /= root[s, j, j, c]
                        shift[s, i, c] -= entry[c] * shift[s, j, c]
            for c in range(CHAINS):
                diagonal = np.sqrt(root[s, i, i, c])
                root[s, i, i, c] = diagonal
                shift[s, i, c] /= diagonal
                product[s, c] *= diagonal


@_compiled
def _add_product(root: Floats, points: Floats, total: Floats) -> None:
    for s in range(len(root)):
        for k in range(root.shape[1]):
            for i in range(k + 1):
                for c in range(CHAINS):
                    total[s, i, c] += root[s, k, i, c] * points[s, k, c]


@_compiled
def _solve(root: Floats, values: Floats) -> None:
    """In place, by the transpose of `root`."""
    for s in range(len(root)):
        for k in range(root.shape[1] - 1, -1, -1):
            for c in range(CHAINS):
                values[s, k, c] /= root[s, k, k, c]
            for i in range(k):
                for c in range(CHAINS):
                    values[s, i, c] -= root[s, k, i, c] * values[s, k, c]


class Jumps:
    """For each subject, a mixture of t distributions, with one around where each chain has been.

    So a chain can reach any peak that another has found.
    """

    def __init__(self, visited: Floats) -> None:
        """`visited` are coordinates: (draws, subjects, dimensions, chains)."""
        centres = visited.mean(axis=0)
        moves = np.concatenate(visited - centres, axis=-1)
        covariance = moves @ moves.mT / moves.shape[-1] + 1e-4 * np.eye(moves.shape[1])
        self._root = np.linalg.cholesky(covariance)
        self._whiten = np.linalg.inv(self._root)
        self._centres = self._whiten @ centres
        self._squares = np.square(self._centres).sum(axis=1)

    def draw(self, rng: np.random.Generator) -> Floats:
        subjects, _, chains = shape = self._centres.shape
        centres = self._centres[..., rng.integers(chains, size=chains)]
        widths = np.sqrt(_TAILS / rng.chisquare(_TAILS, (subjects, 1, chains)))
        return np.asarray(self._root @ (centres + widths * rng.standard_normal(shape)))

    def log_density(self, coordinates: Floats) -> Floats:
        white = self._whiten @ coordinates
        squares = self._squares[..., None] - 2 * self._centres.mT @ white
        squares += np.square(white).sum(axis=1, keepdims=True)
        logs = np.log1p(squares.astype(np.float32) / _TAILS) * (-(_TAILS + white.shape[1]) / 2)
        top = logs.max(axis=1)
        return np.asarray(top + np.log(np.exp(logs - top[:, None]).sum(axis=1)))
