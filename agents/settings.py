"""The hyperparameters of `RecurrentA2C`. They are saved with every agent."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from hetevidence_gym.checks import InputError, known_keys, one_of, real, whole

MAX_BATCH_EPISODES = 65_536
MAX_UNITS = 1_024
MAX_BUDGET = 10**12


@dataclass(frozen=True)
class Settings:
    """The defaults are the tuned preset.

    Args:
        episodes: How long `learn()` trains when it is given no number of steps.
        batch_episodes: Whole episodes in one update.
        fewest_updates: A short training uses smaller batches, down to 16 episodes, to get about
            this many updates. It is 0 if you set `batch_episodes` and not this.
        learning_rate: Adam's rate at the start.
        final_learning_rate: Its rate once annealing ends.
        ent_coef: The entropy bonus at the start.
        final_ent_coef: The bonus once annealing ends.
        ent_power: The bonus follows the share of annealing left, to this power; 1 is linear.
        anneal_fraction: The share of training over which the rate and the bonus fall.
        warmup_fraction: The share of training over which the rate is eased in from 0. Without it,
            a high rate can settle on never sampling before the network can read a stimulus.
        gamma: The discount.
        gae_lambda: 1 uses whole returns; less leans on the critic.
        vf_coef: The weight of the critic's squared error.
        max_grad_norm: The gradient is clipped to this norm.
        adam_beta1: Adam's momentum. At the usual 0.9 the bound swings around its optimum.
        adam_beta2: The decay of Adam's squared gradients.
        hidden_size: Units in the GRU.
        head_size: ReLU units in each head; 0 makes the heads linear.
        memory_bias: Added to the update gate at the start, so that the GRU begins by remembering.
        ortho_init: Start the heads as SB3 does, with a near-uniform policy, not as torch does.
        scale_rewards: Divide rewards by the largest one in the first batch, so that the other
            settings suit payoffs in any unit.
    """

    episodes: int = 4_000_000
    batch_episodes: int = 4_096
    fewest_updates: int = 300
    learning_rate: float = 0.016
    final_learning_rate: float = 0.0
    ent_coef: float = 0.06
    final_ent_coef: float = 0.0
    ent_power: float = 4.0
    anneal_fraction: float = 1.0
    warmup_fraction: float = 0.1
    gamma: float = 1.0
    gae_lambda: float = 0.95
    vf_coef: float = 0.5
    max_grad_norm: float = 1.0
    adam_beta1: float = 0.7
    adam_beta2: float = 0.99
    hidden_size: int = 64
    head_size: int = 32
    memory_bias: float = 1.0
    ortho_init: bool = True
    scale_rewards: bool = True

    def __post_init__(self) -> None:
        counts = {
            "episodes": (1, MAX_BUDGET),
            "batch_episodes": (1, MAX_BATCH_EPISODES),
            "fewest_updates": (0, MAX_BUDGET),
            "hidden_size": (1, MAX_UNITS),
            "head_size": (0, MAX_UNITS),
        }
        shares = ("fraction", "gamma", "gae_lambda", "learning_rate")
        for field in fields(self):
            name, value = field.name, getattr(self, field.name)
            if field.type is int:
                value = whole(name, value, *counts[name])
            elif field.type is float:
                high = 0.99999 if "beta" in name else 1 if name.endswith(shares) else 1e9
                value = real(name, value, 0, high)
            elif not isinstance(value, bool):
                raise InputError(f"{name} must be true or false, got {value!r}")
            object.__setattr__(self, name, value)

    def batch_for(self, episodes: float) -> int:
        """The episodes in a batch, when the whole of training has about this many."""
        if self.fewest_updates == 0:
            return self.batch_episodes
        return min(self.batch_episodes, max(16, int(episodes / self.fewest_updates)))

    def learning_rate_at(self, progress: float) -> float:
        """`progress` is the share of training that is done."""
        rate = self._annealed(self.learning_rate, self.final_learning_rate, progress)
        return rate * progress / self.warmup_fraction if progress < self.warmup_fraction else rate

    def ent_coef_at(self, progress: float) -> float:
        return self._annealed(self.ent_coef, self.final_ent_coef, progress, self.ent_power)

    def _annealed(self, start: float, end: float, progress: float, power: float = 1) -> float:
        if progress >= self.anneal_fraction:
            return end
        return float(end + (start - end) * (1 - progress / self.anneal_fraction) ** power)


PRESETS = {
    "default": Settings(),
    "study": Settings(
        episodes=1_500_000,
        batch_episodes=256,
        fewest_updates=0,
        learning_rate=1e-3,
        final_learning_rate=1e-5,
        ent_coef=0.05,
        final_ent_coef=0.001,
        ent_power=1.0,
        anneal_fraction=0.5,
        warmup_fraction=0.0,
        gae_lambda=1.0,
        vf_coef=0.05,
        adam_beta1=0.9,
        adam_beta2=0.999,
        head_size=128,
        memory_bias=0.0,
        ortho_init=False,
        scale_rewards=False,
    ),
}


def settings_from(preset: str, changes: Mapping[str, Any]) -> Settings:
    known_keys("agent setting", changes, [field.name for field in fields(Settings)])
    if "batch_episodes" in changes:
        changes = {"fewest_updates": 0, **changes}
    return replace(PRESETS[one_of("preset", preset, PRESETS)], **changes)
