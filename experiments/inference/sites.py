"""A *site* is a Gaussian stand-in for one subject's likelihood, as in expectation propagation.

With sites in place of likelihoods, and given the SDs, the posterior is Gaussian and has a closed
form. In the comments D is the diagonal matrix of SDs, and H a site's curvature.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from hetevidence_gym.evidence import Bools, Floats
from hetevidence_gym.experiments.inference.hierarchy import Hierarchy, log_gaussian

# A likelihood may be convex in places, but a stand-in must not cancel more of the prior than this.
_MOST_CONVEXITY = 0.6
Arrays = TypeVar("Arrays", bound=tuple[Floats, ...])


def times(matrices: NDArray[np.floating], vectors: Floats) -> Floats:
    return (matrices @ vectors[..., None])[..., 0]


def dot(vectors: Floats, others: Floats) -> Floats:
    return np.asarray((vectors * others).sum(axis=-1))


def outer(vectors: Floats) -> Floats:
    return vectors[..., :, None] * vectors[..., None, :]


def from_axes(axes: Floats, sizes: Floats) -> Floats:
    """The symmetric matrices that have these `sizes` along the columns of `axes`."""
    return np.asarray((axes * sizes[..., None, :]) @ axes.mT)


def by_subject(chosen: Bools, new: Arrays, old: Arrays) -> Arrays:
    """`new` for the `chosen` subjects, and `old` for the rest. Both are named tuples of arrays."""
    pairs = zip(new, old, strict=True)
    return type(old)(*(np.where(chosen, a.T, b.T).T for a, b in pairs))


def inverted(matrices: Floats) -> tuple[Floats, Floats]:
    """Of symmetric matrices: the inverses, and pivots whose product is the determinant.

    A matrix is positive definite if all its pivots are above 0. If not, its inverse is unreliable.
    """
    from hetevidence_gym.experiments.inference.sweep import sweep  # numba loads slowly

    inverses, pivots = np.array(matrices, float, order="C"), np.empty(matrices.shape[:2])
    sweep(inverses, pivots)
    return inverses, pivots


@dataclass(frozen=True)
class Sites:
    """Each subject's log likelihood, as a quadratic around `centre` that is 0 there."""

    centre: Floats
    gradient: Floats
    curvature: Floats

    def gradient_at(self, points: Floats) -> Floats:
        return self.gradient - times(self.curvature, points - self.centre)

    def value_at(self, points: Floats) -> Floats:
        return dot(self.gradient + self.gradient_at(points), points - self.centre) / 2

    @cached_property
    def _convex_part(self) -> Floats:
        sizes, axes = np.linalg.eigh(self.curvature)
        return from_axes(axes, np.maximum(-sizes, 0))

    def proper_for(self, sds: Floats) -> "Sites":
        """The same, with any convexity faded until subjects with these SDs have a posterior."""
        size = np.linalg.norm(self._convex_part * np.outer(sds, sds), axis=(1, 2))
        return self.less_convex(1 - (1 + (size / _MOST_CONVEXITY) ** 4) ** -0.25)

    def less_convex(self, shares: Floats) -> "Sites":
        return replace(self, curvature=self.curvature + shares[:, None, None] * self._convex_part)


class Gaussian:
    """The posterior of the coefficients and of each subject's point, given sites and SDs."""

    def __init__(self, hierarchy: Hierarchy, sites: Sites, log_sds: Floats) -> None:
        self.hierarchy, self.log_sds, self._sds = hierarchy, log_sds, hierarchy.sds(log_sds)
        self.given_sites, self.sites = sites, sites.proper_for(self._sds)
        design, curvature = hierarchy.design, self.sites.curvature
        identity, both_sds = np.eye(len(self._sds)), np.outer(self._sds, self._sds)
        origin = np.zeros_like(sites.centre)
        self._pull = self.sites.gradient_at(origin)

        # Given the coefficients, a point has the covariance D (I + D H D)^-1 D.
        inverses, pivots = inverted(identity + curvature * both_sds)
        self._own_covariance = inverses * both_sds
        self._follows = identity - self._own_covariance @ curvature  # its mean, by its prior mean
        self._own_mean = times(self._own_covariance, self._pull)
        self._marginal_curvature = curvature @ self._follows
        self._marginal_pull = times(self._follows.mT, self._pull)

        # The coefficients, in units of their prior SDs and from their prior means.
        stacked = design.reshape(-1, design.shape[2]) * hierarchy.prior_sd
        at_prior = design @ hierarchy.prior_mean
        pull = self._marginal_pull - times(self._marginal_curvature, at_prior)
        precision = stacked.T @ (self._marginal_curvature @ design).reshape(stacked.shape)
        sizes, axes = np.linalg.eigh(precision * hierarchy.prior_sd)
        sizes = 1 + np.maximum(sizes, -_MOST_CONVEXITY)
        along_axes = pull.ravel() @ stacked @ axes
        self.mean = hierarchy.prior_mean + hierarchy.prior_sd * (axes @ (along_axes / sizes))
        self.root = hierarchy.prior_sd[:, None] * (axes / np.sqrt(sizes)) @ axes.T
        self.covariance = self.root @ self.root.T

        # The integral of the prior times the sites, with the prior density of the log SDs.
        self.log_density = float(
            self.sites.value_at(origin).sum()
            + ((self._own_mean * self._pull).sum() - np.log(pivots).sum()) / 2
            + ((self._marginal_pull + pull) * at_prior).sum() / 2
            + ((along_axes**2 / sizes).sum() - np.log(sizes).sum()) / 2
            + hierarchy.log_prior_of_sds(log_sds)
        )

    @property
    def sd(self) -> Floats:
        return np.sqrt(self.covariance.diagonal())

    @property
    def log_likelihood_of_sites(self) -> float:
        """At `mean`, by Bayes' rule: the evidence, times the posterior there, over the prior."""
        hierarchy = self.hierarchy
        log_posterior = -np.linalg.slogdet(2 * np.pi * self.covariance)[1] / 2
        log_prior = log_gaussian(self.mean, hierarchy.prior_mean, hierarchy.prior_sd).sum()
        log_prior += hierarchy.log_prior_of_sds(self.log_sds)
        return float(self.log_density + log_posterior - log_prior)

    @cached_property
    def point_by_coefficients(self) -> Floats:
        """(subjects, dimensions, coefficients): how each point's mean moves with them."""
        return self._follows @ self.hierarchy.design

    @cached_property
    def point_means(self) -> Floats:
        return self.point_by_coefficients @ self.mean + self._own_mean

    @cached_property
    def point_covariances(self) -> Floats:
        through_coefficients = self.point_by_coefficients @ self.root
        return self._own_covariance + through_coefficients @ through_coefficients.mT

    @cached_property
    def point_precisions(self) -> Floats:
        return inverted(self.point_covariances)[0]

    @cached_property
    def point_roots(self) -> Floats:
        return np.asarray(np.linalg.cholesky(self.point_covariances), float)

    @cached_property
    def log_sd_precision(self) -> Floats:
        """The prior's, plus Fisher's information."""
        explained = self._marginal_curvature * np.outer(self._sds, self._sds)
        has_sd = self.hierarchy.has_sd
        sizes, axes = np.linalg.eigh(2 * has_sd.T @ (explained**2).sum(axis=0) @ has_sd)
        information = from_axes(axes, np.maximum(sizes, 0))  # convex sites can take it below 0
        return np.asarray(information + np.diag(self.hierarchy.log_sd_spread**-2))

    @cached_property
    def log_sd_gradient(self) -> Floats:
        """Of `log_density`. For each SD it is the sum of E[z^2] - 1."""
        hierarchy, curvature = self.hierarchy, self._marginal_curvature
        pull = self._marginal_pull - times(curvature, hierarchy.design @ self.mean)
        uncertain = ((curvature @ hierarchy.design @ self.root) ** 2).sum(axis=2)
        excess = (pull**2 + uncertain - np.einsum("sdd->sd", curvature)).sum(axis=0) * self._sds**2
        of_prior = (hierarchy.log_sd_mean - self.log_sds) / hierarchy.log_sd_spread**2
        return np.asarray(excess @ hierarchy.has_sd + of_prior)

    @cached_property
    def log_sd_step(self) -> Floats:
        """Of Fisher scoring, and never longer than a half."""
        return 0.5 * np.tanh(np.linalg.solve(self.log_sd_precision, self.log_sd_gradient) / 0.5)


def distance(
    one: Gaussian, other: Gaussian, among: Sequence[int] | None = None, wider_by: Floats | float = 0
) -> float:
    """The largest difference in any coefficient, or in any `among` these, in posterior SDs."""
    apart = np.abs(one.mean - other.mean) / np.hypot(np.maximum(one.sd, other.sd), wider_by)
    return float(apart.max() if among is None else apart.take(among).max())


def at_likeliest_sds(hierarchy: Hierarchy, sites: Sites, log_sds: Floats, steps: int) -> Gaussian:
    """Fisher scoring from `log_sds`, for at most so many steps."""
    found = Gaussian(hierarchy, sites, log_sds)
    for _ in range(steps if len(log_sds) else 0):
        if found.log_sd_step @ found.log_sd_gradient < 1e-3:
            break
        found = Gaussian(hierarchy, sites, found.log_sds + 0.8 * found.log_sd_step)
    return found


def with_matched_priors(first: Hierarchy, found: Gaussian) -> Hierarchy:
    """Gives each of `first.other_priors` the Gaussian that leads to the same posterior moments."""
    means, sds = found.hierarchy.prior_mean.copy(), found.hierarchy.prior_sd.copy()
    for index, log_prior in first.other_priors.items():
        mean, sd, span = found.mean[index], found.sd[index], np.linspace(-8, 8, 801)
        grid = np.union1d(mean + sd * span, first.prior_mean[index] + first.prior_sd[index] * span)
        precision = max(sd**-2 - sds[index] ** -2, 0)  # that the data add
        pull = (mean - means[index]) / sds[index] ** 2
        tilted = log_prior(grid) + pull * (grid - mean) - precision * (grid - mean) ** 2 / 2
        weights = np.exp(tilted - tilted.max()) * np.gradient(grid)
        matched = np.average(grid, weights=weights)
        variance = np.average((grid - matched) ** 2, weights=weights)
        sds[index] = max(1 / variance - precision, 0.01 / first.prior_sd[index] ** 2) ** -0.5
        means[index] = matched - sds[index] ** 2 * (pull - precision * (matched - mean))
    return replace(first, prior_mean=means, prior_sd=sds)


def log_prior_ratio(hierarchy: Hierarchy, coefficients: Floats) -> Floats:
    """Of the true priors to the Gaussians that stand in for them, for each row."""
    gaussians = log_gaussian(coefficients, hierarchy.prior_mean, hierarchy.prior_sd)
    return np.asarray((hierarchy.log_priors(coefficients) - gaussians).sum(axis=-1))
