"""`reset(options=...)`: playing a trial whose target or stimuli are given."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from hetevidence_gym.checks import InputError, known_keys, reals
from hetevidence_gym.dynamics import Transition
from hetevidence_gym.evidence import Ints
from hetevidence_gym.task import SAMPLE_CAP, Task

OPTIONS = ("target", "stimuli")
_TARGETS: dict[object, int] = {0: 0, 1: 1, "A": 0, "B": 1, "a": 0, "b": 1}


def checked_options(options: object, known: Sequence[str] = OPTIONS) -> dict[str, Any]:
    """Without those that are None."""
    if options is None:
        return {}
    if not isinstance(options, Mapping):
        raise InputError(f"options must be a dict of {', '.join(known)}; got {options!r}")
    known_keys("option of reset", options, known)
    return {name: value for name, value in options.items() if value is not None}


class Given(Protocol):
    def start(self, rng: np.random.Generator, count: int) -> Ints: ...

    def imposed_on(
        self, drawn: Transition, hidden: Any, samples: Any, playing: Any
    ) -> Transition: ...


class GivenTrial:
    """Whatever is not given is drawn as the task would draw it in such a trial."""

    def __init__(self, task: Task, target: object = None, stimuli: object = ()) -> None:
        is_side = isinstance(target, str | int | np.integer) and target in _TARGETS
        if target is not None and not is_side:
            raise InputError(f"target must be 0 or 'A', or 1 or 'B'; got {target!r}")
        self._source, self._target = task.source, _TARGETS.get(target)
        self._stimuli = _checked_stimuli(stimuli, task)

    def start(self, rng: np.random.Generator, count: int) -> Ints:
        return self._source.start_given(rng, count, self._target, self._stimuli)

    def imposed_on(self, drawn: Transition, hidden: Any, samples: Any, playing: Any) -> Transition:
        """A step from `hidden` and `samples`, with the given stimuli in the rows `playing` them.

        A target that could switch stays as it is while they last.
        """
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


def _checked_stimuli(stimuli: Any, task: Task) -> NDArray[Any]:
    if isinstance(stimuli, str):  # as in a trial table
        try:
            stimuli = [float(word) for word in stimuli.split() if word != "blank"]
        except ValueError as error:
            raise InputError(f"stimuli: {error}") from None
    if np.size(stimuli) == 0:
        return np.empty(0)
    values = np.array(reals("stimuli", stimuli, -np.inf, np.inf, SAMPLE_CAP))
    if task.deadline is not None and len(values) > task.deadline:
        raise InputError(f"stimuli has {len(values)} entries, but the deadline is {task.deadline}")
    if len(unknown := np.flatnonzero(~task.source.recognises(values))):
        raise InputError(
            f"stimuli[{unknown[0]}] is {values[unknown[0]]:g}, which this task cannot show"
        )
    return values.astype(np.intp) if task.source.stimulus_count else values
