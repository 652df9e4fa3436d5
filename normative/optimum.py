"""What any kind's solver gives, and deciders that act on the ideal observer's state."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from hetevidence_gym.checks import InputError
from hetevidence_gym.describing import notebook_html
from hetevidence_gym.evidence import Floats, Ints

TIE = 1e-12  # sampling must gain this share of the stake; a tie goes to stopping


def actions_by(chances: Floats, rng: np.random.Generator | None) -> Ints:
    """One drawn from each row or, with no `rng`, the likeliest."""
    if rng is None:
        return np.asarray(chances.argmax(axis=1))
    sums = chances.cumsum(axis=1)
    return np.asarray((rng.random((len(sums), 1)) >= sums / sums[:, -1:]).sum(axis=1))


def evenly_among_best(values: Floats, tolerance: float) -> Floats:
    """Ties are split, so that the order of the choices and sources makes no difference."""
    best = values >= values.max(axis=1, keepdims=True) - tolerance
    return np.asarray(best / best.sum(axis=1, keepdims=True))


class Policy(ABC):
    """A decider that keeps the task's tracker, and so can be played like a recurrent SB3 model."""

    def __init__(self, task: Any) -> None:
        self.task, self._tracker = task, task.tracker()
        self.observation_space = task.observation_space()
        # Not a plain seed: an env with the same one would draw its targets from the same numbers.
        self.rng = np.random.default_rng([0, 1])

    @abstractmethod
    def chances_in(self, states: Floats) -> Floats:
        """Of each action, with a row for each of the tracker's states."""

    def predict(
        self,
        observation: ArrayLike,
        state: Floats | None = None,
        episode_start: ArrayLike | None = None,
        deterministic: bool = False,
    ) -> tuple[Ints, Floats]:
        """Returns the actions for one observation or a batch, and the `state` to pass back."""
        rows = np.atleast_2d(observation)
        if state is None:
            states = self._tracker.initial(rows)
        else:
            states = self._tracker.advance(state, rows)
            if len(begun := np.flatnonzero(episode_start is not None and episode_start)):
                states[begun] = self._tracker.initial(rows[begun])
        actions = actions_by(self.chances_in(states), None if deterministic else self.rng)
        return actions.reshape(np.shape(observation)[:-1]), states


class Optimum(ABC):
    """Made by `solve`. A subclass takes the task, and gives `action_values_in`."""

    rate: float | None = None  # the most reward a second, if the task has timing

    def __init__(self, task: Any) -> None:
        self.task = task

    @classmethod
    def of(cls, task: Any, temperature: float) -> Self:
        if temperature:
            raise InputError(
                f"a task of the kind {task.kind.name} is solved only at a temperature of 0"
            )
        return cls(task)

    @classmethod
    def require_solvable(cls, task: Any) -> None:
        """Refuse, without solving it, a task that is too large or has no optimum."""
        return

    @abstractmethod
    def action_values_in(self, states: Floats) -> Floats:
        """The best expected return of each action, to the trial's end. A row a tracker's state."""

    @cached_property
    def _first_values(self) -> Floats:
        blank = np.zeros((1, *self.task.observation_space().shape), np.float32)
        return self.action_values_in(self.task.tracker().initial(blank))[0]

    @cached_property
    def value(self) -> float:
        """The optimal policy's expected return a trial."""
        return float(self._first_values.max())

    @cached_property
    def policy(self) -> Policy:
        return Greedy(self)

    @property
    def longest_trial(self) -> int:
        """The samples that the policy takes about once in a billion trials."""
        return int(self.task.deadline or 0)

    @property
    def exact_scores(self) -> dict[str, float]:
        """The policy's `accuracy` and `mean_samples`, if they are known without playing it."""
        return {}

    def _facts(self) -> dict[str, object]:
        return {"expected return": self.value}

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.task.described()}>"

    def _repr_html_(self) -> str:
        return notebook_html("The optimum", {"task": self.task.described()} | self._facts())


class Greedy(Policy):
    """The best action that the env's mask allows."""

    def __init__(self, optimum: Optimum) -> None:
        super().__init__(optimum.task)
        self._optimum = optimum

    def chances_in(self, states: Floats) -> Floats:
        task = self.task
        values = self._optimum.action_values_in(states) / task.stake
        values[~self._tracker.open_actions(states)] = -np.inf
        choices, sources = np.split(values, [task.actions.first_source], axis=1)
        stops = (choices.max(axis=1) >= sources.max(axis=1) - TIE)[:, None]
        choices, sources = (evenly_among_best(each, TIE) for each in (choices, sources))
        return np.hstack([stops * choices, ~stops * sources])
