"""The plain task: two choices, and one source of samples."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, wraps
from typing import Any, ClassVar, NoReturn, Self, TypeVar

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike

from hetevidence_gym.actions import MAX_DEADLINE, SAMPLE, Actions
from hetevidence_gym.checks import InputError, is_list, one_of, real, reals, whole
from hetevidence_gym.describing import value_text
from hetevidence_gym.dynamics import EvidenceTracker, TwoChoiceDynamics
from hetevidence_gym.evidence import Floats
from hetevidence_gym.evidence.source import (
    MAX_HAZARD,
    Evidence,
    build_evidence,
    checked_description,
)
from hetevidence_gym.protocol import AnyTask, Kind, kind_of, require_any_task
from hetevidence_gym.timing import checked_timing

MAX_DIFFICULTIES = 32
MAX_SCALE = 100.0
MAX_PAYOFF = 1e9
_NOT_A_PLAIN_TASK = (
    "this needs a Task, with two choices, one source and independent trials; got one of the kind {}"
)

_Class = TypeVar("_Class")


class FrozenDict(dict[str, Any]):
    """Unlike a mapping proxy, this works with `json`, `copy` and `dataclasses.asdict`."""

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("a Task cannot be changed; use dataclasses.replace")

    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenDict, (dict(self),)


def _remembering_what_was_given(cls: type[_Class]) -> type[_Class]:
    generated = cls.__init__

    @wraps(generated)
    def __init__(self: Any, *positional: Any, **named: Any) -> None:
        vars(self)["_given"] = {*(each.name for each in fields(self)[: len(positional)]), *named}
        generated(self, *positional, **named)

    cls.__init__ = __init__  # type: ignore[method-assign]
    return cls


@_remembering_what_was_given
@dataclass(frozen=True)
class Task(AnyTask):
    """A hidden target, A or B, and the price and quality of the samples that reveal it.

    At each step of a trial the decider chooses A, chooses B, or pays for one more sample. A trial
    earns the pay for its choice, less the cost of its samples. A Task only describes that problem,
    and cannot be changed. Give it to the env, to `solve`, to `evaluate` or to `fit`:

        beads = {"kind": "table", "p_a": [0.7, 0.3], "p_b": [0.3, 0.7]}
        task = Task(evidence=beads, cost=0.02, deadline=10)
        env = gymnasium.make("HetEvidence-v0", task=task)

    Args:
        cost: Price of a sample (0.01). A list gives it by step, and its last entry holds.
        deadline: Most samples that carry evidence (none).
        at_deadline: What a further sample does. "timeout", the default, ends the trial and pays as
            an error does; "blank" costs as usual and shows nothing.
        urgency: Added to the cost for each sample already taken (0).
        prior_b: The chance that the target is B (0.5).
        reward: Paid for a right choice (1). {"a": 1, "b": 2} gives it by the side chosen. A
            list gives a prize that shrinks with the samples taken, and its last entry holds.
        penalty: Charged for a wrong choice (0); likewise by side. A timeout pays the larger. Below
            0 it is pay for an error, which must be less than a right choice's.
        evidence: "shapes", the default; "kira"; "gaussian"; "tokens"; {"kind": "table",
            "p_a": [...], "p_b": [...]}; {"kind": "weights", "log10": [...]}; {"kind": "gaussian",
            "mean": 2.2, "sd": 5}; or {"kind": "tokens", "count": 15}. The commands also take a file
            that holds it.
        strength: Scales the evidence (1). A list gives it by step, and its last entry holds.
        difficulty: Scales of which each trial draws one, with equal chance, and hides it (none).
        min_samples: Samples taken, and paid for, before a choice counts (0). An earlier choice acts
            as a sample.
        timing: Seconds for a "sample", "between" trials, extra "after_error", and "per_unseen"
            sample left before the deadline (none). With it, the aim is reward a second.
        hazard: The chance that the target switches just before each sample but the first (0).
    """

    cost: float | Sequence[float] = 0.01
    deadline: int | None = None
    at_deadline: str = "timeout"
    urgency: float = 0.0
    prior_b: float = 0.5
    reward: float | Mapping[str, float] | Sequence[float] = 1.0
    penalty: float | Mapping[str, float] = 0.0
    evidence: str | Mapping[str, Any] = "shapes"
    strength: float | Sequence[float] = 1.0
    difficulty: Sequence[float] | None = None
    min_samples: int = 0
    timing: Mapping[str, float] | None = None
    hazard: float = 0.0

    actions: ClassVar[Actions] = Actions(("A", "B"), ("sample",))
    kind: ClassVar[Kind] = Kind(
        "plain",
        keys=(),
        dynamics=TwoChoiceDynamics,
        tracker=EvidenceTracker,
        solver="hetevidence_gym.normative.solution:Solution",
        trials="hetevidence_gym.experiments.core.kinds_of_trials:Trials",
        report="hetevidence_gym.experiments.reports.two_choices:TwoChoiceLayout",
    )

    def __post_init__(self) -> None:
        evidence = checked_description(self.evidence)
        checked: dict[str, Any] = {
            "cost": _schedule("cost", self.cost, MAX_PAYOFF),
            "at_deadline": one_of("at_deadline", self.at_deadline, ("timeout", "blank")),
            "urgency": real("urgency", self.urgency, 0, MAX_PAYOFF),
            "prior_b": real("prior_b", self.prior_b, 0, 1),
            "reward": _prizes(self.reward)
            if is_list(self.reward)
            else _by_side("reward", self.reward, 0),
            "penalty": _by_side("penalty", self.penalty, -MAX_PAYOFF),
            "hazard": real("hazard", self.hazard, 0, MAX_HAZARD) + 0.0,
            "evidence": evidence if isinstance(evidence, str) else FrozenDict(evidence),
            "strength": _schedule("strength", self.strength, MAX_SCALE),
        }
        if self.deadline is not None:
            checked["deadline"] = whole("deadline", self.deadline, 0, MAX_DEADLINE)
        if self.difficulty is not None:
            checked["difficulty"] = reals(
                "difficulty", self.difficulty, 0, MAX_SCALE, MAX_DIFFICULTIES
            )
        vars(self).update(checked)
        if self.prior_b in (0, 1):
            raise InputError(f"prior_b must lie strictly between 0 and 1, got {self.prior_b}")
        if self.shrinks and isinstance(self.penalty, Mapping):
            raise InputError("with a list of rewards, penalty must be the same for both sides")
        least = self._stakes.min() - self.prize_lost_at(MAX_DEADLINE)
        if least <= 0 and self.payoffs[[0, 1], [1, 0]].max() > 0:
            raise InputError(
                "a penalty below 0 is pay for an error, and must pay less than the reward for the "
                "right choice"
            )
        if self.stake == 0:
            raise InputError("reward and penalty are both 0, so the choice makes no difference")
        if self._stakes.min() == 0:
            side, other = "AB" if self._stakes[0] == 0 else "BA"
            raise InputError(
                f"reward for {side} and penalty for {other} are both 0, so {side} is never the "
                "better choice and evidence makes no difference"
            )
        if (last := self.source.deadline) is not None:
            if self.deadline not in (None, last):
                raise InputError(
                    f"deadline is {self.deadline}, but this evidence sets it to {last}; leave it "
                    "out"
                )
            vars(self)["deadline"] = last
        most = MAX_DEADLINE if self.deadline is None else self.deadline
        vars(self)["min_samples"] = whole("min_samples", self.min_samples, 0, most)
        if self.timing is not None:
            timing = checked_timing(self.timing, self.deadline, self.min_samples)
            vars(self)["timing"] = FrozenDict(timing)

    @classmethod
    def from_dict(cls, arguments: Mapping[str, Any]) -> Self:
        if not isinstance(arguments, Mapping):
            raise InputError(f"a task's arguments must be a dict, got {arguments!r}")
        if (other := kind_of(arguments).kind) is not cls.kind:
            marks = min(set(other.keys) & set(arguments))
            raise InputError(f"{marks}: {_NOT_A_PLAIN_TASK.format(other.name)}")
        return super().from_dict(arguments)

    @property
    def assumed(self) -> list[str]:
        return [each.name for each in fields(self) if each.name not in vars(self)["_given"]]

    def described(self, assumed: Collection[str] | None = None, omit: Collection[str] = ()) -> str:
        """In one line, with what was `assumed` marked."""
        assumed = self.assumed if assumed is None else assumed
        parts = {name: f"{name} {value_text(value)}" for name, value in self.to_dict().items()}
        if self.deadline is None and "at_deadline" in assumed and "deadline" not in omit:
            del parts["at_deadline"]
        unused = {"min_samples", "timing", "hazard", *["deadline"] * bool(self.source.deadline)}
        omit = {*omit, *unused.intersection(assumed)}
        parts = {name: text for name, text in parts.items() if name not in omit}
        given = ", ".join(text for name, text in parts.items() if name not in assumed)
        rest = ", ".join(text for name, text in parts.items() if name in assumed)
        return "; ".join(filter(None, (given, rest and f"assumed by default: {rest}")))

    @cached_property
    def source(self) -> Evidence:
        """How samples are drawn, and what they say."""
        return build_evidence(self)

    def observation_space(self) -> Box:
        return self.source.observation_space()

    def observe(self, stimulus: Any, shown: Any) -> Any:
        return self.source.observe(stimulus, shown)

    def cost_of(self, step: Any, stimulus: Any) -> Floats:
        return self.cost_at(step)

    def pay_for(self, choice: Any, target: Any, samples: Any) -> Floats:
        return self.payoffs[choice, target] - (choice == target) * self.prize_lost_at(samples)

    @property
    def shrinks(self) -> bool:
        """Whether a right choice pays less after more samples."""
        return isinstance(self.reward, tuple)

    def prize_lost_at(self, step: ArrayLike) -> Any:
        """How much less a right choice pays after `step` samples than `payoffs` says."""
        return self.reward[0] - _at(self.reward, step) if isinstance(self.reward, tuple) else 0.0

    @property
    def stake(self) -> float:
        """What a right choice pays above a wrong one, averaged over the two targets."""
        return float(self._stakes.mean())

    @cached_property
    def payoffs(self) -> Floats:
        """[choice, target], before any sample. The last row, for `NO_CHOICE`, is a timeout's."""
        right, wrong = (
            np.array([each["a"], each["b"]] if isinstance(each, Mapping) else [np.max(each)] * 2)
            for each in (self.reward, self.penalty)
        )
        return np.array([[right[0], -wrong[0]], [-wrong[1], right[1]], [-wrong.max()] * 2]) + 0.0

    @cached_property
    def _stakes(self) -> Floats:
        return np.asarray(self.payoffs.diagonal() - self.payoffs[[1, 0], [0, 1]])

    @property
    def even_log10_odds(self) -> float:
        """The odds at which choosing A and choosing B pay the same."""
        return float(np.log10(self._stakes[0] / self._stakes[1]))

    @cached_property
    def signed_scales(self) -> Floats:
        """The scale of each hidden state of a trial: even ones have target A, odd ones B."""
        return np.outer(self.difficulty or (1.0,), (-1.0, 1.0)).ravel()

    @cached_property
    def hidden_priors(self) -> Floats:
        """The chance of each hidden state."""
        levels = len(self.signed_scales) // 2
        return np.tile((1 - self.prior_b, self.prior_b), levels) / levels

    def cost_at(self, step: ArrayLike) -> Floats:
        """The price of a sample when `step` samples have been taken."""
        return _at(self.cost, step) + self.urgency * np.asarray(step)

    def strength_at(self, step: ArrayLike) -> Floats:
        """The strength of that sample; 0 from the deadline on."""
        return _at(self.strength, step) * self.shows_at(step)

    def times_out_at(self, step: ArrayLike) -> Any:
        """Whether asking for that sample ends the trial."""
        return ~self.shows_at(step) & (self.at_deadline == "timeout")

    def is_free_at(self, step: ArrayLike) -> Any:
        """Whether both choosing and seeing another sample are open."""
        return self.shows_at(step) & (np.asarray(step) >= self.min_samples)

    def takes_sample(self, step: ArrayLike, action: Any) -> Any:
        """Whether this action pays for a sample, so that the trial goes on."""
        asks = (action == SAMPLE) | (np.asarray(step) < self.min_samples)
        return asks & ~self.times_out_at(step)

    def seconds(self, samples: Any, p_error: Any = None) -> Any:
        """What a timed trial's samples take and, given the chance of an error, its end too."""
        if self.timing is None:
            raise InputError("this task has no timing")
        taken = self.timing["sample"] * samples
        if p_error is None:
            return taken
        unseen = np.maximum((self.deadline or 0) - samples, 0)
        waits = self.timing["after_error"] * p_error + self.timing["per_unseen"] * unseen
        return taken + self.timing["between"] + waits


def require_task(task: object) -> None:
    """For what makes sense only with two choices and one source."""
    require_any_task(task)
    if not isinstance(task, Task):
        raise InputError(_NOT_A_PLAIN_TASK.format(task.kind.name))  # type: ignore[attr-defined]


def _by_side(name: str, value: object, low: float) -> float | Mapping[str, float]:
    if not isinstance(value, Mapping):
        return real(name, value, low, MAX_PAYOFF)
    given = {str(side).lower(): each for side, each in value.items()}
    if given.keys() != {"a", "b"} or len(value) > 2:
        raise InputError(f"{name} by side must have the keys a and b, got {dict(value)!r}")
    a, b = (real(f"{name} {side}", given[side], low, MAX_PAYOFF) for side in "ab")
    return a if a == b else FrozenDict(a=a, b=b)


def _prizes(value: object) -> float | tuple[float, ...]:
    prizes = tuple(each + 0.0 for each in reals("reward", value, 0, MAX_PAYOFF, MAX_DEADLINE + 1))
    for step in np.flatnonzero(np.diff(prizes) > 0):
        raise InputError(f"reward may only shrink, but rises after {step + 1} samples")
    return prizes if prizes[-1] < prizes[0] else prizes[0]


def _schedule(name: str, value: object, high: float) -> float | tuple[float, ...]:
    if is_list(value):
        return tuple(entry + 0.0 for entry in reals(name, value, 0, high, MAX_DEADLINE))
    return real(name, value, 0, high) + 0.0  # adding 0.0 turns -0.0 into 0.0


def _at(schedule: float | Sequence[float], step: ArrayLike) -> Floats:
    return np.atleast_1d(schedule).take(np.asarray(step), mode="clip")
