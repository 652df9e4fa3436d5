"""Looking for a higher peak in each subject's posterior, with the population held as it is.

A subject who fits a model badly can often do so in two ways, such as by noise or by lapses. A climb
ends on whichever peak it met first, and two climbs may both meet the lower one.
"""

from dataclasses import replace

import numpy as np

from hetevidence_gym.evidence import Floats
from hetevidence_gym.experiments.inference.climbing import Position, climbed
from hetevidence_gym.experiments.inference.hierarchy import Hierarchy, LogLikelihood
from hetevidence_gym.experiments.inference.sites import Gaussian, Sites, by_subject

# New climbs start in pairs, on opposite sides of the population's mean and so many of its SDs away.
_RESTARTS = (1, 1.5, 1)
_MOST_STEPS = 20
_CLEARLY_HIGHER = 2.0  # in the log of a peak's mass
_FEWEST_DEGREES = 3


def higher_peaks(
    hierarchy: Hierarchy,
    log_likelihood: LogLikelihood,
    centres: Position,
    log_sds: Floats,
    rng: np.random.Generator,
) -> tuple[Position, Floats]:
    """The `centres`, but for subjects who have a peak with clearly more mass.

    Also what each subject gained from the last pair. If any did, there may be more to find.
    """
    # With no gradient, these sites put the population where its subjects now are.
    in_place = Sites(centres.point, np.zeros(hierarchy.shape), centres.information)
    population, sds = Gaussian(hierarchy, in_place, log_sds), hierarchy.sds(log_sds)
    held = replace(hierarchy, prior_mean=population.mean, prior_sd=population.sd / 100)
    means = hierarchy.design @ population.mean

    def peak_above(points: Floats) -> Position:
        points = np.where(sds > 0, points, means)
        return climbed(held, log_likelihood, points, log_sds, _MOST_STEPS)

    best, gained = peak_above(centres.point), np.zeros(len(means))
    for width in _RESTARTS:
        departure, before = width * sds * rng.standard_normal(means.shape), best
        for peak in peak_above(means + departure), peak_above(means - departure):
            higher = _log_mass(peak, population) > _log_mass(best, population) + _CLEARLY_HIGHER
            best = by_subject(higher, peak, best)
        gained = _log_mass(best, population) - _log_mass(before, population)
        if not gained.any():
            break
    # A centre lies below its own peak by up to half the dimensions, which is no reason to move.
    margin = _CLEARLY_HIGHER + len(sds) / 4
    moves = _log_mass(best, population) > _log_mass(centres, population) + margin
    return by_subject(moves, best, centres), gained


def _log_mass(peak: Position, population: Gaussian) -> Floats:
    """By Laplace's method, up to a constant.

    One subject who lies far out would widen the population. So the SDs are integrated out, which
    makes the population a Student's t.
    """
    hierarchy = population.hierarchy
    sds = hierarchy.sds(population.log_sds)
    z = (peak.point - hierarchy.design @ population.mean) / np.where(sds > 0, sds, np.inf)
    variances = hierarchy.has_sd @ np.linalg.inv(population.log_sd_precision).diagonal()
    # Each SD is known as well as it would be from so many subjects seen exactly.
    degrees = np.maximum(1 / (2 * np.where(sds > 0, variances, 1)), _FEWEST_DEGREES)
    height = peak.value - ((degrees + 1) / 2 * np.log1p(z**2 / degrees)).sum(axis=1)
    precision = peak.information * np.outer(sds, sds) + np.eye(len(sds))
    return np.asarray(height - np.linalg.slogdet(precision)[1] / 2)
