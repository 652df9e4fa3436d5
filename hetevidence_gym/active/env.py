"""`HetEvidenceActive-v0`, scalar and vector."""

from collections.abc import Mapping
from typing import Any

from gymnasium.vector import AutoresetMode

from hetevidence_gym.active.dynamics import ActiveDynamics, GivenActiveTrial
from hetevidence_gym.active.rendering import render_active_trial
from hetevidence_gym.active.task import ActiveTask
from hetevidence_gym.checks import InputError
from hetevidence_gym.env import ScalarEnv
from hetevidence_gym.evidence import Ints
from hetevidence_gym.given import Given
from hetevidence_gym.vector import Info, NativeVectorEnv


def _task_from(task: object, changes: Mapping[str, Any]) -> ActiveTask:
    """`task`, which a stored spec holds as a dict, with any other arguments."""
    if isinstance(task, ActiveTask):
        return ActiveTask.from_dict(task.to_dict() | dict(changes)) if changes else task
    if task is not None and not isinstance(task, Mapping):
        raise InputError(f"task must be an ActiveTask; for a Task use HetEvidence-v0. Got {task!r}")
    arguments = {**(task or {}), **changes}
    return ActiveTask.from_dict(arguments) if arguments else ActiveTask.options()


class HetEvidenceActiveEnv(ScalarEnv):
    """Make one of several choices, or pay one of several sources for a sample.

    ## Arguments
    An `ActiveTask` as `task`, or its arguments, or a `family` and that one's. With none, the task
    is `ActiveTask.options()`. `render_mode` is "ansi" or "rgb_array".

    ## Actions
    The choices, and then the sources.

    ## Observations
    The latest sample only, one-hot over every stimulus of every source, source after source. It is
    all zeros at the start and at the end.

    ## Rewards
    A sample gives minus its source's cost, and a choice its payoff. Asking for a sample past the
    deadline ends the trial with the least payoff.

    ## Start
    `reset(options={"target": "B", "stimuli": [1, 0]})` sets the hidden state and, if they are
    listed, the first stimuli. Each is shown by whichever source is asked.

    ## Info
    - `samples`: how many were paid for.
    - `stimulus`: the position of the 1 in the observation; 0 when that is blank.
    - `action_mask`: int8; the sources are masked from the deadline on.
    - Once the trial is over: `target` (the hidden state), `choice` (-1 for none), and `is_success`
      (no other choice would have paid more).
    """

    def __init__(
        self, render_mode: str | None = None, *, task: ActiveTask | None = None, **arguments: Any
    ) -> None:
        self.task = _task_from(task, arguments)
        super().__init__(self.task, ActiveDynamics(self.task), render_mode)

    def _given_trial(self, options: dict[str, Any]) -> Given:
        return GivenActiveTrial(self.task, **options)

    def _rendered(self, mode: str) -> Any:
        return render_active_trial(mode, self.task, list(map(int, self._seen)), self._outcome)


class HetEvidenceActiveVectorEnv(NativeVectorEnv):
    """What `gym.make_vec("HetEvidenceActive-v0", ...)` returns. See `HetEvidenceVectorEnv`."""

    def __init__(
        self,
        num_envs: int = 1,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        max_episode_steps: int | None = None,
        render_mode: None = None,
        *,
        task: ActiveTask | None = None,
        **arguments: Any,
    ) -> None:
        self.task = _task_from(task, arguments)
        self.single_observation_space = self.task.observation_space()
        super().__init__(
            ActiveDynamics(self.task), num_envs, autoreset_mode, max_episode_steps, render_mode
        )

    def arguments(self) -> dict[str, Any]:
        return {"task": self.task}

    def _first_trials(self, options: Info) -> tuple[Ints, Given]:
        given = GivenActiveTrial(self.task, **options)
        return given.start(self.np_random, self.num_envs), given
