"""Deciders for an active task that depend on the counts alone. Each has exact behaviour."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from hetevidence_gym.active.task import ActiveTask
from hetevidence_gym.checks import InputError
from hetevidence_gym.evidence import Floats
from hetevidence_gym.normative.active.states import States, StateSpace
from hetevidence_gym.normative.optimum import TIE, Policy, evenly_among_best


@dataclass(frozen=True)
class ActiveBehaviour:
    """A rule's exact averages.

    Attributes:
        accuracy: The chance of a choice than which none would have paid more.
        decision_times: The chance that the trial ends after t samples, from t = 0.
        choices: The chance of each choice, by name.
        looks: The mean number of samples from each source, by name.
    """

    value: float
    accuracy: float
    mean_samples: float
    decision_times: Floats
    choices: dict[str, float]
    looks: dict[str, float]


class ActiveRule(Policy):
    """Subclass this and write `probabilities` to get `predict` and `behaviour`."""

    def __init__(self, task: ActiveTask) -> None:
        if not isinstance(task, ActiveTask):
            raise InputError("this rule is for an ActiveTask, such as a design file can describe")
        super().__init__(task)
        self.space = StateSpace(task)

    @abstractmethod
    def probabilities(self, states: States) -> Floats:
        """(states, actions). `states` has the `step`, `beliefs`, `choice_values` and `is_open`."""

    def choose_or_look(self, states: States, stops: NDArray[np.bool_], merit: Floats) -> Floats:
        """The choice that pays most, if it `stops` or time is up; or the source of most `merit`."""
        tolerance = TIE * self.task.stake
        stops = (stops | self.task.times_out_at(states.step))[:, None]
        choices = evenly_among_best(states.choice_values, tolerance)
        sources = evenly_among_best(np.where(states.is_open, merit, -np.inf), tolerance)
        return np.hstack([stops * choices, ~stops * sources])

    def greedy(self, states: States, values: Floats) -> Floats:
        """By a value for each action. Choosing wins a tie with looking."""
        choices, sources = np.split(values, [self.task.actions.first_source], axis=1)
        best = sources.max(axis=1, where=states.is_open, initial=-np.inf)
        stops = choices.max(axis=1) >= best - TIE * self.task.stake
        return self.choose_or_look(states, stops, sources)

    def as_taken(self, states: States) -> Floats:
        """What `probabilities` come to, since the env draws a source for an action not open."""
        chances, choices = self.probabilities(states), self.task.actions.first_source
        if self.task.times_out_at(states.step):
            return chances
        is_open = np.pad(states.is_open, ((0, 0), (choices, 0)))
        kept = chances * (is_open | (np.arange(is_open.shape[1]) < choices))
        kept *= states.step >= self.task.given
        moved = (chances - kept).sum(axis=1, keepdims=True)
        return np.asarray(kept + moved * is_open / is_open.sum(axis=1, keepdims=True))

    @cached_property
    def behaviour(self) -> ActiveBehaviour:
        task, actions = self.task, self.task.actions
        mass, value, accuracy = np.ones(1), 0.0, 0.0
        ends, chosen = np.zeros(task.deadline + 1), np.zeros(len(actions.choices))
        looks = np.zeros(len(actions.sources))
        for step in range(task.deadline + 1):
            later = np.zeros(self.space.size(min(step + 1, task.deadline)))
            for states in self.space.in_parts(step, np.flatnonzero(mass)):
                flows = mass[states.index, None] * self.as_taken(states)
                choosing, looking = np.split(flows, [actions.first_source], axis=1)
                value += float((choosing * states.choice_values).sum())
                accuracy += float((choosing * (states.beliefs @ task.pays_most)).sum())
                chosen += choosing.sum(axis=0)
                ends[step] += choosing.sum()
                if states.transitions is None:
                    value += task.timeout_pay * float(looking.sum())
                    ends[step] += looking.sum()
                else:
                    looks += looking.sum(axis=0)
                    value -= float(looking.sum(axis=0) @ task.costs[step])
                    later += looking.ravel() @ states.transitions
            mass = later
        return ActiveBehaviour(
            value,
            accuracy,
            float(looks.sum()),
            ends,
            dict(zip(actions.choices, chosen.tolist(), strict=True)),
            dict(zip(actions.sources, looks.tolist(), strict=True)),
        )

    def chances_in(self, states: Floats) -> Floats:
        steps, index = self.space.places_of(states)
        chances = np.empty((len(states), self.task.actions.count))
        for step in np.unique(steps).tolist():
            distinct, which = np.unique(index[steps == step], return_inverse=True)
            chances[steps == step] = self.as_taken(self.space.states(step, distinct))[which]
        return chances
