"""The rules and the ideal observer of cued conditions. Each wraps the conditions' own."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import NDArray

from hetevidence_gym.actions import SAMPLE_CAP
from hetevidence_gym.arrays import each_by_its_own
from hetevidence_gym.checks import InputError
from hetevidence_gym.dynamics import Outcomes, TwoChoiceDynamics
from hetevidence_gym.evidence import Floats
from hetevidence_gym.protocol import Dynamics, Imposed, Observation, Tracker, Transition

if TYPE_CHECKING:
    from hetevidence_gym.cues import Cues

_BITS = 10  # the condition is in the lowest bits of `hidden`, below its own


class CuedDynamics(Dynamics):
    def __init__(self, cues: "Cues") -> None:
        super().__init__(cues)
        self._parts = [task.dynamics() for task in cues.conditions.values()]
        self.conditions, self.stimulus_count = len(self._parts), self._parts[0].stimulus_count
        self.hidden_limit = max(part.hidden_limit for part in self._parts) << _BITS
        self.render_modes, self._timed = self._parts[0].render_modes, cues.timing is not None

    def condition(self, hidden: Any) -> Any:
        return hidden & ((1 << _BITS) - 1)

    def _each(self, ask: Callable[..., Any], hidden: Any, *arrays: Any) -> Any:
        return each_by_its_own(self.condition(hidden), self._parts, ask, hidden >> _BITS, *arrays)

    def start(self, rng: np.random.Generator, count: int | None = None) -> Any:
        def started(part: Dynamics, own: Any) -> Any:
            return part.start(rng, len(own) if np.ndim(own) else None)

        condition = self.task.draw(rng, count)
        return self._each(started, condition) << _BITS | condition

    def step(self, rng: np.random.Generator, hidden: Any, samples: Any, action: Any) -> Transition:
        def stepped(part: Dynamics, *state: Any) -> tuple[Any, ...]:
            own = part.step(rng, *state)
            return *own[:-1], 0.0 * own.reward if own.seconds is None else own.seconds

        moved = Transition(*self._each(stepped, hidden, samples, action))
        return moved._replace(
            hidden=moved.hidden << _BITS | self.condition(hidden),
            seconds=moved.seconds if self._timed else None,
        )

    def observe(self, stimulus: Any, shown: Any, hidden: Any) -> Observation:
        own = self._each(
            lambda part, state, *seen: part.observe(*seen, state), hidden, stimulus, shown
        )
        return self.task.with_cue(own, self.condition(hidden))

    def action_mask(self, samples: Any, hidden: Any) -> NDArray[np.int8]:
        return self._each(lambda part, own, taken: part.action_mask(taken, own), hidden, samples)

    def target(self, hidden: Any) -> Any:
        return self._parts[0].target(hidden >> _BITS)

    def is_right(self, choice: Any, hidden: Any) -> Any:
        return self._each(lambda part, own, made: part.is_right(made, own), hidden, choice)

    def told(self, hidden: Any) -> dict[str, Any]:
        return {"condition": self.condition(hidden)}

    def revealed(self, hidden: Any) -> dict[str, Any]:
        return self._each(lambda part, own: part.revealed(own), hidden)

    def privileged(self, hidden: Any) -> Observation:
        """The target one-hot, and then the condition one-hot."""
        condition = np.eye(self.conditions, dtype=np.float32)[self.condition(hidden)]
        return np.concatenate([super().privileged(hidden), condition], axis=-1)

    def given(
        self, rng: np.random.Generator, count: int, options: dict[str, Any]
    ) -> tuple[Any, Imposed]:
        condition = self.task.draw(rng, count, options.pop("condition", None))
        hidden, imposed = condition.copy(), {}
        for index in np.unique(condition).tolist():
            part, rows = self._parts[index], np.flatnonzero(condition == index)
            if options:
                own, imposed[index] = part.given(rng, len(rows), options)
            else:
                own = part.start(rng, len(rows))
            hidden[rows] |= own << _BITS
        return hidden, _ImposedOnConditions(self, imposed)

    def render(
        self, mode: str, hidden: int, seen: Sequence[float], samples: int, ending: Mapping[str, Any]
    ) -> Any:
        part = self._parts[self.condition(hidden)]
        return part.render(mode, hidden >> _BITS, seen, samples, ending)


class _ImposedOnConditions(Imposed):
    def __init__(self, dynamics: CuedDynamics, imposed: dict[int, Imposed]) -> None:
        self._dynamics, self._imposed = dynamics, imposed

    def on(self, drawn: Transition, hidden: Any, samples: Any, playing: Any) -> Transition:
        condition = self._dynamics.condition(hidden)
        for index, each in self._imposed.items():
            drawn = each.on(drawn, hidden, samples, playing & (condition == index))
        return drawn


class _CuedTwoChoices(CuedDynamics):
    """The same rules, as one look-up. Ten conditions then train as fast as one."""

    def __init__(self, cues: "Cues") -> None:
        super().__init__(cues)
        tasks: list[Any] = list(cues.conditions.values())
        self._outcomes, self._source = Outcomes(tasks), tasks[0].source
        self._all_masks = np.concatenate([part._masks for part in self._parts])
        # Conditions that differ only in what things pay can share one draw.
        drawn = [(t.evidence, t.strength, t.difficulty, t.hazard, t.prior_b) for t in tasks]
        firsts, self._drawn_as = np.unique([*map(drawn.index, drawn)], return_inverse=True)
        self._sources = [tasks[index].source for index in firsts]

    def start(self, rng: np.random.Generator, count: int | None = None) -> Any:
        if len(self._sources) > 1:
            return super().start(rng, count)
        return self.task.draw(rng, count) | self._source.start(rng, count) << _BITS

    def step(self, rng: np.random.Generator, hidden: Any, samples: Any, action: Any) -> Transition:
        condition, own = self.condition(hidden), hidden >> _BITS
        drawn = each_by_its_own(
            self._drawn_as[condition], self._sources, lambda s, *at: s.draw(rng, *at), own, samples
        )
        moved = self._outcomes.of(condition * (SAMPLE_CAP + 1) + samples, action, own, *drawn)
        return moved._replace(hidden=moved.hidden << _BITS | condition)

    def observe(self, stimulus: Any, shown: Any, hidden: Any) -> Observation:
        if self._source.stimulus_count is None and len(self._sources) > 1:  # each has its own unit
            return super().observe(stimulus, shown, hidden)
        return self.task.with_cue(self._source.observe(stimulus, shown), self.condition(hidden))

    def action_mask(self, samples: Any, hidden: Any) -> NDArray[np.int8]:
        return self._all_masks.take(self.condition(hidden) * (SAMPLE_CAP + 1) + samples, axis=0)

    def is_right(self, choice: Any, hidden: Any) -> Any:
        return choice == self.target(hidden)

    def revealed(self, hidden: Any) -> dict[str, Any]:
        return {"target": self.target(hidden)}


def cued_dynamics(cues: "Cues") -> CuedDynamics:
    is_plain = next(iter(cues.conditions.values())).kind.dynamics is TwoChoiceDynamics
    return _CuedTwoChoices(cues) if is_plain else CuedDynamics(cues)


class CueTracker(Tracker):
    """Its state is the condition's own, and then the position of that condition."""

    def __init__(self, cues: "Cues") -> None:
        super().__init__(cues)
        self._parts = [task.tracker() for task in cues.conditions.values()]
        alike = all(part.depends_on == self._parts[0].depends_on for part in self._parts)
        self._distinct = self._parts[:1] if alike else self._parts
        (self._cue_from,) = self._parts[0].task.observation_space().shape

    def _each(self, parts: list[Tracker], method: str, state: Floats, *arrays: Any) -> Any:
        def ask(part: Tracker, *own: Any) -> Any:
            return getattr(part, method)(*own)

        return each_by_its_own(np.intp(state[..., -1]), parts, ask, state[..., :-1], *arrays)

    def initial(self, observation: Observation) -> Floats:
        if self.task.uncued and self.task.only is None and len(self._distinct) > 1:
            raise InputError(
                "these conditions sum their evidence differently, so an ideal observer's state "
                "would give away the condition that the empty cue hides"
            )
        own, cue = np.split(observation, [self._cue_from], axis=-1)
        condition = self.task.condition_cued_by(cue)
        state = each_by_its_own(condition, self._distinct, lambda p, seen: p.initial(seen), own)
        return np.concatenate([state, condition[..., None]], axis=-1)

    def advance(self, state: Floats, observation: Observation) -> Floats:
        own = self._each(self._distinct, "advance", state, observation[..., : self._cue_from])
        return np.concatenate([own, state[..., -1:]], axis=-1)

    def belief(self, state: Floats) -> Floats:
        return self._each(self._parts, "belief", state)

    def features(self, state: Floats) -> Observation:
        own = self._each(self._distinct, "features", state)
        return self.task.with_cue(own, np.intp(state[..., -1]))

    def feature_space(self) -> Box:
        return self.task.space_with_cue(self._parts[0].feature_space())

    def known(self, state: Floats) -> dict[str, Floats]:
        return self._each(self._parts, "known", state) | {"condition": np.intp(state[..., -1])}
