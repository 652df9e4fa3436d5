"""Several conditions in one env. Each trial draws one, and a cue says which."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from hetevidence_gym.checks import InputError, is_list, known_keys, one_of
from hetevidence_gym.conditions import Conditions, as_conditions
from hetevidence_gym.dynamics import Dynamics, Transition, dynamics_of
from hetevidence_gym.given import GivenTrial
from hetevidence_gym.task import Task

ONE_HOT = "one-hot"
UNCUED_OPTIMUM = (
    "the agent has no cue, but regret is against the optimum of a decider who knows the condition. "
    "So it includes what that knowledge is worth, which no training can win back"
)
NUMBERS = ("cost", "deadline", "urgency", "prior_b", "reward", "penalty", "strength", "hazard")
_FURTHEST = 100.0  # a number's place, where the conditions span 0 to 1
_CONDITION_BITS = 32  # the condition is held above the source's own hidden state


@dataclass(frozen=True)
class Cues:
    """Conditions, and how a trial says which of them it is in.

    Attributes:
        numbers: The arguments of a Task that the cue gives. With none, it is one-hot.
        uncued: There is no cue at all.
        only: The one condition that is played, if they are not all drawn.
    """

    conditions: Conditions
    numbers: tuple[str, ...] = ()
    uncued: bool = False
    only: str | None = None

    @classmethod
    def of(
        cls, conditions: object, cue: str | Sequence[str] = ONE_HOT, only: str | None = None
    ) -> "Cues":
        if isinstance(conditions, Task) or conditions is None:
            raise InputError("conditions must be a dict of named Tasks, or of their arguments")
        listed: Any = cue if is_list(cue) else [] if cue == ONE_HOT else [cue]
        numbers = tuple(one_of(f"cue (unless it is {ONE_HOT!r})", each, NUMBERS) for each in listed)
        uncued = is_list(cue) and not numbers
        return cls(as_conditions(conditions), tuple(dict.fromkeys(numbers)), uncued, only)

    def __post_init__(self) -> None:
        if self.only is not None:
            self.position(self.only)
        first, cued = next(iter(self.conditions)), dict[bytes, str]()
        for (name, task), cue in zip(self.conditions.items(), self.table, strict=True):
            if task.source.observation_space() != self.conditions[first].source.observation_space():
                raise InputError(
                    f"the conditions {first!r} and {name!r} show different kinds of stimuli"
                )
            other = cued.setdefault(cue.tobytes(), name)
            if self.conditions[other] != task and not self.uncued:
                raise InputError(
                    f"the conditions {other!r} and {name!r} differ, but not in "
                    f"{' or '.join(self.numbers)}, so the cue would not tell them apart"
                )

    def to_dict(self) -> dict[str, Any]:
        conditions = {name: task.to_dict() for name, task in self.conditions.items()}
        cue = list(self.numbers) if self.numbers or self.uncued else ONE_HOT
        only = {} if self.only is None else {"only": self.only}
        return {"conditions": conditions, "cue": cue, **only}

    def position(self, name: object) -> int:
        known_keys("condition", [str(name)], self.conditions)
        return list(self.conditions).index(str(name))

    def draw(self, rng: np.random.Generator, count: int | None, name: object = None) -> Any:
        """The position of the condition of one trial, or of `count`. A `name` settles it."""
        if name is None and self.only is None:
            return rng.integers(len(self.conditions), size=count)
        return np.full(
            () if count is None else count, self.position(self.only if name is None else name)
        )

    @cached_property
    def table(self) -> NDArray[np.float32]:
        """A row a condition."""
        if not self.numbers and not self.uncued:
            return np.eye(len(self.conditions), dtype=np.float32)
        return np.array([self._places(task) for task in self.conditions.values()], np.float32)

    def _places(self, task: Task) -> list[float]:
        """From 0 for the lowest condition to 1 for the highest; by ratio if all are above 0."""
        places = []
        for name in self.numbers:
            values = np.array([_number(each, name) for each in (*self.conditions.values(), task)])
            if name != "deadline" and values[:-1].min() > 0:
                values = np.log(np.maximum(values, 1e-300))
            if (span := np.ptp(values[:-1])) == 0:
                raise InputError(
                    f"cue: every condition has the same {name}, so it would say nothing"
                )
            places.append(
                float(np.clip((values[-1] - values[:-1].min()) / span, -_FURTHEST, _FURTHEST))
            )
        return places

    def find(self, condition: str | Task | Mapping[str, Any]) -> tuple[Task, NDArray[np.float32]]:
        """The task and cue of a condition, or of a new Task that differs in cued numbers only."""
        tasks = list(self.conditions.values())
        if isinstance(condition, str):
            position = self.position(condition)
            return tasks[position], self.table[position]
        task = condition if isinstance(condition, Task) else Task.from_dict(condition)
        if task in tasks:
            return task, self.table[tasks.index(task)]
        if self.uncued and task.source.observation_space() == self.observation_space():
            return task, self.table[0]
        rest = dict.fromkeys(self.numbers)
        if all(task.to_dict() | rest != each.to_dict() | rest for each in tasks):
            raise InputError(
                "this task differs from every condition in something that the cue does not give. "
                'To try other costs, train with cue=["cost"]'
            )
        places = np.array(self._places(task), np.float32)
        if ((places < 0) | (places > 1)).any():
            warnings.warn("this task lies outside the range that was trained on", stacklevel=3)
        return task, places

    def observation_space(self) -> Box:
        plain = next(iter(self.conditions.values())).source.observation_space()
        limits = (-_FURTHEST, _FURTHEST) if self.numbers else (0, 1)
        low, high = (
            np.pad(own, (0, self.table.shape[1]), constant_values=limit)
            for own, limit in zip((plain.low, plain.high), limits, strict=True)
        )
        return Box(low, high)


def _number(task: Task, name: str) -> float:
    if name == "deadline":  # its inverse, so that having none is 0
        return 0.0 if task.deadline is None else 1 / max(task.deadline, 0.5)
    if not isinstance(value := getattr(task, name), float):
        raise InputError(f"cue: {name} must be one number in every condition, got {value!r}")
    return value


class CuedDynamics(Dynamics):
    """Each condition's own look-ups, end to end. It serves arrays of trials only."""

    def __init__(self, cues: Cues) -> None:
        self._cues, self._tasks = cues, list(cues.conditions.values())
        self._source, parts = self._tasks[0].source, [dynamics_of(task) for task in self._tasks]
        for name in ("_reward", "_terminated", "_samples", "_shown", "_masks"):
            setattr(self, name, np.concatenate([getattr(each, name) for each in parts]))
        self._steps, self._seconds = len(parts[0]._masks), None
        if any(task.timing for task in self._tasks):
            untimed = np.zeros_like(parts[0]._reward)
            self._seconds = np.concatenate(
                [untimed if p._seconds is None else p._seconds for p in parts]
            )
        # Conditions that differ only in what things pay can share one draw.
        drawn = [(t.evidence, t.strength, t.difficulty, t.hazard, t.prior_b) for t in self._tasks]
        self._drawn_as = np.array([drawn.index(each) for each in drawn])
        self._groups = np.unique(self._drawn_as)

    def __reduce__(self) -> tuple[Any, ...]:
        return CuedDynamics, (self._cues,)

    @property
    def conditions(self) -> int:
        return len(self._tasks)

    def condition(self, hidden: Any) -> Any:
        return hidden >> _CONDITION_BITS

    def start(self, rng: np.random.Generator, count: int | None = None) -> Any:
        condition = self._cues.draw(rng, count)
        hidden, group = condition << _CONDITION_BITS, self._drawn_as[condition]
        for each in self._groups:
            hidden[group == each] += self._tasks[each].source.start(rng, int((group == each).sum()))
        return hidden

    def start_given(
        self, rng: np.random.Generator, count: int, options: dict[str, Any]
    ) -> tuple[Any, GivenTrial]:
        """`start` under the options of `reset`, and the trial that they give."""
        condition = self._cues.draw(rng, count, options.pop("condition", None))
        hidden = condition << _CONDITION_BITS
        for each in np.unique(condition):
            given = GivenTrial(self._tasks[each], **options)
            hidden[condition == each] += given.start(rng, int((condition == each).sum()))
        return hidden, given

    def step(self, rng: np.random.Generator, hidden: Any, samples: Any, action: Any) -> Transition:
        condition, own = np.divmod(hidden, 1 << _CONDITION_BITS)
        if len(self._groups) == 1:
            stimulus, moved = self._source.draw(rng, own, samples)
        else:
            stimulus = np.zeros(len(own), np.intp if self._source.stimulus_count else float)
            moved, steps = own.copy(), np.broadcast_to(samples, own.shape)
            for each in self._groups:
                if len(rows := np.flatnonzero(self._drawn_as[condition] == each)):
                    draw = self._tasks[each].source.draw
                    stimulus[rows], moved[rows] = draw(rng, own[rows], steps[rows])
        row = condition * self._steps + samples
        return self._outcome(
            row, action, hidden, stimulus, hidden if moved is own else hidden + moved - own
        )

    def observe(self, stimulus: Any, shown: Any, hidden: Any) -> NDArray[np.float32]:
        cue = self._cues.table.take(self.condition(hidden), axis=0)
        return np.hstack([self._source.observe(stimulus, shown), cue])

    def action_mask(self, samples: Any, hidden: Any) -> NDArray[np.int8]:
        return self._masks.take(self.condition(hidden) * self._steps + samples, axis=0)
