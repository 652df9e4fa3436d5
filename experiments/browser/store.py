"""What the lab's server knows. Its files are the truth, and a page only asks what is in them."""

import json
import os
import secrets
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hetevidence_gym.experiments.reading.records import (
    DATA,
    NO_SLOT,
    PILOT,
    Experiment,
    printable,
    records_in,
)
from hetevidence_gym.formats import Record, fingerprint

MAX_FILE_BYTES = 2**26
STRAYS = "strays.jsonl"  # records that are not part of the data, kept so that nothing is lost
SAVED, RIVAL, STRAY = "saved", "rival", "stray"
_SUMMARY = ("session", "block", "points", "seconds", "time")


class FullError(Exception):
    """No slot is left, or no room in a file."""


@dataclass
class _Run:
    participant: str
    slot: int
    name: str
    fingerprints: dict[str, str] = field(default_factory=dict)  # by step
    summaries: dict[str, Record] = field(default_factory=dict)


class Store:
    """A file a slot. Its name never comes from what a participant typed."""

    def __init__(self, experiment: Experiment, pilot: bool = False) -> None:
        self._experiment, self._pilot, self._lock = experiment, pilot, threading.Lock()
        self._folder = experiment.folder / (PILOT if pilot else DATA)
        self._read()

    def _read(self) -> None:
        self._runs: dict[str, _Run] = {}
        for record in records_in(self._experiment, self._pilot)[0]:
            if record["slot"] != NO_SLOT:
                self._remember(record)
        self._files = set(self._folder.glob("slot-*.jsonl"))

    def _run_of(self, participant: str) -> _Run | None:
        """If its file has been deleted since, so has the run."""
        run = self._runs.get(self._key(participant))
        if run and (path := self._path(run.slot)) in self._files and not path.exists():
            self._read()
        return self._runs.get(self._key(participant))

    def _path(self, slot: int) -> Path:
        return self._folder / f"slot-{slot:04}.jsonl"

    @staticmethod
    def _key(participant: str) -> str:
        """Someone who comes back may type their code in another case."""
        return printable(participant).casefold()

    def _remember(self, record: Record) -> None:
        own = _Run(record["participant"], record["slot"], record["run"])
        run = self._runs.setdefault(self._key(record["participant"]), own)
        if (run.slot, run.name) == (own.slot, own.name) and record["step"] not in run.summaries:
            run.fingerprints[record["step"]] = fingerprint(record)
            run.summaries[record["step"]] = {key: record[key] for key in _SUMMARY if key in record}

    def _free_slot(self) -> int | None:
        """Whoever failed the check saw none of their slot's trials, so it is given again."""
        if self._pilot:
            return len(self._runs) % self._experiment.slots + 1
        taken = {run.slot for run in self._runs.values() if "failed" not in run.summaries}
        return min(set(range(1, self._experiment.slots + 1)) - taken, default=None)

    def state(self, participant: str) -> dict[str, Any]:
        """It spends no slot."""
        with self._lock:
            if (run := self._run_of(participant)) is None:
                return {
                    "participant": printable(participant),
                    "steps": {},
                    "full": self._free_slot() is None,
                }
            return {
                "participant": run.participant,
                "slot": run.slot,
                "run": run.name,
                "steps": dict(run.summaries),
            }

    def join(self, participant: str) -> dict[str, Any]:
        """A run's name tells it from one under the same code whose files were deleted."""
        with self._lock:
            if self._run_of(participant) is None:
                if (slot := self._free_slot()) is None:
                    raise FullError
                name = secrets.token_hex(8)
                record = self._experiment.stamp(printable(participant), slot, "assigned", name)
                self._save(record | {PILOT: True} if self._pilot else record)
        return self.state(participant)

    def add(self, record: Record) -> str:
        """The first record of a step stands. The same again changes nothing."""
        with self._lock:
            if record["slot"] == NO_SLOT:
                self._append(self._folder / "no-slot.jsonl", record)
                return SAVED
            run = self._run_of(record["participant"])
            if run is None or (run.slot, run.name) != (record["slot"], record["run"]):
                outcome = STRAY
            elif record["step"] not in run.fingerprints:
                self._save(record)
                return SAVED
            elif run.fingerprints[record["step"]] == fingerprint(record):
                return SAVED
            else:
                outcome = RIVAL
            self._append(self._experiment.folder / STRAYS, record)
            return outcome

    def _save(self, record: Record) -> None:
        self._append(path := self._path(record["slot"]), record)
        self._files.add(path)
        self._remember(record)

    def _append(self, path: Path, record: Record) -> None:
        path.parent.mkdir(exist_ok=True)
        with path.open("a+b") as file:
            if (size := file.seek(0, os.SEEK_END)) > MAX_FILE_BYTES:
                raise FullError
            file.seek(max(size - 1, 0))
            if file.read(1) not in (b"", b"\n"):  # a crash cut the last line short
                file.write(b"\n")
            file.write(json.dumps(record).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())
