"""Wrappers that give a stock agent what it needs. Each has a scalar and a vector form."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from hetevidence_gym.active.task import ActiveTask
from hetevidence_gym.blocks.task import BlockTask
from hetevidence_gym.checks import InputError, whole
from hetevidence_gym.cues import Cues
from hetevidence_gym.task import SAMPLE_CAP, Task
from hetevidence_gym.tasks import AnyTask
from hetevidence_gym.timing import RunningRate

__all__ = [
    "ChargeForTime",
    "PreviousActionReward",
    "SufficientState",
    "VectorChargeForTime",
    "VectorPreviousActionReward",
    "VectorSufficientState",
]

Array = NDArray[Any]
Info = dict[str, Any]
_LARGE = 1e12  # Gymnasium's checker warns of infinite limits
_STEPS_PER_UNIT = 10


@dataclass(frozen=True)
class _Played:
    """What the env inside the wrappers plays: one task, or the conditions of `cues`."""

    tasks: list[Any]
    cues: Cues | None = None

    @classmethod
    def by(cls, env: gym.Env | VectorEnv) -> "_Played":
        if isinstance(task := _shared(env, "task"), AnyTask):
            return cls([task])
        if isinstance(cues := _shared(env, "cues"), Cues):
            return cls(list(cues.conditions.values()), cues)
        raise InputError(
            "this wrapper needs HetEvidence-v0, or another of ours, from gym.make or gym.make_vec"
        )

    def observation_space(self) -> Box:
        return (self.cues or self.tasks[0]).observation_space()


def _shared(env: gym.Env | VectorEnv, name: str) -> Any:
    inner = env.unwrapped
    if not isinstance(inner, SyncVectorEnv | AsyncVectorEnv):
        return getattr(inner, name, None)
    # Asking a worker for what it lacks would end it.
    if not all(inner.call("has_wrapper_attr", name)):
        return None
    first, *others = inner.get_attr(name)
    if any(other != first for other in others):
        raise InputError("this wrapper needs the same task in every env")
    return first


class _Memory(Protocol):
    """Keeps a few numbers for each trial, all 0 at its start, and builds observations from them."""

    size: int

    @property
    def space(self) -> Box: ...

    def advance(
        self, kept: Array, observation: Array, action: Array, reward: Array, condition: Any
    ) -> Array: ...

    def observe(self, kept: Array, observation: Array) -> Array: ...


class _EvidenceAndStep:
    size = 2

    def __init__(self, played: _Played, inner_space: gym.Space) -> None:
        self._tasks = played.tasks
        sums = {repr((task.evidence, task.strength, task.hazard)) for task in self._tasks}
        if played.cues is not None and played.cues.uncued and len(sums) > 1:
            raise InputError(
                "these conditions sum their evidence differently, so SufficientState would give "
                "away the condition that the empty cue hides"
            )
        assert isinstance(inner_space, Box)
        (self._cue_from,) = self._tasks[0].source.observation_space().shape
        low = np.append((-_LARGE, 0), inner_space.low[self._cue_from :])
        high = np.append((_LARGE, SAMPLE_CAP / _STEPS_PER_UNIT), inner_space.high[self._cue_from :])
        self.space = Box(low.astype(np.float32), high.astype(np.float32))

    def advance(
        self, kept: Array, observation: Array, action: Array, reward: Array, condition: Any
    ) -> Array:
        shown = observation[..., : self._cue_from]
        if np.ndim(condition) == 0:
            return self._advance_in(self._tasks[condition], kept, shown, action)
        moved = kept.copy()
        for each in np.unique(condition):
            rows = condition == each
            moved[rows] = self._advance_in(self._tasks[each], kept[rows], shown[rows], action[rows])
        return moved

    @staticmethod
    def _advance_in(task: Task, kept: Array, shown: Array, action: Array) -> Array:
        step = kept[..., 1].astype(np.intp)
        sampled = task.takes_sample(step, action)
        moved = task.source.advance(kept[..., 0], task.source.observed_stimulus(shown), step)
        return np.stack([np.where(sampled, moved, kept[..., 0]), step + sampled], axis=-1)

    def observe(self, kept: Array, observation: Array) -> Array:
        cue = observation[..., self._cue_from :]
        return np.concatenate([kept / (1, _STEPS_PER_UNIT), cue], axis=-1, dtype=np.float32)


class _BeliefAndStep:
    """It keeps the count of each outcome."""

    def __init__(self, task: ActiveTask) -> None:
        self._task, self.size = task, len(task.source_of)
        high = np.append(np.ones(len(task.pay)), SAMPLE_CAP / _STEPS_PER_UNIT).astype(np.float32)
        self.space = Box(0 * high, high)

    def advance(
        self, kept: Array, observation: Array, action: Array, reward: Array, condition: Any
    ) -> Array:
        return kept + observation

    def observe(self, kept: Array, observation: Array) -> Array:
        step = kept.sum(axis=-1, keepdims=True) / _STEPS_PER_UNIT
        return np.concatenate([self._task.beliefs(kept), step], axis=-1, dtype=np.float32)


class _EvidenceStepAndPrior:
    """It keeps the evidence and the step, and then how the belief differs from the first."""

    def __init__(self, task: BlockTask) -> None:
        self._task, self.size = task, 2 + len(task.priors)
        self._trial = _EvidenceAndStep(_Played([task.trial]), task.trial.observation_space())
        low, high = np.append(self._trial.space.low, 0), np.append(self._trial.space.high, 1)
        self.space = Box(low.astype(np.float32), high.astype(np.float32))

    def advance(
        self, kept: Array, observation: Array, action: Array, reward: Array, condition: Any
    ) -> Array:
        task, shown = self._task, observation[..., -2:]
        ended = shown.any(axis=-1, keepdims=True)
        within = self._trial.advance(kept[..., :2], observation, action, reward, 0)
        learned = task.next_belief(task.first_belief + kept[..., 2:], shown.argmax(axis=-1))
        change = np.where(ended, learned - task.first_belief, kept[..., 2:])
        return np.concatenate([within * ~ended, change], axis=-1)

    def observe(self, kept: Array, observation: Array) -> Array:
        prior = self._task.prior_b_under(self._task.first_belief + kept[..., 2:])
        within = self._trial.observe(kept[..., :2], observation[..., :-2])
        return np.concatenate([within, prior[..., None]], axis=-1, dtype=np.float32)


def _sufficient_state(played: _Played, inner_space: gym.Space) -> _Memory:
    if inner_space != played.observation_space():
        raise InputError("SufficientState must come before wrappers that change observations")
    if isinstance(played.tasks[0], ActiveTask):
        return _BeliefAndStep(played.tasks[0])
    if isinstance(played.tasks[0], BlockTask):
        return _EvidenceStepAndPrior(played.tasks[0])
    return _EvidenceAndStep(played, inner_space)


class _ActionAndReward:
    def __init__(self, played: _Played, inner_space: gym.Space) -> None:
        if not isinstance(inner_space, Box) or len(inner_space.shape) != 1:
            raise InputError("PreviousActionReward needs observations that are flat arrays")
        count = played.tasks[0].actions.count
        self.size, self._one_hot = count + 1, np.eye(count)
        low = np.concatenate([inner_space.low, np.zeros(count), [-2 * SAMPLE_CAP * _LARGE]])
        high = np.concatenate([inner_space.high, np.ones(count), [_LARGE]])
        self.space = Box(low.astype(np.float32), high.astype(np.float32))

    def advance(
        self, kept: Array, observation: Array, action: Array, reward: Array, condition: Any
    ) -> Array:
        return np.concatenate([self._one_hot[action], reward[..., None]], axis=-1)

    def observe(self, kept: Array, observation: Array) -> Array:
        return np.concatenate([observation, kept], axis=-1, dtype=np.float32)


def _of_the_step(info: Info, key: str) -> Any:
    """A vector env's entry for the step just taken, even where a new trial has begun; or 0."""
    if key in info and "final_info" in info:
        return np.where(info["_final_info"], info["final_info"][key], info[key])
    return info.get(key, 0)


class _VectorForm(VectorWrapper):
    _new_memory: ClassVar[Callable[..., _Memory]]  # from a _Played and the inner space

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        self._memory = type(self)._new_memory(_Played.by(env), env.single_observation_space)
        self.single_observation_space = self._memory.space
        self.observation_space = batch_space(self._memory.space, env.num_envs)
        self._mode = env.metadata["autoreset_mode"]
        self._kept = np.zeros((self.num_envs, self._memory.size))
        self._was_over = np.zeros(self.num_envs, bool)

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[Array, Info]:
        rows = (options or {}).get("reset_mask", slice(None))
        observation, info = self.env.reset(seed=seed, options=options)
        self._kept[rows], self._was_over[rows] = 0, False
        return self._memory.observe(self._kept, observation), info

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, Info]:
        observation, reward, terminated, truncated, info = self.env.step(actions)
        over = terminated | truncated
        latest = info.get("final_obs", observation)
        if sparse := latest.dtype == object:  # Gymnasium's own envs list only the finished ones
            latest = observation.copy()
            latest[over] = np.stack(info["final_obs"][over])
        taken = np.asarray(actions), reward, _of_the_step(info, "condition")
        self._kept = self._memory.advance(self._kept, latest, *taken)
        if "final_obs" in info:
            final = self._memory.observe(self._kept, latest)
            if sparse:
                final, rows = info["final_obs"].copy(), final
                for row in np.flatnonzero(over):
                    final[row] = rows[row]
            info = info | {"final_obs": final}
        self._kept[over if self._mode is AutoresetMode.SAME_STEP else self._was_over] = 0
        self._was_over = over
        return self._memory.observe(self._kept, observation), reward, terminated, truncated, info


class _ScalarForm(gym.Wrapper, gym.utils.RecordConstructorArgs):
    vector_form: ClassVar[type[_VectorForm]]

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)
        self._memory = self.vector_form._new_memory(_Played.by(env), env.observation_space)
        self.observation_space = self._memory.space

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._kept = np.zeros(self._memory.size)
        return self._memory.observe(self._kept, observation), info

    def step(self, action: Any) -> tuple[Array, SupportsFloat, bool, bool, Info]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        taken = np.asarray(action), np.asarray(reward), info.get("condition", 0)
        self._kept = self._memory.advance(self._kept, observation, *taken)
        return self._memory.observe(self._kept, observation), reward, terminated, truncated, info


class VectorSufficientState(_VectorForm):
    """`SufficientState` for `gym.make_vec`."""

    _new_memory = _sufficient_state


class VectorPreviousActionReward(_VectorForm):
    """`PreviousActionReward` for `gym.make_vec`."""

    _new_memory = _ActionAndReward


class SufficientState(_ScalarForm):
    """Observe `[summed evidence in log10 units, samples taken / 10]`, which the optimum needs.

    On the cued env, the cue follows them. On the active env, the chance of each hidden state takes
    the place of the summed evidence. In a block, the ideal learner's prior for B follows them.
    """

    vector_form = VectorSufficientState


class PreviousActionReward(_ScalarForm):
    """Append the previous action, one-hot, and its reward. Both are 0 at the start of a trial."""

    vector_form = VectorPreviousActionReward


class _TimeCharge:
    def _begin(self, env: gym.Env | VectorEnv, memory_steps: int) -> None:
        tasks = _Played.by(env).tasks
        if all(task.timing is None for task in tasks):
            raise InputError("ChargeForTime needs a task with timing")
        self._kept = 1 - 1 / whole("memory_steps", memory_steps, 2, 10**12)
        self._running = [RunningRate() for _ in tasks]

    @property
    def rate(self) -> float:
        """The reward a second that is being charged; on the cued env, the conditions' mean."""
        return float(np.mean([each.rate for each in self._running]))

    def _charged(self, reward: Any, seconds: Any, condition: int) -> Any:
        running = self._running[condition]
        net = reward - running.rate * seconds
        running.add(np.sum(reward), np.sum(seconds), self._kept ** np.size(reward))
        return net


class VectorChargeForTime(VectorWrapper, _TimeCharge):
    """`ChargeForTime` for `gym.make_vec`. All its envs share one rate."""

    def __init__(self, env: VectorEnv, memory_steps: int = 10_000) -> None:
        super().__init__(env)
        self._begin(env, memory_steps)

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, Info]:
        observation, reward, terminated, truncated, info = self.env.step(actions)
        seconds, net = _of_the_step(info, "seconds"), np.empty(self.num_envs)
        condition = np.broadcast_to(_of_the_step(info, "condition"), self.num_envs)
        for each in np.flatnonzero(np.bincount(condition)):
            rows = condition == each
            net[rows] = self._charged(reward[rows], seconds[rows], int(each))
        return observation, net, terminated, truncated, info


class ChargeForTime(gym.Wrapper, gym.utils.RecordConstructorArgs, _TimeCharge):
    """Take from each reward what its seconds would earn at the agent's own running rate.

    An agent that maximises what is left, undiscounted, maximises its rate. The rate is an average
    over about the last `memory_steps` steps. On the cued env each condition has its own.
    """

    vector_form = VectorChargeForTime

    def __init__(self, env: gym.Env, memory_steps: int = 10_000) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, memory_steps=memory_steps)
        gym.Wrapper.__init__(self, env)
        self._begin(env, memory_steps)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, Info]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        net = self._charged(reward, info["seconds"], info.get("condition", 0))
        return observation, net, terminated, truncated, info


def vector_form_of(wrapper: object) -> type[VectorWrapper] | None:
    """The vector form of a wrapper class, if it has one. A user's subclass does not inherit it."""
    if isinstance(wrapper, type) and issubclass(wrapper, VectorWrapper):
        return wrapper
    return getattr(wrapper, "__dict__", {}).get("vector_form")
