"""A network as a decider: what it must be shown, and its state, to be kept or changed."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from hetevidence_gym.checks import InputError, known_keys, warn
from hetevidence_gym.evidence import Ints
from hetevidence_gym.experiments.core.steps import state_names
from hetevidence_gym.normative.optimum import actions_by
from hetevidence_gym.protocol import AnyTask

Intervention = Callable[..., Any]


def is_our_network(agent: Any) -> bool:
    """Without loading torch for an agent that has no use for it."""
    agents = sys.modules.get("hetevidence_gym.agents.a2c")
    return agents is not None and isinstance(agent, agents.RecurrentA2C)


def require_same_spaces(agent: Any, observations: gym.Space, actions: gym.Space) -> None:
    """Of an agent that states its own."""
    expected = getattr(agent, "observation_space", None)
    if isinstance(expected, gym.Space) and expected != observations:
        cues = getattr(agent, "cues", None)
        if cues is not None and expected == cues.observation_space():
            raise InputError(
                "this agent needs a cue: give agent.cues as the task, use "
                "evaluate_by_condition, or take "
                f"agent.for_condition(name) for one of {', '.join(cues.conditions)}"
            )
        raise InputError(
            f"the agent expects observations in {expected}, but this task gives {observations}. "
            "Use the kind of evidence it was trained on, and pass any wrappers as wrappers=[...]. "
            "If it was trained on HetEvidenceCued-v0, use evaluate_by_condition"
        )
    own = getattr(agent, "action_space", None)
    if isinstance(own, gym.Space) and own != actions:
        raise InputError(f"the agent's actions are {own}, but this task's are {actions}")


def normaliser_of(agent: Any, opening: Any) -> Callable[[Any], Any]:
    """The agent's `VecNormalize`, frozen, or else no change.

    `opening` is the first observation of some trials. It is a blank, unless a wrapper of the
    user's has normalised it already.
    """
    attached = getattr(agent, "get_vec_normalize_env", lambda: None)()
    source = attached or getattr(agent, "stored_normalisation", None)
    is_array = isinstance(opening, np.ndarray)
    blank = is_array and not opening.any()
    if source is None:
        # SB3 saves this with a model, but not the statistics.
        was_normalised = getattr(agent, "_last_original_obs", None) is not None
        off_policy = hasattr(agent, "replay_buffer")  # these keep it in any case
        if was_normalised and not off_policy and blank:
            warn(
                "the agent was trained behind VecNormalize and loaded without it, so if that "
                "changed its observations, this score is wrong. Load it with "
                "env=VecNormalize.load(path, env)"
            )
        return lambda observations: observations
    if is_array and not blank and np.allclose(opening, source.normalize_obs(0 * opening)):
        return lambda observations: observations
    return source.normalize_obs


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
