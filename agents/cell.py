"""A trained network's recurrent cell and heads, on NumPy arrays."""

from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy

from hetevidence_gym.agents.policy import GruPolicy
from hetevidence_gym.agents.threads import one_torch_thread
from hetevidence_gym.checks import InputError

Array = NDArray[Any]


class Cell:
    """Of a `RecurrentA2C` or a `RecurrentPPO`. A state is a row: h and then, for an LSTM, c.

    A trial starts from zeros, and its first observation is the blank.

    Args:
        noisy: Whether a step adds the agent's test noise.

    Attributes:
        module: torch's own `GRU`, `LSTM` or `RNN`.
    """

    def __init__(self, agent: Any, noisy: bool = False) -> None:
        self._policy: Any = getattr(agent, "policy", None)
        if not isinstance(self._policy, RecurrentActorCriticPolicy):
            raise InputError(f"agent must be a RecurrentA2C or a RecurrentPPO, got {agent!r}")
        self._is_ours, self._noisy = isinstance(self._policy, GruPolicy), noisy
        self.module = module = agent.policy.cell if self._is_ours else agent.policy.lstm_actor
        if module.num_layers > 1:
            raise InputError("this needs a cell of one layer")
        self.units: int = module.hidden_size
        self.state_size = self.units * (2 if self.module.mode == "LSTM" else 1)
        agent.policy.set_training_mode(False)

    def _tensor(self, values: Array) -> torch.Tensor:
        return torch.tensor(np.asarray(values, np.float32), device=self._policy.device)

    def step(self, states: Array, observations: Array) -> Array:
        """The states after one more observation each."""
        return self.step_with_output(states, observations)[1]

    @torch.no_grad()
    @one_torch_thread()
    def step_with_output(self, states: Array, observations: Array) -> tuple[Array, Array]:
        """What the heads read, which is h unless a hook changes it, and the states."""
        policy, before = self._policy, self._tensor(states)
        if self._is_ours:
            with nullcontext() if self._noisy else policy.without_noise():
                output, after = policy.recur(policy.features(self._tensor(observations)), before)
        else:
            features = policy.extract_features(self._tensor(observations))
            features = features[0] if isinstance(features, tuple) else features  # the actor's
            pair = tuple(each.contiguous() for each in before[None].chunk(2, dim=-1))
            outputs, pair = self.module(features[None], pair)
            output, after = outputs[0], torch.cat(pair, dim=-1)[0]
        return output.cpu().numpy(), after.cpu().numpy()

    @torch.no_grad()
    @one_torch_thread()
    def probabilities(self, states: Array) -> Array:
        """Of each action."""
        policy, hidden = self._policy, self._tensor(states[:, : self.units])
        if self._is_ours:
            logits = policy.logits(hidden)
        else:
            logits = policy.action_net(policy.mlp_extractor.forward_actor(hidden))
        return logits.cpu().double().softmax(dim=1).numpy()

    @torch.no_grad()
    @one_torch_thread()
    def values(self, states: Array) -> Array:
        """The critic's, in its own unit. NaN if it does not read this cell."""
        policy, hidden = self._policy, self._tensor(states[:, : self.units])
        if self._is_ours:
            return policy.values(hidden)[:, 0].cpu().numpy()
        if not policy.shared_lstm:
            return np.full(len(states), np.nan)
        return policy.value_net(policy.mlp_extractor.forward_critic(hidden))[:, 0].cpu().numpy()
