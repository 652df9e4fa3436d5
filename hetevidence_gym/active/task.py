"""A task of hidden states, a payoff matrix, and sources with their costs."""

import math
import re
import string
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike, NDArray
from scipy.special import softmax

from hetevidence_gym.actions import MAX_DEADLINE, NO_CHOICE, Actions
from hetevidence_gym.active import families
from hetevidence_gym.active.dynamics import ActiveDynamics, CountTracker
from hetevidence_gym.arrays import whole_part
from hetevidence_gym.checks import (
    InputError,
    chances,
    is_list,
    known_keys,
    one_of,
    real,
    reals,
    whole,
)
from hetevidence_gym.describing import value_text
from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.protocol import AnyTask, Kind
from hetevidence_gym.task import MAX_PAYOFF, FrozenDict

MAX_HIDDEN_STATES, MAX_CHOICES, MAX_SOURCES, MAX_OUTCOMES = 1_024, 26, 32, 128
_MOST_WAYS_TO_USE = 2**42  # of the sources that have `uses`; the env packs them into one number
# Stands for log 0. It is finite, so that a count of 0 times it is 0.
_LOG_IMPOSSIBLE = -1e12
# A trial table reads these as no choice.
_RESERVED_NAMES = ("none", "na", "nan", "null", "timeout", "-")

Matrix = tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class ActiveTask(AnyTask):
    """A hidden state, choices whose pay depends on it, and sources of samples that reveal it.

    Args:
        payoffs: A row a hidden state, and a column a choice.
        sources: For each, {"name": "glance", "p": [[0.6, 0.4], [0.4, 0.6]], "cost": 0.002}. A row
            of `p` is a hidden state, and holds the chance of each stimulus. A list gives the cost
            by the samples taken so far, and its last entry holds. With "uses": 1 it can be asked
            only once; asking again gets a source that is still open, drawn evenly.
        deadline: Most samples in a trial. Asking for one more ends it, and pays the least payoff.
            It comes no later than the sources are used up.
        prior: The chance of each hidden state. By default all are alike.
        choices: Their names; by default A, B, C and so on.
        states: The hidden states' names. By default each has that of its best choice or, if that
            would not tell them apart, its number from 0.
        given: So many first samples are the experimenter's: whatever the action, their sources are
            drawn evenly from the open ones. They are paid for, and count towards the deadline.
    """

    payoffs: Sequence[Sequence[float]]
    sources: Sequence[Mapping[str, Any]]
    deadline: int = None  # type: ignore[assignment]  # so that leaving it out gets a clear error
    prior: Sequence[float] | None = None
    choices: Sequence[str] | None = None
    states: Sequence[str] | None = None
    given: int = 0

    kind: ClassVar[Kind] = Kind(
        "active",
        keys=("payoffs", "sources", "family"),
        dynamics=ActiveDynamics,
        tracker=CountTracker,
        solver="hetevidence_gym.normative.active.solution:ActiveSolution",
        trials="hetevidence_gym.experiments.core.kinds_of_trials:ActiveTrials",
        report="hetevidence_gym.experiments.reports.active:ActiveLayout",
        preset="active",
        usual={"family": "options"},
    )

    def __post_init__(self) -> None:
        payoffs = _matrix("payoffs", self.payoffs, _payoffs)
        hidden, choices = np.shape(payoffs)
        if hidden < 2 or choices < 2:
            raise InputError(
                "payoffs needs at least 2 rows (hidden states) and 2 columns (choices)"
            )
        if np.ptp(payoffs) == 0:
            raise InputError("all payoffs are the same, so the choice makes no difference")
        sources = _sources(self.sources, hidden)
        most = sum(each.get("uses", math.inf) for each in sources)
        if self.deadline is None and most == math.inf:
            raise InputError("deadline is required: give the most samples that a trial may take")
        deadline = most if self.deadline is None else self.deadline
        deadline = min(whole("deadline", deadline, 0, MAX_DEADLINE), most)
        checked: dict[str, Any] = {
            "payoffs": payoffs,
            "sources": sources,
            "deadline": deadline,
            "given": whole("given", self.given, 0, deadline),
        }
        if self.prior is not None:
            checked["prior"] = chances("prior", self.prior, MAX_HIDDEN_STATES)
            _require_a_row_a_state("prior", checked["prior"], hidden, "entries")
        if self.choices is not None:
            checked["choices"] = _names("choices", self.choices, choices)
            if any(name.casefold().partition("_")[0] == "sample" for name in checked["choices"]):
                raise InputError("choices: sample is the name of the other kind of action")
        if self.states is not None:
            checked["states"] = _names("states", self.states, hidden)
        vars(self).update(checked)
        if math.prod((self.uses[self.limited] + 1).tolist()) > _MOST_WAYS_TO_USE:
            raise InputError("sources: too many have uses; give it to fewer, or lower it")

    def _arguments(self) -> dict[str, Any]:
        """Without a `given` of 0, since a stored run is named by a hash of these."""
        return {k: each for k, each in super()._arguments().items() if k != "given" or self.given}

    @classmethod
    def options(
        cls, count: int = 3, p: float = 0.5, cost: float = 0.01, deadline: int = 12
    ) -> "ActiveTask":
        """One of `count` options is right. A sample names it with chance `p`, or else another."""
        return cls(**families.options(count, p, cost), deadline=deadline)

    @classmethod
    def sure_option(
        cls,
        p: float | Sequence[float] = 0.6,
        pays: float = 0.7,
        cost: float = 0.005,
        deadline: int = 12,
    ) -> "ActiveTask":
        """A and B pay 1 if they are right, and a third choice always `pays` this.

        A sample names the right side with chance `p`. A list gives difficulties, of which each
        trial draws one and hides it.
        """
        return cls(**families.sure_option(p, pays, cost), deadline=deadline)

    @classmethod
    def cheap_and_dear(
        cls,
        p: Sequence[float] = (0.6, 0.85),
        cost: Sequence[float] = (0.002, 0.04),
        deadline: int = 12,
    ) -> "ActiveTask":
        """A or B, and two sources. Each names the right side with its own chance `p`."""
        return cls(**families.cheap_and_dear(p, cost), deadline=deadline)

    @classmethod
    def items(
        cls,
        count: int = 3,
        worth: Sequence[float] = (0.2, 0.5, 0.8),
        cost: float = 0.005,
        deadline: int = 12,
    ) -> "ActiveTask":
        """Each item has one `worth`, drawn evenly. A look at it shows 1 with that chance, or 0."""
        return cls(**families.items(count, worth, cost), deadline=deadline)

    @classmethod
    def from_dict(cls, arguments: Mapping[str, Any]) -> "ActiveTask":
        """From the class's own arguments or, with `family`, from those of that constructor."""
        if not isinstance(arguments, Mapping):
            raise InputError(f"a task's arguments must be a dict, got {arguments!r}")
        own = dict(arguments)
        if "family" in own:
            family = one_of("family", own.pop("family"), families.ARGUMENTS)
            known_keys(f"argument of {family}", own, families.ARGUMENTS[family])
            return getattr(cls, family)(**own)
        known_keys("argument of an active task", own, [each.name for each in fields(cls)])
        for name in ("payoffs", "sources"):
            if name not in own:
                raise InputError(f"an active task needs {name}, or else a family")
        return cls(**own)

    @property
    def assumed(self) -> list[str]:
        """The arguments that were not given, and that change the problem."""
        return ["prior"] if self.prior is None else []

    def described(self) -> str:
        sources = ", ".join(
            f"{each['name']} (cost {value_text(each['cost'])}"
            + (f", uses {each['uses']})" if "uses" in each else ")")
            for each in self.sources
        )
        text = (
            f"{len(self.pay)} hidden states; choices {', '.join(self.actions.choices)}, paying "
            f"{self.pay.min():g} to {self.pay.max():g}; sources {sources}; deadline {self.deadline}"
        ) + f"; given {self.given}" * bool(self.given)
        if self.prior is None:
            return f"{text}; assumed by default: an even prior"
        return f"{text}; prior {value_text(self.prior)}"

    @cached_property
    def actions(self) -> Actions:
        choices = self.choices or string.ascii_uppercase[: len(self.payoffs[0])]
        return Actions(tuple(choices), tuple(source["name"] for source in self.sources))

    @cached_property
    def state_names(self) -> tuple[str, ...]:
        if self.states is not None:
            return tuple(self.states)
        best = [self.actions.choices[choice] for choice in self.pay.argmax(axis=1)]
        if len(set(best)) == len(best) == self.pays_most.sum():
            return tuple(best)
        return tuple(map(str, range(len(best))))

    @cached_property
    def pay(self) -> Floats:
        """`payoffs` as an array: (hidden states, choices)."""
        return np.array(self.payoffs)

    @cached_property
    def pays_most(self) -> NDArray[np.bool_]:
        """(hidden states, choices): whether no other choice pays more there."""
        return np.asarray(self.pay == self.pay.max(axis=1, keepdims=True))

    @property
    def timeout_pay(self) -> float:
        return float(self.pay.min())

    @property
    def stake(self) -> float:
        """The range of the payoffs."""
        return float(np.ptp(self.pay))

    @property
    def min_samples(self) -> int:
        return self.given

    @cached_property
    def costs(self) -> Floats:
        """(samples taken, sources)."""
        steps = np.arange(self.deadline + 1)
        return np.column_stack([np.take(s["cost"], steps, mode="clip") for s in self.sources])

    @cached_property
    def uses(self) -> Ints:
        """How often each source can be asked in a trial."""
        return np.minimum([each.get("uses", self.deadline) for each in self.sources], self.deadline)

    @cached_property
    def limited(self) -> Ints:
        """The sources that can be used up before the deadline."""
        return np.flatnonzero(self.uses < self.deadline)

    def looks_in(self, counts: Any) -> Any:
        """At each source, from the count of each outcome along the last axis."""
        return np.add.reduceat(counts, self.first_outcome, axis=-1)

    def used_too_often(self, source: int) -> str:
        name = self.actions.sources[source]
        return f"the source {name} is used more often than its uses, {self.uses[source]}"

    @cached_property
    def hidden_priors(self) -> Floats:
        prior = np.ones(len(self.payoffs)) if self.prior is None else np.array(self.prior)
        return np.asarray(prior / prior.sum())

    @cached_property
    def chances(self) -> Floats:
        """(hidden states, outcomes). An *outcome* is a source with one of its stimuli."""
        tables = [np.array(source["p"]) for source in self.sources]
        return np.hstack([table / table.sum(axis=1, keepdims=True) for table in tables])

    @cached_property
    def source_of(self) -> Ints:
        """For each outcome."""
        sizes = [len(source["p"][0]) for source in self.sources]
        return np.repeat(np.arange(len(sizes)), sizes)

    @cached_property
    def first_outcome(self) -> Ints:
        """For each source. Its stimulus i is this outcome plus i."""
        return np.flatnonzero(np.diff(self.source_of, prepend=-1))

    def outcome_of(self, source: Ints, stimulus: Any) -> Ints:
        """-1 where that source never shows that stimulus."""
        is_listed = (stimulus >= 0) & (stimulus < np.bincount(self.source_of)[source])
        is_listed &= stimulus == np.round(stimulus)
        outcome = self.first_outcome[source] + np.where(is_listed, stimulus, 0).astype(np.intp)
        return np.where(is_listed & (self.chances.sum(axis=0)[outcome] > 0), outcome, -1)

    def beliefs(self, counts: ArrayLike, outcomes: Any = slice(None)) -> Floats:
        """The chance of each hidden state, after each of the `outcomes` was seen so many times."""
        log_prior, log_chances = self._logarithms
        return softmax(log_prior + np.asarray(counts, float) @ log_chances.T[outcomes], axis=-1)

    def can_happen(self, counts: ArrayLike) -> NDArray[np.bool_]:
        """Whether any hidden state could show all these outcomes."""
        log_prior, log_chances = self._logarithms
        log_joint = log_prior + np.asarray(counts, float) @ log_chances.T
        return np.asarray(log_joint.max(axis=-1) > _LOG_IMPOSSIBLE / 2)

    @cached_property
    def _logarithms(self) -> tuple[Floats, Floats]:
        with np.errstate(divide="ignore"):
            prior, shown = np.log(self.hidden_priors), np.log(self.chances)
        return np.maximum(prior, _LOG_IMPOSSIBLE), np.maximum(shown, _LOG_IMPOSSIBLE)

    def observation_space(self) -> Box:
        return Box(0, 1, (len(self.source_of),), np.float32)

    def observe(self, outcome: Any, shown: Any) -> NDArray[np.float32]:
        """One-hot, or all zeros where nothing is shown."""
        return self._observations.take((whole_part(outcome) + 1) * shown, axis=0)

    @cached_property
    def _observations(self) -> NDArray[np.float32]:
        return np.eye(len(self.source_of) + 1, len(self.source_of), -1, np.float32)

    def is_right(self, choice: Any, target: Any) -> Any:
        """Whether no other choice would have paid more."""
        return self.pays_most[target, choice] & (choice != NO_CHOICE) & (target != NO_CHOICE)

    @property
    def target_names(self) -> tuple[str, ...]:
        return self.state_names

    @property
    def stimuli_per_source(self) -> int:
        return int(np.bincount(self.source_of).max())

    def source_for(self, stimulus: Any) -> Any:
        return self.source_of[np.asarray(stimulus, np.intp)]

    def cost_of(self, step: Any, stimulus: Any) -> Floats:
        return self.costs[step, self.source_for(stimulus)]

    def pay_for(self, choice: Any, target: Any, samples: Any) -> Floats:
        return np.where(choice == NO_CHOICE, self.timeout_pay, self.pay[target, choice])


def _payoffs(name: str, row: Any) -> tuple[float, ...]:
    return reals(name, row, -MAX_PAYOFF, MAX_PAYOFF, MAX_CHOICES)


def _matrix(name: str, rows: Any, check: Callable[[str, Any], tuple[float, ...]]) -> Matrix:
    if not is_list(rows) or not 1 <= len(rows) <= MAX_HIDDEN_STATES:
        raise InputError(
            f"{name} must be a list of rows, one for each of at most {MAX_HIDDEN_STATES:,} hidden "
            "states"
        )
    checked = [check(f"{name}[{index}]", row) for index, row in enumerate(rows)]
    for index, row in enumerate(checked):
        if len(row) != len(checked[0]):
            raise InputError(
                f"{name}[{index}] has {len(row)} entries, but {name}[0] has {len(checked[0])}"
            )
    return tuple(tuple(entry + 0.0 for entry in row) for row in checked)


def _require_a_row_a_state(name: str, rows: Sequence[Any], hidden: int, noun: str) -> None:
    if len(rows) != hidden:
        raise InputError(
            f"{name} has {len(rows)} {noun}, but payoffs has {hidden} rows. Each needs one for "
            "every hidden state"
        )


def _names(what: str, names: Any, count: int) -> tuple[str, ...]:
    if not is_list(names) or len(names) != count:
        raise InputError(f"{what} must be a list of {count} names, got {names!r}")
    for name in names:
        # A cell of a trial table lists names, with any of these between them.
        if not isinstance(name, str) or not re.fullmatch(r"""[^\s,;|'"\[\]]{1,40}""", name):
            raise InputError(
                f"{what}: a name must be one word of up to 40 characters, with no comma, "
                f"semicolon, bar, quote or bracket; got {name!r}"
            )
        if name.casefold() in _RESERVED_NAMES:
            raise InputError(f"{what}: {name!r} would be read as an empty cell; use another name")
    name, times = Counter(name.casefold() for name in names).most_common(1)[0]
    if times > 1:
        raise InputError(f"{what}: the name {name!r} is used {times} times")
    return tuple(map(str, names))


def _sources(sources: Any, hidden: int) -> tuple[FrozenDict, ...]:
    if not is_list(sources) or not 1 <= len(sources) <= MAX_SOURCES:
        raise InputError(f"sources must be a list of 1 to {MAX_SOURCES} dicts of name, p and cost")
    for index, source in enumerate(sources):
        if not isinstance(source, Mapping):
            raise InputError(f"sources[{index}] must be a dict of name, p and cost; got {source!r}")
        known_keys(f"key of sources[{index}]", source, ("name", "p", "cost", "uses"))
        if lacking := [key for key in ("name", "p", "cost") if key not in source]:
            raise InputError(f"sources[{index}] has no {lacking[0]}")
    checked = []
    names = _names("sources", [source["name"] for source in sources], len(sources))
    for name, source in zip(names, sources, strict=True):
        p = _matrix(f"source {name}: p", source["p"], partial(chances, most=MAX_OUTCOMES))
        _require_a_row_a_state(f"source {name}: p", p, hidden, "rows")
        cost, called = source["cost"], f"source {name}: cost"
        if is_list(cost):
            cost = reals(called, cost, 0, MAX_PAYOFF, MAX_DEADLINE)
        else:
            cost = real(called, cost, 0, MAX_PAYOFF) + 0.0
        own: dict[str, Any] = {"name": name, "p": p, "cost": cost}
        if source.get("uses") is not None:
            own["uses"] = whole(f"source {name}: uses", source["uses"], 1, MAX_DEADLINE)
        checked.append(FrozenDict(own))
    if (outcomes := sum(len(source["p"][0]) for source in checked)) > MAX_OUTCOMES:
        raise InputError(f"the sources have {outcomes} stimuli in all; the limit is {MAX_OUTCOMES}")
    return tuple(checked)
