"""The rules of a trial, written once as look-ups that serve one trial or an array of them."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hetevidence_gym.task import MAX_DEADLINE, SAMPLE, Task

# A safety cap on endless sampling: the trial is truncated, not terminated.
SAMPLE_CAP = 2 * MAX_DEADLINE
NO_CHOICE = -1
ACTIONS_HELP = "0 (choose A), 1 (choose B) or 2 (sample)"


class Transition(NamedTuple):
    stimulus: Any  # means nothing unless shown
    shown: Any
    reward: Any
    terminated: Any
    samples: Any


class Dynamics:
    """`hidden` indexes `Task.signed_scales`; its lowest bit is the target."""

    def __init__(self, task: Task) -> None:
        self._task = task
        step = np.arange(SAMPLE_CAP + 1)[:, None, None]
        action = np.arange(3)[None, :, None]
        target = np.arange(2)[None, None, :]
        goes_on = task.takes_sample(step, action)
        reward = np.where(goes_on, -task.cost_at(step), task.payoff(action == target))

        def flat(table: NDArray[Any]) -> NDArray[Any]:
            return np.broadcast_to(table, reward.shape).ravel()

        self._reward = flat(reward)
        self._terminated = flat(~goes_on)
        self._samples = flat(step + goes_on)
        self._shown = flat(goes_on & task.shows_at(step))

        strengths, phase = np.unique(np.atleast_1d(task.strength), return_inverse=True)
        self._first_row = phase.take(step.ravel(), mode="clip") * len(task.signed_scales)
        self._draw = task.source.sampler(np.outer(strengths, task.signed_scales).ravel())
        self._levels, self._prior_b = len(task.signed_scales) // 2, task.prior_b

        self._masks = np.ones((SAMPLE_CAP + 1, 3), np.int8)
        self._masks[: task.min_samples] = 0
        self._masks[:, SAMPLE] = task.shows_at(step.ravel())

    def __reduce__(self) -> tuple[Any, ...]:
        return dynamics_of, (self._task,)

    def start(self, rng: np.random.Generator, count: int | None = None) -> Any:
        """Draw the hidden state of one new trial, or of `count`."""
        position = rng.random(count) * self._levels
        level = np.intp(position)
        return 2 * level + (position - level < self._prior_b)

    def step(self, rng: np.random.Generator, hidden: Any, samples: Any, action: Any) -> Transition:
        case = samples * 6 + action * 2 + (hidden & 1)
        return Transition(
            self._draw(rng, self._first_row[samples] + hidden),
            self._shown[case],
            self._reward[case],
            self._terminated[case],
            self._samples[case],
        )

    def action_mask(self, samples: Any) -> NDArray[np.int8]:
        """Choices are masked until they count, and sampling once it shows nothing. It is advice."""
        return self._masks.take(samples, axis=0)


@lru_cache(maxsize=16)
def dynamics_of(task: Task) -> Dynamics:
    return Dynamics(task)
