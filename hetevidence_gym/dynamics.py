"""The rules of a `Task`'s trial, and its ideal observer."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray
from scipy.special import expit

from hetevidence_gym.actions import NO_CHOICE, SAMPLE, SAMPLE_CAP
from hetevidence_gym.checks import InputError, known_keys, reals
from hetevidence_gym.evidence import LN10, Evidence, Floats
from hetevidence_gym.protocol import (
    STEPS_PER_UNIT,
    Dynamics,
    Imposed,
    Observation,
    Tracker,
    Transition,
)
from hetevidence_gym.rendering import RENDER_MODES, render_trial

if TYPE_CHECKING:
    from hetevidence_gym.task import Task

_TARGETS: dict[object, int] = {0: 0, 1: 1, "A": 0, "B": 1, "a": 0, "b": 1}
_LARGE = 1e12  # Gymnasium's checker warns of infinite limits


class Outcomes:
    """What each action does, as look-ups by (task, samples, action, target)."""

    def __init__(self, tasks: Sequence["Task"]) -> None:
        step, action, target = np.ogrid[: SAMPLE_CAP + 1, :3, :2]
        tables = []
        for task in tasks:
            goes_on = task.takes_sample(step, action)
            pay = task.pay_for(np.where(action == SAMPLE, NO_CHOICE, action), target, step)
            seconds = 0.0 * goes_on
            if task.timing is not None:
                ending = task.seconds(step, action != target) - task.seconds(step)
                seconds = np.where(goes_on, task.seconds(1), ending)
            reward, shown = (
                np.where(goes_on, -task.cost_at(step), pay),
                goes_on & task.shows_at(step),
            )
            tables.append(np.broadcast_arrays(shown, reward, ~goes_on, step + goes_on, seconds))
        columns = (np.ravel(each) for each in zip(*tables, strict=True))
        self._shown, self._reward, self._ends, self._samples, self._seconds = columns
        self._timed = any(task.timing for task in tasks)

    def of(self, row: Any, action: Any, hidden: Any, stimulus: Any, moved: Any) -> Transition:
        """`row` is the samples taken, in a later task's rows if there are several."""
        case = row * 6 + action * 2 + (hidden & 1)
        shown, ends = self._shown[case], self._ends[case]
        return Transition(
            stimulus,
            shown,
            self._reward[case],
            ends,
            ends,
            self._samples[case],
            hidden if moved is hidden else hidden + shown * (moved - hidden),
            self._seconds[case] if self._timed else None,
        )


class TwoChoiceDynamics(Dynamics):
    """`hidden` is the evidence source's state. Its lowest bit is the target."""

    render_modes = RENDER_MODES

    def __init__(self, task: "Task") -> None:
        super().__init__(task)
        self._source, self._outcomes = task.source, Outcomes([task])
        self.stimulus_count = task.source.stimulus_count
        self.hidden_limit = max(len(task.signed_scales), 2 * (task.source.deadline or 0) + 2)

    def start(self, rng: np.random.Generator, count: int | None = None) -> Any:
        return self._source.start(rng, count)

    def step(self, rng: np.random.Generator, hidden: Any, samples: Any, action: Any) -> Transition:
        return self._outcomes.of(samples, action, hidden, *self._source.draw(rng, hidden, samples))

    def observe(self, stimulus: Any, shown: Any, hidden: Any) -> Observation:
        return self._source.observe(stimulus, shown)

    def target(self, hidden: Any) -> Any:
        return hidden & 1

    def privileged(self, hidden: Any) -> Observation:
        """The target one-hot, and then any difficulty one-hot."""
        target, levels = super().privileged(hidden), len(self.task.difficulty or ())
        difficulty = np.asarray(hidden >> 1)[..., None] == np.arange(levels)
        return np.concatenate([target, difficulty], axis=-1, dtype=np.float32)

    def given(
        self, rng: np.random.Generator, count: int, options: dict[str, Any]
    ) -> tuple[Any, Imposed]:
        """Whatever is not given is drawn as the task would draw it in such a trial."""
        known_keys("option of reset", options, ("target", "stimuli"))
        target, stimuli = options.get("target"), self._checked(options.get("stimuli", ()))
        is_side = isinstance(target, str | int | np.integer) and target in _TARGETS
        if target is not None and not is_side:
            raise InputError(f"target must be 0 or 'A', or 1 or 'B'; got {target!r}")
        hidden = self._source.start_given(rng, count, _TARGETS.get(target), stimuli)
        return hidden, _GivenStimuli(self._source, stimuli)

    def _checked(self, stimuli: Any) -> NDArray[Any]:
        if isinstance(stimuli, str):  # as in a trial table
            try:
                stimuli = [float(word) for word in stimuli.split() if word != "blank"]
            except ValueError as error:
                raise InputError(f"stimuli: {error}") from None
        if np.size(stimuli) == 0:
            return np.empty(0)
        values = np.array(reals("stimuli", stimuli, -np.inf, np.inf, SAMPLE_CAP))
        if (deadline := self.task.deadline) is not None and len(values) > deadline:
            raise InputError(f"stimuli has {len(values)} entries, but the deadline is {deadline}")
        for index in np.flatnonzero(~self._source.recognises(values)):
            raise InputError(f"stimuli[{index}] is {values[index]:g}, which this task cannot show")
        return values.astype(np.intp) if self.stimulus_count else values

    def render(
        self, mode: str, hidden: int, seen: Sequence[float], samples: int, ending: Mapping[str, Any]
    ) -> Any:
        return render_trial(mode, self._source, seen, samples, ending)


class _GivenStimuli(Imposed):
    """A target that could switch stays as it is while they last."""

    def __init__(self, source: Evidence, stimuli: NDArray[Any]) -> None:
        self._source, self._stimuli = source, stimuli

    def on(self, drawn: Transition, hidden: Any, samples: Any, playing: Any) -> Transition:
        if not len(self._stimuli):
            return drawn
        listed = playing & (samples < len(self._stimuli))
        if not self._source.independent and np.any(playing & drawn.shown & np.logical_not(listed)):
            raise InputError(
                f"the {len(self._stimuli)} stimuli given to reset have run out. With this evidence "
                "each sample depends on the others, so give as many as may be asked for"
            )
        return drawn._replace(
            stimulus=np.where(listed, self._stimuli.take(samples, mode="clip"), drawn.stimulus),
            hidden=np.where(listed, hidden, drawn.hidden),
        )


class EvidenceTracker(Tracker):
    """Its state is the samples taken, and their summed evidence in log10 units."""

    def initial(self, observation: Observation) -> Floats:
        return np.zeros((*observation.shape[:-1], 2))

    def advance(self, state: Floats, observation: Observation) -> Floats:
        source, step, after = self.task.source, state[..., 0].astype(np.intp), state + 1
        after[..., 1] = source.advance(state[..., 1], source.observed_stimulus(observation), step)
        return after

    def belief(self, state: Floats) -> Floats:
        return expit(LN10 * self.known(state)["log10_odds"][..., None] * (-1, 1))

    def features(self, state: Floats) -> Observation:
        return (state[..., ::-1] / (1, STEPS_PER_UNIT)).astype(np.float32)

    def feature_space(self) -> Box:
        limits = np.array([(-_LARGE, 0), (_LARGE, SAMPLE_CAP / STEPS_PER_UNIT)], np.float32)
        return Box(*limits)

    def known(self, state: Floats) -> dict[str, Floats]:
        odds = self.task.source.log10_odds(state[..., 1], state[..., 0].astype(np.intp))
        return {"evidence_log10": state[..., 1], "log10_odds": odds}

    @property
    def depends_on(self) -> object:
        return self.task.evidence, self.task.strength, self.task.hazard
