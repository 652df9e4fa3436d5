"""Either kind of task, for the parts that serve both."""

from collections.abc import Mapping
from typing import Any, TypeAlias

from hetevidence_gym.active.task import ActiveTask
from hetevidence_gym.checks import InputError
from hetevidence_gym.task import ACTIVE_KEYS, Task

AnyTask: TypeAlias = Task | ActiveTask


def any_task_from_dict(arguments: Mapping[str, Any]) -> AnyTask:
    if isinstance(arguments, Mapping) and ACTIVE_KEYS & arguments.keys():
        return ActiveTask.from_dict(arguments)
    return Task.from_dict(arguments)


def require_any_task(task: object) -> None:
    if not isinstance(task, AnyTask):
        raise InputError(f"task must be a Task, such as env.unwrapped.task; got {task!r}")
