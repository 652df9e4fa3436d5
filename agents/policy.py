"""One recurrent cell that feeds a policy head and a value head, inside sb3-contrib's policy."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from gymnasium import spaces
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from sb3_contrib.common.recurrent.type_aliases import RNNStates
from stable_baselines3.common.distributions import CategoricalDistribution, Distribution
from stable_baselines3.common.type_aliases import Schedule
from torch import Tensor, nn

from hetevidence_gym.checks import InputError, one_of

_State = tuple[Tensor, Tensor]


CELL_PARAMETERS = ("weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0")
CELLS: dict[str, Any] = {
    "gru": nn.GRU,
    "lstm": nn.LSTM,
    "rnn": nn.RNN,
    "relu": partial(nn.RNN, nonlinearity="relu"),
}


class Recurrence(nn.Module):
    """Any cell, behind the LSTM's (h, c) pair that sb3-contrib passes. Others leave c untouched."""

    def __init__(self, kind: str, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.kind = one_of("cell", kind, CELLS)
        self.add_module(kind, CELLS[kind](input_size, hidden_size))
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, 1
        self.training_noise = self.test_noise = 0.0

    @property
    def noise(self) -> float:
        return self.training_noise if self.training else self.test_noise

    def forward(self, features: Tensor, state: _State) -> tuple[Tensor, _State]:
        if not self.noise:
            return self._run(features, state)
        outputs = []
        for step in features.split(1):
            output, (hidden, memory) = self._run(step, state)
            noise = self.noise * torch.randn(2, *hidden.shape).to(hidden)
            state = hidden + noise[0], memory + noise[1] * (self.kind == "lstm")
            outputs.append(output + noise[0])
        return torch.cat(outputs), state

    def _run(self, features: Tensor, state: _State) -> tuple[Tensor, _State]:
        if self.kind == "lstm":
            return self.get_submodule(self.kind)(features, tuple(state))
        output, hidden = self.get_submodule(self.kind)(features, state[0])
        return output, (hidden, state[1])


class GruPolicy(RecurrentActorCriticPolicy):
    """Unlike `shared_lstm=True`, the trunk takes the gradients of both heads.

    Args:
        hidden_size: Units in the cell.
        memory_bias: Added at the start to the bias of the gate that keeps the state, if any.
        net_arch: The hidden layers of each head; none by default.
        cell: "gru", "lstm", or a plain layer of tanh units ("rnn") or of rectified ones ("relu").
        recurrent_noise: The SD added to each unit's state at each step in training.
        test_noise: The same at other times; by default, as in training.
    """

    def __init__(
        self,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        lr_schedule: Schedule,
        hidden_size: int = 64,
        memory_bias: float = 0.0,
        net_arch: list[int] | dict[str, list[int]] | None = None,
        activation_fn: type[nn.Module] = nn.ReLU,
        cell: str = "gru",
        recurrent_noise: float = 0.0,
        test_noise: float | None = None,
        **kwargs: Any,
    ) -> None:
        for name in kwargs:
            if "lstm" in name:
                raise InputError(f"GruPolicy has one shared cell and takes hidden_size, not {name}")
        super().__init__(
            observation_space,
            action_space,
            lr_schedule,
            net_arch=net_arch or [],
            activation_fn=activation_fn,
            lstm_hidden_size=hidden_size,
            shared_lstm=True,
            enable_critic_lstm=False,
            **kwargs,
        )
        self.lstm_actor: Any = Recurrence(cell, self.features_dim, hidden_size)
        self.set_noise(recurrent_noise, test_noise)
        self.cell.get_parameter("bias_hh_l0").data[hidden_size : 2 * hidden_size] += memory_bias
        # The optimizer built above holds the LSTM that was just replaced.
        options: dict[str, Any] = {"lr": lr_schedule(1), **self.optimizer_kwargs}
        self.optimizer = self.optimizer_class(self.parameters(), **options)
        self._built_with = set(self.parameters())

    def optimise_added_parameters(self) -> None:
        """Hand the optimizer any that a user or a subclass has added since it was made.

        They go last and in the policy's own order, since a stored optimizer knows them by place.
        """
        added = [each for each in self.parameters() if each not in self._built_with]
        first, *other_groups = self.optimizer.param_groups
        elsewhere = {each for group in other_groups for each in group["params"]}
        if added:
            kept = [each for each in first["params"] if each in self._built_with]
            first["params"] = kept + [each for each in added if each not in elsewhere]

    @property
    def cell(self) -> nn.RNNBase:
        """torch's own `GRU`, `LSTM` or `RNN`."""
        return self.lstm_actor.get_submodule(self.lstm_actor.kind)

    @property
    def gru(self) -> nn.GRU:
        return self.lstm_actor.gru

    @property
    def state_size(self) -> int:
        """An LSTM's state is h and then c."""
        return self.cell.hidden_size * (2 if self.lstm_actor.kind == "lstm" else 1)

    def set_noise(self, training: float, test: float | None = None) -> None:
        self.lstm_actor.training_noise = training
        self.lstm_actor.test_noise = training if test is None else test

    @contextmanager
    def without_noise(self) -> Iterator[None]:
        before = self.lstm_actor.training_noise, self.lstm_actor.test_noise
        self.set_noise(0.0)
        try:
            yield
        finally:
            self.set_noise(*before)

    def features(self, observations: Tensor) -> Tensor:
        features = self.extract_features(observations)
        assert isinstance(features, Tensor)
        return features

    def recur(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """One step of the cell for a batch: what the heads read, and the state to carry on."""
        parts = [each.contiguous() for each in state[None].split(self.cell.hidden_size, dim=-1)]
        output, carried = self.lstm_actor(features[None], (parts[0], parts[-1]))
        return output[0], torch.cat(carried[: len(parts)], dim=-1)[0]

    def logits(self, hidden: Tensor) -> Tensor:
        return self.action_net(self.mlp_extractor.forward_actor(hidden))

    def values(self, hidden: Tensor) -> Tensor:
        return self.value_net(self.mlp_extractor.forward_critic(hidden))

    # sb3-contrib's own forms of the next three skip a subclass's `extract_features`.

    def get_distribution(  # type: ignore[override]
        self, obs: Tensor, lstm_states: _State, episode_starts: Tensor
    ) -> tuple[Distribution, tuple[Tensor, ...]]:
        hidden, state = self._unrolled(obs, lstm_states, episode_starts)
        return self._distribution(hidden), state

    def predict_values(  # type: ignore[override]
        self, obs: Tensor, lstm_states: _State, episode_starts: Tensor
    ) -> Tensor:
        return self.values(self._unrolled(obs, lstm_states, episode_starts)[0])

    def evaluate_actions(  # type: ignore[override]
        self, obs: Tensor, actions: Tensor, lstm_states: RNNStates, episode_starts: Tensor
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        hidden, _ = self._unrolled(obs, (lstm_states.pi[0], lstm_states.pi[1]), episode_starts)
        distribution = self._distribution(hidden)
        return self.values(hidden), distribution.log_prob(actions), distribution.entropy()

    def _unrolled(self, obs: Tensor, state: _State, episode_starts: Tensor) -> tuple[Tensor, Any]:
        return self._process_sequence(self.features(obs), state, episode_starts, self.lstm_actor)

    def _distribution(self, hidden: Tensor) -> Distribution:
        if isinstance(self.action_dist, CategoricalDistribution):
            return self.action_dist.proba_distribution(self.logits(hidden))
        return self._get_action_dist_from_latent(self.mlp_extractor.forward_actor(hidden))

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {
            "hidden_size": self.cell.hidden_size,
            "cell": self.lstm_actor.kind,
            "recurrent_noise": self.lstm_actor.training_noise,
            "test_noise": self.lstm_actor.test_noise,
        }
