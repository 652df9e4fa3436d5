"""The sampler alone, on likelihoods that have nothing to do with bounds."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import log_expit, logsumexp, softmax

from hetevidence_gym.experiments.people.fitting.held_out import leave_one_out
from hetevidence_gym.experiments.people.mcmc import sampler
from hetevidence_gym.experiments.people.mcmc.frames import CHAINS, Frame, Sites
from hetevidence_gym.experiments.people.mcmc.hierarchy import SHARED, Hierarchy

SUCCESSES, TRIES = np.array([0, 1, 1, 2, 3, 5, 6, 6])[:, None], 6
PEAKS = np.linspace(-1, 1.4, 8)[:, None]


def coins(log_odds):
    return SUCCESSES * log_expit(log_odds) + (TRIES - SUCCESSES) * log_expit(-log_odds)


def two_peaks(value):
    """Each subject's are ten SDs apart, and the lower one holds a third of the mass."""
    return np.logaddexp(
        -((value - PEAKS) ** 2) / 0.045, -((value - PEAKS + 1.5) ** 2) / 0.045 - 0.7
    )


def population(**priors):
    return Hierarchy(np.ones((8, 1, 1)), np.array([0]), np.zeros(2), np.array([1, 0.75]), **priors)


def by_quadrature(likelihood, log_prior):
    """The mean and SD of each of the population's two numbers."""
    mean, log_sd = np.meshgrid(np.linspace(-4, 4, 161), np.linspace(-3, 3, 61), indexing="ij")
    grid = np.linspace(-12, 12, 801)
    density = stats.norm.pdf(grid, mean[..., None], np.exp(log_sd)[..., None])
    joint = np.log(density @ np.exp(likelihood(grid)).T + 1e-300).sum(axis=-1)
    weights = softmax(joint + log_prior(mean) + stats.norm.logpdf(log_sd, 0, 0.75))
    centres = np.array([(weights * each).sum() for each in (mean, log_sd)])
    return centres, np.sqrt([(weights * each**2).sum() for each in (mean, log_sd)] - centres**2)


@pytest.mark.parametrize(
    ("likelihood", "prior"),
    [
        (coins, None),
        (coins, stats.expon(0.5, 0.4)),
        (coins, stats.uniform(-2, 1)),
        (two_peaks, None),
    ],
)
def test_a_population_agrees_with_quadrature(likelihood, prior):
    hierarchy = population(other_priors={0: prior.logpdf}) if prior else population()
    if prior:
        hierarchy.prior_mean[0], hierarchy.prior_sd[0] = prior.mean(), prior.std()
    posterior = sampler.sample(hierarchy, lambda points: likelihood(points[:, 0]), seed=0)
    means, sds = by_quadrature(likelihood, (prior or stats.norm()).logpdf)
    assert posterior.passed
    assert (np.abs(posterior.numbers.mean(axis=1) - means) < sds / 5).all()
    assert posterior.numbers.std(axis=1) == pytest.approx(sds, rel=0.15)


def test_an_effect_and_a_shared_dimension_agree_with_the_closed_form():
    """Each subject's sum of its own and the shared dimension is seen, with an error of 0.2."""
    rng, design = np.random.default_rng(0), np.zeros((12, 2, 3))
    design[:, 0, 0], design[:, 0, 1], design[:, 1, 2] = 1, rng.normal(size=12), 1
    seen, prior_sd = rng.normal(size=(12, 1)), np.array([1, 0.5, 0.3, 1e-3])
    hierarchy = Hierarchy(design, np.array([0, SHARED]), np.array([0, 0, 0, np.log(0.6)]), prior_sd)
    found = sampler.sample(hierarchy, lambda x: -((x.sum(axis=1) - seen) ** 2) / 0.08, 0).numbers[
        :3
    ]
    matrix = design.sum(axis=1)
    covariance = np.linalg.inv(matrix.T @ matrix / 0.4 + np.diag(prior_sd[:3] ** -2))
    sds = np.sqrt(np.diag(covariance))
    assert (np.abs(found.mean(axis=1) - covariance @ matrix.T @ seen[:, 0] / 0.4) < sds / 5).all()
    assert found.std(axis=1) == pytest.approx(sds, rel=0.15)


def test_chains_that_never_agree_fail_and_name_the_subject(monkeypatch):
    monkeypatch.setattr(sampler, "MOST_ROUNDS", 40)

    def walled(points):
        return np.where(np.arange(8)[:, None] == 3, -1e4 * (points[:, 0] ** 2 - 1) ** 2, 0)

    posterior = sampler.sample(population(), walled, 0)
    assert not posterior.passed
    assert 3 in posterior.unsettled_subjects


@given(st.integers(0, 10**6), st.integers(1, 6))
def test_a_frame_whitens_site_times_population(seed, size):
    rng = np.random.default_rng(seed)
    roots, pull = rng.normal(size=(2, size, size)), rng.normal(size=(2, size))
    mean, points = rng.normal(size=(2, 2, size, CHAINS))
    sd = rng.uniform(0.2, 2, (size, CHAINS))
    frame = Frame(Sites(roots @ roots.mT, pull), mean, sd)
    precision = roots[1] @ roots[1].T + np.diag(sd[:, 5] ** -2)
    off = points[1, :, 5] - np.linalg.solve(precision, pull[1] + mean[1, :, 5] / sd[:, 5] ** 2)
    coordinates = frame.coordinates(points)
    assert np.square(coordinates[1, :, 5]).sum() == pytest.approx(off @ precision @ off)
    assert frame.log_volume[1, 5] == pytest.approx(-np.linalg.slogdet(precision)[1] / 2)
    assert frame.points(coordinates) == pytest.approx(points)


def test_leave_one_out_agrees_with_leaving_each_out():
    rng = np.random.default_rng(0)
    seen = rng.normal(size=12)
    draws = stats.norm.logpdf(seen[:, None], rng.normal(seen.mean(), 12**-0.5, 4_000))
    exact = stats.norm.logpdf(seen, (seen.sum() - seen) / 11, np.sqrt(12 / 11))
    assert leave_one_out(draws).by_trial == pytest.approx(exact, abs=0.03)
    assert np.abs(logsumexp(draws, axis=1) - np.log(4_000) - exact).max() > 0.1
