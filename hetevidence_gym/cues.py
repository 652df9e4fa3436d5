"""Several conditions in one env. Each trial draws one, and a cue says which."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from hetevidence_gym.actions import Actions
from hetevidence_gym.arrays import namespace_of, whole_part
from hetevidence_gym.checks import InputError, is_list, known_keys, one_of, warn
from hetevidence_gym.conditions import as_any_conditions
from hetevidence_gym.cued_dynamics import CueTracker, cued_dynamics
from hetevidence_gym.evidence import Ints
from hetevidence_gym.protocol import AnyTask, Kind, Observation, task_from

ONE_HOT = "one-hot"
UNCUED_OPTIMUM = (
    "the agent has no cue, but regret is against the optimum of a decider who knows the condition. "
    "So it includes what that knowledge is worth, which no training can win back"
)
NUMBERS = ("cost", "deadline", "urgency", "prior_b", "reward", "penalty", "strength", "hazard")
_FURTHEST = 100.0  # a number's place, where the conditions span 0 to 1
_SHARED: dict[str, Callable[[Any], object]] = {
    "show different kinds of stimuli": lambda task: task.observation_space(),
    "have different choices, sources or hidden states": lambda t: (t.actions, t.target_names),
    "differ in their number of trials or of priors": lambda task: (
        task.trials_per_episode,
        task.tracker().initial(task.observation_space().low).shape,
    ),
}


@dataclass(frozen=True)
class Cues(AnyTask):
    """Named tasks of one kind. An episode draws one, and a cue follows each of its observations.

    `info["condition"]` is the position of that one, and `reset(options={"condition": name})` picks
    it. Make one with `Cues.of({"cheap": Task(cost=0.01), "dear": Task(cost=0.04)}, cue=["cost"])`.

    Attributes:
        numbers: The arguments whose values the cue gives. With none it is one-hot, or `uncued`.
        only: The one condition that is played, if they are not all drawn.
    """

    conditions: dict[str, Any]
    numbers: tuple[str, ...] = ()
    uncued: bool = False
    only: str | None = None

    kind: ClassVar[Kind] = Kind(
        "cued",
        keys=("conditions",),
        dynamics=cued_dynamics,
        tracker=CueTracker,
        solver="hetevidence_gym.normative.cued:CuedSolution",
        trials="hetevidence_gym.experiments.core.kinds_of_trials:CuedTrials",
    )

    @classmethod
    def of(
        cls, conditions: object, cue: str | Sequence[str] = ONE_HOT, only: str | None = None
    ) -> "Cues":
        """`cue` is "one-hot", or the arguments whose values it gives. An empty list is no cue."""
        if not isinstance(conditions, Mapping):
            raise InputError("conditions must be a dict of named Tasks, or of their arguments")
        listed: Any = cue if is_list(cue) else [] if cue == ONE_HOT else [cue]
        numbers = tuple(one_of(f"cue (unless it is {ONE_HOT!r})", each, NUMBERS) for each in listed)
        uncued = is_list(cue) and not numbers
        return cls(as_any_conditions(conditions), tuple(dict.fromkeys(numbers)), uncued, only)

    @classmethod
    def from_dict(cls, arguments: Mapping[str, Any]) -> "Cues":
        """The arguments of `of`. Any others are set in every condition."""
        shared = dict(arguments)
        conditions, cue = shared.pop("conditions", None), shared.pop("cue", ONE_HOT)
        only = shared.pop("only", None)
        if shared and isinstance(conditions, Mapping):
            conditions = {name: task_from(each, shared) for name, each in conditions.items()}
        return cls.of(conditions, cue, only)

    def __post_init__(self) -> None:
        if self.only is not None:
            self.position(self.only)
        first, cued = next(iter(self.conditions)), dict[bytes, str]()
        if self._first.kind is self.kind:
            raise InputError("a condition cannot have conditions of its own")
        for (name, task), cue in zip(self.conditions.items(), self.table, strict=True):
            for what, of in _SHARED.items():
                if of(task) != of(self._first):
                    raise InputError(f"the conditions {first!r} and {name!r} {what}")
            other = cued.setdefault(cue.tobytes(), name)
            if self.conditions[other] != task and not self.uncued:
                raise InputError(
                    f"the conditions {other!r} and {name!r} differ, but not in "
                    f"{' or '.join(self.numbers)}, so the cue would not tell them apart"
                )

    def _arguments(self) -> dict[str, Any]:
        conditions = {name: task.to_dict() for name, task in self.conditions.items()}
        cue = list(self.numbers) if self.numbers or self.uncued else ONE_HOT
        only = {} if self.only is None else {"only": self.only}
        return {"conditions": conditions, "cue": cue, **only}

    def described(self) -> str:
        cue = "none" if self.uncued else ", ".join(self.numbers) or ONE_HOT
        listed = " | ".join(f"{name}: {t.described()}" for name, t in self.by_condition().items())
        return f"cue {cue} | {listed}"

    def by_condition(self) -> dict[str, Any]:
        return self.conditions if self.only is None else {self.only: self.conditions[self.only]}

    # What holds in any condition.

    @property
    def _first(self) -> AnyTask:
        return next(iter(self.conditions.values()))

    @property
    def actions(self) -> Actions:
        return self._first.actions

    @property
    def target_names(self) -> tuple[str, ...]:
        return self._first.target_names

    @property
    def stimuli_per_source(self) -> int | None:
        return self._first.stimuli_per_source

    @property
    def trials_per_episode(self) -> int:
        return self._first.trials_per_episode

    @property
    def stake(self) -> float:
        return float(np.mean([task.stake for task in self.by_condition().values()]))

    @property
    def deadline(self) -> int | None:
        deadlines = [task.deadline for task in self.by_condition().values()]
        return None if None in deadlines else max(deadlines)

    @property
    def timing(self) -> Mapping[str, float] | None:
        return next(filter(None, (task.timing for task in self.conditions.values())), None)

    # The cue.

    def position(self, name: object) -> int:
        known_keys("condition", [str(name)], self.conditions)
        return list(self.conditions).index(str(name))

    def draw(self, rng: np.random.Generator, count: int | None, name: object = None) -> Any:
        """The position of the condition of one episode, or of `count`. A `name` settles it."""
        if name is None and self.only is None:
            return whole_part(rng.random(count) * len(self.conditions))
        position = self.position(self.only if name is None else name)
        return position if count is None else np.full(count, position)

    def with_cue(self, observation: Observation, condition: Any) -> Observation:
        cue = self.table.take(condition, axis=0)
        return namespace_of(cue).concatenate([observation, cue], axis=-1)

    def condition_cued_by(self, cue: Observation) -> Ints:
        """The nearest, which with no cue is the first."""
        if self.only is not None:
            return np.full(cue.shape[:-1], self.position(self.only))
        return np.asarray((2 * cue @ self.table.T - (self.table**2).sum(axis=1)).argmax(axis=-1))

    @cached_property
    def table(self) -> NDArray[np.float32]:
        """A row a condition."""
        if not self.numbers and not self.uncued:
            return np.eye(len(self.conditions), dtype=np.float32)
        return np.array([self._places(task) for task in self.conditions.values()], np.float32)

    def _places(self, task: AnyTask) -> list[float]:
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

    def find(
        self, condition: str | AnyTask | Mapping[str, Any]
    ) -> tuple[AnyTask, NDArray[np.float32]]:
        """The task and cue of a condition, or of a new Task that differs in cued numbers only."""
        tasks = list(self.conditions.values())
        if isinstance(condition, str):
            position = self.position(condition)
            return tasks[position], self.table[position]
        task = task_from(condition)
        if task in tasks:
            return task, self.table[tasks.index(task)]
        if self.uncued and task.observation_space() == self.observation_space():
            return task, self.table[0]
        rest = dict.fromkeys(self.numbers)
        if all(task.to_dict() | rest != each.to_dict() | rest for each in tasks):
            raise InputError(
                "this task differs from every condition in something that the cue does not give. "
                'To try other costs, train with cue=["cost"]'
            )
        places = np.array(self._places(task), np.float32)
        if ((places < 0) | (places > 1)).any():
            warn("this task lies outside the range that was trained on")
        return task, places

    def observation_space(self) -> Box:
        return self.space_with_cue(self._first.observation_space())

    def space_with_cue(self, plain: Box) -> Box:
        limits = (-_FURTHEST, _FURTHEST) if self.numbers else (0, 1)
        low, high = (
            np.pad(own, (0, self.table.shape[1]), constant_values=limit)
            for own, limit in zip((plain.low, plain.high), limits, strict=True)
        )
        return Box(low, high)


def _number(task: AnyTask, name: str) -> float:
    if name == "deadline":  # its inverse, so that having none is 0
        return 0.0 if task.deadline is None else 1 / max(task.deadline, 0.5)
    if not isinstance(value := task.to_dict().get(name), float):
        raise InputError(f"cue: {name} must be one number in every condition, got {value!r}")
    return value
