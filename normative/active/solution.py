"""The optimum of an active task: its values, and a policy that plays it."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from hetevidence_gym.active.task import ActiveTask
from hetevidence_gym.checks import InputError
from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.normative.active import backup
from hetevidence_gym.normative.active.rules import ActiveRule
from hetevidence_gym.normative.active.states import States, StateSpace
from hetevidence_gym.normative.optimum import Optimum


def solved_layers(
    space: StateSpace,
    temperature: float,
    extra_cost: float = 0.0,
    as_layer: Callable[[States], Any] = lambda states: states,
) -> list[Floats]:
    """For each step, the value of each action in each state. `as_layer` may close more sources."""
    layers, later, extra = [], None, np.array([extra_cost])
    for step in reversed(range(space.task.deadline + 1)):
        parts = (
            backup.backed_up(space.task, as_layer(each), later, extra, temperature)
            for each in space.in_parts(step)
        )
        values, later = map(np.concatenate, zip(*parts, strict=True))
        layers.append(values[:, :, 0])
    return layers[::-1]


def values_at(layers: list[Floats], steps: Ints, index: Ints) -> Floats:
    values = np.empty((len(steps), layers[0].shape[1]))
    for step in np.flatnonzero(np.bincount(steps)):
        values[steps == step] = layers[step][index[steps == step]]
    return values


class ActiveSolution(Optimum):
    """Made by `solve`.

    In its methods, `counts` says how often each outcome was seen, along the last axis. That is
    the sum of a trial's observations so far. A source that is used up is worth minus infinity.
    """

    mean_seconds = None

    def __init__(self, task: ActiveTask, temperature: float = 0.0) -> None:
        self.task, self.temperature, self.space = task, temperature, StateSpace(task)
        self._layers = solved_layers(self.space, temperature)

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
        return float(self.values(np.zeros(len(self.task.source_of))))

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
        best = backup.state_values(flat, self.temperature).reshape(values.shape[:-1])
        return np.where(np.sum(counts, axis=-1) < self.task.given, values[..., 0], best)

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
        for source in np.argwhere(task.looks_in(given) > task.uses)[:1, -1]:
            raise InputError(task.used_too_often(source))
        if not task.can_happen(given).all():
            raise InputError("no hidden state could show all the stimuli in these counts")
        flat = given.reshape(-1, given.shape[-1])
        values = self.action_values_in(np.column_stack([flat.sum(axis=1), flat]))
        return values.reshape(*given.shape[:-1], task.actions.count)

    def action_values_in(self, states: Floats) -> Floats:
        return values_at(self._layers, *self.space.places_of(states))


class _OptimalRule(ActiveRule):
    def __init__(self, solution: ActiveSolution) -> None:
        super().__init__(solution.task)
        self._layers, self._temperature = solution._layers, solution.temperature

    def probabilities(self, states: States) -> Floats:
        values = self._layers[states.step][states.index]
        if self._temperature > 0:
            return softmax(values / self._temperature, axis=1)
        return self.greedy(states, values)
