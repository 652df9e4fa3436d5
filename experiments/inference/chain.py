"""One path from a starting point to the posterior, by stochastic expectation propagation.

A round draws a few points for each subject from the posterior so far, weighs them by the ratio of
likelihood to site, refits the sites, and solves for the population. Averaging rounds removes noise.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from hetevidence_gym.evidence import Bools, Floats
from hetevidence_gym.experiments.inference.approach import Start, approach, followed, spanning_noise
from hetevidence_gym.experiments.inference.hierarchy import Evaluated, Hierarchy, LogLikelihood
from hetevidence_gym.experiments.inference.moments import Moments
from hetevidence_gym.experiments.inference.sites import (
    Gaussian,
    Sites,
    by_subject,
    dot,
    from_axes,
    times,
    with_matched_priors,
)

_GAIN = 0.7  # the share of a round's pull that a subject follows
# In posterior SDs: the furthest that a round may pull a subject, and that one draw may.
_REACH, _REACH_OF_A_DRAW = 3.5, 8
_WEIGHT_OF_THE_WILD = 0.5  # the least, beside the best draw, for one that pulls further than that
_FURTHEST = 2.0  # in prior SDs: from where a subject was drawn to its new mean
_KEPT = 0.6  # at least this share of a chain's rounds is averaged
_MOST_WIDENING = 1.5  # of the coefficients' posterior in any direction, in one round


def steadied(before: Gaussian, sites: Sites, log_sds: Floats) -> Gaussian:
    """Noise in many sites' curvatures can add up to none in all. Their convexity is then cut."""
    for _ in range(12):
        found = Gaussian(before.hierarchy, sites, log_sds)
        widening = np.linalg.norm(np.linalg.solve(before.root, found.root), 2)
        beyond_prior = np.linalg.norm(found.root / before.hierarchy.prior_sd[:, None], 2)
        if widening < _MOST_WIDENING and beyond_prior < 1.3:
            break
        sites = sites.less_convex(np.full(len(sites.centre), 0.25))
    return found


def _within_sight(before: Gaussian, sites: Sites) -> Gaussian:
    """A steep site that has just turned flat would send its subject far beyond its draws.

    The SDs would grow to reach it, which sends it further still. So such a site's slope is cut.
    """
    found = steadied(before, sites, before.log_sds)
    moves = np.abs(found.point_means - sites.centre).max(axis=1, keepdims=True)
    if moves.max() <= _FURTHEST:
        return found
    gentler = sites.gradient * _FURTHEST / np.maximum(moves, _FURTHEST)
    return steadied(before, replace(found.given_sites, gradient=gentler), before.log_sds)


class Average(NamedTuple):
    """Of some rounds. `near` is the posterior in the last of them."""

    moments: Moments
    log_sds: Floats
    near: Gaussian

    def blended(self, other: "Average", share: float = 0.5) -> "Average":
        log_sds = (1 - share) * self.log_sds + share * other.log_sds
        return Average(self.moments.blended(other.moments, share), log_sds, other.near)

    def solved(self, hierarchy: Hierarchy) -> Gaussian:
        moments, near = self.moments, self.near
        sites = Sites(moments.point, moments.gradient, moments.curvature(near))
        found = steadied(near, sites, self.log_sds)
        for _ in range(5 if hierarchy.other_priors else 0):
            found = Gaussian(with_matched_priors(hierarchy, found), found.given_sites, self.log_sds)
        return steadied(found, found.given_sites, self.log_sds + found.log_sd_step / 2)


class Chain:
    """Attributes:
    centre: Around which each subject's points are drawn. It follows `gaussian` in limited steps.
    found_last: As in `approach.Arrival`.
    """

    def __init__(
        self,
        hierarchy: Hierarchy,
        log_likelihood: LogLikelihood,
        start: Start,
        rng: np.random.Generator,
    ) -> None:
        self._hierarchy, self._log_likelihood = hierarchy, log_likelihood
        self._noise = spanning_noise(hierarchy.shape, rng)
        gaussian, centre, self.found_last = approach(hierarchy, log_likelihood, start, rng)
        self.settle_at(gaussian, centre)

    def settle_at(self, gaussian: Gaussian, centre: Floats) -> None:
        self.gaussian, self.centre, self._rounds = gaussian, centre, 0
        self._recent = Moments.implied_by(gaussian)

    def take_subjects(self, chosen: Bools, other: "Chain") -> None:
        """They move to where the other chain has them."""
        if not chosen.any():
            return
        own, theirs = Moments.implied_by(self.gaussian), Moments.implied_by(other.gaussian)
        mixed = by_subject(chosen, theirs, own)
        sites = Sites(mixed.point, mixed.gradient, mixed.information)
        self.gaussian = steadied(self.gaussian, sites, self.gaussian.log_sds)
        self.centre = np.where(chosen[:, None], other.centre, self.centre)
        self._recent = by_subject(chosen, other._recent, self._recent)

    def run(self, rounds: int, draws: int, on_round: Callable[[], object]) -> Average:
        """Of so many more rounds."""
        average = None
        for done in range(rounds):
            before = self.gaussian
            latest = Average(self._round(draws), before.log_sds, before)
            average = (average or latest).blended(latest, 1 / (done + 1))
            on_round()
        assert average is not None
        return average

    def _round(self, draws: int) -> Moments:
        before, dimensions = self.gaussian, self.centre.shape[1]
        noise = np.array([next(self._noise) for _ in range(draws // 2)])
        noise = times(before.point_roots, noise)
        points = self.centre + np.concatenate([noise, -noise])
        found, is_wild = self._tamed(points, self._log_likelihood(points, with_information=True))
        weights = self._weights(points, found.values)
        # With no weight, such draws would leave the site unaware of the wall that they met.
        weights = np.maximum(weights, is_wild * _WEIGHT_OF_THE_WILD * weights.max(axis=0))
        latest = Moments.of(points, found, weights / weights.sum(axis=0))

        # The curvature needs a memory of a few draws a dimension. The gradient is the latest one.
        self._rounds += 1
        share = max(3 / (self._rounds + 4), min(draws / (4 * dimensions), 0.25))
        self._recent = self._recent.blended(latest, share)
        curvature = self._recent.curvature(before)
        gradient = Sites(latest.point, latest.gradient, curvature).gradient_at(self.centre)
        balanced = before.sites.gradient_at(before.point_means)
        pull = _shortened(gradient - balanced, before, _REACH)
        damped = Sites(self.centre, balanced + _GAIN * pull, curvature)
        after = _within_sight(before, damped)
        if self._hierarchy.other_priors:
            hierarchy = with_matched_priors(self._hierarchy, after)
            after = Gaussian(hierarchy, after.given_sites, after.log_sds)
        if len(after.log_sds):
            after = steadied(
                after, after.given_sites, after.log_sds + after.log_sd_step.clip(-0.25, 0.25)
            )
        self.gaussian = after
        self.centre = followed(self.centre, after)
        return latest._replace(point=damped.centre, gradient=balanced + pull)

    def _weights(self, points: Floats, values: Floats) -> Floats:
        """(draws, subjects): the likelihood over the site, for points drawn around `centre`.

        That can lag behind the posterior's mean. Left out, the lag would steer the weights.
        """
        before = self.gaussian
        lag = times(before.point_precisions, self.centre - before.point_means)
        log_weights = values - before.sites.value_at(points) - dot(points, lag)
        return np.asarray(softmax(log_weights, axis=0))

    def _tamed(self, points: Floats, found: Evaluated) -> tuple[Evaluated, Bools]:
        """A draw far beyond a wall must not outweigh all that came before it."""
        before = self.gaussian
        expected = before.sites.gradient_at(points)
        surprise = found.gradients - expected
        kept = _shortened(surprise, before, _REACH_OF_A_DRAW)
        is_wild = (kept != surprise).any(axis=2)
        wild = is_wild.nonzero()
        root, precision = before.point_roots[wild[1]], before.point_precisions[wild[1]]
        sizes, axes = np.linalg.eigh(root.mT @ found.information[wild] @ root)
        information = found.information.copy()
        information[wild] = from_axes(precision @ root @ axes, sizes.clip(max=_REACH_OF_A_DRAW))
        return Evaluated(found.values, expected + kept, information), is_wild


def _shortened(pulls: Floats, near: Gaussian, most: float) -> Floats:
    """None would move its subject by more than `most` posterior SDs."""
    sizes = np.linalg.norm(times(near.point_roots.mT, pulls), axis=-1, keepdims=True)
    return np.asarray(pulls * (most / np.maximum(sizes, most)))


class Window:
    """A chain's latest rounds, in runs. The first third of them are left behind as it grows."""

    def __init__(self) -> None:
        self._runs: list[tuple[int, Average]] = []
        self._rounds = 0

    def extend(self, chain: Chain, rounds: int, draws: int, on_round: Callable[[], object]) -> None:
        for _ in range(1 if self._runs else 2):
            self._runs.append((rounds, chain.run(rounds, draws, on_round)))
            self._rounds += rounds
        while len(self._runs) > 2 and sum(n for n, _ in self._runs[1:]) >= _KEPT * self._rounds:
            del self._runs[0]

    def take_subjects(self, chosen: Bools, other: "Window") -> None:
        """Their rounds so far were spent on a lower peak, and must not be averaged."""
        for index, (rounds, own) in enumerate(self._runs):
            moments = by_subject(chosen, other._runs[index][1].moments, own.moments)
            self._runs[index] = rounds, own._replace(moments=moments)

    def halves(self) -> tuple[Average, Average]:
        ends = np.cumsum([rounds for rounds, _ in self._runs])
        middle = 1 + int(np.abs(ends[:-1] - ends[-1] / 2).argmin())
        return _mean_of(self._runs[:middle]), _mean_of(self._runs[middle:])


def _mean_of(runs: list[tuple[int, Average]]) -> Average:
    total, mean = runs[0]
    for rounds, each in runs[1:]:
        total += rounds
        mean = mean.blended(each, rounds / total)
    return mean
