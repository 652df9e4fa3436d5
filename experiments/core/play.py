"""Playing any decider for a fixed number of episodes, each to its end."""

import inspect
import random
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import gymnasium as gym
import numpy as np
import pandas as pd
from gymnasium.vector import SyncVectorEnv, VectorEnv
from numpy.typing import NDArray

from hetevidence_gym.actions import NO_CHOICE
from hetevidence_gym.checks import InputError, is_list
from hetevidence_gym.env import HetEvidenceEnv, Info
from hetevidence_gym.experiments.core.networks import (
    Intervened,
    is_our_network,
    normaliser_of,
    require_same_spaces,
)
from hetevidence_gym.experiments.core.steps import NO_STATE, arrays_in, state_names
from hetevidence_gym.experiments.core.trials import BaseTrials, positions_within, trials_of
from hetevidence_gym.normative import Policy
from hetevidence_gym.protocol import AnyTask
from hetevidence_gym.vector import HetEvidenceVectorEnv
from hetevidence_gym.wrappers import VectorChargeForTime, vector_form_of, vector_forms_in

_T = TypeVar("_T")
Wrappers = Sequence[Callable[..., Any]]
Steps = dict[str, NDArray[Any]]  # an entry an action, episode after episode
_NATIVE_SLOTS, _SLOTS_FOR_A_RULE, _SYNC_SLOTS = 2_048, 16_384, 128
_OBSERVATIONS_COMPARED = 2_000


class Patience:
    """`seconds` is how long one step may take. None is for ever."""

    def __init__(self, seconds: float | None = None) -> None:
        self._seconds, self._last_step = seconds, 0.0

    def stepped(self) -> None:
        self._last_step = time.monotonic()

    def run(self, play: Callable[[], _T]) -> _T:
        """Python cannot stop a thread, so one that hangs is left behind until the process ends."""
        if self._seconds is None:
            return play()
        outcome: Future[_T] = Future()

        def in_the_thread() -> None:
            try:
                outcome.set_result(play())
            except BaseException as error:
                outcome.set_exception(error)

        self.stepped()
        (thread := threading.Thread(target=in_the_thread, daemon=True)).start()
        while thread.is_alive():
            if (left := self._last_step + self._seconds - time.monotonic()) < 0:
                raise TimeoutError(
                    f"the agent hung: it gave no action for {self._seconds:g} seconds"
                )
            thread.join(left)
        return outcome.result()


@contextmanager
def seeded(agent: Any, seed: int) -> Iterator[None]:
    """Fix every random stream that an agent is likely to use, and put them back afterwards."""
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        if (torch := sys.modules.get("torch")) is not None:
            stack.enter_context(torch.random.fork_rng())
            torch.manual_seed(seed)
        if isinstance(getattr(agent, "rng", None), np.random.Generator):
            stack.callback(setattr, agent, "rng", agent.rng)
            agent.rng = np.random.default_rng([seed, 1])
        if isinstance(space := getattr(agent, "action_space", None), gym.Space):
            space.seed(seed)
        yield


def checked_wrappers(wrappers: Wrappers) -> Wrappers:
    """Without the charge for time: it only changes rewards, which a trained agent does not see."""
    if not is_list(wrappers) or not all(map(callable, wrappers)):
        raise InputError(f"wrappers must be a list of wrapper classes, got {wrappers!r}")
    return [each for each in wrappers if vector_form_of(each) is not VectorChargeForTime]


def wrapped(env: gym.Env, wrappers: Wrappers) -> gym.Env:
    for wrapper in wrappers:
        if vector_form_of(wrapper) is wrapper:
            raise InputError(f"wrappers: use the scalar form of {wrapper.__name__} here")
        env = wrapper(env)
    return env


def native_vector_env(
    task: AnyTask, wrappers: Wrappers, num_envs: int, **options: Any
) -> VectorEnv | None:
    """None unless all the wrappers have a vector form."""
    if (forms := vector_forms_in(wrapped(HetEvidenceEnv(task), wrappers))) is None:
        return None
    env: VectorEnv = HetEvidenceVectorEnv(num_envs, task=task, **options)
    for form in forms:
        env = form(env)
    return env


@dataclass(frozen=True)
class Arena:
    """The env that an agent is played in."""

    task: AnyTask
    wrappers: Wrappers
    cap: int  # samples at which a trial is cut off; an episode has as many for each of its trials
    patience: Patience = field(default_factory=Patience)

    @property
    def _most_steps(self) -> int:
        return self.cap * self.task.trials_per_episode

    def scalar_env(self) -> gym.Env:
        limited = gym.wrappers.TimeLimit(HetEvidenceEnv(self.task), self._most_steps)
        return wrapped(limited, self.wrappers)

    def vector_env(self, slots: int) -> VectorEnv:
        env = native_vector_env(self.task, self.wrappers, slots, max_episode_steps=self._most_steps)
        return env or SyncVectorEnv([self.scalar_env] * min(slots, _SYNC_SLOTS))


class _InBatches:
    """A decider with SB3's `predict`, in a vector env that spends a step on each reset."""

    def __init__(self, agent: Any, arena: Arena, episodes: int, seed: int, greedy: bool) -> None:
        most = _SLOTS_FOR_A_RULE if isinstance(agent, Policy) else _NATIVE_SLOTS
        self.env: Any = arena.vector_env(min(episodes, most))
        self.space, slots = self.env.single_observation_space, self.env.num_envs
        require_same_spaces(agent, self.space, self.env.single_action_space)
        # Each slot plays a set number of episodes, so that short ones are not favoured.
        self.quota = np.diff(np.arange(slots + 1) * episodes // slots)
        self._agent, self._left, self._state = agent, self.quota.copy(), None
        self._starting, self._over = np.ones(slots, bool), np.zeros(slots, bool)
        self._takes = inspect.signature(agent.predict).parameters
        # SB3's DQN explores in all rows of a batch or in none, which would tie the trials together
        # and make the standard error far too small. So its exploring is done here, row by row.
        self._exploration = 0.0 if greedy else getattr(agent, "exploration_rate", 0.0)
        self._greedy, self._rng = greedy or self._exploration > 0, np.random.default_rng([seed, 3])
        self.observation, self._info = self.env.reset(seed=seed)
        self._normalised, self.is_done = normaliser_of(agent, self.observation), False

    def _actions(self) -> NDArray[Any]:
        slots = len(self.quota)
        extras = {"action_masks": self._info["action_mask"].astype(bool), "playing": ~self._over}
        if "unwrapped" in self._takes:
            extras["unwrapped"] = self._unwrapped()
        answer = self._agent.predict(
            self._normalised(self.observation),
            state=self._state,
            episode_start=self._starting,
            deterministic=self._greedy,
            **{name: each for name, each in extras.items() if name in self._takes},
        )
        if not isinstance(answer, tuple) or np.shape(answer[0]) != (slots,):
            raise InputError(
                "predict must return (actions, state), with one action for each row of the "
                f"observations; it was given {slots} rows"
            )
        actions, self._state = answer
        if self._exploration:
            at_random = self._rng.integers(self.env.single_action_space.n, size=slots)
            return np.where(self._rng.random(slots) < self._exploration, at_random, actions)
        return np.asarray(actions)

    def inside(self) -> tuple[Any, Any, list[str]]:
        """As `Intervened.inside`. Of another decider, only the state can be seen."""
        if isinstance(self._agent, Intervened):
            return self._agent.inside()
        rows = len(self.quota)
        if not (arrays := arrays_in(self._state, rows, {})):
            raise InputError(NO_STATE)
        outputs = np.full((rows, self.env.single_action_space.n + 1), np.nan)
        return outputs, (state := np.hstack(arrays)), state_names(state.shape[1])

    def _unwrapped(self) -> NDArray[Any]:
        inner = self.env.unwrapped
        return np.array(
            inner.call("latest") if isinstance(inner, SyncVectorEnv) else inner.latest()
        )

    def step(self) -> tuple[Any, Any, Any, Info]:
        """Returns whether each action counts and whether its episode is over; reward; and info."""
        counts = (self._left > 0) & ~self._over
        self.observation, reward, terminated, truncated, self._info = self.env.step(self._actions())
        self._starting, self._over = self._over, terminated | truncated
        self._left -= self._over
        self.is_done = self._left.max() <= 0
        return counts, self._over, np.array(reward), self._info


class _OneByOne:
    """A function, which gets the episodes in order so that it may keep its own memory."""

    def __init__(self, agent: Any, arena: Arena, episodes: int, seed: int, greedy: bool) -> None:
        self.env, self._function, self._left = arena.scalar_env(), agent, episodes
        self.space, self.quota, self.is_done = self.env.observation_space, [episodes], False
        self.observation, _ = self.env.reset(seed=seed)

    def step(self) -> tuple[Any, Any, Any, Info]:
        self.observation, reward, *ends, info = self.env.step(self._function(self.observation))
        if over := any(ends):
            self._left -= 1
            self.is_done = self._left == 0
            if not self.is_done:
                self.observation, _ = self.env.reset()
        return True, over, reward, info


@dataclass(frozen=True)
class Played:
    trials: BaseTrials
    paid: float  # in all, through the wrappers
    # The wrappers kept the task's kind of observation, but showed other stimuli than it drew.
    shown_otherwise: bool = False
    inside: tuple[Any, pd.DataFrame] | None = None  # at each decision: outputs, and states


def play(
    agent: Any, arena: Arena, episodes: int, seed: int, greedy: bool, record: bool = False
) -> Played:
    task = arena.task
    if not arena.wrappers and is_our_network(agent):
        require_same_spaces(
            agent, task.observation_space(), gym.spaces.Discrete(task.actions.count)
        )
        if own := agent.play(task, episodes, seed, greedy, arena.cap):
            return Played(_trials_in(own, task), float(own["reward"].sum()))
    player: Any = (_InBatches if hasattr(agent, "predict") else _OneByOne)(
        agent, arena, episodes, seed, greedy
    )
    dynamics, slots, log = task.dynamics(), len(player.quota), []
    seen: list[NDArray[Any]] = []
    inside = []
    hidden = dynamics.start(np.random.default_rng(0))
    keys = ["samples", "stimulus", "choice", *dynamics.revealed(hidden), *dynamics.told(hidden)]
    may_differ = bool(arena.wrappers) and player.space == task.observation_space()
    with closing(player.env):
        while not player.is_done:
            if may_differ and len(seen) < max(_OBSERVATIONS_COMPARED // slots, 20):
                seen.append(np.array(player.observation).reshape(slots, -1))
            *outcome, info = player.step()
            arena.patience.stepped()
            log.append((*outcome, *map(info.__getitem__, keys)))
            if record:
                outputs, states, names = player.inside()
                states = pd.DataFrame(states[outcome[0]], columns=names, dtype=np.float32)
                inside.append((outputs[outcome[0]], states))
    counts, *columns = (np.reshape(each, (-1, slots)).T for each in zip(*log, strict=True))
    steps = dict(zip(["over", "reward", *keys], (each[counts] for each in columns), strict=True))
    trials = _trials_in(steps, task)
    otherwise = False
    if seen and len(trials.decisions.step) == len(steps["over"]):
        is_early = (np.indices(counts.shape)[1] < len(seen))[counts]
        shown = np.stack(seen, axis=1)[counts[:, : len(seen)]]
        otherwise = not np.allclose(shown, trials.observations[is_early], atol=1e-5)
    played = Played(trials, float(steps["reward"].sum()), otherwise)
    if not record:
        return played
    order = np.argsort(np.nonzero(counts.T)[1], kind="stable")  # from step by step, to slot by slot
    outputs, states = zip(*inside, strict=True)
    states = pd.concat(states).iloc[order].reset_index(drop=True)
    return replace(played, inside=(np.concatenate(outputs)[order], states))


def _trials_in(steps: Steps, task: AnyTask) -> BaseTrials:
    """`steps` has `over`, and the entries of `info` after each action."""
    ends = steps["over"] | (steps["target"] != NO_CHOICE)
    # In an episode of several trials, `samples` is 0 once a trial has ended.
    taken = np.maximum(steps["samples"] - np.append(0, (steps["samples"] * ~ends)[:-1]), 0)
    if taken.max() > 1:
        raise InputError("wrappers: one took several samples in a step, so they cannot be recorded")
    samples = np.diff(taken.cumsum()[ends], prepend=0)
    of_steps = "over", "reward", "samples", "stimulus"
    facts = {name: each[ends] for name, each in steps.items() if name not in of_steps}
    lengths = np.diff(np.flatnonzero(steps["over"][ends]), prepend=-1)
    arrays = facts.pop("target"), facts.pop("choice"), samples, 1.0 * steps["stimulus"][taken > 0]
    return trials_of(task, *arrays, facts=facts | {"position": positions_within(lengths)})
