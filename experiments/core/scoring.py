"""Regret: the mean over trials of the summed gaps V*(s) - Q*(s, a) of the actions taken.

If the samples come from the task, its expectation is the optimal return minus the achieved one. It
needs no targets, and has far less variance than an average of rewards. In a timed task, time is
charged at the best rate, so the rate achieved is the best less regret a second.
"""

from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from typing import Any, overload

import numpy as np
import pandas as pd

from hetevidence_gym.actions import NO_CHOICE
from hetevidence_gym.active.task import ActiveTask
from hetevidence_gym.blocks.task import BlockTask
from hetevidence_gym.evidence import Floats
from hetevidence_gym.experiments.core.kinds_of_trials import ActiveTrials, Trials
from hetevidence_gym.experiments.core.trials import BaseTrials
from hetevidence_gym.normative import (
    ActiveSolution,
    Belief,
    BlockSolution,
    Optimum,
    Solution,
    solve,
)
from hetevidence_gym.protocol import AnyTask, require_any_task
from hetevidence_gym.task import Task

TIMED = ("rate", "rate_se", "optimal_rate", "mean_seconds")  # the parts of a Score that need timing
_remembered = lru_cache(maxsize=32)(solve)
_remembered_large = lru_cache(maxsize=2)(solve)  # one can take hundreds of megabytes
CAUSES = "wrong source", "stopping too soon", "stopping too late", "wrong choice"
WRAPPERS_ASSUMED = (
    "regret is against the optimum of the plain task, so it assumes that the wrappers neither "
    "hide evidence nor add any, and leave the payoffs alone"
)
_STANDARD_ERRORS = 4.5


@overload
def solution_of(task: Task) -> Solution: ...
@overload
def solution_of(task: ActiveTask) -> ActiveSolution: ...
@overload
def solution_of(task: BlockTask) -> BlockSolution: ...
@overload
def solution_of(task: AnyTask) -> Optimum: ...
def solution_of(task: AnyTask) -> Any:
    require_any_task(task)
    return (_remembered if task.kind.name == "plain" else _remembered_large)(task)


def _action_values_in(states: Floats, task: AnyTask) -> Floats:
    """Trials meet the same few states again and again, so each is asked about once."""
    number = np.zeros(len(states), np.intp)
    for column in states.T:
        own, distinct = pd.factorize(column)
        number, _ = pd.factorize(number * len(distinct) + own)
    example = np.empty(number.max(initial=-1) + 1, np.intp)
    example[number] = np.arange(len(number))
    return solution_of(task).action_values_in(states[example])[number]


def values_at_start(trials: BaseTrials) -> Floats:
    return _action_values_in(trials.first_states, trials.task).max(axis=1)


def action_values(trials: BaseTrials) -> Floats:
    """At each of `trials.decisions`. If the stop was imposed, only the side can lose."""
    values = _action_values_in(trials.states, trials.task)
    imposed, first_source = trials.imposed[trials.decisions.trial], trials.task.actions.first_source
    values[imposed, first_source:] = values[imposed, :first_source].max(axis=1, keepdims=True)
    return values


def action_gaps(trials: BaseTrials) -> Floats:
    """What each of `trials.decisions` lost."""
    values = action_values(trials)
    best = reduce(np.maximum, values.T)  # quicker than a maximum along so short an axis
    return np.asarray(best - values[np.arange(len(values)), trials.decisions.action])


def trial_regrets(trials: BaseTrials) -> Floats:
    regrets = np.empty(len(trials))
    for rows, part in trials.parts:
        lost = [np.bincount(c.decisions.trial, action_gaps(c), len(c)) for c in part.chunks()]
        regrets[rows] = np.concatenate(lost)
    return regrets


def expected_seconds(trials: Trials) -> Floats:
    """Like regret, this goes by the chance of an error given the evidence, not by the target."""
    p_b = Belief(trials.task).p_b(trials.final_evidence_log10, trials.samples)
    p_error = np.where(trials.choice == NO_CHOICE, 1, np.abs(trials.choice - p_b))
    return np.asarray(trials.task.seconds(trials.samples, p_error), float)


@dataclass(frozen=True)
class Score:
    """`accuracy` counts a trial with no choice as wrong, and is None if no target is known.

    The rates and `mean_seconds` are None unless the task has timing and every stop was free.
    """

    trial_count: int
    optimal_value: float
    regret: float
    regret_se: float | None
    accuracy: float | None
    mean_samples: float
    timeouts: int
    unfinished: int
    rate: float | None = field(default=None, kw_only=True)
    rate_se: float | None = field(default=None, kw_only=True)
    optimal_rate: float | None = field(default=None, kw_only=True)
    mean_seconds: float | None = field(default=None, kw_only=True)

    def _facts(self) -> dict[str, object]:
        error = "" if self.regret_se is None else f" ± {self.regret_se:.5f}"
        return {
            "trials": f"{self.trial_count:,}",
            "regret a trial": f"{self.regret:.5f}{error}",
            "the optimum's return": self.optimal_value,
            "reward a second": self.rate,
            "the best reward a second": self.optimal_rate,
            "accuracy": self.accuracy,
            "mean samples": self.mean_samples,
            "timeouts": self.timeouts or None,
            "unfinished trials": self.unfinished or None,
        }


class Tally:
    """Scores trials a chunk at a time."""

    def __init__(self) -> None:
        self._by_task = Counter[AnyTask]()
        self._worth_of_head_starts = 0.0
        self._regrets: list[Floats] = []
        self._by_episode: list[Floats] = []  # each one's regret, and its number of trials
        self._timed: list[Floats] = []  # each trial's seconds, and what they could earn
        self.trials = self.episodes = self.unfinished = 0
        self._correct = self._with_target = self._samples = self._timeouts = 0

    def add(self, trials: BaseTrials, regrets: Floats) -> "Tally":
        for rows, part in trials.parts:
            self._add(part, regrets[rows])
        return self

    def _add(self, trials: Any, regrets: Floats) -> None:
        self._regrets.append(regrets)
        self._by_episode.append(np.array([np.bincount(trials.episode, w) for w in (regrets, None)]))
        if (rate := solution_of(trials.task).rate) is not None and not trials.imposed.any():
            self._timed.append(np.outer((1.0, rate), expected_seconds(trials)))
        self.trials += len(trials)
        self.episodes += self._by_episode[-1].shape[1]
        self._by_task[trials.task] += len(trials)
        if trials.head_start.any():
            values = solution_of(trials.task).values
            self._worth_of_head_starts += float((values(trials.head_start, 0) - values(0, 0)).sum())
        self.unfinished += int(trials.unfinished.sum())
        self._correct += int(trials.correct.sum())
        known = trials.target != NO_CHOICE
        self._with_target += int(known.sum())
        self._samples += int(trials.samples.sum())
        self._timeouts += int(trials.timed_out.sum())

    def score(self) -> Score:
        regrets = np.concatenate(self._regrets)
        best = sum(n / self.trials * solution_of(t).value for t, n in self._by_task.items())
        return Score(
            trial_count=self.trials,
            optimal_value=best + self._worth_of_head_starts / self.trials,
            regret=float(regrets.mean()),
            regret_se=self._error_of(regrets.mean()),
            accuracy=self._correct / self._with_target if self._with_target else None,
            mean_samples=self._samples / self.trials,
            timeouts=self._timeouts,
            unfinished=self.unfinished,
            **self._rates(regrets),
        )

    def _error_of(self, mean: float) -> float | None:
        """Across episodes, since the trials of a block are not independent."""
        totals, counts = np.hstack(self._by_episode)
        if len(totals) < 2:
            return None
        return float((totals - mean * counts).std(ddof=1) * len(totals) ** 0.5 / self.trials)

    def _rates(self, regrets: Floats) -> dict[str, float | None]:
        if len(self._timed) < len(self._regrets):
            return {}
        seconds, possible = np.hstack(self._timed)
        rate = float((possible - regrets).sum() / seconds.sum())
        spread = np.linalg.norm(possible - regrets - rate * seconds) / seconds.sum()
        return {
            "rate": rate,
            "rate_se": float(spread) if self.trials > 1 else None,
            "optimal_rate": float(possible.sum() / seconds.sum()),
            "mean_seconds": float(seconds.mean()),
        }


def regret_by_trial_and_cause(trials: ActiveTrials) -> pd.DataFrame:
    """Stopping is judged by the best choice against the best source, whichever was then taken."""
    parts = []
    for chunk in trials.chunks():
        values, decisions = action_values(chunk), chunk.decisions
        first_source = chunk.task.actions.first_source
        taken = values[np.arange(len(values)), decisions.action]
        choosing, looking = (
            values[:, :first_source].max(axis=1),
            values[:, first_source:].max(axis=1),
        )
        looked = decisions.action >= first_source
        lost = (
            np.where(looked, looking - taken, 0),
            np.where(looked, 0, np.maximum(looking - choosing, 0)),
            np.where(looked, np.maximum(choosing - looking, 0), 0),
            np.where(looked, 0, choosing - taken),
        )
        parts.append(np.column_stack([np.bincount(decisions.trial, e, len(chunk)) for e in lost]))
    return pd.DataFrame(np.concatenate(parts), columns=CAUSES)


@dataclass
class ReturnCheck:
    """Whatever the policy, a trial's return plus its regret averages to the optimal value.

    In a timed task, that is after its time is charged at the best rate.
    """

    task: AnyTask
    count: int = 0
    earned: float = 0.0
    _surplus: float = 0.0
    _squares: float = 0.0

    def add(self, trials: BaseTrials, regrets: Floats) -> "ReturnCheck":
        # Leaving out only the trials that lack a return would select among them.
        if np.isnan(returns := trials.returns).any():
            return self
        surplus = returns + regrets
        for rows, part in trials.parts:
            surplus[rows] -= values_at_start(part)
            if (rate := solution_of(part.task).rate) is not None:
                surplus[rows] -= rate * part.task.seconds(part.samples, ~part.correct)
        self.count += len(trials)
        self.earned += returns.sum()
        self._surplus += surplus.sum()
        self._squares += float(surplus @ surplus)
        return self

    def disagreement(self) -> str | None:
        if not self.count:
            return None
        surplus, earned = self._surplus / self.count, self.earned / self.count
        error = np.sqrt(max(self._squares / self.count - surplus**2, 0) / self.count)
        # Errors are rare, so a small sample may have none and no spread.
        if abs(surplus) <= _STANDARD_ERRORS * (error + self.task.stake / self.count):
            return None
        return (
            f"the trials earned {earned:.4f} on average, but under this task their actions should "
            f"earn {earned - surplus:.4f} ± {error:.4f}. The evidence that the decider had is not "
            "the task's, so regret is not its shortfall in return"
        )
