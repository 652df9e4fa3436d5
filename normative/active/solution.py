"""The optimum of an active task: its values, and a policy that plays it."""

from collections.abc import Callable
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from hetevidence_gym.active.task import ActiveTask
from hetevidence_gym.checks import InputError
from hetevidence_gym.evidence import Floats
from hetevidence_gym.normative.active import backup
from hetevidence_gym.normative.active.rules import ActiveRule
from hetevidence_gym.normative.active.states import States, StateSpace
from hetevidence_gym.normative.optimum import Optimum


def solved_layers(
    space: StateSpace, temperature: float, costs_at: Callable[[int], Floats]
) -> list[Floats]:
    """For each step, the value of each action in each state."""
    layers, later = [], None
    for step in reversed(range(space.task.deadline + 1)):
        costs = costs_at(step)[:, None]
        parts = [
            backup.action_values(space.task, each.choice_values, each.transitions, later, costs)
            for each in space.in_parts(step)
        ]
        values = np.concatenate(parts)
        later = backup.state_values(values, temperature)
        layers.append(values[:, :, 0])
    return layers[::-1]


class ActiveSolution(Optimum):
    """Made by `solve`.

    In its methods, `counts` says how often each outcome was seen, along the last axis. That is
    the sum of a trial's observations so far.
    """

    mean_seconds = None

    def __init__(self, task: ActiveTask, temperature: float = 0.0) -> None:
        self.task, self.temperature, self.space = task, temperature, StateSpace(task)
        self._layers = solved_layers(self.space, temperature, lambda _: task.costs)

    @classmethod
    def of(cls, task: ActiveTask, temperature: float) -> Self:
        return cls(task, temperature)

    @classmethod
    def require_solvable(cls, task: ActiveTask) -> None:
        StateSpace(task)

    def _facts(self) -> dict[str, object]:
        return {
            "expected return": self.value,
            "accuracy": self.accuracy,
            "mean samples": self.policy.behaviour.looks,
            "choices": self.policy.behaviour.choices,
        }

    @cached_property
    def policy(self) -> ActiveRule:
        return _OptimalRule(self)

    @cached_property
    def value(self) -> float:
        """The optimal policy's expected return; at a temperature, with the entropy bonus in it."""
        return float(backup.state_values(self._layers[0], self.temperature)[0])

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
    def exact_scores(self) -> dict[str, float]:
        return {"accuracy": self.accuracy, "mean_samples": self.mean_samples}

    def regret_of(self, rule: ActiveRule) -> float:
        """The return that `rule` gives up in a trial."""
        return max(0.0, self.value - rule.behaviour.value)

    def values(self, counts: ArrayLike) -> Floats:
        values = self.action_values(counts)
        flat = values.reshape(-1, values.shape[-1])
        return backup.state_values(flat, self.temperature).reshape(values.shape[:-1])

    def action_values(self, counts: ArrayLike) -> Floats:
        """The value of each action, in place of the last axis."""
        given, task = np.asarray(counts, float), self.task
        if given.shape[-1:] != task.source_of.shape or (given != np.abs(given).round()).any():
            raise InputError(
                f"counts must hold {len(task.source_of)} whole numbers along its last axis, one "
                "for each stimulus of each source"
            )
        if given.sum(axis=-1).max(initial=0) > task.deadline:
            raise InputError(f"counts sum to more than the deadline, {task.deadline}")
        if not task.can_happen(given).all():
            raise InputError("no hidden state could show all the stimuli in these counts")
        flat = given.reshape(-1, given.shape[-1])
        values = self.action_values_in(np.column_stack([flat.sum(axis=1), flat]))
        return values.reshape(*given.shape[:-1], task.actions.count)

    def action_values_in(self, states: Floats) -> Floats:
        steps, index = self.space.places_of(states)
        values = np.empty((len(steps), self.task.actions.count))
        for step in np.flatnonzero(np.bincount(steps)):
            values[steps == step] = self._layers[step][index[steps == step]]
        return values


class _OptimalRule(ActiveRule):
    def __init__(self, solution: ActiveSolution) -> None:
        super().__init__(solution.task)
        self._layers, self._temperature = solution._layers, solution.temperature

    def probabilities(self, states: States) -> Floats:
        values = self._layers[states.step][states.index]
        if self._temperature > 0:
            return softmax(values / self._temperature, axis=1)
        return self.greedy(states, values)
