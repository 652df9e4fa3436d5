"""Foils: for each ability, the best simple policy that lacks it.

A foil is the ideal observer with one thing taken away. It chooses the likeliest target once that
is likely enough. Its threshold, and any chance of guessing, are the best of a few.
"""

import itertools
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.core.evaluate import evaluate
from hetevidence_gym.experiments.core.scoring import solution_of
from hetevidence_gym.normative.optimum import Policy
from hetevidence_gym.protocol import AnyTask
from hetevidence_gym.vector import Cohort

MEMORY = 4
_MOST_THRESHOLDS, _TRIALS_TRIED = 12, 2_000
_OWN_SEED = 2**64  # above any env's, or its guesses could follow the target


@dataclass
class Threshold:
    """Its state is the tracker's, and then the observations that it still remembers.

    Attributes:
        believed: The task as the foil takes it to be.
        memory: How many samples it keeps; 0 for all.
        guessing: With no clock, its chance at each step of choosing all the same.
    """

    believed: AnyTask
    memory: int = 0
    sure_at: float = 1.0
    guessing: float | None = None
    rng: np.random.Generator = field(default_factory=lambda: np.random.default_rng(_OWN_SEED))

    def belief(self, seen: Any, state: Any, starts: Any) -> tuple[Floats, Any]:
        tracker = self.believed.tracker()
        fresh, blank = tracker.initial(seen), np.zeros((self.memory, *seen.shape), np.float32)
        if state is None:
            return tracker.belief(fresh), (fresh, blank)
        whole = np.where(starts[:, None], fresh, tracker.advance(state[0], seen))
        window = np.concatenate([state[1], seen[None]])[1:] * ~starts[:, None]
        kept = whole
        if self.memory:
            kept = fresh.copy()
            kept[:, 0] = np.maximum(whole[:, 0] - self.memory, 0)
            for each in window:
                kept = np.where(each.any(axis=1)[:, None], tracker.advance(kept, each), kept)
        return tracker.belief(kept), (whole, window)

    def predict(
        self, observation: Floats, state: Any = None, episode_start: Any = None, **_: Any
    ) -> tuple[Ints, Any]:
        belief, state = self.belief(observation, state, episode_start)
        if self.guessing is None:
            must = ~self.believed.shows_at(state[0][:, 0])
        else:
            must = self.rng.random(len(belief)) < self.guessing
        stops = must | (belief.max(axis=1) >= self.sure_at - 1e-9)
        return np.where(stops, belief.argmax(axis=1), self.believed.actions.first_source), state

    def levels_met(self, task: AnyTask) -> Floats:
        """Of its confidence, in trials that it does not stop."""
        cohort, state, levels = Cohort(task, np.random.default_rng(0), 256), None, []
        rows, going_on = np.arange(256), np.zeros(256, bool)
        for step in range(min(task.deadline or 32, 32) + 1):
            if step:
                cohort.step(np.full(256, task.actions.first_source))
            belief, state = self.belief(cohort.observations(rows), state, going_on)
            levels.append(belief.max(axis=1).round(9))
        return np.unique(levels)[:_MOST_THRESHOLDS]


class IgnoresThePast:
    """Plays each trial of a block as the best policy would play the first."""

    def __init__(self, task: Any) -> None:
        self._policy: Policy = solution_of(task.trial_with(np.mean(task.priors))).policy

    def predict(
        self, observation: Floats, state: Any = None, episode_start: Any = None, **_: Any
    ) -> tuple[Ints, Any]:
        starts = episode_start | observation[:, -2:].any(axis=1)
        return self._policy.predict(observation[:, :-2], state, starts, deterministic=True)


def foil_for(ability: str, task: Any) -> Any:
    """Returns the foil, ready for `evaluate`."""
    if ability == "learning":
        return IgnoresThePast(task)
    if ability == "forgetting":
        foil = Threshold(replace(task, hazard=0))
    else:
        foil = Threshold(task, 0 if ability == "timing" else MEMORY)
    if task.min_samples == task.deadline:
        return foil
    chances = [0, *np.geomspace(0.25, 4, 9) / task.deadline] if ability == "timing" else [None]
    candidates = itertools.product(foil.levels_met(task), chances)
    tried = (replace(foil, sure_at=level, guessing=chance) for level, chance in candidates)
    return min(tried, key=lambda each: evaluate(each, task, _TRIALS_TRIED, 2**31).regret)
