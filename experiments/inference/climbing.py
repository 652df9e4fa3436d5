"""Up to the nearest peak of each subject's posterior, by quasi-Newton steps in a trust region.

All subjects climb at once, since one pass of the likelihood serves them all. A subject whose step
loses height takes it back, so none can run away.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hetevidence_gym.evidence import Floats
from hetevidence_gym.experiments.inference.hierarchy import Hierarchy, LogLikelihood
from hetevidence_gym.experiments.inference.sites import (
    Gaussian,
    Sites,
    by_subject,
    dot,
    outer,
    times,
)

LONGEST_STEP = 0.5  # in prior SDs
_REMEMBERED_STEPS = 4
_LEAST_CURVATURE_KEPT = 0.2  # along one step, as in Powell's damping
_FLATTEST = 0.01  # a curvature, where the prior's is about 1
_SHORTEST_LESSON = 1e-4  # a step that changes the log likelihood less than this shows only rounding
_SMALL_GAIN = 0.5  # in the mean subject's log density, over the steps that are remembered


def for_the_unseen(gradients: Floats) -> Floats:
    """Curvature to add. The information misses a rare thing that has not happened at all."""
    return np.diag(np.abs(gradients.mean(axis=0)))


class Position(NamedTuple):
    """Where each subject is, with its log likelihood there."""

    point: Floats
    value: Floats
    gradient: Floats
    information: Floats

    @classmethod
    def at(cls, points: Floats, log_likelihood: LogLikelihood) -> "Position":
        (value,), (gradient,), (information,) = log_likelihood(points[None], True)
        return cls(points, value, gradient, information + for_the_unseen(gradient))

    @property
    def sites(self) -> Sites:
        return Sites(self.point, self.gradient, self.information)


class _Step(NamedTuple):
    move: Floats
    fall_in_gradient: Floats
    gain: Floats


def climbed(
    hierarchy: Hierarchy,
    log_likelihood: LogLikelihood,
    points: Floats,
    log_sds: Floats,
    most_steps: int,
) -> Position:
    """The peaks above these `points`."""
    here, reach = Position.at(points, log_likelihood), np.full(len(points), LONGEST_STEP)
    steps: list[_Step] = []
    for count in range(most_steps):
        sites = Sites(here.point, here.gradient, _corrected(here.information, steps))
        expected = Gaussian(hierarchy, sites, log_sds)
        move = expected.point_means - here.point
        wanted = np.abs(move).max(axis=1) + 1e-12
        length = np.minimum(wanted, reach)
        move *= (length / wanted)[:, None]

        there = Position.at(here.point + move, log_likelihood)
        promised = _log_density(expected, there.point) - _log_density(expected, here.point)
        gain = promised + there.value - here.value - expected.sites.value_at(there.point)
        shorter = length / np.where(gain > 0, 1.5, 3)
        reach = np.where(gain > promised / 4, np.minimum(2 * reach, LONGEST_STEP), shorter)
        latest = _Step(move, here.gradient - there.gradient, np.maximum(gain, 0))
        steps = [*steps, latest][-_REMEMBERED_STEPS:]
        here = by_subject(gain > 0, there, here)

        gained = np.sum([each.gain for each in steps], axis=0)
        is_level = gained.mean() < _SMALL_GAIN and gained.max() < 8 * _SMALL_GAIN
        if is_level and count > _REMEMBERED_STEPS:
            break
    return here


def _log_density(gaussian: Gaussian, points: Floats) -> Floats:
    """Of each subject's point, up to a constant."""
    apart = points - gaussian.point_means
    return -dot(apart, times(gaussian.point_precisions, apart)) / 2


def _corrected(information: Floats, steps: Sequence[_Step]) -> Floats:
    """By BFGS. The information is much too large far from a peak, and it cannot see a wall."""
    curvature = information + _FLATTEST * np.eye(information.shape[1])
    for move, seen, _ in steps:
        assumed = times(curvature, move)
        taught = dot(move, assumed) > _SHORTEST_LESSON
        move, seen, assumed = move[taught], seen[taught], assumed[taught]
        along_assumed, along_seen = dot(move, assumed), dot(move, seen)
        most_lost = (1 - _LEAST_CURVATURE_KEPT) * along_assumed
        share = most_lost / np.maximum(along_assumed - along_seen, most_lost)
        believed = assumed + share[:, None] * (seen - assumed)
        curvature[taught] += outer(believed) / dot(move, believed)[:, None, None]
        curvature[taught] -= outer(assumed) / along_assumed[:, None, None]
    return curvature
