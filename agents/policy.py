"""One GRU that feeds a policy head and a value head, inside sb3-contrib's recurrent policy."""

from typing import Any

from gymnasium import spaces
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from sb3_contrib.common.recurrent.type_aliases import RNNStates
from stable_baselines3.common.distributions import CategoricalDistribution, Distribution
from stable_baselines3.common.type_aliases import Schedule
from torch import Tensor, nn

from hetevidence_gym.checks import InputError

_State = tuple[Tensor, Tensor]


class GruAsLstm(nn.Module):
    """sb3-contrib passes an LSTM's (h, c) pair around. This uses h and hands back c untouched."""

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.gru = nn.GRU(input_size, hidden_size)
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, 1

    def forward(self, features: Tensor, state: _State) -> tuple[Tensor, _State]:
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

    def recur(self, features: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        """One step of the cell for a batch: what the heads read, and the state to carry on."""
        output, (carried, _) = self.lstm_actor(features[None], (state[None], state[None]))
        return output[0], carried[0]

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
        return super()._get_constructor_parameters() | {"hidden_size": self.gru.hidden_size}
