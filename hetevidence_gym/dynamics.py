"""The rules of a trial, written once as look-ups that serve one trial or an array of them."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hetevidence_gym.evidence import Bools, Floats, Ints
from hetevidence_gym.task import NO_CHOICE, SAMPLE, SAMPLE_CAP, Task

Stimuli = NDArray[Any]  # numbers of a table's rows, or real samples


class Transition(NamedTuple):
    """Each array has an entry a trial. The scalar env passes and gets plain numbers instead."""

    stimulus: Stimuli  # means nothing unless shown
    shown: Bools
    reward: Floats
    terminated: Bools
    samples: Ints
    hidden: Ints
    seconds: Floats | None  # None if the task has no timing


class Dynamics:
    """`hidden` is the evidence source's state. Its lowest bit is the target.

    `samples` may be one number, if all the trials have taken as many.
    """

    actions = Task.actions
    trials_keep_in_step = True  # episodes that began together have all taken as many samples

    def __init__(self, task: Task) -> None:
        self._task = task
        step = np.arange(SAMPLE_CAP + 1)[:, None, None]
        action = np.arange(3)[None, :, None]
        target = np.arange(2)[None, None, :]
        goes_on = task.takes_sample(step, action)
        pay = task.payoffs[np.where(action == SAMPLE, NO_CHOICE, action), target]
        reward = np.where(goes_on, -task.cost_at(step), pay)

        def flat(table: NDArray[Any]) -> NDArray[Any]:
            return np.broadcast_to(table, reward.shape).ravel()

        self._reward = flat(reward)
        self._terminated = flat(~goes_on)
        self._samples = flat(step + goes_on)
        self._shown = flat(goes_on & task.shows_at(step))

        self._seconds = None
        if task.timing is not None:
            ending = task.seconds(step, action != target) - task.seconds(step)
            self._seconds = flat(np.where(goes_on, task.seconds(1), ending))
        self._source = task.source
        self._masks = np.ones((SAMPLE_CAP + 1, 3), np.int8)
        self._masks[: task.min_samples] = 0
        self._masks[:, SAMPLE] = task.shows_at(step.ravel())

    def __reduce__(self) -> tuple[Any, ...]:
        return dynamics_of, (self._task,)

    @property
    def conditions(self) -> int:
        return 1

    def condition(self, hidden: Ints) -> Ints:
        return 0 * hidden

    def target(self, hidden: Ints) -> Ints:
        return hidden & 1

    def is_right(self, choice: Ints, hidden: Ints) -> Bools:
        return choice == self.target(hidden)

    def ends_trial(self, transition: Transition) -> Bools:
        return transition.terminated

    @property
    def stimulus_count(self) -> int | None:
        return self._source.stimulus_count

    @property
    def timed(self) -> bool:
        return self._seconds is not None

    def start(self, rng: np.random.Generator, count: int | None = None) -> Ints:
        """Draw the hidden state of one new trial, or of `count`."""
        return self._source.start(rng, count)

    def step(
        self, rng: np.random.Generator, hidden: Ints, samples: Ints | int, action: Ints
    ) -> Transition:
        return self._outcome(samples, action, hidden, *self._source.draw(rng, hidden, samples))

    def _outcome(
        self, row: Ints | int, action: Ints, hidden: Ints, stimulus: Stimuli, moved: Ints
    ) -> Transition:
        case = row * 6 + action * 2 + (hidden & 1)
        shown = self._shown[case]
        return Transition(
            stimulus,
            shown,
            self._reward[case],
            self._terminated[case],
            self._samples[case],
            hidden if moved is hidden else hidden + shown * (moved - hidden),
            None if self._seconds is None else self._seconds[case],
        )

    def observe(self, stimulus: Stimuli, shown: Bools, hidden: Ints) -> NDArray[np.float32]:
        return self._source.observe(stimulus, shown)

    def action_mask(self, samples: Ints, hidden: Ints) -> NDArray[np.int8]:
        """Choices are masked until they count, and sampling once it shows nothing. It is advice."""
        return self._masks.take(samples, axis=0)


@lru_cache(maxsize=16)
def dynamics_of(task: Task) -> Dynamics:
    return Dynamics(task)
