"""Three aids, early in training, against settling on never sampling.

A policy that stops at once never sees what samples are worth, and so has no reason to change.

- Exploring starts make some episodes sample before the policy takes over. The forced steps are left
  out of the losses: kept in, they make even an easy task stick.
- A barrier keeps every action possible, so that its gradient is still there when it comes to pay.
- Samples start cheap. A run of samples that pays only as a whole is then learned while each one
  pays by itself.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hetevidence_gym.actions import Actions
from hetevidence_gym.agents.batch import NONE, Batch
from hetevidence_gym.agents.settings import Settings
from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.protocol import AnyTask
from hetevidence_gym.task import Task


@dataclass(frozen=True)
class Exploring:
    """How strong each aid is for one batch."""

    share: float = 0.0
    most_samples: int = 0
    barrier_coef: float = 0.0
    cost_relief: float = 0.0
    # How many times sooner than `exploring_fraction` the aids end. The entropy bonus must fall as
    # much sooner, or it would blur what they teach.
    speed_up: float = 1.0
    actions: Actions = Task.actions

    @classmethod
    def at(
        cls, progress: float, episodes: int, settings: Settings, tasks: list[AnyTask]
    ) -> "Exploring":
        """`progress` is the share of training that is done, in this many `episodes`."""
        aided = settings.exploring_share or settings.barrier_coef or settings.cost_relief
        by_fraction = settings.exploring_fraction * episodes / progress if aided and progress else 0
        speed_up = max(1.0, by_fraction / settings.exploring_episodes)
        lasting = settings.barrier_coef * settings.lasting_barrier * (1 - progress)
        if progress >= settings.exploring_fraction or episodes >= settings.exploring_episodes:
            return cls(barrier_coef=lasting, speed_up=speed_up)
        done = max(progress / settings.exploring_fraction, episodes / settings.exploring_episodes)
        return cls(
            settings.exploring_share * (1 - done),
            max(int(task.shows_at(np.arange(settings.exploring_samples)).sum()) for task in tasks),
            max(settings.barrier_coef * (1 - done), lasting),
            # Held for the first half: a long run of samples is learned from its end backwards.
            settings.cost_relief * min(1, 2 * (1 - done)),
            speed_up,
            tasks[0].actions,
        )

    def forced_samples(self, rng: np.random.Generator, episodes: int) -> Ints:
        if self.share == 0 or self.most_samples == 0:
            return np.zeros(episodes, np.intp)
        lengths = rng.integers(1, self.most_samples + 1, episodes)
        return lengths * (rng.random(episodes) < self.share)

    def rewards(self, batch: Batch, reward: Floats) -> Floats:
        return np.asarray(reward * (1 - self.cost_relief * (batch.next_node != NONE)))


def forced_sources(actions: Actions, rng: np.random.Generator, count: int) -> Any:
    """The actions of forced samples. Each asks any source with equal chance."""
    if len(actions.sources) == 1:
        return actions.first_source
    return rng.integers(actions.first_source, actions.count, count)


NO_EXPLORING = Exploring()
