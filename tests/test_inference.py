"""The inference package alone, on likelihoods that have nothing to do with bounds."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.optimize import approx_fprime
from scipy.special import expit, log_expit, logsumexp, softmax

from hetevidence_gym.experiments.inference import nuts
from hetevidence_gym.experiments.inference.approach import Start
from hetevidence_gym.experiments.inference.chain import Chain
from hetevidence_gym.experiments.inference.climbing import climbed
from hetevidence_gym.experiments.inference.hierarchy import SHARED, Evaluated, Hierarchy
from hetevidence_gym.experiments.inference.infer import infer
from hetevidence_gym.experiments.inference.laplace import around_the_peak
from hetevidence_gym.experiments.inference.pair import Pair, Standing
from hetevidence_gym.experiments.inference.posterior import joined
from hetevidence_gym.experiments.inference.sites import Gaussian, Sites, inverted

SUCCESSES, TRIES = np.array([0, 1, 1, 2, 3, 5, 6, 6]), 6


class Toy:
    cost = 1

    def __init__(self, value, gradient, information):
        self.values, self._gradient, self._information = value, gradient, information

    def __call__(self, points, with_information=False):
        information = self._information * np.eye(points.shape[2]) * np.ones((*points.shape, 1))
        return Evaluated(self.values(points), self._gradient(points), information)


def binomial(log_odds):
    return SUCCESSES * log_expit(log_odds) + (TRIES - SUCCESSES) * log_expit(-log_odds)


# Its rough curvature is four times too large, which must not show in the answer.
COINS = Toy(
    lambda points: binomial(points[..., 0]),
    lambda points: SUCCESSES[:, None] - TRIES * expit(points),
    information=TRIES,
)


def coins(**others):
    one = np.ones(1)
    return Hierarchy(np.ones((8, 1, 1)), 0 * one, one, np.array([0]), 0 * one, 0.75 * one, **others)


def fitted(hierarchy, likelihood, starts=(-2, 2), seed=0):
    starts = [Start(np.full(len(hierarchy.prior_mean), float(each))) for each in starts]
    return infer(hierarchy, likelihood, starts, np.random.default_rng(seed))


def coins_by_quadrature(log_prior):
    mean, log_sd = np.meshgrid(np.linspace(-4, 4, 161), np.linspace(-3, 3, 61), indexing="ij")
    z = np.linspace(-6, 6, 241)
    points = mean[..., None, None] + np.exp(log_sd)[..., None, None] * z[:, None]
    by_subject = logsumexp(binomial(points) + stats.norm.logpdf(z)[:, None], axis=2) + np.log(0.05)
    joint = by_subject.sum(axis=-1) + log_prior(mean) + stats.norm.logpdf(log_sd, 0, 0.75)
    weights, moments = softmax(joint), []
    for each in (mean, log_sd):
        centre = (weights * each).sum()
        moments.append((centre, np.sqrt((weights * (each - centre) ** 2).sum())))
    return logsumexp(joint) + np.log(0.05 * 0.1), moments


def assert_moments(posterior, moments):
    for draws, (mean, sd) in zip((posterior.coefficients, posterior.log_sds), moments, strict=True):
        assert draws.mean() == pytest.approx(mean, abs=sd / 4)
        assert draws.std() == pytest.approx(sd, rel=0.2)


@pytest.mark.parametrize("prior", [None, stats.expon(0.5, 0.4), stats.uniform(-2, 1)])
def test_skewed_likelihoods_agree_with_quadrature_under_any_prior(prior):
    posterior = fitted(coins() if prior is None else coins(other_priors={0: prior.logpdf}), COINS)
    log_evidence, moments = coins_by_quadrature((prior or stats.norm()).logpdf)
    assert posterior.passed
    assert posterior.log_evidence == pytest.approx(log_evidence, abs=0.4)
    assert_moments(posterior, moments)
    assert prior is None or np.isfinite(prior.logpdf(posterior.coefficients)).all()


def test_weights_beyond_their_limit_fail_the_fit(monkeypatch):
    monkeypatch.setattr("hetevidence_gym.experiments.inference.infer._PARETO_LIMIT", -9)
    posterior = fitted(coins(), COINS)
    assert not posterior.passed
    assert [each.check for each in posterior.checks if not each.passed] == ["weights of subjects"]


def test_nuts_agrees_with_quadrature():
    pytest.importorskip("nutpie")
    near, rng = fitted(coins(), COINS), np.random.default_rng(0)
    posterior = nuts.sampled(coins(), COINS, near, rng, lambda _: None)
    assert (posterior.passed, posterior.chains) == (True, 2)
    assert not np.isin(posterior.coefficients, near.coefficients).any()
    assert_moments(posterior, coins_by_quadrature(stats.norm.logpdf)[1])


def random_case(seed):
    rng = np.random.default_rng(seed)
    hierarchy = Hierarchy(
        design=rng.normal(size=(4, 3, 5)),
        prior_mean=rng.normal(size=5),
        prior_sd=rng.uniform(0.5, 2, 5),
        sd_index=np.array([0, SHARED, 1]),
        log_sd_mean=rng.normal(size=2) / 2,
        log_sd_spread=np.array([0.75, 0.3]),
    )
    roots = rng.normal(size=(4, 3, 3))
    return hierarchy, Sites(*rng.normal(size=(2, 4, 3)), roots @ roots.mT), rng


@given(st.integers(0, 10**6))
def test_the_closed_form_equals_one_large_gaussian(seed):
    hierarchy, sites, rng = random_case(seed)
    log_sds = rng.normal(size=2) / 2
    design, curvature = hierarchy.design.reshape(12, 5), np.zeros((12, 12))
    for subject, block in enumerate(sites.curvature):
        curvature[3 * subject : 3 * subject + 3, 3 * subject : 3 * subject + 3] = block
    mean = design @ hierarchy.prior_mean
    prior = (design * hierarchy.prior_sd**2) @ design.T
    prior += np.diag(np.tile(hierarchy.sds(log_sds) ** 2, 4))
    widened = np.eye(12) + prior @ curvature
    covariance, pull = (
        np.linalg.solve(widened, prior),
        sites.gradient_at(mean.reshape(4, 3)).ravel(),
    )
    log_integral = sites.value_at(mean.reshape(4, 3)).sum() + pull @ covariance @ pull / 2
    log_integral += hierarchy.log_prior_of_sds(log_sds) - np.linalg.slogdet(widened)[1] / 2

    found = Gaussian(hierarchy, sites, log_sds)
    assert found.log_density == pytest.approx(log_integral, abs=1e-6)
    assert found.point_means.ravel() == pytest.approx(mean + covariance @ pull, abs=1e-6)
    assert found.point_covariances[1] == pytest.approx(covariance[3:6, 3:6], abs=1e-6)
    slope = approx_fprime(log_sds, lambda each: Gaussian(hierarchy, sites, each).log_density, 1e-6)
    assert found.log_sd_gradient == pytest.approx(slope, abs=1e-3)


@given(st.integers(0, 10**6))
def test_the_log_densitys_gradient_equals_finite_differences(seed):
    hierarchy, sites, rng = random_case(seed)
    likelihood, vector = Toy(sites.value_at, sites.gradient_at, 1), rng.normal(size=19) / 2

    def density(each):
        return hierarchy.log_density(likelihood, each[:5], each[5:7], each[7:].reshape(4, 3))

    gradient = np.concatenate([each.ravel() for each in density(vector)[1]])
    assert gradient == pytest.approx(approx_fprime(vector, lambda x: density(x)[0], 1e-7), abs=2e-3)


def two_peaks(lower_by):
    def parts(points):
        return -50 * (points - np.array([-1.5, 1.5])) ** 2 - np.array([lower_by, 0])

    def gradient(points):
        slopes = -100 * (points - np.array([-1.5, 1.5]))
        return (softmax(parts(points), axis=-1) * slopes).sum(axis=-1, keepdims=True)

    return alone(1), Toy(lambda points: logsumexp(parts(points), axis=-1), gradient, 100)


@pytest.mark.parametrize("starts", [(-2, 2), (2, -2)])
@pytest.mark.parametrize("lower_by", [4.5, 12])
def test_a_clearly_lower_peak_is_left(starts, lower_by):
    posterior = fitted(*two_peaks(lower_by), starts)
    assert (posterior.passed, posterior.coefficients.mean()) == (
        True,
        pytest.approx(1.485, abs=0.02),
    )


@pytest.mark.parametrize(("lower_by", "starts"), [(0, (-2, 2)), (1.5, (-2, 2)), (3, (2, -2))])
def test_two_peaks_that_both_matter_fail_the_check_and_are_joined_by_their_masses(lower_by, starts):
    (hierarchy, toy), grid = two_peaks(lower_by), np.linspace(-3, 3, 6_001)
    density = toy.values(grid[:, None]) + stats.norm.logpdf(grid)
    posterior, weights = fitted(hierarchy, toy, starts), softmax(density)
    assert [each.check for each in posterior.checks if not each.passed] == ["starts agree"]
    assert posterior.log_evidence == pytest.approx(logsumexp(density) + np.log(0.001), abs=0.1)
    assert (posterior.coefficients < 0).mean() == pytest.approx(weights[grid < 0].sum(), abs=0.02)
    variance = weights @ grid**2 - (weights @ grid) ** 2
    assert posterior.points.covariances.item() == pytest.approx(variance, rel=0.1)


@pytest.mark.parametrize(("asked_for", "passes"), [([0], False), ([1], True)])
def test_chains_are_judged_on_what_was_asked_for_and_the_draws_span_both(asked_for, passes):
    _, first = two_peaks(0)
    both = Toy(
        lambda points: first.values(points[..., :1]) - 50 * (points[..., 1] - 0.5) ** 2,
        lambda points: np.concatenate(
            [first(points[..., :1]).gradients, -100 * (points[..., 1:] - 0.5)], axis=-1
        ),
        information=100,
    )
    starts = [Start(np.full(2, each)) for each in (-2.0, 2.0)]
    posterior = infer(alone(2), both, starts, np.random.default_rng(0), asked_for=asked_for)
    assert posterior.passed == passes
    assert (posterior.coefficients[:, 0] > 0).mean() == pytest.approx(0.5, abs=0.1)
    assert posterior.coefficients[:, 1].mean() == pytest.approx(50 / 101, abs=0.02)


def test_a_subject_whose_higher_peak_both_starts_miss_is_found():
    # The first subject's likelihood has a low peak between the starts, and a high one beyond them.
    peaks, heights = np.zeros((2, 8)), np.zeros((2, 8))
    peaks[:], peaks[:, 0], heights[1, 0] = np.linspace(-2, 2, 8), (-0.6, 1.6), 30
    precision = 100

    def both(points):
        return heights[:, None] - precision * (points[..., 0] - peaks[:, None]) ** 2 / 2

    def gradient(points):
        pulls = -precision * (points[..., 0] - peaks[:, None])
        return (softmax(both(points), axis=0) * pulls).sum(axis=0)[..., None]

    toy = Toy(lambda points: logsumexp(both(points), axis=0), gradient, precision)
    found = [fitted(coins(), toy, (-1, -0.5), seed).points.means[0, 0] for seed in range(6)]
    assert sum(each == pytest.approx(1.6, abs=0.1) for each in found) >= 5


def test_convex_sites_leave_the_sds_a_proper_proposal():
    ones, turned = np.ones(2), np.array([[0.0, 1], [1, 0]])
    design = np.tile(np.eye(2), (400, 1, 1))
    hierarchy = Hierarchy(design, 0 * ones, ones, np.arange(2), 0 * ones, ones)
    sites = Sites(np.zeros((400, 2)), np.zeros((400, 2)), np.tile(0.3 * turned, (400, 1, 1)))
    assert np.linalg.eigvalsh(Gaussian(hierarchy, sites, 0 * ones).log_sd_precision).min() > 0.99


@given(st.integers(0, 10**6), st.integers(1, 30), st.floats(-0.5, 0.5))
def test_small_matrices_are_inverted_as_lapack_does_it(seed, size, shift):
    roots = np.random.default_rng(seed).normal(size=(5, size, size + 2))
    matrices = roots @ roots.mT + shift * np.eye(size)
    inverses, pivots = inverted(matrices)
    definite = np.linalg.eigvalsh(matrices).min(axis=1) > 0
    assert ((pivots > 0).all(axis=1) == definite).all()
    assert inverses[definite] == pytest.approx(np.linalg.inv(matrices)[definite], rel=1e-6)
    assert pivots.prod(axis=1) == pytest.approx(np.linalg.det(matrices), rel=1e-6)


def test_one_strayed_subject_is_moved_and_its_chain_is_given_up_only_if_it_strays_again():
    def value(points):
        return -50 * points[..., 0] ** 2

    hierarchy = coins()
    toy = Toy(value, lambda points: -100 * points, information=100)
    starts = [Start(np.zeros(1))] * 2
    pair = Pair(hierarchy, toy, starts, 4, np.random.default_rng(0), lambda _: None)
    centres = np.zeros((2, 8, 1))
    centres[1, 3] = 2
    sites = [Sites(each, 0 * each, np.full((8, 1, 1), 100.0)) for each in centres]
    ends = [Gaussian(hierarchy, each, np.zeros(1)) for each in sites]
    leader, follower = pair._chains
    follower.settle_at(ends[1], centres[1])
    found = pair.leave_lower_peaks(ends, 64, at_rest=False)
    assert np.flatnonzero(found.newly_found).tolist() == [3]
    assert follower.centre[3] == leader.centre[3]
    assert follower.gaussian.point_means[3] == pytest.approx(0, abs=0.05)
    assert follower.gaussian is not leader.gaussian
    assert pair.leave_lower_peaks(ends, 64, at_rest=False).newly_found.max() < 1
    assert follower.gaussian is leader.gaussian


def test_a_chain_that_ran_away_gives_no_draws():
    near = fitted(coins(), COINS).gaussian
    sites = near.given_sites
    away = Gaussian(coins(), replace(sites, centre=sites.centre + 400), near.log_sds)
    pair = Pair(coins(), COINS, [Start(np.zeros(1))] * 2, 4, np.random.default_rng(0), id)
    assert pair.worth_keeping([away, near], 16) == [near]
    assert pair.worth_keeping([near, near], 16) == [near, near]


def alone(dimensions):
    none = np.empty(0)
    zeros, shared = np.zeros(dimensions), np.full(dimensions, SHARED)
    return Hierarchy(np.eye(dimensions)[None], zeros, zeros + 1, shared, none, none)


class Box(Toy):
    """Flat between steep walls, as the likelihood of a sharp rule on a coarse lattice is."""

    low, high, sharpness, trials = 0.2, 0.5, 200, 1_000

    def __init__(self):
        pass

    def _logits(self, points):
        return self.sharpness * np.array([points - self.low, self.high - points])

    def values(self, points):
        return self.trials * log_expit(self._logits(points)).sum(axis=(0, -1))

    def __call__(self, points, with_information=False):
        below, above = self.sharpness * expit(-self._logits(points))
        information = self.trials * (below**2 + above**2)[..., None] * np.eye(points.shape[2])
        return Evaluated(self.values(points), self.trials * (below - above), information)


@pytest.mark.parametrize("seed", range(3))
def test_a_posterior_between_steep_walls_is_found_from_outside_them(seed):
    posterior, grid = fitted(alone(8), Box(), seed=seed), np.linspace(0, 1, 2_001)
    weights = softmax(Box().values(grid[:, None]) + stats.norm.logpdf(grid))
    mean = weights @ grid
    sd = np.sqrt(weights @ (grid - mean) ** 2)
    assert posterior.coefficients.mean(axis=0) == pytest.approx(mean, abs=sd / 2)
    assert posterior.coefficients.std(axis=0) == pytest.approx(sd, rel=0.5)


def from_the_peak(hierarchy, toy, of_a_part=None):
    starts = [Start(np.full(len(hierarchy.prior_mean), each)) for each in (-2.0, 2.0)]
    return around_the_peak(hierarchy, toy, of_a_part or toy, starts, np.random.default_rng(0))


def test_laplaces_method_is_exact_for_a_gaussian_though_the_part_points_elsewhere():
    def gaussian(at, precision):
        def values(points):
            return -precision * (points[..., 0] - at) ** 2 / 2

        return Toy(values, lambda points: precision * (at - points), precision)

    posterior = from_the_peak(alone(1), gaussian(0.7, 400), of_a_part=gaussian(0.3, 40))
    assert posterior.coefficients.mean() == pytest.approx(0.7 * 400 / 401, abs=0.002)
    assert posterior.coefficients.std() == pytest.approx(401**-0.5, rel=0.02)
    evidence = stats.norm.logpdf(0.7, 0, np.sqrt(1 + 1 / 400)) + np.log(2 * np.pi / 400) / 2
    assert posterior.log_evidence == pytest.approx(evidence, abs=0.02)


def test_laplaces_method_stays_between_walls_and_declines_two_peaks():
    centre = from_the_peak(alone(8), Box()).coefficients.mean(axis=0)
    assert ((Box.low < centre) & (centre < Box.high)).all()
    assert from_the_peak(*two_peaks(0)) is None


@given(st.integers(0, 10**6))
def test_a_climb_ends_at_the_peak_though_the_information_is_far_too_large(seed):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(1, 4, 4)) * 10
    sites = Sites(rng.normal(size=(1, 4)), np.zeros((1, 4)), root @ root.mT + 30 * np.eye(4))
    toy = Toy(sites.value_at, sites.gradient_at, 3 * np.linalg.norm(sites.curvature))
    exact = Gaussian(alone(4), sites, np.empty(0))
    peak = climbed(alone(4), toy, np.full((1, 4), 2.0), np.empty(0), most_steps=80)
    assert (np.abs(peak.point - exact.mean) / exact.sd).max() < 2


@pytest.mark.parametrize("seed", range(3))
def test_ripples_in_a_likelihood_do_not_make_a_chain_run_away(seed):
    ripples = Toy(
        lambda points: 20 * np.cos(30 * points + 1).sum(axis=-1),
        lambda points: -600 * np.sin(30 * points + 1),
        information=1,
    )
    one, origin = np.ones(2), np.zeros((8, 2))
    hierarchy = Hierarchy(np.tile(np.eye(2), (8, 1, 1)), 0 * one, one, np.arange(2), -one / 2, one)
    chain = Chain(hierarchy, ripples, Start(0 * one), np.random.default_rng(seed))
    stiff = Sites(origin, origin, 225 * hierarchy.design)
    chain.settle_at(Gaussian(hierarchy, stiff, 0 * one), origin)
    chain.run(150, 4, lambda: None)
    # A subject walks at most half a unit a round. One that runs away passes a million.
    assert np.abs(chain.gaussian.point_means).max() < 100


@pytest.mark.parametrize("valley", [0, 40])
def test_only_a_valley_between_two_chains_counts_against_a_ridge(valley):
    toy = Toy(
        lambda points: -valley * np.exp(-8 * points[..., 0] ** 2),
        lambda points: 16 * valley * points * np.exp(-8 * points**2),
        information=100,
    )
    pair = Pair(alone(1), toy, [Start(np.ones(1))] * 2, 4, np.random.default_rng(0), id)
    one, middle, other = (
        Gaussian(
            alone(1),
            Sites(np.full((1, 1), at), np.zeros((1, 1)), np.full((1, 1, 1), 400.0)),
            np.empty(0),
        )
        for at in (-1.0, 0.0, 1.0)
    )
    depth = pair.valley(Standing([one, other], [one, other], middle, None), 256)
    assert depth == 0 if valley == 0 else depth > 20


@pytest.mark.parametrize("gap", [0, 3])
def test_draws_along_a_ridge_fill_it_and_lean_to_its_higher_end(gap):
    near, rng = fitted(coins(), COINS), np.random.default_rng(0)
    near = replace(near, coefficients=near.coefficients / 100, log_evidence_se=0.0)
    far = replace(near, coefficients=near.coefficients + 1, log_evidence=near.log_evidence + gap)
    draws = joined(near, far, True, rng).coefficients.ravel()
    grid = np.linspace(0, 1, 1_001)
    weights = softmax(gap * grid)
    for below in (0.25, 0.5, 0.75):
        assert (draws < below).mean() == pytest.approx(weights[grid < below].sum(), abs=0.02)
    apart = joined(near, far, False, rng).coefficients.ravel()
    assert (apart < 0.25).mean() == (apart < 0.75).mean() == pytest.approx(expit(-gap), abs=0.01)
