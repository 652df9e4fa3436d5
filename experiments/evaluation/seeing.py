"""Showing an agent its observations as it saw them in training."""

import sys
import warnings
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from hetevidence_gym.checks import InputError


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
            warnings.warn(
                "the agent was trained behind VecNormalize and loaded without it, so if that "
                "changed its observations, this score is wrong. Load it with "
                "env=VecNormalize.load(path, env)",
                stacklevel=5,
            )
        return lambda observations: observations
    if is_array and not blank and np.allclose(opening, source.normalize_obs(0 * opening)):
        return lambda observations: observations
    return source.normalize_obs
