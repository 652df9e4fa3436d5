"""The optimum of cued conditions, which is each condition's own."""

from functools import cached_property
from typing import Any, Self

import numpy as np

from hetevidence_gym.arrays import each_by_its_own
from hetevidence_gym.checks import InputError
from hetevidence_gym.cues import Cues
from hetevidence_gym.evidence import Floats
from hetevidence_gym.normative.optimum import Optimum, Policy
from hetevidence_gym.normative.solving import solve


class CuedSolution(Optimum):
    """Made by `solve`. It knows the condition, even if the cue is empty.

    Attributes:
        conditions: Each one's solution, by name.
    """

    def __init__(self, task: Cues, temperature: float = 0.0) -> None:
        super().__init__(task)
        self.conditions = {name: solve(t, temperature) for name, t in task.by_condition().items()}

    @classmethod
    def of(cls, task: Cues, temperature: float) -> Self:
        return cls(task, temperature)

    @classmethod
    def require_solvable(cls, task: Cues) -> None:
        for each in task.by_condition().values():
            each.kind.part("solver").require_solvable(each)

    def _each(self, ask: Any, states: Floats) -> Floats:
        solutions = list(self.conditions.values())
        return each_by_its_own(np.intp(states[:, -1]), solutions, ask, states[:, :-1])

    def action_values_in(self, states: Floats) -> Floats:
        return self._each(lambda solution, own: solution.action_values_in(own), states)

    @cached_property
    def value(self) -> float:
        """The mean over the conditions."""
        return float(np.mean([each.value for each in self.conditions.values()]))

    @property
    def longest_trial(self) -> int:
        return max(each.longest_trial for each in self.conditions.values())

    @cached_property
    def policy(self) -> Policy:
        if self.task.uncued and len(self.conditions) > 1:
            raise InputError("with no cue, no policy can play each condition's optimum")
        return _EachConditionsPolicy(self)


class _EachConditionsPolicy(Policy):
    def __init__(self, solution: CuedSolution) -> None:
        super().__init__(solution.task)
        self._solution = solution

    def chances_in(self, states: Floats) -> Floats:
        return self._solution._each(lambda solution, own: solution.policy.chances_in(own), states)
