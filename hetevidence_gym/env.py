"""The env that plays any task, one episode at a time."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import NDArray

from hetevidence_gym.actions import NO_CHOICE, SAMPLE_CAP
from hetevidence_gym.checks import InputError, UnknownKeyError, one_of
from hetevidence_gym.metering import METERS
from hetevidence_gym.protocol import AnyTask, Imposed, Observation, task_from

Info = dict[str, Any]


class _UnexpectedArgumentError(InputError, TypeError):
    """TorchRL offers `frameskip`, and tries again only after Python's own words for this."""


def checked_options(options: object) -> dict[str, Any]:
    """Without those that are None."""
    if not isinstance(options, Mapping | None):
        raise InputError(f"options must be a dict, such as {{'target': 'B'}}; got {options!r}")
    return {name: value for name, value in (options or {}).items() if value is not None}


class PlaysATask:
    """What the scalar and the vector env share."""

    task: Any
    _hidden: Any
    _stimulus: Any
    _shown: Any

    def _set_task(self, task: object, arguments: dict[str, Any], kind: str | None) -> None:
        try:
            self.task = task_from(task, arguments, kind)
        except UnknownKeyError as error:
            if error.key not in arguments:
                raise
            words = f"the env got an unexpected keyword argument {error.key!r}"
            raise _UnexpectedArgumentError(f"{error} ({words})") from None
        self.dynamics = self.task.dynamics()
        example = self.dynamics.start(np.random.default_rng(0))
        self._unrevealed = {
            name: np.asarray(each).dtype.type(-1).item()
            for name, each in self.dynamics.revealed(example).items()
        } | {"choice": NO_CHOICE, "is_success": False}
        self._state_space = gym.spaces.Box(0, 1, self.dynamics.privileged(example).shape)

    @property
    def cues(self) -> Any:
        """The task, if it cues several conditions."""
        return self.task if self.task.kind.name == "cued" else None

    def latest(self) -> Observation:
        """Returns the present observation, as it is before any wrapper."""
        return self.dynamics.observe(self._stimulus, self._shown, self._hidden)

    def state(self) -> Observation:
        """Returns what is hidden from the agent, such as the target, for a privileged critic."""
        return self.dynamics.privileged(self._hidden)


class HetEvidenceEnv(PlaysATask, gym.Env[Any, Any]):
    """Make a choice, or pay for one more sample of evidence.

    ## Arguments
    Any kind of task as `task`, or its arguments, and `render_mode` ("ansi" or "rgb_array"). The
    first argument may be a dict of all those. The task is `env.unwrapped.task`.

    ## Actions
    The choices, and then the sources. With a `Task`, 0 chooses A, 1 chooses B and 2 samples.

    ## Observations
    The latest stimulus only. Table evidence is one-hot; a Gaussian sample x is `[1, x / sd]`.
    A blank is all zeros: at the start, at the end, and past a "blank" deadline.

    ## Rewards
    Minus its cost for a sample, and the task's pay for a choice or a timeout.

    ## Start
    `reset(options={"target": "B", "stimuli": [7, 2, 5]})` plays that trial. What is left out,
    and any sample beyond the list, is drawn to suit what is given.

    ## End
    The last trial's choice or timeout terminates an episode. A 2,000th sample truncates it.

    ## Info
    Every step has the same keys.

    - `samples`: how many the trial has paid for, blanks included.
    - `stimulus`: the index or value just shown; 0 when the observation is blank.
    - `action_mask`: int8; choices are masked before `min_samples`, and a source from the deadline
      on or once it is used up, though all are still accepted.
    - `target` and `choice` are -1, and `is_success` is false, except as a trial ends.
    - `seconds`: how long the step took, if the task has `timing`.
    """

    metadata: dict[str, Any] = {"render_modes": ["ansi", "rgb_array"], "render_fps": 4}  # noqa: RUF012

    def __init__(
        self,
        task: AnyTask | Mapping[str, Any] | None = None,
        render_mode: str | None = None,
        kind: str | None = None,
        **arguments: Any,
    ) -> None:
        if isinstance(task, Mapping):  # as RLlib gives them
            arguments = {**task, **arguments}
            task = arguments.pop("task", None)
            render_mode = arguments.pop("render_mode", render_mode)
        self._set_task(task, arguments, kind)
        self.metadata = self.metadata | {"render_modes": list(self.dynamics.render_modes)}
        if render_mode is not None:
            self.render_mode = one_of("render_mode", render_mode, self.dynamics.render_modes)
        self.action_space = gym.spaces.Discrete(self.task.actions.count)
        self.observation_space, self.state_space = self.task.observation_space(), self._state_space
        self._actions, self._timed = self.task.actions, self.task.timing is not None
        self._action_count, self._running = self._actions.count, False
        self._imposed: Imposed | None = None
        self._samples = self._hidden = 0
        self._seen: list[float] = []
        self._ending: Info = {}

    def reset(
        self, *, seed: int | None = None, options: Info | None = None
    ) -> tuple[Observation, Info]:
        super().reset(seed=seed)
        if options := checked_options(options):
            (hidden,), self._imposed = self.dynamics.given(self.np_random, 1, options)
        else:
            hidden, self._imposed = self.dynamics.start(self.np_random), None
        self._hidden, self._samples = int(hidden), 0
        self._running, self._seen, self._ending = True, [], {}
        self._stimulus, self._shown = np.intp(0), False
        return self.latest(), self._info(0.0, 0.0, self._unrevealed)

    def step(self, action: int) -> tuple[Observation, float, bool, bool, Info]:
        if not self._running:
            raise gym.error.ResetNeeded("no trial is running: call reset() before step()")
        if type(action) is not int and self.action_space.contains(action):
            action = int(action)
        if type(action) is not int or not 0 <= action < self._action_count:
            raise InputError(f"action must be {self._actions}, got {action!r}")
        dynamics, before = self.dynamics, self._hidden
        transition = dynamics.step(self.np_random, before, self._samples, action)
        if self._imposed is not None:
            transition = self._imposed.on(transition, before, self._samples, True)
        stimulus, shown, reward, ends_trial, terminated, samples, hidden, seconds = transition
        for meter in METERS:
            meter.add(self.task, reward, ends_trial)
        self._samples, self._hidden = int(samples), int(hidden)
        truncated, ending = self._samples == SAMPLE_CAP, self._unrevealed
        if shown:
            self._seen.append(float(stimulus))
        if ends_trial or truncated:
            choice = action if ends_trial and action < self._actions.first_source else NO_CHOICE
            ending = {k: type(ending[k])(each) for k, each in dynamics.revealed(before).items()}
            ending |= {"choice": choice, "is_success": bool(dynamics.is_right(choice, before))}
            if terminated or truncated:
                self._running, self._ending = False, ending
            else:
                self._seen, self._imposed = [], None
        info = self._info(float(stimulus) if shown else 0.0, seconds, ending)
        self._stimulus, self._shown = stimulus, bool(shown)
        return self.latest(), float(reward), bool(terminated), truncated, info

    def _info(self, stimulus: float, seconds: Any, ending: Info) -> Info:
        mask = self.dynamics.action_mask(self._samples, self._hidden)
        info = {"samples": self._samples, "stimulus": stimulus, "action_mask": mask, **ending}
        info |= self.dynamics.told(self._hidden)
        if self._timed:
            info["seconds"] = float(seconds or 0.0)
        return info

    def action_masks(self) -> NDArray[np.bool_]:
        """The mask as sb3-contrib's MaskablePPO asks for it."""
        return self.dynamics.action_mask(self._samples, self._hidden).astype(bool)

    def render(self) -> Any:
        if self.render_mode is None:
            gym.logger.warn("render() needs gym.make(..., render_mode='ansi' or 'rgb_array')")
            return None
        trial = self._hidden, self._seen, self._samples, self._ending
        return self.dynamics.render(self.render_mode, *trial)
