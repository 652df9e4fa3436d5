"""A model with its values, as a decider."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from hetevidence_gym.checks import InputError, known_keys, real
from hetevidence_gym.experiments.observers.builtin import as_model
from hetevidence_gym.experiments.observers.likelihood import log_likelihoods
from hetevidence_gym.experiments.observers.model import Model
from hetevidence_gym.experiments.observers.parameter import Parameter
from hetevidence_gym.experiments.observers.parts import Context
from hetevidence_gym.experiments.observers.player import Player, TrialStates
from hetevidence_gym.experiments.observers.sequences import Sequences
from hetevidence_gym.experiments.trials.table import TrialTable, as_trials
from hetevidence_gym.task import Task, require_task


def checked_value(parameter: Parameter, value: object) -> float:
    """A value that a user gives. For a size that cannot be 0, such as a softness, 0 means tiny."""
    if parameter.logarithmic and value == 0:
        return parameter.low * (1e-3 if parameter.name.endswith("softness_log10") else 1)
    may_be_negative = parameter.signed or parameter.low < 0
    lowest = min(parameter.low, -parameter.high) if may_be_negative else 0
    return real(parameter.name, value, lowest, parameter.high)


class Observer:
    """A decider that `evaluate` plays, and that gives the likelihood of any trials.

    Args:
        model: A name in `MODELS`, or a `Model` of your own.
        late_step: The step at which a rise or a fall is complete. By default it is the last before
            the deadline, or 9.
        **values: The model's parameters. A flaw that is left out is absent.
    """

    def __init__(
        self,
        task: Task,
        model: str | Model = "constant",
        late_step: int | None = None,
        **values: float,
    ) -> None:
        require_task(task)
        late_step = usual_late_step(task) if late_step is None else late_step
        self.task, self.observation_space = task, task.source.observation_space()
        self.model = as_model(model).within(
            Context(task, late_step, task.deadline or 5 * late_step)
        )
        parameters = {each.name: each for each in self.model.every_parameter}
        known_keys(f"parameter of {self.model.name}", values, parameters)
        self.values = {}
        for name, each in parameters.items():
            if (value := values.get(name, each.absent)) is None:
                raise InputError(f"the {self.model.name} model needs a value for {name}")
            self.values[name] = checked_value(each, value)
        self._player = Player(self.model, {name: np.array([v]) for name, v in self.values.items()})
        self.rng = np.random.default_rng([0, 1])

    def predict(
        self,
        observation: ArrayLike,
        state: TrialStates | None = None,
        episode_start: ArrayLike | None = None,
        deterministic: bool = False,
    ) -> tuple[NDArray[np.intp], TrialStates]:
        """As a recurrent SB3 model does. Its randomness is its nature, so it cannot be greedy."""
        if deterministic:
            raise InputError("an Observer has no greedy actions; leave greedy off")
        observations = np.asarray(observation)
        stimulus = self.task.source.observed_stimulus(np.atleast_2d(observations))
        fresh = self._player.begin(np.zeros(len(stimulus), np.intp), self.rng)
        if state is None:
            states = fresh
        else:
            states = state[np.arange(len(stimulus))]
            self._player.see(states, stimulus, self.rng)
            if episode_start is not None:
                starting = np.atleast_1d(np.asarray(episode_start, bool))
                states[starting] = fresh[starting]
        return self._player.act(states, self.rng).reshape(observations.shape[:-1]), states

    def log_likelihood(self, trials: TrialTable) -> pd.Series:
        """Of each trial's length and choice, given its stimuli."""
        seen = Sequences.of(as_trials(trials, self.task))
        cell = np.zeros(len(seen.length), np.intp)
        total, _ = log_likelihoods(self.model, seen, self._player.values, cell)
        return pd.Series(total, getattr(trials, "index", None), name="log_likelihood")


def usual_late_step(task: Task) -> int:
    return 9 if task.deadline is None else max(task.deadline - 1, 0)
