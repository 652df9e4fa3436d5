"""What a rule does, found by pushing probability forward instead of by simulation."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from hetevidence_gym.actions import SAMPLE
from hetevidence_gym.evidence import Floats
from hetevidence_gym.normative.belief import Belief
from hetevidence_gym.normative.bellman import MAX_BACKUPS, ConvergenceError
from hetevidence_gym.normative.grid import Grid
from hetevidence_gym.task import Task

_NEGLIGIBLE_MASS, _NEGLIGIBLE_OFF_LATTICE = 1e-13, 1e-10
_MOST_SETTLED_STEPS = 200_000
_SAMPLING = slice(SAMPLE, 6, 3)  # of `_Flow.advance`'s numbers
_POINTS_PER_SPLIT_CELL = 256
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
    # Summed evidence for the chosen side on correct trials, from where A and B pay the same.
    # NaN where there are none.
    evidence_mean_log10: Floats
    evidence_sd_log10: Floats
    mean_seconds: float | None = None  # of a trial, if the task has timing

    @property
    def rate(self) -> float | None:
        """Reward a second, if the task has timing."""
        return None if self.mean_seconds is None else self.value / self.mean_seconds


class _Flow:
    """The mass of the trials that are still running, on the grid points from `first` on."""

    def __init__(self, task: Task, probabilities: Probabilities) -> None:
        self.task, self.grid, self.belief = task, Grid(task), Belief(task)
        self._probabilities = probabilities
        self.mass, self.first = np.ones(1), 0
        self._smooth = False  # a density, as opposed to mass on exact points

    def _readers(self, step: int) -> tuple[Floats, Floats]:
        """Rows that give `advance`'s numbers from the mass, and the next sample's mixture."""
        points = self.grid.points(self.first, len(self.mass))
        if self._smooth:
            chances = _cell_averages(self._probabilities, points, step, self.grid.spacing)
        else:
            chances = self._probabilities(points, step)
        p_b, mixture = self.belief.foresee(points, step)
        if_a, if_b = (1 - p_b) * chances.T, p_b * chances.T
        lead = points - self.belief.evidence_at(self.task.even_log10_odds, step)
        moments = (if_b[1] - if_a[0]) * lead, (if_b[1] + if_a[0]) * lead**2
        return np.vstack([if_a, if_b, *moments]), mixture

    def advance(self, step: int) -> Floats:
        """The mass on each action under A, then B; and two moments of correct trials' evidence."""
        readers, mixture = self._readers(step)
        numbers, mass = readers @ self.mass, self.mass * readers[_SAMPLING].sum(axis=0)
        if len(occupied := np.flatnonzero(mass > 1e-8 * _NEGLIGIBLE_MASS)):
            kept = slice(occupied[0], occupied[-1] + 1)
            shares = mass[kept] * mixture[:, kept]
            self.mass, self.first = self.grid.spread(shares, self.first + kept.start, step)
            self._smooth |= bool(self.grid.continuous and self.task.strength_at(step) > 0)
        return np.asarray(numbers)

    def the_rest(self, step: int) -> list[Floats] | None:
        """`advance` to the end, when all steps are alike. None if the mass is still spreading."""
        margin = self.grid.longest_move(float(self.task.strength_at(step)))
        self.mass, self.first = np.pad(self.mass, margin), self.first - margin
        readers, _ = self._readers(step)
        sampling = readers[_SAMPLING].sum(axis=0)
        if sampling[:margin].any() or sampling[-margin:].any():
            return None
        moves = self.grid.transitions(self.first, len(self.mass), step)
        moves = (moves.T * sampling).tocsr()
        rows: list[Floats] = []
        while self.mass.sum() > _NEGLIGIBLE_MASS:
            if len(rows) > _MOST_SETTLED_STEPS:
                raise _endless(_MOST_SETTLED_STEPS)
            rows.append(readers @ self.mass)
            self.mass = moves @ self.mass
        return rows


def _endless(steps: int) -> ConvergenceError:
    return ConvergenceError(
        f"this rule can still be sampling after {steps:,} steps. Raise the cost, or give a deadline"
    )


def _by_step(task: Task, probabilities: Probabilities, settles_at: int | None) -> Floats:
    flow = _Flow(task, probabilities)
    rows: list[Floats] = []
    negligible = _NEGLIGIBLE_MASS if flow.grid.exact else _NEGLIGIBLE_OFF_LATTICE
    alike_from = MAX_BACKUPS
    if settles_at is not None and task.deadline is None and flow.belief.ignores_time:
        alike_from = max(settles_at, np.size(task.strength), task.min_samples, 1)
    for step in range(MAX_BACKUPS):
        worth_trying = step >= alike_from and step % 32 == 0 and flow.grid.is_banded(step)
        if worth_trying and (rest := flow.the_rest(step)) is not None:
            return np.array(rows + rest)
        rows.append(flow.advance(step))
        if rows[-1][_SAMPLING].sum() < negligible or task.times_out_at(step):
            return np.array(rows)
    raise _endless(MAX_BACKUPS)


def exact_behaviour(
    task: Task, probabilities: Probabilities, settles_at: int | None = None
) -> Behaviour:
    rows = _by_step(task, probabilities, settles_at)
    steps, actions = np.arange(len(rows)), rows[:, :6].reshape(-1, 2, 3)  # [step, target, action]
    times_out = task.times_out_at(steps)
    paid = (actions[..., SAMPLE].sum(axis=1) * ~times_out) @ task.cost_at(steps)
    actions[..., SAMPLE] *= times_out[:, None]
    choices, times = actions.sum(axis=0), actions.sum(axis=(1, 2))
    correct_times, (total, total_of_squares) = actions[:, 0, 0] + actions[:, 1, 1], rows[:, 6:].T
    paid += (correct_times * task.prize_lost_at(steps)).sum()
    present = np.where(correct_times > _NEGLIGIBLE_MASS, correct_times, np.nan)
    mean = total / present
    accuracy = float(choices.trace())
    given_target = choices / np.maximum(choices.sum(axis=1, keepdims=True), 1e-300)
    return Behaviour(
        value=float((choices * task.payoffs.T).sum() - paid),
        accuracy=accuracy,
        mean_samples=float(steps @ times),
        timeout_rate=float(choices[:, SAMPLE].sum()),
        p_b_given_a=float(given_target[0, 1]),
        p_a_given_b=float(given_target[1, 0]),
        mean_seconds=None
        if task.timing is None
        else float(task.seconds(steps, 1 - accuracy) @ times),
        decision_times=times,
        correct_times=correct_times,
        evidence_mean_log10=mean,
        evidence_sd_log10=np.sqrt(np.maximum(total_of_squares / present - mean**2, 0.0)),
    )


def _cell_averages(probabilities: Probabilities, points: Floats, step: int, width: float) -> Floats:
    """A hard bound cuts through a cell, so the cell's mass is shared between the two sides."""
    both = probabilities(
        np.concatenate([points, points - width / 2, points[-1:] + width / 2]), step
    )
    chances, edges = both[: len(points)], both[len(points) :]
    split = np.flatnonzero(np.abs(np.diff(edges, axis=0)).max(axis=1) > 0.1)
    if len(split):
        offsets = ((np.arange(_POINTS_PER_SPLIT_CELL) + 0.5) / _POINTS_PER_SPLIT_CELL - 0.5) * width
        inside = probabilities(np.add.outer(points[split], offsets).ravel(), step)
        chances[split] = inside.reshape(len(split), -1, 3).mean(axis=1)
    return chances
