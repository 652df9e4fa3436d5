"""From a distant start to a first Gaussian that a chain can refine."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hetevidence_gym.evidence import Floats
from hetevidence_gym.experiments.inference.climbing import (
    LONGEST_STEP,
    Position,
    climbed,
    for_the_unseen,
)
from hetevidence_gym.experiments.inference.hierarchy import Hierarchy, LogLikelihood
from hetevidence_gym.experiments.inference.peaks import higher_peaks
from hetevidence_gym.experiments.inference.sites import (
    Gaussian,
    Sites,
    at_likeliest_sds,
    from_axes,
    times,
)

_FEWEST_STEPS, _MOST_STEPS, _MOST_NARROWINGS = 12, 80, 12
_STILL_CLIMBING = 3.0  # the log likelihood gained in each of two steps running
_HELD_SD = 0.02  # as a share of the prior's
_MOST_PRECISION_ADDED = 15  # in one narrowing, in units of the precision before it


class Start(NamedTuple):
    """The `held` coefficients stay where they start until the others have come to suit them."""

    coefficients: Floats
    held: Sequence[int] = ()


class Arrival(NamedTuple):
    gaussian: Gaussian
    centre: Floats  # of each subject
    found_last: Floats  # the log evidence that each subject still gained as the search ended


def spanning_noise(shape: tuple[int, int], rng: np.random.Generator) -> Iterator[Floats]:
    """Standard normal draws, at right angles to each other until they have spanned the space."""
    subjects, dimensions = shape
    while True:
        axes, triangle = np.linalg.qr(rng.standard_normal((subjects, dimensions, dimensions)))
        lengths = np.sqrt(rng.chisquare(dimensions, shape)) * np.sign(
            np.einsum("sdd->sd", triangle)
        )
        yield from (axes * lengths[:, None]).transpose(2, 0, 1)


def approach(
    free: Hierarchy, log_likelihood: LogLikelihood, start: Start, rng: np.random.Generator
) -> Arrival:
    is_held = np.isin(np.arange(len(start.coefficients)), start.held)
    hierarchy = replace(
        free,
        prior_mean=np.where(is_held, start.coefficients, free.prior_mean),
        prior_sd=free.prior_sd * np.where(is_held, _HELD_SD, 1),
    )
    points = hierarchy.design @ start.coefficients
    if len(log_sds := hierarchy.log_sd_mean):
        here, log_sds = _as_a_population(hierarchy, log_likelihood, points, rng)
        here, found_last = higher_peaks(hierarchy, log_likelihood, here, log_sds, rng)
    else:
        here = climbed(hierarchy, log_likelihood, points, log_sds, _MOST_STEPS)
        found_last = np.zeros(len(points))
    gaussian = _within_walls(Gaussian(free, here.sites, log_sds), here, log_likelihood, rng)
    return Arrival(gaussian, followed(here.point, gaussian), found_last)


def _as_a_population(
    hierarchy: Hierarchy, log_likelihood: LogLikelihood, centre: Floats, rng: np.random.Generator
) -> tuple[Position, Floats]:
    """By Fisher scoring, at points drawn around each subject's centre.

    The peaks themselves would mislead: with few trials they lie far from most of a subject's mass.
    """
    log_sds = hierarchy.log_sd_mean + 0.7 * hierarchy.log_sd_spread  # a small SD grows slowly
    noises, (noise, move) = spanning_noise(hierarchy.shape, rng), np.zeros((2, *centre.shape))
    step_factor, gained = np.ones(len(centre)), np.zeros(len(centre))
    for step in range(_MOST_STEPS):
        (values,), (gradient,), (information,) = log_likelihood((centre + noise)[None], True)
        if step == 0:
            curvature, before = information, values
        # Far from the peak the information is much too large, so a long climb takes longer steps.
        climbing = np.minimum(values - before, gained) > _STILL_CLIMBING
        step_factor = np.where(climbing, 2.5 * step_factor, np.maximum(step_factor / 8, 1))
        gained, before = values - before, values
        curvature = 0.3 * curvature + 0.7 * information
        gradient = gradient + times(curvature, noise)
        damping = for_the_unseen(gradient)
        here = Position(centre, values, gradient, curvature + damping)
        gaussian = at_likeliest_sds(hierarchy, here.sites, log_sds, steps=2 if step > 2 else 0)
        target, log_sds = gaussian.point_means, gaussian.log_sds
        is_level = np.mean(gained) < _STILL_CLIMBING and step_factor.max() < 4
        if step + 1 >= _FEWEST_STEPS and is_level:
            break
        if step_factor.max() > 1:
            flatter = Sites(centre, gradient, curvature / step_factor[:, None, None] + damping)
            target = Gaussian(hierarchy, flatter, log_sds).point_means
        move = np.clip(target - centre + 0.3 * move, -LONGEST_STEP, LONGEST_STEP)
        centre = centre + move
        noise = -noise if step % 2 else times(gaussian.point_roots, next(noises)) / 2
    return here._replace(value=log_likelihood.values(here.point[None])[0]), log_sds


def _within_walls(
    found: Gaussian, peak: Position, log_likelihood: LogLikelihood, rng: np.random.Generator
) -> Gaussian:
    """A likelihood can be flat at its peak and then fall off a cliff, as a sharp rule's does.

    Draws that fall far show where those walls are, and the Gaussian is narrowed against them.
    """
    shape, fell_before = found.hierarchy.shape, True
    for _, noise in zip(range(_MOST_NARROWINGS), spanning_noise(shape, rng), strict=False):
        root, sites = found.point_roots, found.given_sites
        points = followed(peak.point, found) + times(root, np.array([noise, -noise]))
        values, _, information = log_likelihood(points, with_information=True)
        fell = (peak.value + found.sites.value_at(points) - values).max(axis=0) > 4 + shape[1] / 4
        sizes, axes = np.linalg.eigh(root.mT @ (information.mean(axis=0) - sites.curvature) @ root)
        # Beyond a wall the information is far above the curvature that the Gaussian needs.
        added = (np.sqrt(1 + sizes.clip(0)) - 1).clip(max=_MOST_PRECISION_ADDED) * fell[:, None]
        curvature = sites.curvature + from_axes(found.point_precisions @ root @ axes, added)
        narrower = replace(sites, curvature=curvature)
        found = Gaussian(found.hierarchy, narrower, found.log_sds)
        many_fell = fell.mean() > 0.2
        if not (many_fell or fell_before):
            break
        fell_before = many_fell
    return found


def followed(centre: Floats, gaussian: Gaussian) -> Floats:
    """One limited step towards the subjects' means. Sites say little about what lies far away."""
    return centre + (gaussian.point_means - centre).clip(-LONGEST_STEP, LONGEST_STEP)
