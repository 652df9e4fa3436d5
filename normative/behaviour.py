"""What a rule does, found by pushing probability forward instead of by simulation."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hetevidence_gym.evidence import Floats
from hetevidence_gym.normative.belief import Belief
from hetevidence_gym.normative.bellman import MAX_BACKUPS, ConvergenceError
from hetevidence_gym.normative.grid import Grid
from hetevidence_gym.task import SAMPLE, Task

_NEGLIGIBLE_MASS = 1e-13
_POINTS_PER_SPLIT_CELL = 1024
Probabilities = Callable[[Floats, int], Floats]


@dataclass(frozen=True)
class Behaviour:
    """Arrays are indexed by the number of samples taken."""

    value: float  # expected return
    accuracy: float
    mean_samples: float
    timeout_rate: float
    p_b_given_a: float  # Wald's alpha
    p_a_given_b: float  # Wald's beta
    decision_times: Floats  # P(the trial ends after this many samples)
    correct_times: Floats  # P(it ends there with the right choice)
    # Summed evidence for the chosen side on correct trials, from where A and B are equally likely.
    # NaN where there are none.
    evidence_mean_log10: Floats
    evidence_sd_log10: Floats


def exact_behaviour(task: Task, probabilities: Probabilities) -> Behaviour:
    grid, belief = Grid(task), Belief(task)
    mass, first = task.hidden_priors[:, None], 0  # [hidden state, grid point]
    smooth = False  # a density, as opposed to mass on exact points
    paid = timeouts = 0.0
    choices = np.zeros((2, 2))  # [target, choice]
    ended, moments = [], []
    for step in range(MAX_BACKUPS):
        points = grid.points(first, mass.shape[1])
        if smooth:
            chances = _cell_averages(probabilities, points, step, grid.spacing)
        else:
            chances = probabilities(points, step)
        by_target = mass.reshape(-1, 2, len(points)).sum(axis=0)
        now = by_target @ chances[:, :SAMPLE]
        choices += now
        correct = by_target * chances[:, :SAMPLE].T
        for_choice = np.outer((-1, 1), points - belief.evidence_at(0.0, step))
        moments.append([(correct * for_choice**power).sum() for power in range(3)])
        mass = mass * chances[:, SAMPLE]
        remaining = mass.sum()
        if task.times_out_at(step):
            timeouts, remaining = remaining, 0.0
        ended.append(now.sum() + timeouts)
        if remaining < _NEGLIGIBLE_MASS:
            break
        paid += remaining * task.cost_at(step)
        strength = float(task.strength_at(step))
        occupied = np.flatnonzero(mass.max(axis=0) > 1e-8 * _NEGLIGIBLE_MASS)
        mass = grid.spread(mass[:, occupied[0] : occupied[-1] + 1], strength)
        first += occupied[0] - grid.longest_move(strength)
        smooth |= grid.continuous and strength > 0
    else:
        raise ConvergenceError(f"this rule can still be sampling after {MAX_BACKUPS:,} steps")

    correct_times, total, total_of_squares = np.array(moments).T
    present = np.where(correct_times > _NEGLIGIBLE_MASS, correct_times, np.nan)
    mean = total / present
    return Behaviour(
        value=float(task.payoff(choices.trace()) - paid),
        accuracy=float(choices.trace()),
        mean_samples=float(np.arange(len(ended)) @ np.array(ended)),
        timeout_rate=float(timeouts),
        p_b_given_a=float(choices[0, 1] / (1 - task.prior_b)),
        p_a_given_b=float(choices[1, 0] / task.prior_b),
        decision_times=np.array(ended),
        correct_times=correct_times,
        evidence_mean_log10=mean,
        evidence_sd_log10=np.sqrt(np.maximum(total_of_squares / present - mean**2, 0.0)),
    )


def _cell_averages(probabilities: Probabilities, points: Floats, step: int, width: float) -> Floats:
    """A hard bound cuts through a cell, so the cell's mass is shared between the two sides."""
    chances = probabilities(points, step)
    edges = probabilities(np.append(points - width / 2, points[-1] + width / 2), step)
    split = np.flatnonzero(np.abs(np.diff(edges, axis=0)).max(axis=1) > 0.1)
    if len(split):
        offsets = ((np.arange(_POINTS_PER_SPLIT_CELL) + 0.5) / _POINTS_PER_SPLIT_CELL - 0.5) * width
        inside = probabilities(np.add.outer(points[split], offsets).ravel(), step)
        chances[split] = inside.reshape(len(split), -1, 3).mean(axis=1)
    return chances
