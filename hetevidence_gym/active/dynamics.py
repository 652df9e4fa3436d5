"""The rules of an active trial, for one trial or an array of them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from hetevidence_gym.active.task import ActiveTask
from hetevidence_gym.checks import InputError, reals
from hetevidence_gym.dynamics import Dynamics, Stimuli, Transition
from hetevidence_gym.evidence import Bools, Floats, Ints
from hetevidence_gym.task import SAMPLE_CAP


def _thresholds(chances: Floats) -> Floats:
    """A uniform number's count of those that it has reached is a draw from a row of `chances`."""
    # Dividing by the last sum keeps rounding from ever reaching an entry whose chance is 0.
    sums = chances.cumsum(axis=-1)
    return np.asarray(sums[..., :-1] / sums[..., -1:])


class ActiveDynamics(Dynamics):
    """`hidden` is the hidden state, which is also the target. A stimulus is an outcome's number."""

    def __init__(self, task: ActiveTask) -> None:
        self.task, self.actions, self._seconds = task, task.actions, None
        choices, hidden = task.actions.first_source, len(task.pay)
        self._prior = _thresholds(task.hidden_priors)
        widest = np.bincount(task.source_of).max()
        self._draws = np.ones((task.actions.count, hidden, widest - 1))
        for source in range(len(task.sources)):
            own = _thresholds(task.chances[:, task.source_of == source])
            self._draws[choices + source, :, : own.shape[1]] = own
        self._first_outcome = np.append(np.zeros(choices, np.intp), task.first_outcome)
        # By whether the deadline has come, then action, then hidden state.
        self._reward = np.empty((2, task.actions.count, hidden))
        self._reward[:, :choices] = task.pay.T
        self._reward[0, choices:] = -task.costs[:, None]
        self._reward[1, choices:] = task.timeout_pay
        self._masks = np.ones((SAMPLE_CAP + 1, task.actions.count), np.int8)
        self._masks[task.deadline :, choices:] = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return ActiveDynamics, (self.task,)

    def target(self, hidden: Ints) -> Ints:
        return hidden

    def is_right(self, choice: Ints, hidden: Ints) -> Bools:
        return self.task.is_right(choice, hidden)

    @property
    def stimulus_count(self) -> int:
        return len(self.task.source_of)

    def start(self, rng: np.random.Generator, count: int | None = None) -> Ints:
        return np.searchsorted(self._prior, rng.random(count), side="right")

    def step(
        self, rng: np.random.Generator, hidden: Ints, samples: Ints | int, action: Ints
    ) -> Transition:
        uniform = rng.random(np.shape(hidden))[..., None]
        stimulus = (uniform >= self._draws[action, hidden]).sum(axis=-1)
        is_late = self.task.times_out_at(samples)
        shown = (action >= self.actions.first_source) & ~is_late
        reward = self._reward[is_late.astype(np.intp), action, hidden]
        outcome = self._first_outcome[action] + stimulus
        return Transition(outcome, shown, reward, ~shown, samples + shown, hidden, None)

    def observe(self, stimulus: Stimuli, shown: Bools, hidden: Ints) -> NDArray[np.float32]:
        return self.task.observe(stimulus, shown)


class GivenActiveTrial:
    """The options of `reset`. Each given stimulus is shown by whichever source is then asked."""

    def __init__(self, task: ActiveTask, target: object = None, stimuli: Any = ()) -> None:
        known: dict[object, int] = {index: index for index in range(len(task.pay))}
        known |= {name: index for index, name in enumerate(task.state_names)}
        if target is None:
            raise InputError(
                "stimuli need a target here, since what they imply depends on the sources asked"
            )
        if not isinstance(target, str | int | np.integer) or target not in known:
            raise InputError(
                f"target must be a hidden state's name, or its number from 0 to "
                f"{len(task.pay) - 1}; got {target!r}"
            )
        self._task, self._target, self._stimuli = task, known[target], np.empty(0)
        if np.size(stimuli):
            self._stimuli = np.array(reals("stimuli", stimuli, 0, np.inf, task.deadline))

    def start(self, rng: np.random.Generator, count: int) -> Ints:
        return np.full(count, self._target)

    def imposed_on(
        self, drawn: Transition, hidden: Ints, samples: Ints, playing: Bools
    ) -> Transition:
        if not len(self._stimuli):
            return drawn
        listed = playing & drawn.shown & (samples < len(self._stimuli))
        source = self._task.source_of[drawn.stimulus]
        given = self._task.outcome_of(source, self._stimuli.take(samples, mode="clip"))
        if np.any(unknown := listed & (given < 0)):
            name = self._task.actions.sources[np.extract(unknown, source)[0]]
            step = np.extract(unknown, samples)[0]
            raise InputError(
                f"stimuli[{step}] is {self._stimuli[step]:g}, which the source {name} cannot show"
            )
        return drawn._replace(stimulus=np.where(listed, given, drawn.stimulus))
