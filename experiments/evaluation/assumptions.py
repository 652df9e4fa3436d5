"""Regret assumes that the decider met the task as described. These say so, and check it."""

from dataclasses import dataclass

import numpy as np

from hetevidence_gym.evidence import Floats
from hetevidence_gym.experiments.evaluation.scoring import solution_of, values_at_start
from hetevidence_gym.experiments.trials.base import BaseTrials
from hetevidence_gym.protocol import AnyTask

WRAPPERS_ASSUMED = (
    "regret is against the optimum of the plain task, so it assumes that the wrappers neither "
    "hide evidence nor add any, and leave the payoffs alone"
)
_STANDARD_ERRORS = 4.5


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
