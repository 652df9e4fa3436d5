"""Sequences from a lab's own file, which every participant is shown."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hetevidence_gym.actions import SAMPLE_CAP
from hetevidence_gym.checks import InputError
from hetevidence_gym.experiments.core.labels import label_key
from hetevidence_gym.experiments.people.reading.cells import read_cells
from hetevidence_gym.experiments.people.reading.header import Header
from hetevidence_gym.experiments.people.reading.vocabulary import Vocabulary, count, refuse
from hetevidence_gym.task import Task

MAX_SEQUENCES = 10_000
_USED = ("stimuli", "target", "condition", "block", "session")


def _sequence(cells: Mapping[str, str], task: Task, words: Vocabulary) -> dict[str, Any]:
    if task.hazard or task.source.deadline is not None:
        raise InputError("fixed sequences need a target that neither switches nor is a count")
    cell = cells["stimuli"]
    listed = list(cell) if words.is_packed(cell) and not cell.isdigit() else words.words(cell)
    stimuli = words.sequence(listed, None)[0].split()
    if (
        len(stimuli) != (task.deadline or len(stimuli))
        or not max(task.min_samples, 1) <= len(stimuli) < SAMPLE_CAP
    ):
        wanted = task.deadline or f"from {max(task.min_samples, 1)} to {SAMPLE_CAP - 1:,}"
        raise InputError(f"it lists {len(stimuli)} stimuli, and the task needs {wanted}")
    if "blank" in stimuli or not (target := words.side("target")(cells["target"])):
        raise InputError("it needs a target, A or B, and no blank among its stimuli")
    block = "0" if cells.get("block", "").casefold() == "practice" else cells.get("block", "1")
    return {
        "stimuli": " ".join(f"{float(each):.10g}" for each in stimuli),
        "target": target,
        "block": int(count("block")(block)),
        "session": int(count("session")(cells["session"])) if "session" in cells else None,
    }


def read_fixed(
    path: Path, tasks: Mapping[str, Task], stimulus_names: Sequence[object] | None, sessions: int
) -> tuple[list[dict[str, Any]], list[str]]:
    """A row a trial of a condition, and notes. With no condition column, each gets all rows."""
    header, rows, notes = Header({}), [], []
    try:
        cells = read_cells(path, None, header.score)
        roles = {
            role: name for role, name in header.roles(list(cells.columns)).items() if role in _USED
        }
        if not {"stimuli", "target"} <= roles.keys() or cells.columns.has_duplicates:
            raise InputError(
                "it needs the columns stimuli and target, once each, and a row a trial"
            )
        if not 1 <= len(cells) <= MAX_SEQUENCES:
            raise InputError(f"it must have from 1 to {MAX_SEQUENCES:,} rows")
        if unused := [name for name in cells.columns if name and name not in roles.values()]:
            notes.append(f"these columns of {path.name} are not used: {', '.join(unused)}")
        words = {
            name: Vocabulary(task, stimulus_names, ("A", "B"), ()) for name, task in tasks.items()
        }
        table = cells[list(roles.values())].set_axis(list(roles), axis=1).fillna("")
        for number, row in zip(table.index, table.to_dict("records"), strict=True):
            names = [
                name for name in tasks if label_key(name) == label_key(row.get("condition", name))
            ]
            try:
                if not names:
                    raise InputError(f"the condition {row['condition']!r} is not in the design")
                rows += [
                    _sequence(row, tasks[name], words[name]) | {"condition": name} for name in names
                ]
                if rows[-1]["session"] not in (None, *range(1, sessions + 1)):
                    raise InputError(f"session must be from 1 to {sessions}, which is sessions")
            except InputError as error:
                refuse(number, str(error))
        covered = {(row["condition"], row["session"]) for row in rows if row["block"]}
        for name in tasks:
            for session in range(1, sessions + 1):
                if not {(name, None), (name, session)} & covered:
                    raise InputError(
                        f"no trial outside practice is of {name!r} in session {session}"
                    )
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if sessions > 1 and "session" not in roles:
        notes.append(f"{path.name} has no session column, so every session has the same sequences")
    if len(tasks) > 1 and "condition" not in roles:
        notes.append(
            f"{path.name} has no condition column, so every condition has the same sequences"
        )
    return rows, notes
