"""Draws from the posterior of a hierarchy, its evidence, and checks on both."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logsumexp, ndtri, softmax, stdtrit

from hetevidence_gym.evidence import Bools, Floats, Ints
from hetevidence_gym.experiments.inference.chain import steadied
from hetevidence_gym.experiments.inference.evidence import shrunk_gap
from hetevidence_gym.experiments.inference.hierarchy import LogLikelihood
from hetevidence_gym.experiments.inference.sites import (
    Gaussian,
    Sites,
    at_likeliest_sds,
    distance,
    log_prior_ratio,
    outer,
    times,
)

DRAWS = 4_096
_SD_DRAWS, _SD_DRAWS_FOR_POINTS = 512, 16
_MOST_LOG_WEIGHT = 1.5  # above that of the peak
# Importance sampling runs low by more at one end of a ridge than at the other. On real data the
# gap's whole error was about twice its sampling error.
_BIAS_OF_A_GAP = 4.0
_TAIL_DEGREES = 8  # of the Student's t from which the log SDs are proposed


class Check(NamedTuple):
    check: str
    value: float
    limit: float

    @property
    def passed(self) -> bool:
        return bool(self.value <= self.limit)


class Points(NamedTuple):
    """Each subject's posterior."""

    means: Floats
    covariances: Floats

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        noise = rng.standard_normal((count, *self.means.shape))
        return self.means + times(np.linalg.cholesky(self.covariances), noise)


@dataclass(frozen=True)
class Posterior:
    """`coefficients` and `log_sds` have a row a draw.

    Attributes:
        gaussian: The posterior at the likeliest SDs, with the sites that stand for the data.
        log_likelihood: At the centre of the posterior, with subjects' points integrated out.
        subject_evidence: The log chance of each subject's data, given the other subjects'.
    """

    coefficients: Floats
    log_sds: Floats
    points: Points
    gaussian: Gaussian
    log_evidence: float
    log_evidence_se: float
    log_likelihood: float
    subject_evidence: Floats
    checks: tuple[Check, ...]
    chains: int = 1  # of MCMC, whose draws are in order, one chain after another

    @cached_property
    def passed(self) -> bool:
        return all(each.passed for each in self.checks)

    def points_without(self, left_out: Bools) -> Points:
        """Each subject's posterior in a population that lacks the coefficients `left_out`."""
        if not np.any(left_out):
            return self.points
        hierarchy = self.gaussian.hierarchy
        blind = replace(hierarchy, design=hierarchy.design * ~left_out)
        found = at_likeliest_sds(blind, self.gaussian.given_sites, self.gaussian.log_sds, steps=30)
        return draws_from(found, np.random.default_rng(0), _SD_DRAWS // 8).points


def joined(one: Posterior, other: Posterior, by_ridge: bool, rng: np.random.Generator) -> Posterior:
    """Two peaks of one posterior. Each gets its share of the evidence, allowing for its error.

    If they are the ends of a ridge, the draws also fill what lies between them.
    """
    lower, higher = sorted((one, other), key=lambda each: each.log_evidence)
    gap = higher.log_evidence - lower.log_evidence
    variance = one.log_evidence_se**2 + other.log_evidence_se**2
    # Mass that the two share must not count twice. This is Bhattacharyya's coefficient.
    overlap = np.exp(-(distance(one.gaussian, other.gaussian) ** 2) / 8)
    level = (rng.permutation(DRAWS)[:, None] + 0.5) / DRAWS
    # `along` runs from 0 at the lower end to 1 at the higher.
    if by_ridge:
        slope = np.clip(shrunk_gap(gap, variance * _BIAS_OF_A_GAP), 1e-6, 100)
        along = np.log1p(level * np.expm1(slope)) / slope  # its log density is a straight line
    else:
        along = 1.0 * (level > expit(-shrunk_gap(gap, variance)))

    def spanning(at_lower: Floats, at_higher: Floats) -> Floats:
        apart = at_higher.mean(axis=0) - at_lower.mean(axis=0)
        return np.where(along < 0.5, at_lower + along * apart, at_higher - (1 - along) * apart)

    share = 1 - along.mean()  # of the lower end
    apart = lower.points.means - higher.points.means
    covariances = share * lower.points.covariances + (1 - share) * higher.points.covariances
    covariances += along.var() * outer(apart)
    return replace(
        higher,
        coefficients=spanning(lower.coefficients, higher.coefficients),
        log_sds=spanning(lower.log_sds, higher.log_sds),
        points=Points(higher.points.means + share * apart, covariances),
        log_evidence=float(np.logaddexp(one.log_evidence, other.log_evidence) - np.log1p(overlap)),
        log_evidence_se=max(one.log_evidence_se, other.log_evidence_se),
        subject_evidence=share * lower.subject_evidence + (1 - share) * higher.subject_evidence,
        checks=tuple(
            max(both, key=lambda each: each.value)
            for both in zip(one.checks, other.checks, strict=True)
        ),
    )


class Draws(NamedTuple):
    coefficients: Floats
    log_sds: Floats
    points: Points
    log_integral: float  # of the prior times the sites
    variance_of_log_integral: float
    effective_share: float


def _evenly_spread(count: int, dimensions: int, rng: np.random.Generator) -> Floats:
    """Quasi-random numbers from 0 to 1, whose means settle far sooner than random ones'."""
    from scipy.stats import qmc  # loads slowly

    # In their own order, two such sequences would be correlated.
    spread = rng.permutation(qmc.Sobol(dimensions, seed=rng).random(count))
    return np.asarray(spread.clip(1e-9, 1 - 1e-9))


def _resampled(log_weights: Floats, count: int) -> Ints:
    positions = (np.arange(count) + 0.5) / count
    return np.searchsorted(softmax(log_weights).cumsum(), positions).clip(max=len(log_weights) - 1)


def _is_within_reach(given: Gaussian, peak: Gaussian) -> bool:
    """Sites describe the likelihood where they were fitted. Far away they can say anything."""
    moved = np.abs(given.mean - peak.mean) / peak.sd
    return bool(moved.max() < 5 and (given.sd / given.hierarchy.prior_sd).max() < 1.5)


def draws_from(peak: Gaussian, rng: np.random.Generator, sd_draws: int = _SD_DRAWS) -> Draws:
    """The SDs by importance sampling around their `peak`; given those, the rest is Gaussian."""
    from scipy import stats

    hierarchy, sites, count = peak.hierarchy, peak.given_sites, len(peak.log_sds)
    log_sds, log_proposal, log_proposal_at_peak = peak.log_sds[None], np.zeros(1), 0.0
    if count:
        noise = stdtrit(_TAIL_DEGREES, _evenly_spread(sd_draws, count, rng))
        root = np.linalg.cholesky(np.linalg.inv(peak.log_sd_precision))
        log_sds = peak.log_sds + noise @ root.T
        log_proposal = stats.t.logpdf(noise, _TAIL_DEGREES).sum(axis=1)
        log_proposal_at_peak = count * stats.t.logpdf(0, _TAIL_DEGREES)
        log_proposal -= np.log(root.diagonal()).sum()
        log_proposal_at_peak -= np.log(root.diagonal()).sum()
    noise = ndtri(_evenly_spread(DRAWS, len(peak.mean), rng)).reshape(
        len(log_sds), -1, len(peak.mean)
    )
    coefficients, log_weights = np.empty(noise.shape), np.empty(noise.shape[:2])
    for index, each in enumerate(log_sds):
        given = Gaussian(hierarchy, sites, each)
        coefficients[index] = given.mean + noise[index] @ given.root.T
        trusted = not count or _is_within_reach(given, peak)
        log_weights[index] = given.log_density - log_proposal[index] if trusted else -np.inf
    if not np.isfinite(log_weights).any():
        raise np.linalg.LinAlgError("the search ran away")
    # Truncating the weights (Ionides 2008) keeps one far draw from standing for many.
    at_peak = peak.log_density - log_proposal_at_peak
    log_weights = np.minimum(log_weights, at_peak + _MOST_LOG_WEIGHT)
    log_weights += log_prior_ratio(hierarchy, coefficients)
    shares = softmax(logsumexp(log_weights, axis=1))
    chosen = rng.permutation(_resampled(log_weights.ravel(), DRAWS))

    means, squares = np.zeros(hierarchy.shape), np.zeros_like(sites.curvature)
    some = _resampled(logsumexp(log_weights, axis=1), min(_SD_DRAWS_FOR_POINTS, len(log_sds)))
    for each in log_sds[some]:
        given = Gaussian(hierarchy, sites, each)
        moved = given.point_means - peak.point_means
        means += moved / len(some)
        squares += (given.point_covariances + moved[:, :, None] * moved[:, None]) / len(some)
    return Draws(
        coefficients.reshape(DRAWS, -1)[chosen],
        log_sds[chosen // noise.shape[1]],
        Points(peak.point_means + means, squares - means[:, :, None] * means[:, None]),
        float(logsumexp(log_weights) - np.log(DRAWS)),
        float((shares**2).sum() - 1 / len(shares)),
        float(1 / (softmax(log_weights) ** 2).sum() / DRAWS),
    )


def without_part(posterior: Posterior, part: LogLikelihood, share: float) -> Points:
    """Each subject's posterior if a `share` of its trials, with this likelihood, were left out.

    It is one Newton step from the whole posterior, in place of a new fit.
    """
    whole, sites = posterior.gaussian, posterior.gaussian.sites
    root = whole.point_roots
    (of_part,) = part(whole.point_means[None]).gradients
    # Near a wall in the likelihood, the gradient could ask for any size of step.
    size = np.linalg.norm(times(root.mT, of_part), axis=1, keepdims=True)
    reach = 1 + np.sqrt(share * of_part.shape[1])
    of_part *= reach / np.maximum(size, reach)
    rest = Sites(
        whole.point_means,
        sites.gradient_at(whole.point_means) - of_part,
        (1 - share) * sites.curvature,
    )
    found = steadied(whole, rest, whole.log_sds)
    return Points(found.point_means, found.point_covariances)
