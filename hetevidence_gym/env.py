"""`HetEvidence-v0`, one trial at a time."""

from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from hetevidence_gym.checks import InputError, one_of
from hetevidence_gym.dynamics import Dynamics, dynamics_of
from hetevidence_gym.given import Given, GivenTrial, checked_options
from hetevidence_gym.rendering import RENDER_MODES, render_trial
from hetevidence_gym.task import NO_CHOICE, SAMPLE_CAP, Task, task_from
from hetevidence_gym.tasks import AnyTask

Observation = NDArray[np.float32]


class ScalarEnv(gym.Env[Any, Any]):
    """What the envs of one task share."""

    metadata: dict[str, Any] = {"render_modes": list(RENDER_MODES), "render_fps": 4}  # noqa: RUF012

    def __init__(self, task: AnyTask, dynamics: Dynamics, render_mode: str | None) -> None:
        if render_mode is not None:
            self.render_mode = one_of("render_mode", render_mode, RENDER_MODES)
        self.action_space = gym.spaces.Discrete(task.actions.count)
        self.observation_space = task.observation_space()
        self._dynamics: Any = dynamics  # typed for arrays, but plain numbers are far quicker here
        self._timed = dynamics.timed
        steps = np.arange(SAMPLE_CAP + 1)
        self._masks = dynamics.action_mask(steps, np.zeros_like(steps))
        self._observe, self._action_count = task.observe, task.actions.count
        self._blank = self._observe(np.intp(0), False)
        self._running = False
        self._given: Given | None = None
        self._samples = self._hidden = 0
        self._seen: list[float] = []
        self._outcome: dict[str, Any] = {}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        super().reset(seed=seed)
        if options := checked_options(options):
            self._given = self._given_trial(options)
            self._hidden = int(self._given.start(self.np_random, 1)[0])
        else:
            self._given, self._hidden = None, int(self._dynamics.start(self.np_random))
        self._running, self._samples, self._seen, self._outcome = True, 0, [], {}
        return self._blank.copy(), self._info(0.0, 0.0)

    def step(self, action: int) -> tuple[Observation, float, bool, bool, dict[str, Any]]:
        if not self._running:
            raise gym.error.ResetNeeded("no trial is running: call reset() before step()")
        if type(action) is not int and self.action_space.contains(action):
            action = int(action)
        if type(action) is not int or not 0 <= action < self._action_count:
            raise InputError(f"action must be {self._dynamics.actions}, got {action!r}")
        transition = self._dynamics.step(self.np_random, self._hidden, self._samples, action)
        if self._given is not None:
            transition = self._given.imposed_on(transition, self._hidden, self._samples, True)
        stimulus, shown, reward, ended, samples, hidden, seconds = transition
        self._samples, self._hidden = int(samples), int(hidden)
        terminated = bool(ended)
        truncated = self._samples == SAMPLE_CAP
        if shown:
            self._seen.append(float(stimulus))
        if terminated or truncated:
            self._running = False
            dynamics = self._dynamics
            choice = action if action < dynamics.actions.first_source else NO_CHOICE
            self._outcome = {
                "target": dynamics.target(self._hidden),
                "choice": choice,
                "is_success": bool(dynamics.is_right(choice, self._hidden)),
            }
        info = self._info(self._seen[-1] if shown else 0.0, seconds)
        return self._observe(stimulus, bool(shown)), float(reward), terminated, truncated, info

    def _info(self, stimulus: float, seconds: Any) -> dict[str, Any]:
        mask = self._masks[self._samples].copy()
        info = {
            "samples": self._samples,
            "stimulus": stimulus,
            "action_mask": mask,
            **self._outcome,
        }
        if self._timed:
            info["seconds"] = float(seconds)
        return info

    def action_masks(self) -> NDArray[np.bool_]:
        """The mask as sb3-contrib's MaskablePPO asks for it."""
        return self._masks[self._samples].astype(bool)

    def render(self) -> Any:
        if self.render_mode is None:
            gym.logger.warn("render() needs gym.make(..., render_mode='ansi' or 'rgb_array')")
            return None
        return self._rendered(self.render_mode)

    def _given_trial(self, options: dict[str, Any]) -> Given:
        raise NotImplementedError

    def _rendered(self, mode: str) -> Any:
        raise NotImplementedError


class HetEvidenceEnv(ScalarEnv):
    """Choose A, choose B, or pay for one more sample of evidence.

    ## Arguments
    Those of `Task`, or a whole one as `task`, and `render_mode` ("ansi" or "rgb_array"). The task
    is `env.unwrapped.task`.

    ## Actions
    `Discrete(3)`: 0 chooses A, 1 chooses B, 2 samples.

    ## Observations
    The latest stimulus only. Table evidence is one-hot; a Gaussian sample x is `[1, x / sd]`.
    A blank is all zeros: at the start, at the end, and past a "blank" deadline.

    ## Rewards
    A sample gives `-(cost + urgency * t)`, where t samples came before it. A right choice gives
    `reward`. A wrong choice or a timeout gives `-penalty`.

    ## Start
    `reset(options={"target": "B", "stimuli": [7, 2, 5]})` plays that trial. What is left out,
    and any sample beyond the list, is drawn to suit what is given.

    ## End
    A choice or a timeout terminates the trial. Its 2,000th sample truncates it.

    ## Info
    - `samples`: how many were paid for, blanks included.
    - `stimulus`: the index or value just shown; 0 when the observation is blank.
    - `action_mask`: int8; choices are masked before `min_samples`, and sampling from the deadline
      on, though all are still accepted.
    - `seconds`: how long the step took, if the task has `timing`.
    - Once the trial is over: `target` (0 or 1), `choice` (0, 1, or -1 for none), `is_success`.
    """

    def __init__(
        self, render_mode: str | None = None, *, task: Task | None = None, **task_arguments: Any
    ) -> None:
        self.task = task_from(task, task_arguments)
        super().__init__(self.task, dynamics_of(self.task), render_mode)

    def _given_trial(self, options: dict[str, Any]) -> Given:
        return GivenTrial(self.task, **options)

    def _rendered(self, mode: str) -> Any:
        return render_trial(mode, self.task, self._seen, self._samples, self._outcome)
