"""A network played by its cell, so that its state can be kept, or changed before it is read."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from hetevidence_gym.checks import InputError, known_keys
from hetevidence_gym.evidence import Ints
from hetevidence_gym.experiments.evaluation.steps import state_names
from hetevidence_gym.normative.optimum import actions_by
from hetevidence_gym.protocol import AnyTask

Intervention = Callable[..., Any]


class Intervened:
    """`intervene` gets the states, a row a trial, and then whichever of these it names:

    - `step`: the samples that each trial has taken;
    - `observation`: what the network has just seen;
    - `previous`: its states before that;
    - what the ideal observer knows, under the step table's names, such as `evidence_log10`.
    """

    def __init__(self, agent: Any, task: AnyTask, intervene: Intervention | None) -> None:
        from hetevidence_gym.agents import Cell

        if intervene is not None and not callable(intervene):
            raise InputError(f"intervene must be a function of the states, got {intervene!r}")
        self._agent, self._cell, self._intervene = agent, Cell(agent, noisy=True), intervene
        self._tracker, blank = task.tracker(), np.zeros(task.observation_space().shape, np.float32)
        known = self._tracker.known(self._tracker.initial(blank))
        offered = ["step", "observation", "previous", *known]
        _states, *others = inspect.signature(intervene or len).parameters.values()
        self._wanted = [
            each.name for each in others if each.name in offered or each.default is each.empty
        ]
        known_keys("argument of intervene", self._wanted, offered)
        self._wants_beliefs = bool(known.keys() & set(self._wanted))
        self.rng = np.random.default_rng([0, 1])

    def __getattr__(self, name: str) -> Any:
        """Its spaces and its normalisation are the agent's."""
        return getattr(self._agent, name)

    def predict(
        self,
        observation: Any,
        state: Any,
        episode_start: Any,
        deterministic: bool,
        playing: Any,
        unwrapped: Any,
    ) -> tuple[Ints, Any]:
        """`unwrapped` is what the task itself shows, before any wrapper."""
        cell, begun = self._cell, episode_start[:, None]
        previous, tracked = (
            np.zeros((len(begun), cell.state_size)),
            self._tracker.initial(unwrapped),
        )
        if state is not None:
            previous = state[0] * ~begun
            tracked = np.where(begun, tracked, self._tracker.advance(state[1], unwrapped))
        known = self._tracker.known(tracked) if self._wants_beliefs else {}
        known |= {
            "step": tracked[:, 0].astype(np.intp),
            "observation": observation,
            "previous": previous,
        }
        output, states = cell.step_with_output(previous, observation)
        if self._intervene and playing.any():  # the other envs ignore this action, and restart
            own = states[playing]
            changed = self._intervene(own, **{name: known[name][playing] for name in self._wanted})
            if np.shape(changed) != own.shape or not np.isfinite(changed).all():
                raise InputError(
                    f"intervene must return finite states of the shape that it got, {own.shape}"
                )
            states[playing], output = changed, states
        self._latest = cell.probabilities(output), output, states
        return actions_by(self._latest[0], None if deterministic else self.rng), (states, tracked)

    def inside(self) -> tuple[Any, Any, list[str]]:
        """At the latest step: each action's chance and the value; the states; and their names."""
        cell, (chances, output, states) = self._cell, self._latest
        values = cell.values(output) * getattr(self._agent, "reward_scale", 1.0)
        outputs = np.column_stack([chances, values + getattr(self._agent, "reward_offset", 0.0)])
        kept = np.hstack([output[:, : cell.units], states[:, cell.units :]])
        return outputs, kept, state_names(cell.state_size, cell.units)
