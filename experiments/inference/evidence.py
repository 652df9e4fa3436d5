"""How far each site is from the likelihood that it stands for, by importance sampling.

The evidence is the integral of the prior times the sites, times each subject's mean ratio of
likelihood to site. The spread of those ratios also says whether a Gaussian describes the subject.
"""

from functools import cached_property

import numpy as np
from scipy.special import gammaln, logsumexp, softmax

from hetevidence_gym.evidence import Floats
from hetevidence_gym.experiments.inference.hierarchy import LogLikelihood
from hetevidence_gym.experiments.inference.sites import Gaussian, times

_SUBJECTS_FOR_PARETO = 50
_NUMBERS_AT_ONCE = 2_000_000


def shrunk_gap(gap: float, variance: float) -> float:
    """The log odds between two peaks, from a noisy gap in their log evidence (MacKay 1992)."""
    return float(gap / np.sqrt(1 + np.pi * variance / 8))


class Corrections:
    def __init__(
        self,
        gaussian: Gaussian,
        log_likelihood: LogLikelihood,
        draws: int,
        rng: np.random.Generator,
        heavy_tails: bool = False,
    ) -> None:
        self.gaussian, shape = gaussian, gaussian.hierarchy.shape
        root, dimensions = gaussian.point_roots, shape[1]
        # Student's t reaches into tails that the Gaussian misses.
        degrees = 4 if heavy_tails else 2 * dimensions + 4
        half = (degrees + dimensions) / 2
        log_height = gammaln(half) - gammaln(degrees / 2) - dimensions / 2 * np.log(degrees / 2)
        batches = []
        for batch in np.array_split(range(draws), -(-draws * np.prod(shape) // _NUMBERS_AT_ONCE)):
            noise = rng.standard_normal((len(batch), *shape))
            noise *= np.sqrt(degrees / rng.chisquare(degrees, (len(batch), shape[0], 1)))
            points, squared = gaussian.point_means + times(root, noise), (noise**2).sum(axis=2)
            gaussian_over_t = half * np.log1p(squared / degrees) - log_height - squared / 2
            ratios = log_likelihood.values(points) - gaussian.sites.value_at(points)
            batches.append(ratios + gaussian_over_t)
        self._log_weights = np.concatenate(batches)  # (draws, subjects)

    @cached_property
    def variances(self) -> Floats:
        """Of each of `log_ratios`."""
        weights = softmax(self._log_weights, axis=0)
        return np.asarray(len(weights) * weights.var(axis=0, ddof=1))

    def variances_of_gaps(self, other: "Corrections") -> Floats:
        """Of the differences in `log_ratios`. Shared random numbers make these smaller."""
        gaps = softmax(self._log_weights, axis=0) - softmax(other._log_weights, axis=0)
        return np.asarray(len(gaps) * gaps.var(axis=0, ddof=1))

    @property
    def log_evidence(self) -> float:
        """At the likeliest SDs, which serves for comparing two chains."""
        return float(self.gaussian.log_density + self.log_ratios.sum())

    @cached_property
    def log_ratios(self) -> Floats:
        """The logarithm of a mean is low by half its variance, which is put back."""
        log_means = logsumexp(self._log_weights, axis=0) - np.log(len(self._log_weights))
        return np.asarray(log_means + self.variances / 2)

    @cached_property
    def subject_evidence(self) -> Floats:
        """The log chance of each subject's data, given the other subjects'.

        A site's mean under the posterior without it is 1 / E[1 / site] under the posterior with it.
        """
        sites, means = self.gaussian.sites, self.gaussian.point_means
        root = self.gaussian.point_roots
        sizes, axes = np.linalg.eigh(root.mT @ sites.curvature @ root)
        left = np.maximum(1 - sizes, 1e-12)  # the share of the precision that is not the site's
        pull = times(axes.mT @ root.mT, sites.gradient_at(means))
        of_sites = sites.value_at(means) + (np.log(left) - pull**2 / left).sum(axis=1) / 2
        return np.asarray(of_sites + self.log_ratios)

    @property
    def pareto_k(self) -> float:
        """Of the median subject's weights. Above 0.7 their mean is unsure (Vehtari et al. 2024)."""
        from arviz_stats.base.array import array_stats  # loads slowly

        some = self._log_weights.T[:: -(-self._log_weights.shape[1] // _SUBJECTS_FOR_PARETO)]
        # It expects log likelihoods, whose negatives are the log weights of leaving one out.
        with np.errstate(all="ignore"):  # if one weight is everything, k is not a number
            return float(np.median(np.nan_to_num(array_stats.psislw(-some)[1], nan=9, posinf=9)))
