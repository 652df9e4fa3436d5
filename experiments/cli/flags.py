"""Flags that several commands share."""

import json
import re
import tomllib
from collections.abc import Iterable
from dataclasses import asdict, fields, make_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from hetevidence_gym.active.task import ActiveTask
from hetevidence_gym.checks import InputError, one_of, whole
from hetevidence_gym.conditions import read_any_design, read_design
from hetevidence_gym.evidence.source import NAMED
from hetevidence_gym.progress import messages
from hetevidence_gym.protocol import ONLY_CONDITION, AnyTask, task_from
from hetevidence_gym.task import Task, require_task

Json = Annotated[bool, Parameter(name="--json", help="Print the result alone, as JSON, on stdout.")]
Workers = Annotated[int | None, Parameter(help="Processes to use; one a core by default.")]
Scheduler = Annotated[str | None, Parameter(help="Run on the Dask scheduler at this address.")]
Design = Annotated[Path | None, Parameter(help="A TOML file that gives each condition its task.")]
Text = Annotated[str | None, Parameter(allow_leading_hyphen=True)]


def worker_count(workers: int | None) -> int:
    from hetevidence_gym.experiments.core.processes import MAX_WORKERS, available_cores

    return available_cores() if workers is None else whole("workers", workers, 1, MAX_WORKERS)


def _refuse_decimal_commas(name: str, text: str) -> None:
    two_whole_numbers = bool(re.fullmatch(r"-?\d+,\d+", text))
    # Lists that people do mean: difficulty is always one, and a strength usually ends at 1.
    usual = name == "difficulty" or (name == "strength" and text.endswith(",1"))
    if re.search(r"\d,0\d|\d,\d+[\s;]+-?\d", text) or (two_whole_numbers and not usual):
        raise InputError(
            f"{name} is {text!r}, which looks like a decimal comma. Write a number with a point, "
            "as in 0.02, and a list in brackets, as in [0,2]"
        )
    if two_whole_numbers:
        messages.print(f"warning: {name} {text} is read as a list of two; a decimal needs a point")


def parsed(name: str, text: str) -> Any:
    """A number, a list such as 0.5,1 or [0.5, 1], a dict as JSON or a=1,b=2, or else text."""
    text = text.strip()
    if text.lower() in ("none", "true", "false"):
        return {"none": None, "true": True, "false": False}[text.lower()]
    if text.startswith("{"):
        try:
            return json.loads(text)
        except ValueError as error:
            raise InputError(f"{name} is not valid JSON: {error}") from None
    if re.match(r"\w+\s*=", text):
        entries = pairs(name, re.split(r"[,;\s]+(?=\w+\s*=)", text))
        return {key: parsed(f"{name} {key}", each) for key, each in entries.items()}
    if text.startswith("[") or "," in text:
        _refuse_decimal_commas(name, text)
        return [parsed(name, part) for part in text.strip("[]").replace(",", " ").split()]
    try:
        return float(text) if not text.lstrip("-").isdigit() else int(text)
    except ValueError:
        return text


def pairs(flag: str, texts: Iterable[str] | None) -> dict[str, str]:
    result = {}
    for text in texts or ():
        name, equals, value = text.partition("=")
        if not equals:
            raise InputError(f"{flag} takes NAME=VALUE, got {text!r}")
        result[name.strip()] = value
    return result


def _evidence_in(path: Path) -> Any:
    """JSON or TOML as the argument itself, or a sheet with the columns p_a and p_b."""
    from hetevidence_gym.experiments.core.labels import number_in
    from hetevidence_gym.experiments.people.reading.cells import read_cells

    sides = ("p_a", "p_b")
    try:
        if load := {".json": json.loads, ".toml": tomllib.loads}.get(path.suffix.lower()):
            return load(path.read_text(encoding="utf-8-sig"))
        cells = read_cells(path, None, lambda names: len(set(sides) & set(names)))
        if any(list(cells).count(side) != 1 for side in sides):
            raise InputError("it needs the columns p_a and p_b, with a row a stimulus")
        columns = {side: cells[side].fillna("") for side in sides}
        for side, column in columns.items():
            for row, cell in column[column.map(number_in).isna()].items():
                raise InputError(f"row {row}: {side} is {cell!r}, but must be a number")
        return {"kind": "table"} | {side: list(map(number_in, columns[side])) for side in sides}
    except ValueError as error:
        raise InputError(f"--evidence {path}: {error}") from None


def _task_argument(name: str, text: str) -> Any:
    if name == "evidence" and not re.match(r"\s*(\{|\w+=)", text) and text not in NAMED:
        if Path(text).is_file():
            return _evidence_in(Path(text))
        raise InputError(
            f"--evidence must be one of {', '.join(NAMED)}, JSON or a file; got {text!r}"
        )
    value = parsed(name, text)
    return [value] if name == "difficulty" and isinstance(value, int | float) else value


def _given(flags: Any) -> dict[str, Any]:
    return {
        name: _task_argument(name, text) for name, text in asdict(flags).items() if text is not None
    }


def _changed(flags: Any, base: Any) -> Any:
    return task_from(base, _given(flags))


def _task_of(flags: Any, base: AnyTask | None = None) -> Any:
    task = _changed(flags, base)
    messages.print(f"task: {task.described()}")
    return task


def _conditions_of(
    flags: Any, design: Path | None, base: Task | None = None, or_active: bool = False
) -> tuple[Any, dict[str, str]]:
    """A task or named ones, with the design's effects. A flag replaces what all of them share."""
    if design is None:
        return _task_of(flags, base), {}
    tasks, effects = (read_any_design if or_active else read_design)(design, _given(flags))
    for name, task in tasks.items() if isinstance(tasks, dict) else [("task", tasks)]:
        messages.print(f"{name}: {task.described()}")
    return tasks, effects


def _named_conditions(flags: Any, design: Path) -> dict[str, Any]:
    """Of a kind that people can be given."""
    tasks, _ = _conditions_of(flags, design, or_active=True)
    tasks = tasks if isinstance(tasks, dict) else {ONLY_CONDITION: tasks}
    if not isinstance(first := next(iter(tasks.values())), ActiveTask):
        require_task(first)
    return tasks


def _one_condition(flags: Any, design: Path | None, condition: str | None) -> Any:
    tasks, _ = _conditions_of(flags, design, or_active=True)
    if isinstance(tasks, dict):
        only = next(iter(tasks)) if len(tasks) == 1 else None
        return tasks[one_of("--condition", condition or only, tasks)]
    if condition is not None:
        raise InputError("--condition is for a design with conditions, or an agent trained on one")
    return tasks


if TYPE_CHECKING:

    class TaskFlags:
        changed = _changed
        task = _task_of
        conditions = _conditions_of
        named_conditions = _named_conditions
        one_condition = _one_condition

else:
    # A flag for each argument of `Task`, with its help.
    TaskFlags = make_dataclass(
        "TaskFlags",
        [(each.name, Text, None) for each in fields(Task)],
        namespace={
            "__doc__": Task.__doc__,
            "changed": _changed,
            "task": _task_of,
            "conditions": _conditions_of,
            "named_conditions": _named_conditions,
            "one_condition": _one_condition,
        },
        frozen=True,
    )
    TaskFlags.__module__ = __name__  # cyclopts does not look inside the standard library's types
    Parameter(name="*", group="Task")(TaskFlags)

NO_FLAGS = TaskFlags()
