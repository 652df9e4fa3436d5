"""Regret: the mean over trials of the summed gaps V*(s) - Q*(s, a) of the actions taken.

If the samples come from the task, its expectation is the optimal return minus the achieved one. It
needs no targets, and has far less variance than an average of rewards.
"""

from collections import Counter
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from hetevidence_gym.dynamics import NO_CHOICE
from hetevidence_gym.evidence import Floats
from hetevidence_gym.experiments.trials.table import Trials
from hetevidence_gym.normative import Solution, solve
from hetevidence_gym.task import SAMPLE, Task, require_task

_remembered = lru_cache(maxsize=32)(solve)


def solution_of(task: Task) -> Solution:
    require_task(task)
    return _remembered(task)


def action_gaps(trials: Trials) -> Floats:
    """What each of `trials.decisions` lost. If the stop was imposed, only the side can lose."""
    decisions = trials.decisions
    values = solution_of(trials.task).action_values(decisions.evidence_log10, decisions.step)
    imposed = trials.imposed[decisions.trial]
    values[imposed, SAMPLE] = values[imposed, :SAMPLE].max(axis=1)
    best = np.maximum(np.maximum(values[:, 0], values[:, 1]), values[:, 2])
    return np.asarray(best - values[np.arange(len(values)), decisions.action])


def trial_regrets(trials: Trials) -> Floats:
    return np.concatenate(
        [np.bincount(b.decisions.trial, action_gaps(b), len(b)) for b in trials.blocks()],
        dtype=float,
    )


@dataclass(frozen=True)
class Score:
    """`accuracy` counts a trial with no choice as wrong, and is None if no target is known."""

    trial_count: int
    optimal_value: float
    regret: float
    regret_se: float | None
    accuracy: float | None
    mean_samples: float
    timeouts: int
    unfinished: int


class Tally:
    """Scores trials block by block."""

    def __init__(self) -> None:
        self._by_task = Counter[Task]()
        self._regrets: list[Floats] = []
        self.trials = self.unfinished = 0
        self._correct = self._with_target = self._samples = self._timeouts = 0

    def add(self, trials: Trials, regrets: Floats) -> "Tally":
        self._regrets.append(regrets)
        self.trials += len(trials)
        self._by_task[trials.task] += len(trials)
        self.unfinished += int(trials.unfinished.sum())
        self._correct += int(trials.correct.sum())
        known = trials.target != NO_CHOICE
        self._with_target += int(known.sum())
        self._samples += int(trials.samples.sum())
        self._timeouts += int(trials.timed_out.sum())
        return self

    def score(self) -> Score:
        regrets = np.concatenate(self._regrets)
        return Score(
            trial_count=self.trials,
            optimal_value=sum(
                n / self.trials * solution_of(t).value for t, n in self._by_task.items()
            ),
            regret=float(regrets.mean()),
            regret_se=float(regrets.std(ddof=1) / self.trials**0.5) if self.trials > 1 else None,
            accuracy=self._correct / self._with_target if self._with_target else None,
            mean_samples=self._samples / self.trials,
            timeouts=self._timeouts,
            unfinished=self.unfinished,
        )
