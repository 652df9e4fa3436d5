"""The folder of a study for the browser, and the records that participants' pages send to it."""

import hashlib
import io
import json
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from hetevidence_gym.checks import InputError
from hetevidence_gym.experiments.core.spreadsheet import unescaped
from hetevidence_gym.formats import DamagedError, Format, Record
from hetevidence_gym.protocol import AnyTask, task_from


def _from_version_1(record: Record) -> Record:
    """It had one session, no questions, and no slots were ever added to it."""
    return record | {
        "protocol": record["protocol"] | {"sessions": 1, "questions": []},
        "sequences_bytes": None,
    }


# Version 3 may hold active tasks.
FORMAT = Format("experiment", (_from_version_1, lambda record: record), sealed_from=1)
EXPERIMENT, SEQUENCES, DATA, PILOT = "experiment.json", "sequences.csv", "data", "pilot"
NO_SLOT = 0  # of someone who declined
_STEP_FORMAT = "hetevidence-step"
_STEP = Format("step", (lambda record: {"run": "", "session": 1} | record,))
_SUFFIXES = (".jsonl", ".txt", ".json")


def is_experiment(data: object) -> bool:
    """Whether it is the folder of a study for the browser, and not one of a lab's own files."""
    own_files = EXPERIMENT, "texts.js"
    return isinstance(data, str | Path) and any((Path(data) / each).is_file() for each in own_files)


def printable(text: str) -> str:
    """On one line, with nothing that a terminal would obey or a file could not hold."""
    text = re.sub(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ufeff]", " ", text)
    return unicodedata.normalize(
        "NFC", " ".join(re.sub(r"[\ud800-\udfff]", "\ufffd", text).split())
    )


@dataclass(frozen=True)
class Experiment:
    folder: Path
    record: Record

    @classmethod
    def open(cls, folder: Path) -> "Experiment":
        if not (path := folder / EXPERIMENT).is_file():
            raise InputError(
                f"{folder} has no {EXPERIMENT}; give the --out of hetevidence experiment"
            )
        return cls(folder, FORMAT.decode(path.read_bytes(), path))

    @property
    def slots(self) -> int:
        return len(self.record["slots"])

    @cached_property
    def tasks(self) -> dict[str, Any]:
        return {name: task_from(each) for name, each in self.record["tasks"].items()}

    def stamp(self, participant: str, slot: int, step: str, run: str = "") -> Record:
        """A *run* is one go at the study, and has a name that no other has."""
        own = {"participant": participant, "slot": slot, "step": step, "run": run, "session": 1}
        return {
            "format": _STEP_FORMAT,
            "format_version": _STEP.version,
            "experiment": self.record["id"],
        } | own

    def as_record(self, given: Any) -> Record | None:
        """In today's form; None unless it is one of this study's."""
        if not isinstance(given, dict) or given.get("format_version") not in (1, _STEP.version):
            return None
        record = _STEP.upgraded(given)
        is_ours = (
            (record.get("format"), record.get("experiment")) == (_STEP_FORMAT, self.record["id"])
            and all(isinstance(record.get(name), str) for name in ("participant", "step", "run"))
            and all(type(record.get(name)) is int for name in ("slot", "session"))
            and NO_SLOT <= record["slot"] <= self.slots
            and 1 <= record["session"] <= self.record["protocol"]["sessions"]
        )
        return record if is_ours else None

    def sequences(self) -> bytes:
        """The file may go on past them, if adding slots was cut off."""
        path = self.folder / SEQUENCES
        content = path.read_bytes()[: self.record["sequences_bytes"]] if path.is_file() else b""
        if hashlib.sha256(content).hexdigest() != self.record["sequences_sha256"]:
            raise DamagedError(
                f"{path} is missing or was edited; the same design and seed write it again"
            )
        return content

    def planned(self) -> pd.DataFrame:
        text = dict.fromkeys(("condition", "stimuli", "sources", "target", "targets"), str)
        table = pd.read_csv(io.BytesIO(self.sequences()), dtype=text, keep_default_na=False)
        named = {name: unescaped(table[name]) for name in set(table) & set(text) - {"stimuli"}}
        table = table.assign(**named, session=table.get("session", 1))
        return table.set_index(["subject", "trial"])

    def require(self, task: AnyTask | Mapping[str, AnyTask]) -> None:
        """Refuse a task that is not the one that people met."""
        for name, own in self.tasks.items():
            given = task.get(name) if isinstance(task, Mapping) else task
            if given != own:
                ours, theirs = own.to_dict(), {} if given is None else given.to_dict()
                what = ", ".join(key for key in ours if theirs and ours[key] != theirs.get(key))
                raise InputError(
                    f"the experiment in {self.folder} ran the condition {name!r}, which the task "
                    f"given {f'differs from in {what}' if theirs else 'lacks'}. Leave the task out"
                )


def records_in(experiment: Experiment, pilot: bool = False) -> tuple[list[Record], list[str]]:
    """Participants' records, or pilots', in order; and a note for whatever else is there."""
    records, notes = [], []
    folders = [experiment.folder / name for name in ((PILOT, DATA) if pilot else (DATA,))]
    for path in sorted(each for f in folders for each in f.rglob("[!.]*") if each.is_file()):
        if path.suffix.lower() not in _SUFFIXES:
            notes.append(f"{path} is left out: records end in {', '.join(_SUFFIXES)}")
            continue
        bad, pilots = [], 0
        for number, line in enumerate(path.read_bytes().splitlines(), start=1):
            try:
                record = experiment.as_record(json.loads(line))
            except (ValueError, RecursionError):
                record = None
            if record is None:
                bad += [number] if line.strip() else []
            elif bool(record.get(PILOT)) == pilot:
                records.append(record)
            elif not pilot:
                pilots += 1
        if bad:
            notes.append(
                f"{len(bad)} lines of {path}, from line {bad[0]}, are left out: they are cut "
                "short, or are not of this experiment and release"
            )
        if pilots:
            notes.append(f"{pilots} lines of {path} are a pilot's, and are left out")
    return records, notes
