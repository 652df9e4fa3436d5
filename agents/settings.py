"""The hyperparameters of `RecurrentA2C`. They are saved with every agent."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any

from hetevidence_gym.actions import MAX_DEADLINE
from hetevidence_gym.checks import flag, known_keys, one_of, real, whole
from hetevidence_gym.protocol import AnyTask

MAX_BATCH_EPISODES = 65_536
MAX_UNITS = 1_024
MAX_BUDGET = 10**12
_MOST_NOISE = 10


def _count(default: int, low: int, high: int) -> Any:
    return field(default=default, metadata={"check": partial(whole, low=low, high=high)})


def _number(default: float, high: float = 1e9, **metadata: Any) -> Any:
    return field(default=default, metadata={"check": partial(real, low=0, high=high), **metadata})


def _name(default: str, options: tuple[str, ...], **metadata: Any) -> Any:
    return field(default=default, metadata={"check": partial(one_of, options=options), **metadata})


def _unless_none(name: str, value: object) -> float | None:
    return None if value is None else real(name, value, 0, _MOST_NOISE)


def _switch(default: bool) -> Any:
    return field(default=default, metadata={"check": flag})


@dataclass(frozen=True)
class Settings:
    """The defaults are the tuned preset. docs/agent.md explains each setting."""

    # How long `learn()` trains when it is given no number of steps.
    episodes: int = _count(1_200_000, 1, MAX_BUDGET)
    # Whole episodes in one update.
    batch_episodes: int = _count(1_280, 1, MAX_BATCH_EPISODES)
    # A short training uses smaller batches, down to 16 episodes, to get about this many updates.
    # It is 0 if you set `batch_episodes` and not this.
    fewest_updates: int = _count(300, 0, MAX_BUDGET)
    # Adam's rate at the start, and once annealing ends.
    learning_rate: float = _number(0.012, high=1)
    final_learning_rate: float = _number(0.0, high=1)
    # The entropy bonus at the start, and once annealing ends.
    ent_coef: float = _number(0.04)
    final_ent_coef: float = _number(0.005)
    # The bonus follows the share of annealing left, to this power; 1 is linear.
    ent_power: float = _number(4.0)
    # The share of training over which the rate and the bonus fall.
    anneal_fraction: float = _number(1.0, high=1)
    # The share of training over which the rate is eased in. Without it, a high rate can settle on
    # never sampling before the network can read a stimulus.
    warmup_fraction: float = _number(0.05, high=1)
    # The discount.
    gamma: float = _number(1.0, high=1)
    # 1 uses whole returns; less leans on the critic.
    gae_lambda: float = _number(0.85, high=1)
    # The weight of the critic's squared error.
    vf_coef: float = _number(2.0)
    # The gradient is clipped to this norm.
    max_grad_norm: float = _number(1.0)
    # Adam's momentum. At the usual 0.9 the bound swings around its optimum.
    adam_beta1: float = _number(0.7, high=0.99999)
    # The decay of Adam's squared gradients.
    adam_beta2: float = _number(0.95, high=0.99999)
    # Units in the GRU.
    hidden_size: int = _count(64, 1, MAX_UNITS)
    # ReLU units in each head; 0 makes the heads linear.
    head_size: int = _count(32, 0, MAX_UNITS)
    # Added to the update gate at the start, so that the GRU begins by remembering.
    memory_bias: float = _number(2.0)
    # Start the heads as SB3 does, with a near-uniform policy, not as torch does.
    ortho_init: bool = _switch(True)
    # Divide rewards by the largest in the first batch, so that the rest suit payoffs in any unit.
    scale_rewards: bool = _switch(True)
    # The share of training over which the three aids of exploring.py fall to 0.
    exploring_fraction: float = _number(0.45, high=1, first_release=0.75)
    # They reach 0 sooner if this many episodes come first, since they make episodes longer.
    exploring_episodes: int = _count(1_500_000, 1, MAX_BUDGET)
    # The share of episodes that begin with forced samples.
    exploring_share: float = _number(0.5, high=1, first_release=0.0)
    # The weight of a penalty on ruling an action out.
    barrier_coef: float = _number(0.008, first_release=0.0)
    # The share of a sample's cost that the learner is spared.
    cost_relief: float = _number(1.0, high=1, first_release=0.0)
    # The most samples that are forced, unless the deadline comes sooner.
    exploring_samples: int = _count(20, 1, MAX_DEADLINE)
    # The recurrent cell: gru, lstm, or a plain layer of tanh units (rnn) or rectified ones (relu).
    cell: str = _name("gru", ("gru", "lstm", "rnn", "relu"))
    # The SD added to each unit's state at each step in training, and at test. None is the same.
    recurrent_noise: float = _number(0.0, high=_MOST_NOISE)
    test_noise: float | None = field(default=None, metadata={"check": _unless_none})
    # The share of `barrier_coef` that outlasts the other aids, and falls with the learning rate.
    lasting_barrier: float = _number(0.05, high=1, first_release=0.0)
    # The learner loses this much at each step, times the mean square of the units' activity.
    activity_cost: float = _number(0.0)
    # And this much in each trial, times the sum of the squares of the cell's weights.
    weight_cost: float = _number(0.0)
    # A sample feels dearer than it is, by this share of the largest reward.
    extra_cost: float = _number(0.0)

    def __post_init__(self) -> None:
        for each in fields(self):
            checked = each.metadata["check"](each.name, getattr(self, each.name))
            object.__setattr__(self, each.name, checked)

    def changed(self, changes: Mapping[str, Any]) -> "Settings":
        """Unless it is given too, a final value never exceeds a starting one that was changed."""
        known_keys("agent setting", changes, [each.name for each in fields(self)])
        settings = replace(self, **changes)
        implied: dict[str, Any] = {"fewest_updates": 0} if "batch_episodes" in changes else {}
        for name in {"learning_rate", "ent_coef"} & changes.keys():
            implied[f"final_{name}"] = min(getattr(self, f"final_{name}"), getattr(settings, name))
        return replace(self, **implied | dict(changes))

    def batch_for(self, episodes: float) -> int:
        """The episodes in a batch, when the whole of training has about this many."""
        if self.fewest_updates == 0:
            return self.batch_episodes
        return min(self.batch_episodes, max(16, int(episodes / self.fewest_updates)))

    def learning_rate_at(self, progress: float, progress_after: float | None = None) -> float:
        """`progress` is the share of training done before a batch, and `progress_after` with it.

        The warm-up counts the batch in, so that the first update, which may be the only one, moves.
        """
        rate = self._annealed(self.learning_rate, self.final_learning_rate, progress)
        warmed = progress if progress_after is None else progress_after
        return rate * warmed / self.warmup_fraction if warmed < self.warmup_fraction else rate

    def ent_coef_at(self, progress: float) -> float:
        return self._annealed(self.ent_coef, self.final_ent_coef, progress, self.ent_power)

    def _annealed(self, start: float, end: float, progress: float, power: float = 1) -> float:
        if progress >= self.anneal_fraction:
            return end
        return float(end + (start - end) * (1 - progress / self.anneal_fraction) ** power)


# These made the network, so a trained agent keeps them whatever else is changed.
ARCHITECTURE = ("hidden_size", "head_size", "memory_bias", "ortho_init", "cell")

UNAIDED: dict[str, Any] = {"exploring_share": 0.0, "barrier_coef": 0.0, "cost_relief": 0.0}

PRESETS = {
    "default": Settings(),
    # A safe choice wins at once unless the risky ones stay open until the samples can be read, so
    # the barrier starts far higher. What lasts of it is the same.
    "active": Settings(episodes=4_800_000, barrier_coef=0.2, lasting_barrier=0.002),
    "blocks": Settings(episodes=2_400_000, batch_episodes=2_560),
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
        exploring_fraction=0.75,
        lasting_barrier=0.0,
        **UNAIDED,
    ),
}

# For each earlier release and preset, the settings that it assumed and that today's would not.
# A sweep that such a release began is finished with them. Extend each when a default changes.
_FIRST_DEFAULTS: dict[str, Any] = {
    "lasting_barrier": 0.0,
    "episodes": 4_000_000,
    "batch_episodes": 4_096,
    "learning_rate": 0.016,
    "ent_coef": 0.06,
    "final_ent_coef": 0.0,
    "warmup_fraction": 0.1,
    "gae_lambda": 0.95,
    "vf_coef": 0.5,
    "adam_beta2": 0.99,
    "memory_bias": 1.0,
    "exploring_fraction": 0.75,
}
EARLIER_DEFAULTS: dict[str, dict[str, dict[str, Any]]] = {
    "0.1.0": {
        "default": _FIRST_DEFAULTS | UNAIDED,
        "study": {"final_learning_rate": 1e-5, "final_ent_coef": 0.001},
    },
    "0.2.0.dev0": {"default": _FIRST_DEFAULTS, "study": {}},
    "0.3.0": {},
}


def preset_for(preset: str, task: AnyTask | None) -> str:
    if preset != "default" or task is None:
        return preset
    return next(iter(task.by_condition().values())).kind.preset


def settings_from(preset: str, changes: Mapping[str, Any], release: str | None = None) -> Settings:
    """`release` names one of `EARLIER_DEFAULTS`, to fill in what `changes` leaves open."""
    settings = PRESETS[one_of("preset", preset, PRESETS)]
    earlier = {} if release is None else EARLIER_DEFAULTS[release].get(preset, {})
    # In the first release a final value did not follow a starting one down.
    finals = {name: each for name, each in earlier.items() if name.startswith("final_")}
    return replace(settings, **earlier).changed(finals | dict(changes))
