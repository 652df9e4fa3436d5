"""Wrappers that give a stock agent what it needs. Each has a scalar and a vector form."""

from contextlib import suppress
from typing import Any, ClassVar, Protocol, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from hetevidence_gym.checks import InputError, whole
from hetevidence_gym.task import SAMPLE_CAP, Task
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


class _Memory(Protocol):
    """Keeps a few numbers for each trial, all 0 at its start, and builds observations from them."""

    size: ClassVar[int]

    @property
    def space(self) -> Box: ...

    def __init__(self, task: Task, inner_space: gym.Space) -> None: ...

    def advance(self, kept: Array, observation: Array, action: Array, reward: Array) -> Array: ...

    def observe(self, kept: Array, observation: Array) -> Array: ...


class _EvidenceAndStep:
    size: ClassVar[int] = 2

    def __init__(self, task: Task, inner_space: gym.Space) -> None:
        if inner_space != task.source.observation_space():
            raise InputError("SufficientState must come before wrappers that change observations")
        self._task = task
        high = np.array([_LARGE, SAMPLE_CAP / _STEPS_PER_UNIT], np.float32)
        self.space = Box(np.array([-_LARGE, 0], np.float32), high)

    def advance(self, kept: Array, observation: Array, action: Array, reward: Array) -> Array:
        step = kept[..., 1].astype(np.intp)
        source, sampled = self._task.source, self._task.takes_sample(step, action)
        moved = source.advance(kept[..., 0], source.observed_stimulus(observation), step)
        return np.stack([np.where(sampled, moved, kept[..., 0]), step + sampled], axis=-1)

    def observe(self, kept: Array, observation: Array) -> Array:
        return (kept / (1, _STEPS_PER_UNIT)).astype(np.float32)


class _ActionAndReward:
    size: ClassVar[int] = 4

    def __init__(self, task: Task, inner_space: gym.Space) -> None:
        if not isinstance(inner_space, Box) or len(inner_space.shape) != 1:
            raise InputError("PreviousActionReward needs observations that are flat arrays")
        low = np.append(inner_space.low, (0, 0, 0, -2 * SAMPLE_CAP * _LARGE))
        high = np.append(inner_space.high, (1, 1, 1, _LARGE))
        self.space = Box(low.astype(np.float32), high.astype(np.float32))

    def advance(self, kept: Array, observation: Array, action: Array, reward: Array) -> Array:
        return np.concatenate([np.eye(3)[action], reward[..., None]], axis=-1)

    def observe(self, kept: Array, observation: Array) -> Array:
        return np.concatenate([observation, kept], axis=-1, dtype=np.float32)


def _task_of(env: gym.Env | VectorEnv) -> Task:
    inner = env.unwrapped
    task = getattr(inner, "task", None)
    if isinstance(inner, SyncVectorEnv | AsyncVectorEnv):
        with suppress(AttributeError):
            task, *others = inner.get_attr("task")
            if any(other != task for other in others):
                raise InputError("this wrapper needs the same task in every env")
    if not isinstance(task, Task):
        raise InputError("this wrapper needs HetEvidence-v0 from gym.make or gym.make_vec")
    return task


class _VectorForm(VectorWrapper):
    _memory_class: ClassVar[type[_Memory]]

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        self._memory = self._memory_class(_task_of(env), env.single_observation_space)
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
        self._kept = self._memory.advance(self._kept, latest, np.asarray(actions), reward)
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
        self._memory = self.vector_form._memory_class(_task_of(env), env.observation_space)
        self.observation_space = self._memory.space

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._kept = np.zeros(self._memory.size)
        return self._memory.observe(self._kept, observation), info

    def step(self, action: Any) -> tuple[Array, SupportsFloat, bool, bool, Info]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        taken = np.asarray(action), np.asarray(reward)
        self._kept = self._memory.advance(self._kept, observation, *taken)
        return self._memory.observe(self._kept, observation), reward, terminated, truncated, info


class VectorSufficientState(_VectorForm):
    """`SufficientState` for `gym.make_vec`."""

    _memory_class = _EvidenceAndStep


class VectorPreviousActionReward(_VectorForm):
    """`PreviousActionReward` for `gym.make_vec`."""

    _memory_class = _ActionAndReward


class SufficientState(_ScalarForm):
    """Observe `[summed evidence in log10 units, samples taken / 10]`, which the optimum needs."""

    vector_form = VectorSufficientState


class PreviousActionReward(_ScalarForm):
    """Append the previous action, one-hot, and its reward. Both are 0 at the start of a trial."""

    vector_form = VectorPreviousActionReward


class _TimeCharge:
    def _begin(self, env: gym.Env | VectorEnv, memory_steps: int) -> None:
        if _task_of(env).timing is None:
            raise InputError("ChargeForTime needs a task with timing")
        self._kept = 1 - 1 / whole("memory_steps", memory_steps, 2, 10**12)
        self._running = RunningRate()

    @property
    def rate(self) -> float:
        """The reward a second that is being charged."""
        return self._running.rate

    def _charged(self, reward: Any, seconds: Any) -> Any:
        net = reward - self.rate * seconds
        self._running.add(np.sum(reward), np.sum(seconds), self._kept ** np.size(reward))
        return net


class VectorChargeForTime(VectorWrapper, _TimeCharge):
    """`ChargeForTime` for `gym.make_vec`. All its envs share one rate."""

    def __init__(self, env: VectorEnv, memory_steps: int = 10_000) -> None:
        super().__init__(env)
        self._begin(env, memory_steps)

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, Info]:
        observation, reward, terminated, truncated, info = self.env.step(actions)
        seconds = info["seconds"]
        if "final_info" in info:
            seconds = np.where(info["_final_info"], info["final_info"]["seconds"], seconds)
        return observation, self._charged(reward, seconds), terminated, truncated, info


class ChargeForTime(gym.Wrapper, gym.utils.RecordConstructorArgs, _TimeCharge):
    """Take from each reward what its seconds would earn at the agent's own running rate.

    An agent that maximises what is left, undiscounted, maximises its rate. The rate is an average
    over about the last `memory_steps` steps.
    """

    vector_form = VectorChargeForTime

    def __init__(self, env: gym.Env, memory_steps: int = 10_000) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, memory_steps=memory_steps)
        gym.Wrapper.__init__(self, env)
        self._begin(env, memory_steps)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, Info]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        return observation, self._charged(reward, info["seconds"]), terminated, truncated, info


def vector_form_of(wrapper: object) -> type[VectorWrapper] | None:
    """The vector form of a wrapper class, if it has one. A user's subclass does not inherit it."""
    if isinstance(wrapper, type) and issubclass(wrapper, VectorWrapper):
        return wrapper
    return getattr(wrapper, "__dict__", {}).get("vector_form")
