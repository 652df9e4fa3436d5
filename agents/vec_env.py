"""The native vector env behind SB3's own VecEnv protocol."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorObservationWrapper, VectorWrapper
from numpy.typing import NDArray
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvStepReturn

from hetevidence_gym.checks import InputError
from hetevidence_gym.env import HetEvidenceEnv
from hetevidence_gym.vector import HetEvidenceVectorEnv
from hetevidence_gym.wrappers import vector_form_of


class _Relabelled(VectorWrapper):
    def __init__(self, env: VectorEnv, mode: AutoresetMode) -> None:
        super().__init__(env)
        self.metadata = env.metadata | {"autoreset_mode": mode}


class _WithFinalObservations(_Relabelled):
    """Gymnasium's observation wrappers refuse same-step resets, as they would miss `final_obs`."""

    env: VectorObservationWrapper

    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        if "final_obs" in info:
            observations = copy.deepcopy(observations)  # the wrapper may reuse its buffer
            # On a copy, so that running statistics do not count the same step twice.
            frozen: Any = copy.copy(self.env)
            frozen.update_running_mean = False
            info = info | {"final_obs": frozen.observations(info["final_obs"])}
        return observations, rewards, terminated, truncated, info


def _wrapped(env: VectorEnv, wrapper: Callable[..., Any]) -> VectorEnv:
    build = vector_form_of(wrapper) or wrapper
    if not callable(build) or (isinstance(build, type) and not issubclass(build, VectorWrapper)):
        raise InputError(f"wrappers: {wrapper!r} has no vector form")
    try:
        outer = build(env)
    except ValueError:
        outer = build(_Relabelled(env, AutoresetMode.NEXT_STEP))
        if not isinstance(outer, VectorObservationWrapper):
            raise
        outer = _WithFinalObservations(outer, AutoresetMode.SAME_STEP)
    if not isinstance(outer, VectorEnv) or isinstance(outer, gym.wrappers.vector.DictInfoToList):
        raise InputError(f"wrappers: {wrapper!r} must give a vector env whose info is a dict")
    return outer


class HetEvidenceVecEnv(VecEnv):
    """`num_envs` trials at once, for any SB3 algorithm. Other arguments are those of `Task`,
    the `conditions` and `cue` of `HetEvidenceCued-v0`, or any kind of task as `task`.

    Args:
        wrappers: Classes from `hetevidence_gym.wrappers`, Gymnasium vector wrappers, or functions
            that apply one.
    """

    def __init__(
        self, num_envs: int = 1, wrappers: Sequence[Callable[..., Any]] = (), **arguments: Any
    ) -> None:
        self.native = HetEvidenceVectorEnv(num_envs, AutoresetMode.SAME_STEP, **arguments)
        self.outer: VectorEnv = self.native
        for wrapper in wrappers:
            self.outer = _wrapped(self.outer, wrapper)
        spaces = self.outer.single_observation_space, self.outer.single_action_space
        super().__init__(self.native.num_envs, *spaces)

    def reset(self) -> NDArray[Any]:
        options, *others = self._options
        if any(repr(each) != repr(options) for each in others):
            raise InputError("set_options takes one dict here, which holds for every env")
        observations, info = self.outer.reset(seed=self._seeds[0], options=options)
        self._reset_seeds()
        self._reset_options()
        self.reset_infos = _rows(info, np.arange(self.num_envs))
        return np.asarray(observations)

    def step_async(self, actions: NDArray[Any]) -> None:
        self._actions = actions

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, terminated, truncated, info = self.outer.step(self._actions)
        infos = _rows(info, np.arange(self.num_envs))
        dones = terminated | truncated
        if len(finished := np.flatnonzero(dones)):
            for slot, final in zip(finished, _rows(info["final_info"], finished), strict=True):
                self.reset_infos[slot] = infos[slot]
                infos[slot] = final = infos[slot] | final  # with what wrappers added
                final["terminal_observation"] = info["final_obs"][slot]
                final["TimeLimit.truncated"] = bool(truncated[slot] and not terminated[slot])
        return observations, rewards.astype(np.float32), dones, infos

    def close(self) -> None:
        self.outer.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self.native, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        raise InputError(f"cannot set {attr_name}: the task is frozen, so make a new env")

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        if method_name != "action_masks":
            raise InputError(f"env_method offers action_masks only, not {method_name}")
        return list(self.native.action_masks()[list(self._get_indices(indices))])

    def env_is_wrapped(
        self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None
    ) -> list[bool]:
        return [False for _ in self._get_indices(indices)]


def is_plain(env: Any) -> bool:
    """Whether nothing stands between the agent and the task but Gymnasium's own checks."""
    if type(env) is HetEvidenceVecEnv:
        return env.native.max_episode_steps is None and env.outer is env.native
    while type(env) in (gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker):
        env = env.env
    return type(env) is HetEvidenceEnv


def _rows(info: dict[str, Any], slots: NDArray[np.intp]) -> list[dict[str, Any]]:
    keys = [key for key in info if f"_{key}" in info and isinstance(info[key], np.ndarray)]
    keys = [key for key in keys if key != "final_obs"]
    columns = [info[key][slots] for key in keys]
    values = zip(*(each.tolist() if each.ndim == 1 else each for each in columns), strict=True)
    rows = [dict(zip(keys, row, strict=True)) for row in values]
    for key, nested in info.items():  # such as RecordEpisodeStatistics' "episode"
        if isinstance(nested, dict) and key != "final_info" and f"_{key}" in info:
            for row in np.flatnonzero(info[f"_{key}"][slots]):
                rows[row][key] = {name: each[slots[row]] for name, each in nested.items()}
    return rows
