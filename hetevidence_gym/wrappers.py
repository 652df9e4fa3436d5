"""Wrappers that give a stock agent what it needs. Each has a scalar and a vector form."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Protocol, SupportsFloat

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from hetevidence_gym.actions import SAMPLE_CAP
from hetevidence_gym.checks import InputError, whole
from hetevidence_gym.env import HetEvidenceEnv
from hetevidence_gym.protocol import AnyTask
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


def _task_of(env: gym.Env | VectorEnv) -> AnyTask:
    inner: Any = env.unwrapped
    tasks = [getattr(inner, "task", None)]
    # Asking a worker for what it lacks would end it.
    if isinstance(inner, SyncVectorEnv | AsyncVectorEnv) and all(
        inner.call("has_wrapper_attr", "task")
    ):
        tasks = list(inner.get_attr("task"))
    if not isinstance(tasks[0], AnyTask):
        raise InputError(
            "this wrapper needs HetEvidence-v0, or another of ours, from gym.make or gym.make_vec"
        )
    if any(other != tasks[0] for other in tasks):
        raise InputError("this wrapper needs the same task in every env")
    return tasks[0]


class _Memory(Protocol):
    """Keeps a few numbers for each episode, and builds observations from them."""

    space: Box

    def start(self, observation: Array) -> Array: ...

    def advance(
        self, kept: Array, observation: Array, action: Array, reward: Array, terminated: Any
    ) -> Array: ...

    def observe(self, kept: Array, observation: Array) -> Array: ...


class _Tracked:
    def __init__(self, task: AnyTask, inner_space: gym.Space) -> None:
        if inner_space != task.observation_space():
            raise InputError("SufficientState must come before wrappers that change observations")
        self._tracker = task.tracker()
        self.space = self._tracker.feature_space()
        self.start(np.zeros_like(task.observation_space().low))  # some tasks have no one tracker

    def start(self, observation: Array) -> Array:
        return self._tracker.initial(observation)

    def advance(
        self, kept: Array, observation: Array, action: Array, reward: Array, terminated: Any
    ) -> Array:
        ended = np.asarray(terminated)[..., None]  # and so took no sample
        return np.where(ended, kept, self._tracker.advance(kept, observation))

    def observe(self, kept: Array, observation: Array) -> Array:
        return self._tracker.features(kept)


class _ActionAndReward:
    def __init__(self, task: AnyTask, inner_space: gym.Space) -> None:
        if not isinstance(inner_space, Box) or len(inner_space.shape) != 1:
            raise InputError("PreviousActionReward needs observations that are flat arrays")
        count = task.actions.count
        self._one_hot = np.eye(count)
        low = np.concatenate([inner_space.low, np.zeros(count), [-2 * SAMPLE_CAP * _LARGE]])
        high = np.concatenate([inner_space.high, np.ones(count), [_LARGE]])
        self.space = Box(low.astype(np.float32), high.astype(np.float32))

    def start(self, observation: Array) -> Array:
        return np.zeros((*observation.shape[:-1], len(self._one_hot) + 1))

    def advance(
        self, kept: Array, observation: Array, action: Array, reward: Array, terminated: Any
    ) -> Array:
        return np.concatenate([self._one_hot[action], reward[..., None]], axis=-1)

    def observe(self, kept: Array, observation: Array) -> Array:
        return np.concatenate([observation, kept], axis=-1, dtype=np.float32)


class _Frames:
    def __init__(self, task: AnyTask, inner_space: Any, stack_size: int, padding_type: str) -> None:
        self.space: Any = batch_space(inner_space, stack_size)
        self._size, self._repeats = stack_size, padding_type == "reset"

    def start(self, observation: Array) -> Array:
        kept = np.repeat(observation[:, None], self._size, axis=1)
        kept[:, :-1] *= self._repeats
        return kept

    def advance(
        self, kept: Array, observation: Array, action: Array, reward: Array, terminated: Any
    ) -> Array:
        return np.concatenate([kept[:, 1:], observation[:, None]], axis=1)

    def observe(self, kept: Array, observation: Array) -> Array:
        return kept.copy()


def _of_the_step(info: Info, key: str) -> Any:
    """A vector env's entry for the step just taken, even where a new trial has begun; or 0."""
    if key in info and "final_info" in info:
        return np.where(info["_final_info"], info["final_info"][key], info[key])
    return info.get(key, 0)


class _VectorForm(VectorWrapper):
    _new_memory: ClassVar[Any]  # from a task and the inner space

    def __init__(self, env: VectorEnv, **options: Any) -> None:
        super().__init__(env)
        space = env.single_observation_space
        self._memory = type(self)._new_memory(_task_of(env), space, **options)
        self.single_observation_space = self._memory.space
        self.observation_space = batch_space(self._memory.space, env.num_envs)
        self._mode = env.metadata["autoreset_mode"]
        self._kept = self._memory.start(np.zeros(env.observation_space.shape or (), np.float32))
        self._was_over = np.zeros(self.num_envs, bool)

    def reset(self, *, seed: Any = None, options: Info | None = None) -> tuple[Array, Info]:
        rows = (options or {}).get("reset_mask", slice(None))
        observation, info = self.env.reset(seed=seed, options=options)
        self._kept[rows], self._was_over[rows] = self._memory.start(observation[rows]), False
        return self._memory.observe(self._kept, observation), info

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, Info]:
        observation, reward, terminated, truncated, info = self.env.step(actions)
        over = terminated | truncated
        latest = info.get("final_obs", observation)
        if sparse := latest.dtype == object:  # Gymnasium's own envs list only the finished ones
            latest = observation.copy()
            latest[over] = np.stack(info["final_obs"][over])
        taken = np.asarray(actions), reward, terminated
        self._kept = self._memory.advance(self._kept, latest, *taken)
        if "final_obs" in info:
            final = self._memory.observe(self._kept, latest)
            if sparse:
                final, rows = info["final_obs"].copy(), final
                for row in np.flatnonzero(over):
                    final[row] = rows[row]
            info = info | {"final_obs": final}
        begun = np.flatnonzero(over if self._mode is AutoresetMode.SAME_STEP else self._was_over)
        self._kept[begun] = self._memory.start(observation[begun])
        self._was_over = over
        return self._memory.observe(self._kept, observation), reward, terminated, truncated, info


class _ScalarForm(gym.Wrapper, gym.utils.RecordConstructorArgs):
    vector_form: ClassVar[type[_VectorForm]]

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)
        self._memory = self.vector_form._new_memory(_task_of(env), env.observation_space)
        self.observation_space = self._memory.space

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._kept = self._memory.start(observation)
        return self._memory.observe(self._kept, observation), info

    def step(self, action: Any) -> tuple[Array, SupportsFloat, bool, bool, Info]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        taken = np.asarray(action), np.asarray(reward), terminated
        self._kept = self._memory.advance(self._kept, observation, *taken)
        return self._memory.observe(self._kept, observation), reward, terminated, truncated, info


class VectorSufficientState(_VectorForm):
    """`SufficientState` for `gym.make_vec`."""

    _new_memory = _Tracked


class VectorPreviousActionReward(_VectorForm):
    """`PreviousActionReward` for `gym.make_vec`."""

    _new_memory = _ActionAndReward


class _VectorFrames(_VectorForm):
    _new_memory = _Frames


def _vector_flattened(env: VectorEnv) -> VectorEnv:
    space = gym.spaces.flatten_space(env.single_observation_space)
    spaces = batch_space(space, env.num_envs), space
    return gym.wrappers.vector.TransformObservation(env, lambda x: x.reshape(len(x), -1), *spaces)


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
        task = _task_of(env)
        if task.timing is None:
            raise InputError("ChargeForTime needs a task with timing")
        self._kept = 1 - 1 / whole("memory_steps", memory_steps, 2, 10**12)
        self._running = [RunningRate() for _ in range(task.dynamics().conditions)]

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


def vector_forms_in(env: Any) -> list[Callable[[VectorEnv], VectorEnv]] | None:
    """What wraps a vector env as this scalar one is, innermost first. None if that is not known."""
    if isinstance(env, HetEvidenceEnv):
        return []
    form: Any = vector_form_of(type(env))
    options = getattr(env, "_saved_kwargs", {})
    if type(env) is gym.wrappers.FrameStackObservation and env.padding_type in ("reset", "zero"):
        form = _VectorFrames
    elif type(env) is gym.wrappers.FlattenObservation:
        form = _vector_flattened
    if form is None or (inner := vector_forms_in(env.env)) is None:
        return None
    return [*inner, partial(form, **options)]
