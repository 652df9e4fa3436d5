"""The env that plays any task, many episodes at once in NumPy."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import NDArray

from hetevidence_gym.actions import SAMPLE_CAP
from hetevidence_gym.checks import InputError, one_of, whole
from hetevidence_gym.env import Info, PlaysATask, checked_options
from hetevidence_gym.evidence import Bools, Ints
from hetevidence_gym.metering import METERS
from hetevidence_gym.protocol import AnyTask, Imposed, Transition

MAX_ENVS = 1_000_000
Array = NDArray[Any]


class HetEvidenceVectorEnv(PlaysATask, VectorEnv[Array, Array, Array]):
    """What `gym.make_vec("HetEvidence-v0", num_envs=n)` returns. `HetEvidenceEnv` has the rules.

    The options of `reset` hold for the first trial of every env, as in Gymnasium's own vector envs.

    Args:
        autoreset_mode: "NextStep", Gymnasium's default, spends a step on each reset. "SameStep"
            does not, and puts a finished episode's last observation and info in `final_obs` and
            `final_info`. "Disabled" leaves it to `reset(options={"reset_mask": finished})`.
        max_episode_steps: Truncates an episode at this many steps.
    """

    def __init__(
        self,
        num_envs: int = 1,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        max_episode_steps: int | None = None,
        render_mode: None = None,
        *,
        task: AnyTask | Mapping[str, Any] | None = None,
        kind: str | None = None,
        **arguments: Any,
    ) -> None:
        if render_mode is not None:
            raise InputError(
                "render_mode needs gym.make, or gym.make_vec with vectorization_mode='sync'"
            )
        self._set_task(task, arguments, kind)
        self.num_envs = whole("num_envs", num_envs, 1, MAX_ENVS)
        mode_name = getattr(autoreset_mode, "value", autoreset_mode)
        known = [each.value for each in AutoresetMode]
        self._mode = AutoresetMode(one_of("autoreset_mode", mode_name, known))
        self.metadata = {"autoreset_mode": self._mode, "render_modes": []}
        self.single_observation_space = self.task.observation_space()
        self.single_action_space = gym.spaces.Discrete(self.task.actions.count)
        self.single_state_space = self._state_space
        self.action_space = batch_space(self.single_action_space, self.num_envs)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.max_episode_steps = max_episode_steps
        if max_episode_steps is not None:
            self.max_episode_steps = whole("max_episode_steps", max_episode_steps, 1, 2**31)
        self._timed = self.task.timing is not None
        self._hidden = np.empty(0, np.intp)  # until the first reset

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[Array, Info]:
        super().reset(seed=seed)
        options = checked_options(options)
        if "reset_mask" in options:
            self._reset_some(options)
        else:
            self._imposed: Imposed | None = None
            if options:
                started = self.dynamics.given(self.np_random, self.num_envs, options)
                self._hidden, self._imposed = started
            else:
                self._hidden = self.dynamics.start(self.np_random, self.num_envs)
            self._samples, self._steps, self._stimulus = np.zeros((3, self.num_envs), np.intp)
            self._shown, self._over = np.zeros((2, self.num_envs), bool)
            self._in_first_trial = ~self._over
        return self.latest(), self._info(np.zeros(self.num_envs), self._no_endings())

    def _reset_some(self, options: Info) -> None:
        mask = np.asarray(options.pop("reset_mask"))
        if options or mask.dtype != bool or mask.shape != (self.num_envs,):
            raise InputError(f"reset_mask must be {self.num_envs} booleans, and the only option")
        if not len(self._hidden):
            raise gym.error.ResetNeeded("reset all the envs once, before any reset_mask")
        self._restart(np.flatnonzero(mask))
        self._in_first_trial &= ~mask

    def step(self, actions: Array) -> tuple[Array, Array, Array, Array, Info]:
        if not len(self._hidden) or (self._mode is AutoresetMode.DISABLED and self._over.any()):
            raise gym.error.ResetNeeded("an env has no trial running: call reset() before step()")
        actions, before = self._checked(actions), self._hidden
        moved = self.dynamics.step(self.np_random, before, self._samples, actions)
        if self._imposed is not None:
            moved = self._imposed.on(moved, before, self._samples, self._in_first_trial)
        self._stimulus, self._shown, reward, ends_trial, terminated = moved[:5]
        self._samples, self._hidden, seconds = moved[5:]
        self._steps += 1
        resets = self._over & (self._mode is AutoresetMode.NEXT_STEP)
        for meter in METERS:
            meter.add(self.task, reward[~resets], ends_trial[~resets])
        if len(rows := np.flatnonzero(resets)):
            self._restart(rows)
            reward[rows], ends_trial[rows], terminated[rows] = 0.0, False, False
            if self._timed:
                seconds[rows] = 0
        truncated = self._samples == SAMPLE_CAP
        if self.max_episode_steps is not None:
            truncated |= (self._steps == self.max_episode_steps) & ~terminated
        self._over = terminated | truncated
        trial_is_over = ends_trial | truncated
        if self._imposed is not None:
            self._in_first_trial &= ~trial_is_over
        observation = self.latest()
        info = self._info(seconds, self._endings(before, actions, ends_trial, trial_is_over))
        if self._mode is AutoresetMode.SAME_STEP and self._over.any():
            observation, info = self._restarted_at_once(observation, info)
        return observation, reward, terminated, truncated, info

    def _restarted_at_once(self, last: Array, info: Info) -> tuple[Array, Info]:
        over = self._over.copy()
        final = {
            "final_obs": last,
            "_final_obs": over.copy(),
            "final_info": info | {key: over.copy() for key in info if key.startswith("_")},
            "_final_info": over,
        }
        self._restart(rows := np.flatnonzero(over))
        observation, endings = last.copy(), {key: info[key].copy() for key in self._unrevealed}
        opening = self._stimulus[rows], self._shown[rows], self._hidden[rows]
        observation[rows] = self.dynamics.observe(*opening)
        for key, blank in self._unrevealed.items():
            endings[key][rows] = blank
        return observation, self._info(info.get("seconds", 0) * ~over, endings) | final

    def action_masks(self) -> NDArray[np.bool_]:
        return self.dynamics.action_mask(self._samples, self._hidden).astype(bool)

    def _checked(self, actions: Array) -> Ints:
        actions, known = np.asarray(actions), self.task.actions
        if actions.shape != (self.num_envs,):
            raise InputError(f"actions must have shape ({self.num_envs},), got {actions.shape}")
        if actions.dtype.kind not in "iu":
            raise InputError(f"actions must be integers, {known}; got {actions.dtype}")
        actions = actions.astype(np.intp, copy=False)
        if (unsigned := actions.view(np.uintp)).max() >= known.count:  # a negative one is huge
            raise InputError(f"each action must be {known}, got {actions[unsigned.argmax()]}")
        return actions

    def _restart(self, rows: Ints) -> None:
        self._hidden[rows] = self.dynamics.start(self.np_random, len(rows))
        self._samples[rows] = self._steps[rows] = 0
        self._shown[rows] = self._over[rows] = False

    def _no_endings(self) -> Info:
        return {key: np.full(self.num_envs, blank) for key, blank in self._unrevealed.items()}

    def _endings(self, hidden: Ints, actions: Ints, ends_trial: Bools, is_over: Bools) -> Info:
        # Arithmetic is several times faster than np.where on a mask with no pattern.
        choice = (actions + 1) * (ends_trial & (actions < self.task.actions.first_source)) - 1
        revealed = self.dynamics.revealed(hidden)
        endings = {key: each * is_over - ~is_over for key, each in revealed.items()}
        return endings | {"choice": choice, "is_success": self.dynamics.is_right(choice, hidden)}

    def _info(self, seconds: Any, endings: Info) -> Info:
        info = {
            "samples": self._samples.copy(),
            "stimulus": (self._stimulus * self._shown).astype(float, copy=False),
            "action_mask": self.dynamics.action_mask(self._samples, self._hidden),
            **endings,
            **self.dynamics.told(self._hidden),
        }
        if self._timed:
            info["seconds"] = seconds
        present = np.ones((len(info), self.num_envs), bool)
        return info | {f"_{key}": mask for key, mask in zip(info, present, strict=True)}


class Cohort:
    """Episodes that start together, and are never reset. Each step is of those still running."""

    def __init__(self, task: AnyTask, rng: np.random.Generator, episodes: int) -> None:
        self.task, self.dynamics, self._rng = task, task.dynamics(), rng
        self.hidden = self.dynamics.start(rng, episodes)
        self.conditions = self.dynamics.condition(self.hidden)
        self._stimulus, self._shown = np.zeros(episodes, np.intp), np.zeros(episodes, bool)
        self._steps, self.keeps_in_step = 0, task.trials_per_episode == 1
        self.samples: Any = 0  # in the running trials: one number, if they keep in step

    def step(self, actions: Ints) -> tuple[Transition, Ints]:
        """Returns what happened to each episode, and the positions of those that go on."""
        transition = self.dynamics.step(self._rng, self.hidden, self.samples, actions)
        for meter in METERS:
            meter.add(self.task, transition.reward, transition.ends_trial)
        running = (~transition.terminated).nonzero()[0]
        self.hidden = transition.hidden[running]
        self._stimulus, self._shown = transition.stimulus[running], transition.shown[running]
        self._steps += 1
        self.samples = self._steps if self.keeps_in_step else transition.samples[running]
        return transition, running

    def observations(self, rows: Ints) -> Array:
        """The latest, for these of the running episodes."""
        return self.dynamics.observe(self._stimulus[rows], self._shown[rows], self.hidden[rows])

    @property
    def kinds_of_observation(self) -> int:
        """How many could follow one history at this step; 0 if there is no end to them."""
        count = self.dynamics.stimulus_count
        return self.dynamics.conditions if self._steps == 0 else count + 1 if count else 0

    def observation_kinds(self) -> Ints:
        """Which of those each running episode has."""
        return self.conditions if self._steps == 0 else (self._stimulus + 1) * self._shown
