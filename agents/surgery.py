"""Changed copies of a trained agent. Each is an ordinary agent, so every analysis takes it."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, TypeVar

import torch
from numpy.typing import NDArray

from hetevidence_gym.agents.base import RecurrentAlgorithm
from hetevidence_gym.agents.stock import is_plain_cell
from hetevidence_gym.checks import InputError
from hetevidence_gym.protocol import AnyTask

Agent = TypeVar("Agent", bound=RecurrentAlgorithm)


def _require_plain(agent: Agent) -> None:
    if not is_plain_cell(agent.policy):
        raise InputError("this needs a GruPolicy with no features, hooks or pruning of your own")


def _copy(agent: Agent, **changes: Any) -> Agent:
    """With no env, and an optimizer that starts afresh."""
    stored = replace(agent.stored(), **{"optimizer_state": {}, "learning_curve": [], **changes})
    with torch.random.fork_rng(devices=[]):
        twin = type(agent)(
            type(agent.policy),
            None,
            preset=agent.preset,
            policy_kwargs=agent.policy_kwargs,
            device=agent.device,
            _init_setup_model=False,
            **asdict(agent.settings),
        )
        twin.observation_space, twin.action_space = stored.observation_space, stored.action_space
        twin._restore(stored)
    twin.seed = agent.seed
    return twin


def with_cue_built_in(agent: Agent, condition: str | AnyTask | Mapping[str, Any]) -> Agent:
    """A constant input is a bias."""
    if agent.cues is None:
        raise InputError("for_condition needs an agent that was trained on HetEvidenceCued-v0")
    if agent.observation_space != agent.cues.observation_space() or agent.stored().normalisation:
        raise InputError("for_condition needs an agent whose observations no wrapper changed")
    _require_plain(agent)
    task, cue = agent.cues.find(condition)
    weights, name = agent.policy.state_dict(), f"lstm_actor.{agent.policy.lstm_actor.kind}"
    inputs, bias = weights[f"{name}.weight_ih_l0"], weights[f"{name}.bias_ih_l0"]
    from_stimulus, from_cue = inputs.split([inputs.shape[1] - len(cue), len(cue)], dim=1)
    weights[f"{name}.bias_ih_l0"] = bias + from_cue @ inputs.new_tensor(cue)
    weights[f"{name}.weight_ih_l0"] = from_stimulus
    space = task.observation_space()
    return _copy(agent, task=task, observation_space=space, weights=weights)


@torch.no_grad()
def with_units_held(agent: Agent, units: Sequence[int], levels: NDArray[Any]) -> Agent:
    """The cell and both heads read these `levels` in place of the units' outputs."""
    _require_plain(agent)
    twin = _copy(agent)
    policy, held = twin.policy, list(units)
    extractor = policy.mlp_extractor
    layers: list[Any] = [
        next(iter(extractor.policy_net), policy.action_net),
        next(iter(extractor.value_net), policy.value_net),
    ]
    readers = [(each.weight, each.bias) for each in layers]
    readers.append(
        (policy.cell.get_parameter("weight_hh_l0"), policy.cell.get_parameter("bias_hh_l0"))
    )
    for weight, bias in readers:
        bias += weight[:, held] @ weight.new_tensor(levels)
        weight[:, held] = 0
    return twin
