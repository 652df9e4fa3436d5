"""A sweep folder: `sweep.json` lists the runs, and each finished one is a result under `runs/`."""

import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from hetevidence_gym.checks import InputError
from hetevidence_gym.experiments.results import Result
from hetevidence_gym.files import (
    PARTIAL_SUFFIX,
    DamagedError,
    decode_record,
    encode_record,
    write_file,
)

FORMAT_VERSION = 1
MANIFEST, _LOCK = "sweep.json", ".lock"


@dataclass(frozen=True)
class Entry:
    condition: str
    seed: int
    key: str

    @property
    def folder_name(self) -> str:
        slug = re.sub(r"[^a-z0-9.]+", "-", self.condition.lower())[:60].strip("-.")
        return f"{slug or 'run'}-seed{self.seed}-{self.key[:8]}"

    def __str__(self) -> str:
        return f"{self.condition}, seed {self.seed}"


@dataclass(frozen=True)
class SweepFolder:
    path: Path
    title: str
    entries: list[Entry]

    @classmethod
    def open(cls, path: Path) -> "SweepFolder":
        manifest = path / MANIFEST
        record = decode_record("sweep", FORMAT_VERSION, manifest.read_bytes(), manifest)
        try:
            return cls(path, record["title"], [Entry(**entry) for entry in record["runs"]])
        except (KeyError, TypeError) as error:
            raise DamagedError(f"{manifest} is damaged: {error}") from error

    def place(self, entry: Entry) -> Path:
        return self.path / "runs" / entry.folder_name

    def survey(self) -> tuple[list[tuple[Entry, Result]], dict[Entry, str]]:
        """The finished runs, and what is wrong with each of the others."""
        finished, lacking = [], {}
        for entry in self.entries:
            try:
                if not self.place(entry).exists():
                    raise DamagedError("not finished")
                result = Result.open(self.place(entry))
                if result.record.get("key") != entry.key:
                    raise DamagedError(f"{result.folder} was made with other settings")
                finished.append((entry, result))
            except DamagedError as error:
                lacking[entry] = str(error)
        return finished, lacking

    def set_aside(self, entry: Entry) -> Path:
        """Move a damaged run out of the way without deleting it."""
        aside = self.path / "damaged" / f"{entry.folder_name}-{uuid.uuid4().hex[:6]}"
        aside.parent.mkdir(exist_ok=True)
        return self.place(entry).rename(aside)

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder for this sweep. The system drops the lock if the process is killed."""
        self._require_no_other_results()
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / _LOCK, timeout=0)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(f"another command is using {self.path}; wait for it to end") from None
        try:
            self._require_no_other_results()
            for partial in self.path.glob(f"runs/.*{PARTIAL_SUFFIX}"):
                shutil.rmtree(partial)
            manifest = {"title": self.title, "runs": [asdict(entry) for entry in self.entries]}
            write_file(self.path / MANIFEST, encode_record("sweep", FORMAT_VERSION, manifest))
            yield
        finally:
            lock.release()

    def _require_no_other_results(self) -> None:
        if not self.path.exists():
            return
        if not (self.path / MANIFEST).is_file():
            if self.path.is_dir() and not any(self.path.glob("[!.]*")):
                return
            raise InputError(
                f"{self.path} already holds other results or files; choose a new folder"
            )
        earlier, wanted = SweepFolder.open(self.path), set(self.entries)
        for entry in earlier.entries:
            if entry not in wanted and self.place(entry).exists():
                raise InputError(
                    f"{self.path} already holds other results: its run '{entry}' is not in this "
                    "sweep, or had other settings. Choose a new folder"
                )
