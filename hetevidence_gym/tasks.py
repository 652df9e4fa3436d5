"""Any kind of task, for the parts that serve them all."""

from collections.abc import Collection, Mapping
from typing import Any, TypeAlias

from hetevidence_gym.active.task import ActiveTask
from hetevidence_gym.blocks.task import BlockTask
from hetevidence_gym.checks import InputError
from hetevidence_gym.task import ACTIVE_KEYS, BLOCK_KEYS, Task

AnyTask: TypeAlias = Task | ActiveTask | BlockTask


def any_task_from_dict(arguments: Mapping[str, Any]) -> AnyTask:
    if isinstance(arguments, Mapping) and ACTIVE_KEYS & arguments.keys():
        return ActiveTask.from_dict(arguments)
    if isinstance(arguments, Mapping) and BLOCK_KEYS & arguments.keys():
        return BlockTask.from_dict(arguments)
    return Task.from_dict(arguments)


def trials_in_an_episode(task: AnyTask | None) -> int:
    return task.trials if isinstance(task, BlockTask) else 1


def require_any_task(task: object) -> None:
    if not isinstance(task, AnyTask):
        raise InputError(f"task must be a Task, such as env.unwrapped.task; got {task!r}")


def require_one_kind(tasks: Collection[AnyTask]) -> None:
    for kind, name in ((ActiveTask, "active tasks"), (BlockTask, "blocks")):
        if len({isinstance(task, kind) for task in tasks}) > 1:
            raise InputError(f"the conditions must all be {name}, or none")
