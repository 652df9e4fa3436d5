"""A network whose state is changed at each step, before its policy reads it."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from hetevidence_gym.active.task import ActiveTask
from hetevidence_gym.blocks.task import BlockTask
from hetevidence_gym.checks import InputError, known_keys
from hetevidence_gym.evidence import Ints
from hetevidence_gym.normative.rules import actions_by
from hetevidence_gym.task import Task
from hetevidence_gym.tasks import AnyTask

Intervention = Callable[..., Any]


class Intervened:
    """`intervene` gets the states, a row a trial, and then whichever of these it names:

    - `step`: the samples that each trial has taken;
    - `evidence_log10`: their sum, unless the task is active;
    - `observation`: what the network has just seen;
    - `previous`: its states before that.
    """

    def __init__(self, agent: Any, task: AnyTask, intervene: Intervention) -> None:
        from hetevidence_gym.agents import Cell

        if not callable(intervene):
            raise InputError(f"intervene must be a function of the states, got {intervene!r}")
        self._agent, self._cell, self._intervene = agent, Cell(agent, noisy=True), intervene
        self._trial: Task | ActiveTask = task.trial if isinstance(task, BlockTask) else task
        offered = ["step", "observation", "previous"]
        if isinstance(self._trial, Task):
            offered.append("evidence_log10")
        _states, *others = inspect.signature(intervene).parameters.values()
        self._wanted = [
            each.name for each in others if each.name in offered or each.default is each.empty
        ]
        known_keys("argument of intervene", self._wanted, offered)
        self.rng = np.random.default_rng([0, 1])

    def __getattr__(self, name: str) -> Any:
        """Its spaces and its normalisation are the agent's."""
        return getattr(self._agent, name)

    def predict(
        self, observation: Any, state: Any, episode_start: Any, deterministic: bool, info: Any
    ) -> tuple[Ints, Any]:
        cell, step = self._cell, info["samples"]
        previous, evidence = state or (np.zeros((len(step), cell.state_size)), 0.0)
        previous = previous * ~episode_start[:, None]
        if isinstance(self._trial, Task):
            advanced = self._trial.source.advance(evidence, info["stimulus"], (step - 1).clip(0))
            evidence = advanced * (step > 0)
        known = {"step": step, "evidence_log10": evidence}
        known |= {"observation": observation, "previous": previous}
        states = cell.step(previous, observation)
        if (playing := info["playing"]).any():  # the other envs ignore this action, and restart
            own = states[playing]
            changed = self._intervene(own, **{name: known[name][playing] for name in self._wanted})
            if np.shape(changed) != own.shape or not np.isfinite(changed).all():
                raise InputError(
                    f"intervene must return finite states of the shape that it got, {own.shape}"
                )
            states[playing] = changed
        actions = actions_by(cell.probabilities(states), None if deterministic else self.rng)
        return actions, (states, evidence)
