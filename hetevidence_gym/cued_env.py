"""`HetEvidenceCued-v0`, scalar and vector."""

from collections.abc import Mapping, Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from hetevidence_gym.cues import ONE_HOT, CuedDynamics, Cues
from hetevidence_gym.env import HetEvidenceEnv, Observation
from hetevidence_gym.evidence import Ints
from hetevidence_gym.given import OPTIONS, GivenTrial, checked_options
from hetevidence_gym.task import Task
from hetevidence_gym.vector import Info, NativeVectorEnv

_OPTIONS = ("condition", *OPTIONS)


class HetEvidenceCuedEnv(gym.Env[Any, Any]):
    """`HetEvidence-v0` with a condition drawn for each trial, and its cue after every observation.

    `info["condition"]` is its position in `conditions`. `reset(options={"condition": name})` picks.

    Args:
        conditions: Named Tasks, or dicts of their arguments. They must show the same kind of
            stimuli.
        cue: "one-hot", or the arguments whose values it gives, such as ["cost", "deadline"]. An
            empty list gives no cue.
        only: Play this condition in every trial, with the cue that it has among the others.
    """

    metadata = HetEvidenceEnv.metadata

    def __init__(
        self,
        conditions: Mapping[str, Any] | None = None,
        cue: str | Sequence[str] = ONE_HOT,
        render_mode: str | None = None,
        only: str | None = None,
    ) -> None:
        self.cues = Cues.of(conditions, cue, only)
        self._envs = [HetEvidenceEnv(render_mode, task=t) for t in self.cues.conditions.values()]
        self.render_mode, self._condition = render_mode, 0
        self.action_space, self.observation_space = (
            gym.spaces.Discrete(Task.actions.count),
            self.cues.observation_space(),
        )
        self._timed = any(task.timing for task in self.cues.conditions.values())

    def reset(
        self, *, seed: int | None = None, options: Info | None = None
    ) -> tuple[Observation, Info]:
        super().reset(seed=seed)
        options = checked_options(options, _OPTIONS)
        self._condition = int(self.cues.draw(self.np_random, None, options.pop("condition", None)))
        self._envs[self._condition].np_random = self.np_random
        return self._cued(*self._envs[self._condition].reset(options=options))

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

    _options = _OPTIONS
    dynamics: CuedDynamics

    def __init__(
        self,
        num_envs: int = 1,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        max_episode_steps: int | None = None,
        render_mode: None = None,
        *,
        conditions: Mapping[str, Any] | None = None,
        cue: str | Sequence[str] = ONE_HOT,
        only: str | None = None,
    ) -> None:
        self.cues = Cues.of(conditions, cue, only)
        self.single_observation_space = self.cues.observation_space()
        super().__init__(
            CuedDynamics(self.cues), num_envs, autoreset_mode, max_episode_steps, render_mode
        )

    def arguments(self) -> dict[str, Any]:
        return self.cues.to_dict()

    def _first_trials(self, options: Info) -> tuple[Ints, GivenTrial]:
        return self.dynamics.start_given(self.np_random, self.num_envs, options)

    def _own_info(self) -> Info:
        return {"condition": self.dynamics.condition(self._hidden)}
