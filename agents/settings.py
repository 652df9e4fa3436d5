"""The hyperparameters of `RecurrentA2C`. They are saved with every agent."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

from hetevidence_gym.checks import InputError, known_keys, one_of, real, whole

MAX_BATCH_EPISODES = 32_768
MAX_UNITS = 1_024
MAX_BUDGET = 10**12


@dataclass(frozen=True)
class Settings:
    """The defaults are the tuned preset.

    Args:
        episodes: How long `learn()` trains when it is given no number of steps.
        batch_episodes: Whole episodes in one update.
        learning_rate: Adam's rate at the start.
        final_learning_rate: Its rate once annealing ends.
        ent_coef: The entropy bonus at the start.
        final_ent_coef: The bonus once annealing ends.
        anneal_fraction: The share of training over which both fall linearly.
        warmup_fraction: The share of training over which the rate is eased in from 0. Without it,
            a high rate can settle on never sampling before the network can read a stimulus.
        gamma: The discount.
        gae_lambda: 1 uses whole returns; less leans on the critic.
        vf_coef: The weight of the critic's squared error.
        max_grad_norm: The gradient is clipped to this norm.
        hidden_size: Units in the GRU.
        head_size: ReLU units in each head; 0 makes the heads linear.
        ortho_init: Start the heads as SB3 does, with a near-uniform policy, not as torch does.
        scale_rewards: Divide rewards by the largest one in the first batch, so that the other
            settings suit payoffs in any unit.
    """

    episodes: int = 2_500_000
    batch_episodes: int = 1_024
    learning_rate: float = 5e-3
    final_learning_rate: float = 0.0
    ent_coef: float = 0.02
    final_ent_coef: float = 0.0
    anneal_fraction: float = 1.0
    warmup_fraction: float = 0.1
    gamma: float = 1.0
    gae_lambda: float = 0.9
    vf_coef: float = 0.5
    max_grad_norm: float = 1.0
    hidden_size: int = 64
    head_size: int = 0
    ortho_init: bool = True
    scale_rewards: bool = True

    def __post_init__(self) -> None:
        counts = {
            "episodes": (1, MAX_BUDGET),
            "batch_episodes": (1, MAX_BATCH_EPISODES),
            "hidden_size": (1, MAX_UNITS),
            "head_size": (0, MAX_UNITS),
        }
        shares = ("fraction", "gamma", "gae_lambda", "learning_rate")
        for field in fields(self):
            name, value = field.name, getattr(self, field.name)
            if field.type is int:
                value = whole(name, value, *counts[name])
            elif field.type is float:
                value = real(name, value, 0, 1 if name.endswith(shares) else 1e9)
            elif not isinstance(value, bool):
                raise InputError(f"{name} must be true or false, got {value!r}")
            object.__setattr__(self, name, value)

    def learning_rate_at(self, progress: float) -> float:
        """`progress` is the share of training that is done."""
        rate = self._annealed(self.learning_rate, self.final_learning_rate, progress)
        return rate * progress / self.warmup_fraction if progress < self.warmup_fraction else rate

    def ent_coef_at(self, progress: float) -> float:
        return self._annealed(self.ent_coef, self.final_ent_coef, progress)

    def _annealed(self, start: float, end: float, progress: float) -> float:
        if progress >= self.anneal_fraction:
            return end
        return start + (end - start) * progress / self.anneal_fraction


PRESETS = {
    "default": Settings(),
    "study": Settings(
        episodes=1_500_000,
        batch_episodes=256,
        learning_rate=1e-3,
        final_learning_rate=1e-5,
        ent_coef=0.05,
        final_ent_coef=0.001,
        anneal_fraction=0.5,
        warmup_fraction=0.0,
        gae_lambda=1.0,
        vf_coef=0.05,
        head_size=128,
        ortho_init=False,
        scale_rewards=False,
    ),
}


def settings_from(preset: str, changes: Mapping[str, Any]) -> Settings:
    known_keys("agent setting", changes, [field.name for field in fields(Settings)])
    return replace(PRESETS[one_of("preset", preset, PRESETS)], **changes)
