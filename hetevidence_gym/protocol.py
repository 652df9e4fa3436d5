"""What every kind of task offers. The envs, the agent, scoring and reports ask for nothing else.

A kind of task is three classes:

- an `AnyTask`, which describes the problem and can be stored;
- its `Dynamics`, the rules that play it, which know what is hidden;
- its `Tracker`, the ideal observer, which knows only what was seen.

Its `Kind` names those, and its solver. An *episode* is one or more *trials*. In a trial the decider
asks *sources* for samples, each of which shows a *stimulus*, until a *choice* ends it.
"""

import json
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, lru_cache
from operator import methodcaller
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike, NDArray

from hetevidence_gym.actions import NO_CHOICE, SAMPLE_CAP, Actions
from hetevidence_gym.arrays import namespace_of
from hetevidence_gym.checks import InputError, known_keys
from hetevidence_gym.describing import value_text
from hetevidence_gym.evidence import Floats

Observation = NDArray[np.float32]
ONLY_CONDITION = "all"
STEPS_PER_UNIT = 10  # in features, the samples taken are divided by this


class Transition(NamedTuple):
    """What one action did. Each field has an entry an episode, or is one number for one."""

    stimulus: Any  # means nothing unless shown
    shown: Any
    reward: Any
    ends_trial: Any
    terminated: Any  # the episode is over too
    samples: Any  # taken so far in the trial that the next action belongs to
    hidden: Any
    seconds: Any = None  # None if the task has no timing


class Dynamics(ABC):
    """The rules, as pure functions. They keep no state, and all their chance comes from `rng`.

    An episode's state is two whole numbers: `hidden`, which the kind packs as it likes, and the
    `samples` of the present trial. Each method takes one episode's, or arrays of them. If it keeps
    to operators, its own tables and `arrays.py`, it runs under JAX too.
    """

    conditions = 1  # how many observations an episode can open with
    stimulus_count: int | None = None  # if given, the agent shares its work among equal histories
    hidden_limit = 2**10  # `hidden` stays below it
    render_modes: tuple[str, ...] = ("ansi",)

    def __init__(self, task: Any) -> None:
        self.task = task

    def __reduce__(self) -> tuple[Any, ...]:
        return methodcaller("dynamics"), (self.task,)

    @abstractmethod
    def start(self, rng: np.random.Generator, count: int | None = None) -> Any:
        """Returns `hidden` for one new episode, or for `count` of them."""

    @abstractmethod
    def step(self, rng: np.random.Generator, hidden: Any, samples: Any, action: Any) -> Transition:
        """`samples` may be one number, if all the episodes have taken as many."""

    def observe(self, stimulus: Any, shown: Any, hidden: Any) -> Observation:
        return self.task.observe(stimulus, shown)

    def action_mask(self, samples: Any, hidden: Any) -> NDArray[np.int8]:
        """1 for each action that can do any good. It is advice: all actions are accepted."""
        return self._masks.take(samples, axis=0)

    @cached_property
    def _masks(self) -> NDArray[np.int8]:
        steps, actions = np.arange(SAMPLE_CAP + 1)[:, None], self.task.actions
        is_choice = np.arange(actions.count) < actions.first_source
        open_now = np.where(is_choice, steps >= self.task.min_samples, self.task.shows_at(steps))
        return open_now.astype(np.int8)

    def target(self, hidden: Any) -> Any:
        """The present trial's, as its position in the task's `target_names`."""
        return hidden

    def is_right(self, choice: Any, hidden: Any) -> Any:
        return self.task.is_right(choice, self.target(hidden))

    def condition(self, hidden: Any) -> Any:
        return 0 * hidden

    def told(self, hidden: Any) -> dict[str, Any]:
        """Entries of `info` that hold at every step."""
        return {}

    def revealed(self, hidden: Any) -> dict[str, Any]:
        """Entries of `info` that are -1 until the trial is over."""
        return {"target": self.target(hidden)}

    def privileged(self, hidden: Any) -> Observation:
        """What is hidden, as numbers from 0 to 1 for a critic to read."""
        return np.eye(len(self.task.target_names), dtype=np.float32)[self.target(hidden)]

    def given(
        self, rng: np.random.Generator, count: int, options: dict[str, Any]
    ) -> tuple[Any, "Imposed"]:
        """`start` under the options of `reset`, and what those impose on the first trial."""
        raise InputError(f"this task takes no options of reset, got {options!r}")

    def render(
        self, mode: str, hidden: int, seen: Sequence[float], samples: int, ending: Mapping[str, Any]
    ) -> Any:
        """The trial so far. `ending` is empty, or has its `target` and `choice`."""
        text = f"samples {samples} | stimuli {' '.join(f'{each:g}' for each in seen) or 'none'}"
        if ending:
            choice = (*self.task.actions.choices, "nothing")[ending["choice"]]
            text += f" | chose {choice}, target {self.task.target_names[ending['target']]}"
        return text + "\n"


class Imposed(ABC):
    """Stimuli that `reset` was given."""

    @abstractmethod
    def on(self, drawn: Transition, hidden: Any, samples: Any, playing: Any) -> Transition:
        """A step from `hidden` and `samples`, with the given stimuli in the rows `playing` them."""


class Tracker(ABC):
    """The ideal observer. Its *state* is a few numbers that say all that the episode so far does.

    They lie along the last axis, and the first of them is the samples taken in the present trial.
    """

    def __init__(self, task: Any) -> None:
        self.task = task

    @abstractmethod
    def initial(self, observation: Observation) -> Floats:
        """Returns the state after an episode's first observation."""

    @abstractmethod
    def advance(self, state: Floats, observation: Observation) -> Floats:
        """Returns the state after one more."""

    @abstractmethod
    def belief(self, state: Floats) -> Floats:
        """The chance of each of the task's `target_names`."""

    def open_actions(self, state: Floats) -> NDArray[np.bool_]:
        """The env's action mask."""
        samples = state[..., 0].astype(np.intp)
        return np.asarray(self.task.dynamics().action_mask(samples, 0 * samples) > 0)

    def features(self, state: Floats) -> Observation:
        """The state as a network should see it, which is what `SufficientState` shows."""
        step = state[..., :1] / STEPS_PER_UNIT
        return np.concatenate([self.belief(state), step], axis=-1, dtype=np.float32)

    def feature_space(self) -> Box:
        high = np.append(np.ones(len(self.task.target_names)), SAMPLE_CAP / STEPS_PER_UNIT)
        return Box(np.float32(0), high.astype(np.float32))

    def known(self, state: Floats) -> dict[str, Floats]:
        """Its columns in the step table, which `intervene` may ask for too."""
        beliefs = np.moveaxis(self.belief(state), -1, 0)
        return {f"belief_{n}": p for n, p in zip(self.task.target_names, beliefs, strict=True)}

    @property
    def depends_on(self) -> object:
        """Equal for two tasks only if they always give the same features."""
        return self.task


@dataclass(frozen=True)
class Kind:
    """All that is particular to a kind of task.

    This package imports none of the others, so a part may be an address, as "module:name".

    Args:
        keys: Any of these arguments makes a description one of this kind.
        solver: An `Optimum` of `normative`, made from the task and a temperature.
        trials: A `BaseTrials`, if its table has columns of its own.
        report: A `Layout`, if its report has panels of its own.
        preset: The agent's default settings for it.
        usual: The arguments of its env if none are given.
    """

    name: str
    keys: Collection[str]
    dynamics: Any
    tracker: Any
    solver: Any
    trials: Any = "hetevidence_gym.experiments.core.trials:BaseTrials"
    report: Any = "hetevidence_gym.experiments.reports.layout:Layout"
    preset: str = "default"
    usual: Mapping[str, Any] | None = None

    def part(self, name: str) -> Any:
        named = getattr(self, name)
        return pkgutil.resolve_name(named) if isinstance(named, str) else named


KINDS: dict[str, type["AnyTask"]] = {}


class AnyTask(ABC):
    """Subclass it as a frozen dataclass, whose fields are the arguments that are stored."""

    kind: ClassVar[Kind]

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            KINDS[cls.kind.name] = cls
        # A dataclass would hash its fields instead, and those may be lists.
        cls.__hash__ = AnyTask.__hash__  # type: ignore[method-assign]

    # What a kind must say. One that only wraps conditions leaves the last three to them.

    @property
    def actions(self) -> Actions:
        raise NotImplementedError

    @property
    def stake(self) -> float:
        """What a right choice pays above a wrong one. Regret is judged as a share of it."""
        raise NotImplementedError

    @abstractmethod
    def observation_space(self) -> Box: ...

    def observe(self, stimulus: Any, shown: Any) -> Observation:
        """What a stimulus looks like; all zeros where nothing is `shown`."""
        raise NotImplementedError

    def cost_of(self, step: Any, stimulus: Any) -> Floats:
        """The price of the sample that showed `stimulus`, after `step` others."""
        raise NotImplementedError

    def pay_for(self, choice: Any, target: Any, samples: Any) -> Floats:
        """`NO_CHOICE` is a timeout."""
        raise NotImplementedError

    # What it may say.

    @property
    def deadline(self) -> int | None:
        """The most samples that a trial can show."""
        return None

    @property
    def min_samples(self) -> int:
        return 0

    @property
    def timing(self) -> Mapping[str, float] | None:
        return None

    @property
    def trials_per_episode(self) -> int:
        return 1

    @property
    def target_names(self) -> tuple[str, ...]:
        return self.actions.choices

    @property
    def stimuli_per_source(self) -> int | None:
        """Of the source that has most. None if samples are real numbers."""
        return self.dynamics().stimulus_count

    def source_for(self, stimulus: Any) -> Any:
        """Which source shows it, from 0."""
        return np.zeros(np.shape(stimulus), np.intp)

    def is_right(self, choice: Any, target: Any) -> Any:
        return (choice == target) & (choice != NO_CHOICE)

    def shows_at(self, step: ArrayLike) -> Any:
        """Whether a sample shows a stimulus when `step` have been taken."""
        return namespace_of(step).asarray(step) < (
            np.inf if self.deadline is None else self.deadline
        )

    def times_out_at(self, step: ArrayLike) -> Any:
        """Whether asking for that sample ends the trial."""
        return ~self.shows_at(step)

    def by_condition(self) -> Mapping[str, "AnyTask"]:
        """The tasks that an episode may turn out to be."""
        return {ONLY_CONDITION: self}

    @property
    def assumed(self) -> list[str]:
        """The arguments that were not given, and so took their defaults."""
        return []

    def described(self) -> str:
        """In one line."""
        return ", ".join(f"{name} {value_text(each)}" for name, each in self.to_dict().items())

    @classmethod
    def from_dict(cls, arguments: Mapping[str, Any]) -> Self:
        known_keys("task argument", arguments, [each.name for each in fields(cls)])  # type: ignore[arg-type]
        return cls(**arguments)

    def to_dict(self) -> dict[str, Any]:
        """Returns the arguments as JSON would hold them, ready for `gym.make` or `from_dict`."""
        return dict(json.loads(self._json))

    def _arguments(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}  # type: ignore[arg-type]

    # What every kind then has.

    def dynamics(self) -> Dynamics:
        return _dynamics_of(self)

    def tracker(self) -> Tracker:
        return self.kind.tracker(self)

    def stated(self) -> dict[str, Any]:
        """`to_dict` without the `assumed` arguments."""
        return {name: each for name, each in self.to_dict().items() if name not in self.assumed}

    @cached_property
    def _json(self) -> str:
        return json.dumps(self._arguments())

    def __hash__(self) -> int:
        return hash(self._json)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_dict, (self.stated(),)


@lru_cache(maxsize=32)
def _dynamics_of(task: AnyTask) -> Dynamics:
    return task.kind.dynamics(task)


def kind_of(arguments: Collection[str]) -> type[AnyTask]:
    """A kind that wraps others comes after them, and its keys decide."""
    marked = (each for each in reversed(KINDS.values()) if set(each.kind.keys) & set(arguments))
    return next(marked, KINDS["plain"])


def task_from(task: object, changes: Mapping[str, Any] = {}, kind: str | None = None) -> Any:
    """Returns a task of any kind, from one or from its arguments, with `changes` in their place."""
    if isinstance(task, AnyTask) and not changes and kind in (None, task.kind.name):
        return task
    if isinstance(task, AnyTask):
        kind, task = kind or kind_of([*task.to_dict(), *changes]).kind.name, task.stated()
    if not isinstance(task, Mapping | None):
        raise InputError(f"task must be a Task, or a dict of its arguments; got {task!r}")
    if kind and task is None and not changes:
        task = KINDS[kind].kind.usual
    arguments = {**(task or {}), **changes}
    return (KINDS[kind] if kind else kind_of(arguments)).from_dict(arguments)


def require_any_task(task: object) -> None:
    if not isinstance(task, AnyTask):
        raise InputError(f"task must be a Task, such as env.unwrapped.task; got {task!r}")
