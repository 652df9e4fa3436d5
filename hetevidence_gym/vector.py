"""`HetEvidence-v0`, many trials at once in NumPy."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from hetevidence_gym.checks import InputError, one_of, whole
from hetevidence_gym.dynamics import Dynamics, Transition, dynamics_of
from hetevidence_gym.evidence import Ints
from hetevidence_gym.given import OPTIONS, Given, GivenTrial, checked_options
from hetevidence_gym.task import NO_CHOICE, SAMPLE_CAP, Task, task_from

MAX_ENVS = 1_000_000
Array = NDArray[Any]
Info = dict[str, Any]


class NativeVectorEnv(VectorEnv[Array, Array, Array]):
    """What the vector envs share. Each sets `single_observation_space` first."""

    _options: tuple[str, ...] = OPTIONS

    def __init__(
        self,
        dynamics: Dynamics,
        num_envs: int,
        autoreset_mode: AutoresetMode | str,
        max_episode_steps: int | None,
        render_mode: None,
    ) -> None:
        if render_mode is not None:
            raise InputError(
                "render_mode needs gym.make, or gym.make_vec with vectorization_mode='sync'"
            )
        self.num_envs = whole("num_envs", num_envs, 1, MAX_ENVS)
        mode_name = getattr(autoreset_mode, "value", autoreset_mode)
        mode = AutoresetMode(one_of("autoreset_mode", mode_name, ("NextStep", "SameStep")))
        self.metadata = {"autoreset_mode": mode, "render_modes": []}
        self.single_action_space = gym.spaces.Discrete(dynamics.actions.count)
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.max_episode_steps, self.cap = None, SAMPLE_CAP  # the cap is on one trial's samples
        if max_episode_steps is not None:
            self.max_episode_steps = whole("max_episode_steps", max_episode_steps, 1, 2**31)
            if dynamics.trials_keep_in_step:
                self.cap = min(SAMPLE_CAP, self.max_episode_steps)
        self._same_step = mode is AutoresetMode.SAME_STEP
        self.dynamics = dynamics
        self._hidden = np.empty(0, np.intp)  # until the first reset
        self._given: Given | None = None

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        if options and "reset_mask" in options:
            raise InputError("reset_mask is not supported: finished trials restart by themselves")
        super().reset(seed=seed)
        if options := checked_options(options, self._options):
            self._hidden, self._given = self._first_trials(options)
        else:
            self._hidden, self._given = self.dynamics.start(self.np_random, self.num_envs), None
        self._in_first_trial = np.ones(self.num_envs, bool)
        self._samples, self._steps = np.zeros((2, self.num_envs), np.intp)
        self._awaiting_reset = np.empty(0, np.intp)
        nothing = np.zeros(self.num_envs, np.intp)
        observation = self.dynamics.observe(nothing, nothing > 0, self._hidden)
        return observation, self._info(nothing, np.zeros(self.num_envs))

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, Info]:
        if not len(self._hidden):
            raise gym.error.ResetNeeded("no trials are running: call reset() before step()")
        actions = self._checked(actions)
        transition = self.dynamics.step(self.np_random, self._hidden, self._samples, actions)
        if self._given is not None:
            before = self._hidden, self._samples, self._in_first_trial
            transition = self._given.imposed_on(transition, *before)
            self._in_first_trial &= ~transition.terminated & (transition.samples < self.cap)
        stimulus, shown, reward, terminated, self._samples, self._hidden, seconds = transition
        self._steps += 1
        if not self._same_step:
            restarting = self._awaiting_reset
            self._restart(restarting)
            shown[restarting], reward[restarting], terminated[restarting] = False, 0.0, False
            if seconds is not None:
                seconds[restarting] = 0
        truncated = self._samples == self.cap
        if self.max_episode_steps is not None:
            truncated |= (self._steps == self.max_episode_steps) & ~terminated
        over = terminated | truncated
        finished = np.flatnonzero(over)
        observation = self.dynamics.observe(stimulus, shown, self._hidden)
        info = self._info(stimulus * shown, seconds)
        if len(finished):
            info |= self._outcomes(actions, terminated, over, finished)
        if not self._same_step:
            self._awaiting_reset = finished
        elif len(finished):
            final = {
                "final_obs": observation.copy(),
                "_final_obs": over.copy(),
                "final_info": info | {key: over.copy() for key in info if key.startswith("_")},
                "_final_info": over,
            }
            self._restart(finished)
            nothing, hidden = np.zeros(len(finished), np.intp), self._hidden[finished]
            observation[finished] = self.dynamics.observe(nothing, nothing > 0, hidden)
            seconds = None if seconds is None else seconds * ~over
            info = self._info(stimulus * (shown & ~over), seconds) | final
        return observation, reward, terminated, truncated, info

    def action_masks(self) -> NDArray[np.bool_]:
        return self.dynamics.action_mask(self._samples, self._hidden).astype(bool)

    def cohort(self, trials: int) -> "Cohort":
        """New trials to play to their end without resets, drawn from this env's random stream."""
        return Cohort(self.dynamics, self.np_random, trials)

    def _checked(self, actions: Array) -> Ints:
        actions, known = np.asarray(actions), self.dynamics.actions
        if actions.shape != (self.num_envs,):
            raise InputError(f"actions must have shape ({self.num_envs},), got {actions.shape}")
        if actions.dtype.kind not in "iu":
            raise InputError(f"actions must be integers, {known}; got {actions.dtype}")
        for extreme in (actions.min(), actions.max()):
            if not 0 <= extreme < known.count:
                raise InputError(f"each action must be {known}, got {extreme}")
        return actions.astype(np.intp, copy=False)

    def _restart(self, rows: Ints) -> None:
        self._hidden[rows] = self.dynamics.start(self.np_random, len(rows))
        self._samples[rows] = self._steps[rows] = 0

    def _info(self, stimulus: Array, seconds: Any) -> Info:
        info = {
            "samples": self._samples.copy(),
            "stimulus": stimulus.astype(float),
            "action_mask": self.dynamics.action_mask(self._samples, self._hidden),
        }
        info |= self._own_info()
        if self.dynamics.timed:
            info["seconds"] = seconds
        return info | {f"_{key}": np.ones(self.num_envs, bool) for key in info}

    def arguments(self) -> dict[str, Any]:
        """What makes another env like this one, but for its size and resets."""
        raise NotImplementedError

    def _first_trials(self, options: Info) -> tuple[Ints, Given]:
        """Every env's hidden state under the options of `reset`, and the trial that they give."""
        raise NotImplementedError

    def _own_info(self) -> Info:
        return {}

    def _outcomes(self, actions: Ints, terminated: Array, over: Array, finished: Ints) -> Info:
        target, choice = np.full((2, self.num_envs), NO_CHOICE)
        dynamics = self.dynamics
        target[finished] = dynamics.target(self._hidden[finished])
        made = dynamics.actions.choice_made_by(actions[finished])
        choice[finished] = np.where(terminated[finished], made, NO_CHOICE)
        right = dynamics.is_right(choice, self._hidden)
        outcomes = {"target": target, "choice": choice, "is_success": right}
        return outcomes | {f"_{key}": over.copy() for key in outcomes}


class HetEvidenceVectorEnv(NativeVectorEnv):
    """What `gym.make_vec("HetEvidence-v0", num_envs=n)` returns. `HetEvidenceEnv` has the rules.

    Args:
        autoreset_mode: "NextStep", Gymnasium's default, spends a step on each reset. "SameStep"
            does not, and puts a finished trial's last observation and info in `final_obs` and
            `final_info`.
        max_episode_steps: Truncates a trial at this many samples.

    `target` and `choice` are -1 in the rows of trials that are still running. The options of
    `reset` hold for the first trial of every env, as in Gymnasium's own vector envs.
    """

    def __init__(
        self,
        num_envs: int = 1,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        max_episode_steps: int | None = None,
        render_mode: None = None,
        *,
        task: Task | None = None,
        **task_arguments: Any,
    ) -> None:
        self.task = task_from(task, task_arguments)
        self.single_observation_space = self.task.source.observation_space()
        super().__init__(
            dynamics_of(self.task), num_envs, autoreset_mode, max_episode_steps, render_mode
        )

    def arguments(self) -> dict[str, Any]:
        return {"task": self.task}

    def _first_trials(self, options: Info) -> tuple[Ints, GivenTrial]:
        given = GivenTrial(self.task, **options)
        return given.start(self.np_random, self.num_envs), given


class Cohort:
    """Episodes that start together. Each step takes one action for each one still running."""

    def __init__(self, dynamics: Dynamics, rng: np.random.Generator, trials: int) -> None:
        self.dynamics, self._rng = dynamics, rng
        self._hidden = dynamics.start(rng, trials)
        self.conditions = dynamics.condition(self._hidden)
        self._stimulus, self._shown = np.zeros(trials, np.intp), np.zeros(trials, bool)
        self._steps = 0
        self.samples: Any = 0  # in the running trials: one number, if they keep in step

    def step(self, actions: Ints) -> tuple[Transition, Ints]:
        """What happened to each trial, and the positions of those that go on."""
        transition = self.dynamics.step(self._rng, self._hidden, self.samples, actions)
        running = (~transition.terminated).nonzero()[0]
        self._hidden = transition.hidden[running]
        self._stimulus, self._shown = transition.stimulus[running], transition.shown[running]
        self._steps += 1
        in_step = self.dynamics.trials_keep_in_step
        self.samples = self._steps if in_step else transition.samples[running]
        return transition, running

    def observations(self, rows: Ints) -> Array:
        """The latest, for these of the running trials."""
        return self.dynamics.observe(self._stimulus[rows], self._shown[rows], self._hidden[rows])

    @property
    def kinds_of_observation(self) -> int:
        """How many could follow one history at this step; 0 if there is no end to them."""
        count = self.dynamics.stimulus_count
        return self.dynamics.conditions if self._steps == 0 else count + 1 if count else 0

    def observation_kinds(self) -> Ints:
        """Which of those each running trial has."""
        return self.conditions if self._steps == 0 else (self._stimulus + 1) * self._shown
