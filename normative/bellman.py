"""The Bellman equation in elapsed time.

    V(e, t) = max{ pay for A,  pay for B,  -cost(t) + E[V(e', t + 1) | e, t] }

At a temperature T > 0 the max becomes T x logsumexp(. / T), which is the optimum when each step
also earns T x the entropy of its action.

V is held as the better choice's pay, known everywhere, plus a premium for being free to sample,
held on a window of the grid. One backup serves backward induction and the stationary case.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from hetevidence_gym.checks import InputError
from hetevidence_gym.evidence import Floats
from hetevidence_gym.normative.belief import Belief
from hetevidence_gym.normative.grid import Grid
from hetevidence_gym.task import Task

MAX_BACKUPS = 20_000
MAX_STORED_POINTS = 50_000_000
# Sampling must gain this share of the stake; a tie goes to stopping.
TIE = 1e-12
_SETTLED = 1e-13
# Beyond these odds a soft policy's premium is taken to be flat.
_SOFT_WINDOW_LOG10_ODDS = 7.0


class ConvergenceError(InputError):
    """The answer needs more steps than the stated limit."""


def require_optimum(task: Task, temperature: float = 0.0) -> None:
    # A soft policy earns entropy from blank samples too, so only a timeout stops it.
    ends = task.deadline is not None and (temperature == 0 or task.at_deadline == "timeout")
    if not ends and task.urgency == 0 and np.atleast_1d(task.cost)[-1] == 0:
        raise InputError(
            "cost is 0 for ever and nothing ends the trial, so there is no optimum: "
            "give a positive cost or urgency, or a deadline"
        )


@dataclass(frozen=True)
class Stage:
    """One step's solution on grid points `first` onwards. Outside them the premium is flat."""

    first: int
    premium: Floats
    # E[V at the next step]; None when a sample cannot change the choice.
    expected: Floats | None = None

    def premium_on(self, first: int, count: int) -> Floats:
        start = first - self.first
        return self.premium.take(np.arange(start, start + count), mode="clip")


STOP = Stage(0, np.zeros(1))


class Bellman:
    def __init__(self, task: Task, temperature: float, grid: Grid) -> None:
        self.task, self.temperature = task, temperature
        self.grid, self.belief = grid, Belief(task)
        self._window_frame = lru_cache(1)(self._frame)
        self._point_at = lru_cache(2)(self._point_of)

    def _point_of(self, log10_odds: float, step: int) -> float:
        return self.belief.evidence_at(log10_odds, step) / self.grid.spacing

    def _frame(
        self, step: int, first: int, count: int, margin: int
    ) -> tuple[Floats, Floats, Floats]:
        """The posterior and the better choice's pay on a window, and that pay a step later."""
        wide = self.grid.points(first - margin, count + 2 * margin)
        posterior = self.belief.posterior(wide[margin : margin + count], step)
        now, later = posterior[1::2].sum(axis=0), self.belief.p_b(wide, step + 1)
        pay = self.task.payoff
        return posterior, pay(np.maximum(now, 1 - now)), pay(np.maximum(later, 1 - later))

    def backup(self, later: Stage, step: int) -> Stage:
        """The stage at `step`, from the stage at `step + 1`."""
        task, strength = self.task, float(self.task.strength_at(step))
        margin = self.grid.longest_move(strength)
        first, count = self._window(later, step, margin)
        posterior, stop, stop_later = self._window_frame(step, first, count, margin)
        values = stop_later + later.premium_on(first - margin, len(stop_later))
        expected = (posterior * self.grid.expect(values, strength)).sum(axis=0)
        gain = self.sample_value(expected, step) - stop
        if step < task.min_samples:
            return Stage(first, gain, expected)
        if self.temperature == 0:
            return Stage(first, np.where(gain > TIE * task.stake, gain, 0.0), expected)
        worse_choice = task.reward - task.penalty - 2 * stop
        rivals = np.logaddexp(gain / self.temperature, worse_choice / self.temperature)
        return Stage(first, self.temperature * np.logaddexp(0.0, rivals), expected)

    def sample_value(self, expected: Floats, step: int) -> Floats:
        if self.task.times_out_at(step):
            return np.full_like(expected, self.task.payoff(0.0))
        return expected - self.task.cost_at(step)

    def _window(self, later: Stage, step: int, margin: int) -> tuple[int, int]:
        """Points from which one sample can reach a premium or reverse the better choice."""
        odds = {-_SOFT_WINDOW_LOG10_ODDS, _SOFT_WINDOW_LOG10_ODDS} if self.temperature else {0.0}
        ends = [self._point_at(each, step + 1) for each in odds]
        if self.temperature == 0 and len(worthwhile := later.premium.nonzero()[0]):
            ends += [later.first + worthwhile[0], later.first + worthwhile[-1]]
        first = math.floor(min(ends)) - margin - 1
        return first, math.ceil(max(ends)) + margin + 2 - first

    def stages(self, steps: int) -> tuple[list[Stage], bool]:
        """The stages for at least steps 0 to `steps`, and whether the last one holds for ever."""
        task = self.task
        if task.deadline is not None and self.temperature == 0:
            return self._induct(STOP, task.deadline), True
        if task.deadline is not None and task.at_deadline == "timeout":
            return self._induct(self.backup(STOP, task.deadline), task.deadline), True
        listed = max(np.size(task.cost), np.size(task.strength))
        settled = max(listed - 1, task.deadline or 0, task.min_samples)
        require_optimum(task, self.temperature)
        if task.urgency == 0 and (self.belief.ignores_time or task.deadline is not None):
            return self._induct(self._fixed_point(settled), settled), True
        last = max(steps, settled)
        return self._induct(self._from_receding_horizon(last), last), False

    def _induct(self, final: Stage, last_step: int) -> list[Stage]:
        stages, stored = [final], 0
        for step in reversed(range(last_step)):
            stages.append(self.backup(stages[-1], step))
            stored += len(stages[-1].premium)
            if stored > MAX_STORED_POINTS:
                raise InputError(
                    f"the solution needs more than {MAX_STORED_POINTS:,} grid points; "
                    "shorten the deadline or raise the cost"
                )
        return stages[::-1]

    def _fixed_point(self, step: int) -> Stage:
        stage = STOP
        for _ in range(MAX_BACKUPS):
            previous, stage = stage, self.backup(stage, step)
            if self._distance(stage, previous) < _SETTLED * self.task.stake:
                return stage
        raise self._not_converged()

    def _from_receding_horizon(self, step: int) -> Stage:
        """Force a stop ever further off, until that no longer matters at `step`."""
        previous, horizon = None, 16
        while horizon <= MAX_BACKUPS / 2:
            stage = STOP
            for later in reversed(range(step, step + horizon)):
                stage = self.backup(stage, later)
            # The error falls geometrically, so doubling the horizon about squares it.
            limit = math.sqrt(_SETTLED) / 10 * self.task.stake
            if previous is not None and self._distance(stage, previous) < limit:
                return stage
            previous, horizon = stage, horizon * 2
        raise self._not_converged()

    @staticmethod
    def _distance(stage: Stage, other: Stage) -> float:
        return float(
            np.abs(stage.premium - other.premium_on(stage.first, len(stage.premium))).max()
        )

    @staticmethod
    def _not_converged() -> ConvergenceError:
        return ConvergenceError(
            f"the solver did not converge in {MAX_BACKUPS:,} steps: the cost is too small for "
            "evidence this weak. Raise it, or give a deadline"
        )
