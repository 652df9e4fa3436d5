"""The rules of an active trial, and its ideal observer."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from hetevidence_gym.arrays import namespace_of
from hetevidence_gym.checks import InputError, known_keys, reals
from hetevidence_gym.evidence import Floats
from hetevidence_gym.protocol import Dynamics, Imposed, Observation, Tracker, Transition
from hetevidence_gym.rendering import RENDER_MODES, render_active_trial

if TYPE_CHECKING:
    from hetevidence_gym.active.task import ActiveTask

_STATE_BITS = 10


def _thresholds(chances: Floats) -> Floats:
    """A uniform number's count of those that it has reached is a draw from a row of `chances`."""
    # Dividing by the last sum keeps rounding from ever reaching an entry whose chance is 0.
    sums = chances.cumsum(axis=-1)
    return np.asarray(sums[..., :-1] / sums[..., -1:])


def _as_column(hidden: Any) -> Any:
    return namespace_of(hidden).asarray(hidden)[..., None]


class ActiveDynamics(Dynamics):
    """A stimulus is an outcome's number.

    The lowest bits of `hidden` are the hidden state, which is also the target. Above them is a
    digit for each source that can be used up, which counts the looks at it.
    """

    render_modes = RENDER_MODES

    def __init__(self, task: "ActiveTask") -> None:
        super().__init__(task)
        self.stimulus_count = len(task.source_of)
        choices, hidden, count = task.actions.first_source, len(task.pay), task.actions.count
        self._prior = _thresholds(task.hidden_priors)
        self._draws = np.ones((count, hidden, task.stimuli_per_source - 1))
        for source in range(len(task.sources)):
            own = _thresholds(task.chances[:, task.source_of == source])
            self._draws[choices + source, :, : own.shape[1]] = own
        self._first_outcome = np.append(np.zeros(choices, np.intp), task.first_outcome)
        # A reward is one of these by (action, hidden state), plus one by (samples, action).
        self._pay = np.pad(task.pay.T, ((0, len(task.sources)), (0, 0)))
        self._price = np.pad(-task.costs, ((0, 0), (choices, 0)))
        self._price[-1, choices:] = task.timeout_pay
        # By action: the base and the place of its digit, and what it adds to `hidden`.
        self._base = np.ones(count, np.int64)
        self._base[choices + task.limited] = task.uses[task.limited] + 1
        self._place = (self._base.cumprod() // self._base) << _STATE_BITS
        self.hidden_limit = int(self._base.prod()) << _STATE_BITS
        self._unit = self._place * (self._base > 1)

    def start(self, rng: np.random.Generator, count: int | None = None) -> Any:
        return self._prior.searchsorted(rng.random(count), side="right")

    def step(self, rng: np.random.Generator, hidden: Any, samples: Any, action: Any) -> Transition:
        task, state = self.task, self.target(hidden)
        if task.given or len(task.limited):
            action = self._taken(rng, hidden, samples, action)
        uniform = rng.random(np.shape(hidden))[..., None]
        outcome = self._first_outcome[action] + (uniform >= self._draws[action, state]).sum(axis=-1)
        shown = (action >= task.actions.first_source) & task.shows_at(samples)
        reward, ends = self._pay[action, state] + self._price[samples, action], ~shown
        if len(task.limited):
            hidden = hidden + shown * self._unit[action]
        return Transition(outcome, shown, reward, ends, ends, samples + shown, hidden)

    def _is_used_up(self, hidden: Any, action: Any) -> Any:
        base = self._base[action]
        return (base > 1) & (hidden // self._place[action] % base == base - 1)

    def _taken(self, rng: np.random.Generator, hidden: Any, samples: Any, action: Any) -> Any:
        """The action itself or, if it is not the decider's to take, an open source."""
        actions = self.task.actions
        sources = np.arange(actions.first_source, actions.count)
        passed = (~self._is_used_up(_as_column(hidden), sources)).cumsum(axis=-1)
        uniform = rng.random(np.shape(hidden))[..., None]
        drawn = sources[0] + (passed[..., :-1] <= uniform * passed[..., -1:]).sum(axis=-1)
        is_replaced = (samples < self.task.given) | self._is_used_up(hidden, action)
        return action + is_replaced * (drawn - action)

    def action_mask(self, samples: Any, hidden: Any) -> NDArray[np.int8]:
        mask = super().action_mask(samples, hidden)
        if not len(self.task.limited):
            return mask
        every = np.arange(self.task.actions.count)
        return mask * ~self._is_used_up(_as_column(hidden), every)

    def target(self, hidden: Any) -> Any:
        return hidden & ((1 << _STATE_BITS) - 1)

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

    def open_actions(self, state: Floats) -> NDArray[np.bool_]:
        is_open, task = super().open_actions(state), self.task
        is_open[..., task.actions.first_source :] &= task.looks_in(state[..., 1:]) < task.uses
        return is_open

    def features(self, state: Floats) -> Observation:
        """The belief, the step, and the share of its uses that each limited source has had."""
        task = self.task
        used = task.looks_in(state[..., 1:])[..., task.limited] / task.uses[task.limited]
        return np.concatenate([super().features(state), used], axis=-1, dtype=np.float32)

    def feature_space(self) -> Box:
        high = np.append(super().feature_space().high, np.ones(len(self.task.limited), np.float32))
        return Box(np.float32(0), high)

    @property
    def depends_on(self) -> object:
        task = self.task
        limits = task.limited, task.uses[task.limited]
        return [each.tolist() for each in (task.chances, task.hidden_priors, *limits)]
