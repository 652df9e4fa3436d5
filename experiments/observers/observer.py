"""A model with its values, as a decider."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from hetevidence_gym.checks import InputError, known_keys, real, warn
from hetevidence_gym.experiments.core.kinds_of_trials import TrialTable, as_trials
from hetevidence_gym.experiments.observers.builtin import as_model
from hetevidence_gym.experiments.observers.model import Model
from hetevidence_gym.experiments.observers.parameter import CHANGE, Parameter
from hetevidence_gym.experiments.observers.parts import Context
from hetevidence_gym.experiments.observers.player import Player, TrialStates
from hetevidence_gym.experiments.observers.sequences import Sequences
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
            the deadline, or 9. A fit reads its own from the trials; `Fit.observer` has that one.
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
        late = usual_late_step(task) if late_step is None else late_step
        model = as_model(model).within(Context(task, late, task.deadline or 5 * late))
        parameters = {each.name: each for each in model.every_parameter}
        known_keys(f"parameter of {model.name}", values, parameters)
        checked = {}
        for name, each in parameters.items():
            if (value := values.get(name, each.absent)) is None:
                raise InputError(f"the {model.name} model needs a value for {name}")
            checked[name] = checked_value(each, value)
        moves = any(each.role == CHANGE and checked[name] for name, each in parameters.items())
        if moves and late_step is None and task.deadline is None:
            warn(
                "with no deadline and no late_step, the bound's change is complete at step "
                f"{late}. A fit's estimates are for its own late step: use Fit.observer, or give "
                "late_step"
            )
        self._become(model, checked)

    @classmethod
    def _as_fitted(cls, model: Model, values: Mapping[str, float]) -> "Observer":
        """`model` is within its fit's own context."""
        observer = cls.__new__(cls)
        observer._become(model, values)
        return observer

    def _become(self, model: Model, values: Mapping[str, float]) -> None:
        self.model, self.values, self.task = model, dict(values), model.stopping.context.task
        self.observation_space = self.task.source.observation_space()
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
        """Of each trial's length and choice, and any responses that it was fitted to."""
        # numba loads slowly
        from hetevidence_gym.experiments.observers.likelihood import log_likelihoods

        responses = {each.column: each.observed(trials) for each in self.model.responses}
        seen = Sequences.of(as_trials(trials, self.task), responses)
        cell = np.zeros(len(seen.length), np.intp)
        total = log_likelihoods(self.model, seen, self._player.values, cell)
        return pd.Series(total, getattr(trials, "index", None), name="log_likelihood")


def usual_late_step(task: Task) -> int:
    return 9 if task.deadline is None else max(task.deadline - 1, 0)
