"""The rules of an active trial, and its ideal observer."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from hetevidence_gym.active.rendering import render_active_trial
from hetevidence_gym.checks import InputError, known_keys, reals
from hetevidence_gym.evidence import Floats
from hetevidence_gym.protocol import Dynamics, Imposed, Observation, Tracker, Transition
from hetevidence_gym.rendering import RENDER_MODES

if TYPE_CHECKING:
    from hetevidence_gym.active.task import ActiveTask


def _thresholds(chances: Floats) -> Floats:
    """A uniform number's count of those that it has reached is a draw from a row of `chances`."""
    # Dividing by the last sum keeps rounding from ever reaching an entry whose chance is 0.
    sums = chances.cumsum(axis=-1)
    return np.asarray(sums[..., :-1] / sums[..., -1:])


class ActiveDynamics(Dynamics):
    """`hidden` is the hidden state, which is also the target. A stimulus is an outcome's number."""

    render_modes = RENDER_MODES

    def __init__(self, task: "ActiveTask") -> None:
        super().__init__(task)
        self.stimulus_count = len(task.source_of)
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

    def start(self, rng: np.random.Generator, count: int | None = None) -> Any:
        return np.searchsorted(self._prior, rng.random(count), side="right")

    def step(self, rng: np.random.Generator, hidden: Any, samples: Any, action: Any) -> Transition:
        uniform = rng.random(np.shape(hidden))[..., None]
        stimulus = (uniform >= self._draws[action, hidden]).sum(axis=-1)
        is_late = self.task.times_out_at(samples)
        shown = (action >= self.task.actions.first_source) & ~is_late
        reward, ends = self._reward[is_late.astype(np.intp), action, hidden], ~shown
        outcome = self._first_outcome[action] + stimulus
        return Transition(outcome, shown, reward, ends, ends, samples + shown, hidden)

    def given(
        self, rng: np.random.Generator, count: int, options: dict[str, Any]
    ) -> tuple[Any, Imposed]:
        known_keys("option of reset", options, ("target", "stimuli"))
        task, target, stimuli = self.task, options.get("target"), options.get("stimuli", ())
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
        listed = reals("stimuli", stimuli, 0, np.inf, task.deadline) if np.size(stimuli) else ()
        return np.full(count, known[target]), _GivenStimuli(task, np.array(listed))

    def render(
        self, mode: str, hidden: int, seen: Sequence[float], samples: int, ending: Mapping[str, Any]
    ) -> Any:
        return render_active_trial(mode, self.task, list(map(int, seen)), ending)


class _GivenStimuli(Imposed):
    """Each is shown by whichever source is then asked."""

    def __init__(self, task: "ActiveTask", stimuli: Floats) -> None:
        self._task, self._stimuli = task, stimuli

    def on(self, drawn: Transition, hidden: Any, samples: Any, playing: Any) -> Transition:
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


class CountTracker(Tracker):
    """Its state is the samples taken, and then how often each outcome was seen."""

    def initial(self, observation: Observation) -> Floats:
        return np.zeros((*observation.shape[:-1], 1 + observation.shape[-1]))

    def advance(self, state: Floats, observation: Observation) -> Floats:
        step = observation.sum(axis=-1, keepdims=True)
        return state + np.concatenate([step, observation], axis=-1).round()

    def belief(self, state: Floats) -> Floats:
        return self.task.beliefs(state[..., 1:])

    @property
    def depends_on(self) -> object:
        return self.task.chances.tolist(), self.task.hidden_priors.tolist()
