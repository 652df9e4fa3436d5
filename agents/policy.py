"""One GRU that feeds a policy head and a value head, inside sb3-contrib's recurrent policy."""

from typing import Any

from gymnasium import spaces
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from sb3_contrib.common.recurrent.type_aliases import RNNStates
from stable_baselines3.common.type_aliases import Schedule
from torch import Tensor, nn

from hetevidence_gym.checks import InputError


class GruAsLstm(nn.Module):
    """sb3-contrib passes an LSTM's (h, c) pair around. This uses h and hands back c untouched."""

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.gru = nn.GRU(input_size, hidden_size)
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, 1

    def forward(
        self, features: Tensor, state: tuple[Tensor, Tensor]
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        output, hidden = self.gru(features, state[0])
        return output, (hidden, state[1])


class GruPolicy(RecurrentActorCriticPolicy):
    """Unlike `shared_lstm=True`, the trunk takes the gradients of both heads.

    Args:
        hidden_size: Units in the GRU.
        memory_bias: Added to the bias of the GRU's update gate at the start.
        net_arch: The hidden layers of each head; none by default.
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
        **kwargs: Any,
    ) -> None:
        for name in kwargs:
            if "lstm" in name:
                raise InputError(f"GruPolicy has one shared GRU and takes hidden_size, not {name}")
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
        self.lstm_actor: Any = GruAsLstm(self.features_dim, hidden_size)
        self.gru.get_parameter("bias_hh_l0").data[hidden_size : 2 * hidden_size] += memory_bias
        # The optimizer built above holds the LSTM that was just replaced.
        options: dict[str, Any] = {"lr": lr_schedule(1), **self.optimizer_kwargs}
        self.optimizer = self.optimizer_class(self.parameters(), **options)

    @property
    def gru(self) -> nn.GRU:
        return self.lstm_actor.gru

    def features(self, observations: Tensor) -> Tensor:
        features = self.extract_features(observations)
        assert isinstance(features, Tensor)
        return features

    def logits(self, hidden: Tensor) -> Tensor:
        return self.action_net.forward(self.mlp_extractor.forward_actor(hidden))

    def values(self, hidden: Tensor) -> Tensor:
        return self.value_net.forward(self.mlp_extractor.forward_critic(hidden))

    def evaluate_actions(  # type: ignore[override]
        self, obs: Tensor, actions: Tensor, lstm_states: RNNStates, episode_starts: Tensor
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        state = lstm_states.pi[0], lstm_states.pi[1]
        hidden, _ = self._process_sequence(
            self.features(obs), state, episode_starts, self.lstm_actor
        )
        distribution = self._get_action_dist_from_latent(self.mlp_extractor.forward_actor(hidden))
        return self.values(hidden), distribution.log_prob(actions), distribution.entropy()

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return super()._get_constructor_parameters() | {"hidden_size": self.gru.hidden_size}
