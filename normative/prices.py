"""What each action pays with time charged at some rate. That makes a timed task ordinary."""

from typing import Any

import numpy as np

from hetevidence_gym.actions import NO_CHOICE
from hetevidence_gym.evidence import Floats
from hetevidence_gym.task import Task


class Prices:
    """The wait that a trial has ahead whatever it chooses is kept apart, in `waiting`."""

    def __init__(self, task: Task, rate: float = 0.0) -> None:
        self.task, self.rate = task, rate
        self._payoffs = task.payoffs
        if rate:
            error = task.seconds(0, 1) - task.seconds(0, 0)
            self._payoffs = task.payoffs - rate * error * (1 - np.eye(3, 2))
        self.timeout = float(self._payoffs[NO_CHOICE, 0])
        if_a, if_b = self._payoffs[1] - self._payoffs[0]
        self.even_log10_odds = float(np.log10(-if_a / if_b))

    def choices(self, p_b: Any, step: Any) -> tuple[Floats, Floats]:
        """The expected pay for A, and for B, after `step` samples."""
        (a_if_a, a_if_b), (b_if_a, b_if_b) = self._payoffs[:2].tolist()
        lost = self.task.prize_lost_at(step)
        a_if_a, b_if_b = a_if_a - lost, b_if_b - lost
        return a_if_a + (a_if_b - a_if_a) * p_b, b_if_a + (b_if_b - b_if_a) * p_b

    def best_choice(self, p_b: Any, step: Any) -> Floats:
        return np.maximum(*self.choices(p_b, step))

    def sample(self, step: Any) -> Any:
        """Its cost, and the time that it adds to the trial."""
        task = self.task
        if not self.rate:
            return task.cost_at(step)
        return task.cost_at(step) + self.rate * (task.seconds(step + 1, 0) - task.seconds(step, 0))

    def waiting(self, step: Any) -> Any:
        task = self.task
        return self.rate * (task.seconds(step, 0) - task.seconds(step)) if self.rate else 0.0
