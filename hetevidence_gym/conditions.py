"""Conditions are named Tasks. One TOML form describes them for every command."""

import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from hetevidence_gym.checks import InputError, known_keys
from hetevidence_gym.protocol import AnyTask, task_from
from hetevidence_gym.task import Task, require_task

MAX_CONDITIONS = 1_000
MAX_FILE_BYTES = 2**20
Conditions = dict[str, Task]


def as_conditions(conditions: object) -> Conditions:
    """From a dict of Tasks, or of their arguments."""
    tasks = as_any_conditions(conditions)
    require_task(next(iter(tasks.values())))
    return tasks


def as_any_conditions(conditions: object) -> dict[str, Any]:
    """All of one kind."""
    if not isinstance(conditions, Mapping) or not 1 <= len(conditions) <= MAX_CONDITIONS:
        raise InputError(
            f"task must be a Task, or a dict of 1 to {MAX_CONDITIONS:,} named ones; got "
            f"{conditions!r}"
        )
    tasks = {}
    for name, task in conditions.items():
        try:
            tasks[str(name)] = task_from(task)
        except InputError as error:
            raise InputError(f"{error} (in the condition {name!r})") from None
    require_one_kind(tasks.values())
    return tasks


def require_one_kind(tasks: Collection[AnyTask]) -> None:
    if len(kinds := sorted({task.kind.name for task in tasks})) > 1:
        raise InputError(f"the conditions must all be of one kind, but are {' and '.join(kinds)}")


def read_toml(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"{path} is not a file")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is larger than the limit of 1 MiB")
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}") from error


def toml_table(parent: Mapping[str, Any], key: str) -> dict[str, Any]:
    """TOML has no null, so "none" stands for it."""
    if not isinstance(table := parent.get(key, {}), dict):
        raise InputError(f"{key} must be a table, got {table!r}")
    inner = {name: toml_table(table, name) for name in table if isinstance(table[name], dict)}
    return {name: None if value == "none" else value for name, value in table.items()} | inner


def listed_conditions(description: Mapping[str, Any]) -> list[dict[str, Any]]:
    listed = description.get("conditions", [{}])
    if not (isinstance(listed, list) and listed and all(isinstance(each, dict) for each in listed)):
        raise InputError("conditions must be one or more [[conditions]] tables")
    return listed


def read_design(path: Path, changes: Mapping[str, Any]) -> tuple[Task | Conditions, dict[str, str]]:
    """Its tasks and its `[effects]`. `changes` replace entries of `[task]`."""
    tasks, effects = read_any_design(path, changes)
    try:
        require_task(next(iter(tasks.values())) if isinstance(tasks, dict) else tasks)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return tasks, effects


def read_any_design(path: Path, changes: Mapping[str, Any]) -> tuple[Any, dict[str, str]]:
    """`read_design`, whose tasks may be active."""
    design = read_toml(path)
    try:
        # A sweep's file is a design too; how its agents are trained makes no difference here.
        known_keys(
            "design key",
            design,
            (
                "title",
                "task",
                "conditions",
                "effects",
                "priors",
                "seeds",
                "trials",
                "agent",
                "experiment",
            ),
        )
        shared, effects = toml_table(design, "task") | dict(changes), toml_table(design, "effects")
        if "conditions" not in design:
            return task_from(shared), effects
        tasks: dict[str, Any] = {}
        for condition in listed_conditions(design):
            known_keys("key of a condition", condition, ("name", "task", "agent"))
            if (name := str(condition.get("name", ""))) in ("", *tasks):
                raise InputError("each condition needs a name of its own")
            own = toml_table(condition, "task")
            if both := own.keys() & changes.keys():
                raise InputError(f"{min(both)} is set both by a flag and by the condition {name!r}")
            tasks[name] = shared | own
        return as_any_conditions(tasks), effects
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
