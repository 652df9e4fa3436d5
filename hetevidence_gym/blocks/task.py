"""The description of a block of trials, and how its hidden prior moves and is learned."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike, NDArray

from hetevidence_gym.actions import Actions
from hetevidence_gym.arrays import namespace_of, whole_part
from hetevidence_gym.blocks.dynamics import BlockDynamics, PriorTracker
from hetevidence_gym.checks import InputError, real, reals, whole
from hetevidence_gym.describing import value_text
from hetevidence_gym.evidence import Floats
from hetevidence_gym.protocol import AnyTask, Kind
from hetevidence_gym.task import Task, require_task

MAX_PRIORS, MAX_TRIALS_IN_A_BLOCK = 16, 1_000
_LEAST_PRIOR = 0.001


@dataclass(frozen=True)
class BlockTask(AnyTask):
    """An episode is several trials. After each, its target is shown.

    An observation is the trial's own and two more numbers. The step that ends a trial sets one of
    those to 1, to show its target. That observation also opens the next trial.

    Args:
        trial: The rules of each trial. Its `prior_b` is not used, so leave it out.
        priors: The hidden chance that B is right starts as one of these, each as likely.
        switch: Before each later trial, the chance that it moves to another of them.
        trials: How many trials an episode has.
    """

    trial: Task = field(default_factory=Task)
    priors: Sequence[float] = (0.1, 0.9)
    switch: float = 0.05
    trials: int = 20

    actions: ClassVar[Actions] = Task.actions
    kind: ClassVar[Kind] = Kind(
        "blocks",
        keys=("priors", "switch", "trials"),
        dynamics=BlockDynamics,
        tracker=PriorTracker,
        solver="hetevidence_gym.normative.blocks:BlockSolution",
        trials="hetevidence_gym.experiments.core.kinds_of_trials:BlockTrials",
        report="hetevidence_gym.experiments.reports.blocks:BlockLayout",
        preset="blocks",
    )

    def __post_init__(self) -> None:
        require_task(self.trial)
        if self.trial.prior_b != Task.prior_b:
            raise InputError("in a block the prior is one of `priors`, so leave out prior_b")
        vars(self).update(
            priors=reals("priors", self.priors, _LEAST_PRIOR, 1 - _LEAST_PRIOR, MAX_PRIORS),
            switch=real("switch", self.switch, 0, 1),
            trials=whole("trials", self.trials, 1, MAX_TRIALS_IN_A_BLOCK),
        )
        if len(set(self.priors)) < max(len(self.priors), 2):
            raise InputError(f"priors must be two or more different chances, got {self.priors}")
        self.trial_with(self.priors[0])  # some evidence refuses a prior

    @classmethod
    def from_dict(cls, arguments: Mapping[str, Any]) -> "BlockTask":
        """`priors`, `switch` and `trials`, side by side with the arguments of the trial's Task."""
        own = {name: each for name, each in arguments.items() if name in cls.kind.keys}
        of_a_trial = {name: each for name, each in arguments.items() if name not in own}
        return cls(Task.from_dict(of_a_trial), **own)

    def _arguments(self) -> dict[str, Any]:
        own = {"priors": self.priors, "switch": self.switch, "trials": self.trials}
        return self.trial.to_dict() | own

    def described(self) -> str:
        block = f"blocks of {self.trials} trials, priors {value_text(self.priors)}"
        return f"{block}, switch {self.switch:g}; {self.trial.described(omit=['prior_b'])}"

    def trial_with(self, prior_b: float) -> Task:
        """One trial, for a decider who believes this."""
        return Task.from_dict(self.trial.stated() | {"prior_b": prior_b})

    # How the prior moves. A *belief* has the chance of each of `priors` along its last axis.

    def moved(self, rng: np.random.Generator, index: Any) -> Any:
        """From one trial's position in `priors` to the next trial's."""
        count, uniform = len(self.priors), rng.random(np.shape(index) or None)
        if self.switch == 0:
            return index
        # Below `switch`, the same number says how far it moves.
        distance = 1 + whole_part(uniform * (uniform < self.switch) / self.switch * (count - 1))
        return (index + (uniform < self.switch) * distance) % count

    @property
    def first_belief(self) -> Floats:
        return np.full(len(self.priors), 1 / len(self.priors))

    def next_belief(self, belief: Floats, target: ArrayLike) -> Floats:
        """What an ideal learner believes in the next trial, once it is shown this one's target."""
        priors = np.array(self.priors)
        joint = belief * np.where(np.asarray(target)[..., None] == 1, priors, 1 - priors)
        now = joint / joint.sum(axis=-1, keepdims=True)
        return np.asarray(now * (1 - self.switch) + (1 - now) * self.switch / (len(priors) - 1))

    def prior_b_under(self, belief: Floats) -> Floats:
        return np.asarray(belief @ np.array(self.priors))

    def p_b(self, prior_b: Any, evidence_log10: Any, step: Any) -> Floats:
        """The chance that the target is B, in a trial that began with this prior."""
        likelihood_ratio = 10 ** self.trial.source.log10_odds(evidence_log10, step).clip(-99, 99)
        for_b = prior_b * likelihood_ratio
        return np.asarray(for_b / (for_b + 1 - prior_b))

    # What is seen.

    def observation_space(self) -> Box:
        inner = self.trial.observation_space()
        low, high = np.append(inner.low, (0, 0)), np.append(inner.high, (1, 1))
        return Box(low.astype(np.float32), high.astype(np.float32))

    def with_target(self, observation: NDArray[np.float32], target: Any) -> NDArray[np.float32]:
        """A trial's observation, and then `target` one-hot. A target of -1 is not shown."""
        return namespace_of(observation).concatenate([observation, self._one_hot[target]], axis=-1)

    @cached_property
    def _one_hot(self) -> NDArray[np.float32]:
        return np.eye(3, 2, dtype=np.float32)

    def observe(self, stimulus: Any, shown: Any) -> NDArray[np.float32]:
        """Within a trial, where no target is shown."""
        return self.with_target(self.trial.observe(stimulus, shown), np.full(np.shape(shown), -1))

    # What holds in every trial.

    @property
    def assumed(self) -> list[str]:
        return self.trial.assumed

    @property
    def deadline(self) -> int | None:
        return self.trial.deadline

    @property
    def timing(self) -> Mapping[str, float] | None:
        return self.trial.timing

    @property
    def stake(self) -> float:
        return self.trial.stake

    @property
    def min_samples(self) -> int:
        return self.trial.min_samples

    @property
    def trials_per_episode(self) -> int:
        return self.trials

    @property
    def stimuli_per_source(self) -> int | None:
        return self.trial.stimuli_per_source

    def times_out_at(self, step: ArrayLike) -> Any:
        return self.trial.times_out_at(step)

    def cost_of(self, step: Any, stimulus: Any) -> Floats:
        return self.trial.cost_of(step, stimulus)

    def pay_for(self, choice: Any, target: Any, samples: Any) -> Floats:
        return self.trial.pay_for(choice, target, samples)
