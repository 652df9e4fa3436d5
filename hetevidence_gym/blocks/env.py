"""`HetEvidenceBlocks-v0`, scalar and vector."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode
from numpy.typing import NDArray

from hetevidence_gym.actions import NO_CHOICE
from hetevidence_gym.blocks.dynamics import ENDED_CHOICE, ENDED_PRIOR, BlockDynamics
from hetevidence_gym.blocks.task import BlockTask
from hetevidence_gym.checks import InputError
from hetevidence_gym.env import HetEvidenceEnv, Observation
from hetevidence_gym.evidence import Ints
from hetevidence_gym.task import Task
from hetevidence_gym.vector import Array, Info, NativeVectorEnv


def _task_from(task: object, changes: Mapping[str, Any]) -> BlockTask:
    """`task`, which a stored spec holds as a dict, with any other arguments."""
    if isinstance(task, BlockTask | Task):
        task = task.given()
    if task is not None and not isinstance(task, Mapping):
        raise InputError(f"task must be a BlockTask, or the Task of each trial; got {task!r}")
    return BlockTask.from_dict({**(task or {}), **changes})


def _refuse_options(options: Info | None) -> None:
    if options:
        raise InputError(f"HetEvidenceBlocks-v0 takes no options of reset, got {options!r}")


class HetEvidenceBlocksEnv(gym.Env[Any, Any]):
    """An episode is a block of `HetEvidence-v0`'s trials, whose hidden prior can be learned.

    ## Arguments
    `priors`, `switch` and `trials` as for `BlockTask`, and any argument of `Task` but `prior_b`.
    Or a whole `BlockTask` as `task`.

    ## Observations
    The trial's own, and two more numbers. The step that ends a trial sets one of those to 1, to
    show its target. That observation also opens the next trial, so no step is spent between them.

    ## End
    The last trial's end terminates the episode. A trial's 2,000th sample truncates it.

    ## Info
    `samples`, `stimulus` and `action_mask` are of the trial that the next action belongs to. A step
    that ends a trial adds its `target`, `choice`, `is_success` and hidden `prior_b`.
    """

    metadata = HetEvidenceEnv.metadata

    def __init__(
        self, render_mode: str | None = None, *, task: BlockTask | None = None, **arguments: Any
    ) -> None:
        self.task, self.render_mode = _task_from(task, arguments), render_mode
        self._envs = [
            HetEvidenceEnv(render_mode, task=self.task.trial_with(prior))
            for prior in self.task.priors
        ]
        self.action_space = gym.spaces.Discrete(self.task.actions.count)
        self.observation_space = self.task.observation_space()
        self._prior = self._position = 0

    def reset(
        self, *, seed: int | None = None, options: Info | None = None
    ) -> tuple[Observation, Info]:
        _refuse_options(options)
        super().reset(seed=seed)
        self._prior, self._position = int(self.np_random.integers(len(self._envs))), 0
        observation, info = self._begin_trial()
        return self.task.with_target(observation, NO_CHOICE), info

    def _begin_trial(self) -> tuple[Observation, Info]:
        self._envs[self._prior].np_random = self.np_random
        return self._envs[self._prior].reset()

    def step(self, action: int) -> tuple[Observation, float, bool, bool, Info]:
        observation, reward, ended, truncated, info = self._envs[self._prior].step(action)
        if ended or truncated:
            info["prior_b"] = self.task.priors[self._prior]
        if not ended:
            return self.task.with_target(observation, NO_CHOICE), reward, False, truncated, info
        self._position += 1
        terminated = self._position == self.task.trials
        if not terminated:
            self._prior = int(self.task.moved(self.np_random, self._prior))
            info["action_mask"] = self._begin_trial()[1]["action_mask"]
        info["samples"] = 0
        return self.task.with_target(observation, info["target"]), reward, terminated, False, info

    def action_masks(self) -> NDArray[np.bool_]:
        return self._envs[self._prior].action_masks()

    def render(self) -> Any:
        picture = self._envs[self._prior].render()
        if not isinstance(picture, str):
            return picture
        return f"trial {min(self._position + 1, self.task.trials)} | {picture}"


class HetEvidenceBlocksVectorEnv(NativeVectorEnv):
    """What `gym.make_vec("HetEvidenceBlocks-v0", ...)` returns. See `HetEvidenceBlocksEnv`."""

    def __init__(
        self,
        num_envs: int = 1,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        max_episode_steps: int | None = None,
        render_mode: None = None,
        *,
        task: BlockTask | None = None,
        **arguments: Any,
    ) -> None:
        self.task = _task_from(task, arguments)
        self.single_observation_space = self.task.observation_space()
        super().__init__(
            BlockDynamics(self.task), num_envs, autoreset_mode, max_episode_steps, render_mode
        )

    def arguments(self) -> dict[str, Any]:
        return {"task": self.task}

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        _refuse_options(options)
        return super().reset(seed=seed)

    def _info(self, stimulus: Array, seconds: Any) -> Info:
        """Trials end within an episode, so every step may have outcomes."""
        target, choice = self.dynamics.target(self._hidden), self._hidden[:, ENDED_CHOICE]
        outcomes = {
            "target": target.copy(),
            "choice": choice.copy(),
            "is_success": self.task.is_right(choice, target),
            "prior_b": np.append(self.task.priors, 0.0)[self._hidden[:, ENDED_PRIOR]],
        }
        masks = {f"_{key}": target != NO_CHOICE for key in outcomes}
        return super()._info(stimulus, seconds) | outcomes | masks

    def _outcomes(self, actions: Ints, terminated: Array, over: Array, finished: Ints) -> Info:
        return {}
