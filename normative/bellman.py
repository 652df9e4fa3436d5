"""The Bellman equation in elapsed time.

    V(e, t) = max{ pay for A,  pay for B,  -cost(t) + E[V(e', t + 1) | e, t] }

At a temperature T > 0 the max becomes T x logsumexp(. / T), which is the optimum when each step
also earns T x the entropy of its action.

V is held as the better choice's pay, known everywhere, plus a premium for being free to sample,
held on a window of the grid. One backup serves backward induction and the stationary case.
"""

import math
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from hetevidence_gym.checks import InputError
from hetevidence_gym.evidence import Floats
from hetevidence_gym.normative.belief import Belief
from hetevidence_gym.normative.grid import Grid
from hetevidence_gym.normative.optimum import TIE
from hetevidence_gym.normative.prices import Prices
from hetevidence_gym.task import Task

MAX_BACKUPS = 20_000
MAX_STORED_POINTS = 50_000_000
_SETTLED, _SETTLED_OFF_LATTICE = 1e-13, 1e-8
# Beyond these odds a soft policy's premium is taken to be flat.
_SOFT_WINDOW_LOG10_ODDS = 7.0
_CERTAIN_LOG10 = 100.0
_ENDS = [0, -1]


class ConvergenceError(InputError):
    """The answer needs more steps than the stated limit."""


def require_optimum(task: Task, temperature: float = 0.0) -> None:
    # A soft policy earns entropy from blank samples too, so only a timeout stops it.
    ends = task.deadline is not None and (temperature == 0 or task.at_deadline == "timeout")
    takes_time = task.timing is not None and task.seconds(1) > 0
    if not (ends or takes_time) and task.urgency == 0 and np.atleast_1d(task.cost)[-1] == 0:
        raise InputError(
            "cost is 0 for ever and nothing ends the trial, so there is no optimum: "
            "give a positive cost or urgency, a deadline, or a timing in which samples take time"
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
    def __init__(self, prices: Prices, temperature: float, grid: Grid) -> None:
        self.task, self.prices, self.temperature = prices.task, prices, temperature
        self.grid, self.belief = grid, Belief(prices.task)
        self.horizon = 32  # how far ahead a task that never settles was last found to look
        self._window_frame = lru_cache(1)(self._frame)
        self._point_at = lru_cache(2)(self._point_of)

    def forget(self) -> None:
        """Free the arrays that are kept from one backup for the next."""
        for cached in (self._window_frame, self.grid._kernel, self.grid._spectrum):
            cached.cache_clear()

    def _point_of(self, log10_odds: float, step: int) -> float:
        return self.belief.evidence_at(log10_odds, step) / self.grid.spacing

    def _frame(
        self, step: int, first: int, count: int, margin: int
    ) -> tuple[Floats, tuple[Floats, Floats], Floats]:
        """On a window: the next sample's mixture, each choice's pay, and the best a step on."""
        wide = self.grid.points(first - margin, count + 2 * margin)
        p_b, mixture = self.belief.foresee(wide[margin : margin + count], step)
        later = self.prices.best_choice(self.belief.p_b(wide, step + 1), step + 1)
        return mixture, self.prices.choices(p_b, step), later

    def backup(self, later: Stage, step: int) -> Stage:
        """The stage at `step`, from the stage at `step + 1`."""
        task = self.task
        margin = self.grid.longest_move(float(task.strength_at(step)))
        first, count = self._window(later, step, margin)
        mixture, (for_a, for_b), stop_later = self._window_frame(step, first, count, margin)

        values = stop_later + later.premium_on(first - margin, len(stop_later))
        expected = (mixture * self.grid.expect(values, first, step)).sum(axis=0)
        stop = np.maximum(for_a, for_b)
        if task.source.is_sum:
            # The ends stand for all that lies beyond them, where no sample reverses the choice and
            # its pay is a martingale. A sum that no trial can reach need not obey that by itself.
            expected[_ENDS] = stop[_ENDS] + later.premium[_ENDS]
            if task.shrinks:
                ends = self.grid.points(first, count)[_ENDS]
                same_choice = self.prices.best_choice(self.belief.p_b(ends, step), step + 1)
                expected[_ENDS] = same_choice + later.premium[_ENDS]
        gain = self.sample_value(expected, step) - stop
        if step < task.min_samples:
            return Stage(first, gain, expected)
        if self.temperature == 0:
            return Stage(first, np.where(gain > TIE * task.stake, gain, 0.0), expected)
        rivals = np.logaddexp(gain / self.temperature, -np.abs(for_a - for_b) / self.temperature)
        return Stage(first, self.temperature * np.logaddexp(0.0, rivals), expected)

    def sample_value(self, expected: Floats, step: int) -> Floats:
        if self.task.times_out_at(step):
            return np.full_like(expected, self.prices.timeout)
        return expected - self.prices.sample(step)

    def _window(self, later: Stage, step: int, margin: int) -> tuple[int, int]:
        """Points from which one sample can reach a premium or reverse the better choice."""
        even, widest = self.prices.even_log10_odds, _SOFT_WINDOW_LOG10_ODDS
        # What a forced sample takes from a shrinking prize depends on the odds, however long.
        is_wide = self.temperature or (self.task.shrinks and step < self.task.min_samples)
        odds = {even - widest, even + widest} if is_wide else {even}
        ends = [self._point_at(each, step + 1) for each in odds]
        if not self.task.source.is_sum:
            ends += self._carried_range
        elif self.temperature == 0:
            far_away = later.premium[0]  # not 0 while samples are forced, or if they save time
            rounding = TIE * (self.task.stake + abs(far_away))
            if len(raised := np.flatnonzero(later.premium - far_away > rounding)):
                ends += [later.first + raised[0], later.first + raised[-1]]
        first = math.floor(min(ends)) - margin - 1
        return first, math.ceil(max(ends)) + margin + 2 - first

    @cached_property
    def _carried_range(self) -> list[float]:
        """Evidence that fades stays within reach of these points, so the window holds it all."""
        task, steps = self.task, np.arange(np.size(self.task.strength) + 1)
        steps = steps[task.shows_at(steps)]
        extremes = np.outer((-_CERTAIN_LOG10, _CERTAIN_LOG10), steps > 0)
        carried = task.source.carried(extremes, steps) / self.grid.spacing
        reach = self.grid.longest_move(float(np.max(task.strength)))
        return [carried.min(initial=0) - reach, carried.max(initial=0) + reach]

    def stages(self, steps: int) -> tuple[list[Stage], bool]:
        """The stages for at least steps 0 to `steps`, and whether the last one holds for ever."""
        task = self.task
        if task.deadline is not None and self.temperature == 0:
            return self._induct(STOP, task.deadline), True
        if task.deadline is not None and task.at_deadline == "timeout":
            return self._induct(self.backup(STOP, task.deadline), task.deadline), True
        listed = max(np.size(task.cost), np.size(task.strength), np.asarray(task.reward).size)
        settled = max(listed - 1, task.deadline or 0, task.min_samples, not task.source.is_sum)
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
        stage, by_policy = STOP, self.temperature == 0 and self.grid.is_banded(step)
        for _ in range(MAX_BACKUPS):
            previous, stage = stage, self.backup(stage, step)
            if self._distance(stage, previous) < _SETTLED * self.task.stake:
                return stage
            if by_policy:
                stage = self._if_held_for_ever(stage, previous, step)
        raise self._not_converged()

    def _if_held_for_ever(self, stage: Stage, later: Stage, step: int) -> Stage:
        """Howard's policy iteration: the premium of always sampling where `stage` does."""
        count, on = len(stage.premium), stage.premium.nonzero()[0]
        moves = self.grid.transitions(stage.first, count, step)[on]
        one_step = stage.premium[on] - moves @ later.premium_on(stage.first, count)
        premium = np.zeros(count)
        premium[on] = spsolve(sparse.eye_array(len(on), format="csr") - moves[:, on], one_step)
        return Stage(stage.first, premium)

    def _from_receding_horizon(self, step: int) -> Stage:
        """Force a stop ever further off, until that no longer matters at `step`."""
        # The error falls geometrically, so doubling the horizon about squares it.
        limit = math.sqrt(_SETTLED if self.grid.exact else _SETTLED_OFF_LATTICE) / 10
        previous, horizon = None, self.horizon // 2
        while horizon <= MAX_BACKUPS / 2:
            stage = STOP
            for later in reversed(range(step, step + horizon)):
                stage = self.backup(stage, later)
            if previous is not None and self._distance(stage, previous) < limit * self.task.stake:
                self.horizon = horizon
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
