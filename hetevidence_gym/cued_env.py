"""`HetEvidenceCued-v0`, scalar and vector."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from hetevidence_gym.checks import known_keys
from hetevidence_gym.cues import ONE_HOT, CuedDynamics, Cues
from hetevidence_gym.env import HetEvidenceEnv, Observation
from hetevidence_gym.vector import Info, NativeVectorEnv


class HetEvidenceCuedEnv(gym.Env[Any, Any]):
    """`HetEvidence-v0` with a condition drawn for each trial, and its cue after every observation.

    `info["condition"]` is its position in `conditions`. `reset(options={"condition": name})` picks.

    Args:
        conditions: Named Tasks, or dicts of their arguments. They must show the same kind of
            stimuli.
        cue: "one-hot", or the arguments whose values it gives, such as ["cost", "deadline"].
    """

    metadata = HetEvidenceEnv.metadata

    def __init__(
        self,
        conditions: Mapping[str, Any] | None = None,
        cue: str | Sequence[str] = ONE_HOT,
        render_mode: str | None = None,
    ) -> None:
        self.cues = Cues.of(conditions, cue)
        self._envs = [HetEvidenceEnv(render_mode, task=t) for t in self.cues.conditions.values()]
        self.render_mode, self._condition = render_mode, 0
        self.action_space, self.observation_space = (
            gym.spaces.Discrete(3),
            self.cues.observation_space(),
        )
        self._timed = any(task.timing for task in self.cues.conditions.values())

    def reset(
        self, *, seed: int | None = None, options: Info | None = None
    ) -> tuple[Observation, Info]:
        super().reset(seed=seed)
        if (name := (options or {}).get("condition")) is None:
            self._condition = int(self.np_random.integers(len(self._envs)))
        else:
            known_keys("condition", [name], self.cues.conditions)
            self._condition = list(self.cues.conditions).index(name)
        self._envs[self._condition].np_random = self.np_random
        return self._cued(*self._envs[self._condition].reset())

    def step(self, action: int) -> tuple[Observation, float, bool, bool, Info]:
        observation, reward, terminated, truncated, info = self._envs[self._condition].step(action)
        observation, info = self._cued(observation, info)
        return observation, reward, terminated, truncated, info

    def _cued(self, observation: Observation, info: Info) -> tuple[Observation, Info]:
        info = {"seconds": 0.0} | info if self._timed else info
        cue = self.cues.table[self._condition]
        return np.append(observation, cue), info | {"condition": self._condition}

    def action_masks(self) -> NDArray[np.bool_]:
        return self._envs[self._condition].action_masks()

    def render(self) -> Any:
        return self._envs[self._condition].render()


class HetEvidenceCuedVectorEnv(NativeVectorEnv):
    """What `gym.make_vec("HetEvidenceCued-v0", ...)` returns. See `HetEvidenceVectorEnv`."""

    def __init__(
        self,
        num_envs: int = 1,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        max_episode_steps: int | None = None,
        render_mode: None = None,
        *,
        conditions: Mapping[str, Any] | None = None,
        cue: str | Sequence[str] = ONE_HOT,
    ) -> None:
        self.cues = Cues.of(conditions, cue)
        self.single_observation_space = self.cues.observation_space()
        super().__init__(
            CuedDynamics(self.cues), num_envs, autoreset_mode, max_episode_steps, render_mode
        )

    def arguments(self) -> dict[str, Any]:
        return self.cues.to_dict()

    def _own_info(self) -> Info:
        return {"condition": self._dynamics.condition(self._hidden)}
