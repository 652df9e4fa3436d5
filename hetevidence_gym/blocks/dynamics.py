"""The rules of a block and its ideal learner. Each wraps that of the block's trials."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.spaces import Box

from hetevidence_gym.arrays import changed_where, each_by_its_own, whole_part
from hetevidence_gym.evidence import Floats
from hetevidence_gym.protocol import Dynamics, Observation, Tracker, Transition

if TYPE_CHECKING:
    from hetevidence_gym.blocks.task import BlockTask

# Where each part of `hidden` begins. Its lowest bits are 1 + the target that is being shown, or 0.
_PRIOR, _POSITION, _TRIAL = 2, 6, 16


def _prior(hidden: Any) -> Any:
    return (hidden >> _PRIOR) & 15


def _position(hidden: Any) -> Any:
    return (hidden >> _POSITION) & 1023


class BlockDynamics(Dynamics):
    """Blocks soon differ, so it gives no `stimulus_count`."""

    def __init__(self, task: "BlockTask") -> None:
        super().__init__(task)
        self._trial, self._priors = task.trial.dynamics(), np.array(task.priors)
        self._sources = [task.trial_with(prior).source for prior in task.priors]
        self.hidden_limit = self._trial.hidden_limit << _TRIAL
        self.render_modes = self._trial.render_modes

    def start(self, rng: np.random.Generator, count: int | None = None) -> Any:
        return self._new_trial(rng, whole_part(rng.random(count) * len(self._priors)), 0)

    def _new_trial(self, rng: np.random.Generator, prior: Any, position: Any) -> Any:
        if np.ndim(prior):
            trial = np.choose(prior, [source.start(rng, len(prior)) for source in self._sources])
        else:
            trial = each_by_its_own(prior, self._sources, lambda source: source.start(rng, None))
        return trial << _TRIAL | position << _POSITION | prior << _PRIOR

    def _after_a_trial(self, rng: np.random.Generator, hidden: Any) -> Any:
        prior = self.task.moved(rng, _prior(hidden))
        return self._new_trial(rng, prior, _position(hidden) + 1) | self.target(hidden) + 1

    def step(self, rng: np.random.Generator, hidden: Any, samples: Any, action: Any) -> Transition:
        within = self._trial.step(rng, hidden >> _TRIAL, samples, action)
        after = within.hidden << _TRIAL | hidden & ((1 << _TRIAL) - (1 << _PRIOR))
        after = changed_where(within.ends_trial, partial(self._after_a_trial, rng), after)
        return within._replace(
            terminated=_position(after) == self.task.trials,
            samples=within.samples * ~within.ends_trial,
            hidden=after,
        )

    def observe(self, stimulus: Any, shown: Any, hidden: Any) -> Observation:
        return self.task.with_target(self.task.trial.observe(stimulus, shown), (hidden & 3) - 1)

    def target(self, hidden: Any) -> Any:
        return self._trial.target(hidden >> _TRIAL)

    def revealed(self, hidden: Any) -> dict[str, Any]:
        return super().revealed(hidden) | {"prior_b": self._priors[_prior(hidden)]}

    def privileged(self, hidden: Any) -> Observation:
        """The trial's, and then the hidden prior."""
        parts = self._trial.privileged(hidden >> _TRIAL), self._priors[_prior(hidden)][..., None]
        return np.concatenate(parts, axis=-1, dtype=np.float32)

    def render(
        self, mode: str, hidden: int, seen: Sequence[float], samples: int, ending: Mapping[str, Any]
    ) -> Any:
        samples = samples or len(seen)  # after the last trial, `samples` is 0
        picture = self._trial.render(mode, hidden >> _TRIAL, seen, samples, ending)
        number = min(_position(hidden) + 1, self.task.trials)
        return f"trial {number} | {picture}" if mode == "ansi" else picture


class PriorTracker(Tracker):
    """Its state is the trial's, and then the chance of each of the block's priors."""

    def __init__(self, task: "BlockTask") -> None:
        super().__init__(task)
        self._trial = task.trial.tracker()

    def initial(self, observation: Observation) -> Floats:
        belief = np.broadcast_to(
            self.task.first_belief, (*observation.shape[:-1], len(self.task.priors))
        )
        return np.concatenate([self._trial.initial(observation), belief], axis=-1)

    def advance(self, state: Floats, observation: Observation) -> Floats:
        shown, belief = observation[..., -2:], state[..., 2:]
        ended = shown.any(axis=-1, keepdims=True)
        within = self._trial.advance(state[..., :2], observation[..., :-2]) * ~ended
        learned = np.where(ended, self.task.next_belief(belief, shown.argmax(axis=-1)), belief)
        return np.concatenate([within, learned], axis=-1)

    def prior_b(self, state: Floats) -> Floats:
        return self.task.prior_b_under(state[..., 2:])

    def belief(self, state: Floats) -> Floats:
        p_b = self.task.p_b(self.prior_b(state), state[..., 1], state[..., 0].astype(np.intp))
        return np.stack([1 - p_b, p_b], axis=-1)

    def features(self, state: Floats) -> Observation:
        parts = self._trial.features(state[..., :2]), self.prior_b(state)[..., None]
        return np.concatenate(parts, axis=-1, dtype=np.float32)

    def feature_space(self) -> Box:
        inner = self._trial.feature_space()
        return Box(np.append(inner.low, np.float32(0)), np.append(inner.high, np.float32(1)))

    def known(self, state: Floats) -> dict[str, Floats]:
        own, prior = self._trial.known(state[..., :2]), self.prior_b(state)
        odds = own["log10_odds"] + np.log10(prior / (1 - prior))
        return own | {"log10_odds": odds, "ideal_prior_b": prior}

    @property
    def depends_on(self) -> object:
        return self._trial.depends_on, self.task.priors, self.task.switch
