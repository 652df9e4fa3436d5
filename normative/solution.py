"""The optimum of a task: its values, its bounds and a policy that plays it."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq
from scipy.special import expit, logsumexp, softmax

from hetevidence_gym.actions import CHOOSE_A, CHOOSE_B, SAMPLE
from hetevidence_gym.checks import InputError, whole
from hetevidence_gym.evidence import LN10, Floats
from hetevidence_gym.normative.bellman import MAX_BACKUPS, Bellman, Stage, require_optimum
from hetevidence_gym.normative.grid import Grid
from hetevidence_gym.normative.optimum import TIE, Optimum
from hetevidence_gym.normative.prices import Prices
from hetevidence_gym.normative.rules import Rule, side_of, stop_then_choose
from hetevidence_gym.task import Task

_RESOLUTION_LOG10 = 0.00625
_FIRST_STEPS = 32  # of a task that never settles; later ones are solved when asked for


@dataclass(frozen=True)
class Bounds:
    """Row t is (lower, upper) after t samples: between them, sampling beats choosing.

    Where sampling never does, both are the point at which A and B pay the same. Before
    `min_samples` there is no choice to make, and both are NaN.
    """

    evidence_log10: Floats
    log10_odds: Floats
    belief: Floats


class Solution(Optimum):
    """Made by `solve`. In every method `evidence_log10` and `step` broadcast together.

    Attributes:
        rate: The most reward a second that a timed task can give; otherwise None. `values` and
            `action_values` then charge the time still to come at this rate, so a trial starts at 0.
    """

    def __init__(self, bellman: Bellman, steps: int = _FIRST_STEPS) -> None:
        self.task, self.temperature = bellman.task, bellman.temperature
        self.belief, self.prices = bellman.belief, bellman.prices
        self.rate = None if self.task.timing is None else self.prices.rate
        self._bellman = bellman
        self._stages, self._settled = bellman.stages(steps)

    @classmethod
    def of(cls, task: Task, temperature: float) -> Self:
        rate = 0.0 if task.timing is None else _best_rate(task)
        return cls(Bellman(Prices(task, rate), temperature, Grid(task, _RESOLUTION_LOG10)))

    @classmethod
    def require_solvable(cls, task: Task) -> None:
        require_optimum(task)
        if task.timing is not None:
            _best_rate(task)  # only solving shows whether any rate is positive

    def _facts(self) -> dict[str, object]:
        bounds = self.bounds(min(self.task.deadline or 10, 12)).evidence_log10.round(2) + 0.0
        return {
            "expected return": self.value,
            "reward a second": self.rate,
            "accuracy": self.accuracy,
            "mean samples": self.mean_samples,
            "choose B above, after 0, 1, … samples": "  ".join(map(str, bounds[:, 1])),
            "choose A below": "  ".join(map(str, bounds[:, 0])),
        }

    @cached_property
    def policy(self) -> Rule:
        return OptimalRule(self)

    @cached_property
    def value(self) -> float:
        """The optimal policy's expected return; at a temperature, with the entropy bonus in it."""
        return float(self.values(0.0, 0)) + self.prices.rate * (self.mean_seconds or 0.0)

    @property
    def mean_seconds(self) -> float | None:
        return None if self.rate is None else self.policy.behaviour.mean_seconds

    def regret_of(self, rule: Rule) -> float:
        """The return that `rule` gives up in a trial, with its time charged at the best rate."""
        exact = rule.behaviour
        net = exact.value - self.prices.rate * (exact.mean_seconds or 0.0)
        return max(0.0, float(self.values(0.0, 0)) - net)

    @property
    def accuracy(self) -> float:
        return self.policy.behaviour.accuracy

    @property
    def mean_samples(self) -> float:
        return self.policy.behaviour.mean_samples

    @property
    def decision_times(self) -> Floats:
        """P(the trial ends after t samples), from t = 0."""
        return self.policy.behaviour.decision_times

    @property
    def longest_trial(self) -> int:
        return max(int((1 - self.decision_times.cumsum() > 1e-9).sum()), super().longest_trial)

    @property
    def exact_scores(self) -> dict[str, float]:
        return {"accuracy": self.accuracy, "mean_samples": self.mean_samples}

    def action_values_in(self, states: Floats) -> Floats:
        return self.action_values(states[:, 1], states[:, 0].astype(np.intp))

    def values(self, evidence_log10: ArrayLike, step: ArrayLike) -> Floats:
        action_values = self.action_values(evidence_log10, step)
        if self.temperature == 0:
            return np.asarray(action_values.max(axis=-1))
        soft = self.temperature * logsumexp(action_values / self.temperature, axis=-1)
        return np.where(np.asarray(step) < self.task.min_samples, action_values[..., SAMPLE], soft)

    def action_values(self, evidence_log10: ArrayLike, step: ArrayLike) -> Floats:
        """The values of choosing A, choosing B and sampling, along a new last axis."""
        evidence, steps = np.broadcast_arrays(np.asarray(evidence_log10, float), np.asarray(step))
        if steps.dtype.kind not in "iu" or steps.min(initial=0) < 0:
            raise InputError("step must be a whole number of samples, 0 or more")
        shape, evidence, steps = steps.shape, evidence.ravel(), steps.ravel()
        p_b = self.belief.p_b(evidence, steps)
        values = np.empty((len(steps), 3))
        values[:, CHOOSE_A], values[:, CHOOSE_B] = self.prices.choices(p_b, steps)
        stop = self.prices.best_choice(p_b, steps + 1)  # if a sample would not change the choice
        all_alike = self._settled and self.task.deadline is None  # from the last stage on
        stages = np.minimum(steps, len(self._stages)) if all_alike else steps
        order = np.argsort(stages, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(stages[order])) + 1) if len(order) else []
        for rows in reversed(groups):
            at = int(stages[rows[0]])
            values[rows, SAMPLE] = self._sample_values(evidence[rows], stop[rows], at)
        early = steps < self.task.min_samples  # a choice then acts as a sample
        values[early] = values[early, SAMPLE, None]
        if self.rate:
            values -= self.prices.waiting(steps)[:, None]
        return values.reshape(*shape, 3)

    def bounds(self, steps: int | None = None) -> Bounds:
        """The bounds after 0 to `steps` samples: by default up to the deadline, or 20."""
        if steps is None:
            steps = 20 if self.task.deadline is None else self.task.deadline
        every = np.arange(whole("steps", steps, 0, MAX_BACKUPS) + 1)
        evidence = np.array([self._bound(int(step)) for step in every[::-1]])[::-1]
        odds = self.belief.log10_odds(evidence, every[:, None])
        evidence[: self.task.min_samples] = odds[: self.task.min_samples] = np.nan
        return Bounds(evidence, odds, expit(odds * LN10))

    def shrink(self, most_bytes: int) -> int:
        """Returns its size. One past `most_bytes` first drops what only `bounds` needs.

        Its values are then in single precision, and steps that are alike share theirs.
        """
        size = sum(2 * stage.premium.nbytes for stage in self._stages)
        if size <= most_bytes:
            return size
        _ = self.value  # cached while it is exact
        self._bellman.forget()
        size, before = 0, None
        for step, stage in enumerate(self._stages):
            if stage.expected is not None:
                expected = stage.expected.astype(np.float32)
                if before is None or not np.array_equal(expected, before):
                    before, size = expected, size + expected.nbytes
                self._stages[step] = Stage(stage.first, stage.premium[[0, -1]], before)  # type: ignore[arg-type]
        return size

    def _stage(self, step: int) -> Stage:
        if step >= len(self._stages) and not self._settled:
            later, _ = self._bellman.stages(step + max(step, self._bellman.horizon))
            # Keeping the earlier stages keeps answers the same whatever was asked before.
            self._stages += later[len(self._stages) :]
        return self._stages[min(step, len(self._stages) - 1)]

    def _sample_values(self, evidence: Floats, stop: Floats, step: int) -> Floats:
        stage = self._stage(step)
        # Far from the window no sample can reverse the choice, so its pay is a martingale.
        later_premium = self._stage(step + 1).premium
        width = len(stage.premium if stage.expected is None else stage.expected)
        for_b = evidence > (stage.first + width / 2) * self._bellman.grid.spacing
        expected = stop + np.where(for_b, later_premium[-1], later_premium[0])
        if stage.expected is not None:
            points = self._bellman.grid.points(stage.first, len(stage.expected))
            inside = (points[0] <= evidence) & (evidence <= points[-1])
            inside |= not self.task.source.is_sum  # so much has faded that the ends hold
            expected[inside] = np.interp(evidence[inside], points, stage.expected)
        return self._bellman.sample_value(expected, step)

    def _bound(self, step: int) -> tuple[float, float]:
        stage = self._stage(step)
        points = self._bellman.grid.points(stage.first, len(stage.premium))
        values = self.action_values(points, step)
        if self.temperature == 0:
            stop = values[:, :SAMPLE].max(axis=1)
        else:
            stop = self.temperature * logsumexp(values[:, :SAMPLE] / self.temperature, axis=1)
        gain = values[:, SAMPLE] - stop - TIE * self.task.stake
        inside = np.flatnonzero(gain > 0)
        if not len(inside):
            centre = self.belief.evidence_at(self.prices.even_log10_odds, step)
            return centre, centre

        def crossing(last_inside: int, outwards: int) -> float:
            outside = last_inside + outwards
            if not 0 <= outside < len(points):
                return outwards * np.inf
            share = gain[last_inside] / (gain[last_inside] - gain[outside])
            return float(points[last_inside] + share * (points[outside] - points[last_inside]))

        return crossing(inside[0], -1), crossing(inside[-1], 1)


class OptimalRule(Rule):
    def __init__(self, solution: Solution) -> None:
        super().__init__(solution.task)
        self._solution = solution
        self.settles_at = len(solution._stages) if solution._settled else None

    def probabilities(self, evidence_log10: ArrayLike, step: ArrayLike) -> Floats:
        values = self._solution.action_values(evidence_log10, step)
        if self._solution.temperature > 0:
            return self.task_allows(softmax(values / self._solution.temperature, axis=-1), step)
        return self.task_allows(greedy_chances(values / self.task.stake), step)


def greedy_chances(action_values: Floats) -> Floats:
    """From values in units of the stake. Choosing wins a tie with sampling."""
    for_a, for_b, for_sample = np.moveaxis(action_values, -1, 0)
    stops = for_sample <= np.maximum(for_a, for_b) + TIE
    return stop_then_choose(1.0 * stops, side_of(for_b - for_a))


def _best_rate(task: Task) -> float:
    """The price of time at which the best trial is worth 0."""
    require_optimum(task)
    grid = Grid(task)

    @cache
    def worth(rate: float) -> float:
        bellman = Bellman(Prices(task, rate), 0.0, grid)
        return float(Solution(bellman, 1).values(0.0, 0))

    # From above, since a solve is quick when time is dear.
    low = high = highest = task.payoffs.max() / task.seconds(task.min_samples, 0.5)
    while worth(high) > 0:
        low, high = high, 2 * high
    while worth(low) <= 0:
        low, high = low / 2, low
        if low < 1e-9 * highest or not low:
            raise InputError(
                "no policy earns a positive rate under this timing, so the best would be to waste "
                "time. Raise the reward, or lower the cost or the penalty"
            )
    return float(brentq(worth, low, high, xtol=1e-13 * low))
