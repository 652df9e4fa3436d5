"""From weighted draws of each subject's gradient to that subject's site.

A subject's *tilted* distribution is the posterior with its site swapped for its true likelihood.
A site is right when the swap leaves the mean and covariance as they were. By Stein's identity, that
site is the regression of the likelihood's gradient on the point, under the tilted distribution.
The regression is exact for a Gaussian likelihood, so it needs far fewer draws than moments would.
"""

from typing import NamedTuple

import numpy as np

from hetevidence_gym.evidence import Floats
from hetevidence_gym.experiments.inference.hierarchy import Evaluated
from hetevidence_gym.experiments.inference.sites import Gaussian, from_axes, inverted

# Limits on a site's curvature, in units of the precision that the subject's posterior had before.
_MOST_CONVEX, _MOST_CONCAVE = -0.4, 4.0
_IMPLIED_PAIRS = 5  # of draws, that a chain's first Gaussian counts as


class Moments(NamedTuple):
    """The first axis is the subject."""

    point: Floats
    gradient: Floats
    point_by_point: Floats
    gradient_by_point: Floats
    gradient_by_gradient: Floats
    information: Floats
    squared_weights: Floats  # 1 over the effective number of pairs of draws

    @classmethod
    def of(cls, points: Floats, found: Evaluated, weights: Floats) -> "Moments":
        """`weights` is (draws, subjects)."""
        weight = weights.T[..., None]
        points, gradients = points.swapaxes(0, 1), found.gradients.swapaxes(0, 1)
        point, gradient = (weight * points).sum(axis=1), (weight * gradients).sum(axis=1)
        points, gradients = points - point[:, None], gradients - gradient[:, None]
        return cls(
            point,
            gradient,
            (weight * points).mT @ points,
            (weight * gradients).mT @ points,
            (weight * gradients).mT @ gradients,
            np.einsum("ns,nsij->sij", weights, found.information),
            2 * (weights**2).sum(axis=0),
        )

    @classmethod
    def implied_by(cls, gaussian: Gaussian) -> "Moments":
        """What a few draws would give, if the sites were right."""
        means, covariances = gaussian.point_means, gaussian.point_covariances
        curvature = gaussian.sites.curvature
        return cls(
            means,
            gaussian.sites.gradient_at(means),
            covariances,
            -curvature @ covariances,
            curvature @ covariances @ curvature,
            curvature,
            np.full(len(means), 1 / _IMPLIED_PAIRS),
        )

    def blended(self, other: "Moments", share: float) -> "Moments":
        means = ((1 - share) * a + share * b for a, b in zip(self[:-1], other[:-1], strict=True))
        squared = (1 - share) ** 2 * self.squared_weights + share**2 * other.squared_weights
        return Moments._make([*means, squared])

    def curvature(self, near: Gaussian) -> Floats:
        """Until there are enough draws to span a point, it leans on the rough `information`."""
        root, dimensions = near.point_roots, near.hierarchy.shape[1]
        inverse = root.mT @ near.point_precisions
        # In units in which each subject's posterior is a standard normal.
        spread = inverse @ self.point_by_point @ inverse.mT
        together = root.mT @ self.gradient_by_point @ inverse.mT
        rough = _limited(root.mT @ self.information @ root)
        ridge = (dimensions * self.squared_weights[:, None, None]) ** 2 / 4
        curvature = (ridge * rough - together) @ inverted(spread + ridge * np.eye(dimensions))[0]
        # Each entry off the diagonal is estimated twice. Trust the gradient that is less noisy.
        noise = root.mT @ self.gradient_by_gradient @ root
        noise = noise + (2 * together + curvature @ spread) @ curvature.mT
        noise = np.maximum(np.einsum("sdd->sd", noise), 1e-14)
        trusted = curvature * noise[:, None, :] / (noise[:, :, None] + noise[:, None, :])
        return np.asarray(inverse.mT @ _limited(trusted + trusted.mT) @ inverse)


def _limited(curvature: Floats) -> Floats:
    """These limit how fast a site changes. A settled one lies well within them."""
    _, pivots = inverted(curvature - _MOST_CONVEX * np.eye(curvature.shape[1]))
    within = (pivots > 0).all(axis=1) & (np.linalg.norm(curvature, axis=(1, 2)) < _MOST_CONCAVE)
    sizes, axes = np.linalg.eigh(curvature[~within])  # it is slow, so only where it is needed
    limited = curvature.copy()
    limited[~within] = from_axes(axes, sizes.clip(_MOST_CONVEX, _MOST_CONCAVE))
    return limited
