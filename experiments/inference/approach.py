"""From a distant start to near the posterior, by Fisher scoring, a point at a time.

This only has to get near, so the rough curvature serves. Its points are drawn around the current
centre, which carries it over small hills.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hetevidence_gym.evidence import Floats
from hetevidence_gym.experiments.inference.hierarchy import Hierarchy, LogLikelihood
from hetevidence_gym.experiments.inference.sites import Gaussian, Sites, at_likeliest_sds, times

LONGEST_STEP = 0.5  # in prior SDs
_FEWEST_STEPS, _MOST_STEPS = 12, 60
_STILL_CLIMBING = 3.0  # the log likelihood gained in each of two steps running
_HELD_SD = 0.02  # as a share of the prior's


class Start(NamedTuple):
    """The `held` coefficients stay where they start until the others have come to suit them."""

    coefficients: Floats
    held: Sequence[int] = ()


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
    free: Hierarchy, log_likelihood: LogLikelihood, start: Start, noises: Iterator[Floats]
) -> tuple[Gaussian, Floats]:
    """The posterior so far, and each subject's centre."""
    is_held = np.isin(np.arange(len(start.coefficients)), start.held)
    hierarchy = replace(
        free,
        prior_mean=np.where(is_held, start.coefficients, free.prior_mean),
        prior_sd=free.prior_sd * np.where(is_held, _HELD_SD, 1),
    )
    centre = hierarchy.design @ start.coefficients
    log_sds = hierarchy.log_sd_mean + 0.7 * hierarchy.log_sd_spread  # a small SD grows slowly
    noise, move = np.zeros((2, *centre.shape))
    boldness, gained = np.ones(len(centre)), np.zeros(len(centre))
    for step in range(_MOST_STEPS):
        (values,), (gradient,), (information,) = log_likelihood((centre + noise)[None], True)
        if step == 0:
            curvature, before = information, values
        # Far from the peak the information is much too large, so a climb that goes on gets bolder.
        climbing = np.minimum(values - before, gained) > _STILL_CLIMBING
        boldness = np.where(climbing, 2.5 * boldness, np.maximum(boldness / 8, 1))
        gained, before = values - before, values
        curvature = 0.3 * curvature + 0.7 * information
        gradient = gradient + times(curvature, noise)
        # And it is too small for something rare that has not happened at all.
        damping = np.diag(np.abs(gradient.mean(axis=0)))
        sites = Sites(centre, gradient, curvature + damping)
        gaussian = at_likeliest_sds(hierarchy, sites, log_sds, steps=2 if step > 2 else 0)
        target = gaussian.point_means
        if boldness.max() > 1:
            bolder = Sites(centre, gradient, curvature / boldness[:, None, None] + damping)
            target = Gaussian(hierarchy, bolder, gaussian.log_sds).point_means
        move = np.clip(target - centre + 0.3 * move, -LONGEST_STEP, LONGEST_STEP)
        centre, log_sds = centre + move, gaussian.log_sds
        if step + 1 >= _FEWEST_STEPS and np.mean(gained) < _STILL_CLIMBING and boldness.max() < 4:
            break
        noise = -noise if step % 2 else times(gaussian.point_roots, next(noises)) / 2
    return Gaussian(free, sites, log_sds), centre
