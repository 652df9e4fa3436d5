"""A folder of runs that resumes: a manifest lists them, and each finished one is under `runs/`."""

import re
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any, ClassVar, Protocol

from rich.console import Console
from rich.markup import escape
from rich.progress import TaskID

from hetevidence_gym.checks import InputError
from hetevidence_gym.experiments.core.processes import (
    OnProgress,
    Work,
    call,
    in_processes,
    on_cluster,
)
from hetevidence_gym.experiments.core.results import RECORD, Result
from hetevidence_gym.files import (
    PARTIAL_SUFFIX,
    Files,
    held,
    put_in_place,
    reserved,
    write_file,
    write_folder,
)
from hetevidence_gym.formats import DamagedError, Format, Record
from hetevidence_gym.progress import progress_bars

FORMAT = Format("sweep")
MANIFEST, _LOCK = "sweep.json", ".lock"
MAX_RUNS = 10_000
_RECORD, _RUN_FORMAT = "run.json", Format("power-run", sealed_from=1)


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
    manifest_name: ClassVar[str] = MANIFEST

    @staticmethod
    def open_run(folder: Path) -> Any:
        """Something with the run's `folder` and `record`. Raises `DamagedError`."""
        return Result.open(folder)

    @classmethod
    def open(cls, path: Path) -> "SweepFolder":
        manifest = path / cls.manifest_name
        if not manifest.is_file():
            raise DamagedError(f"{manifest} is missing")
        record = FORMAT.decode(manifest.read_bytes(), manifest)
        try:
            return cls(path, record["title"], [Entry(**entry) for entry in record["runs"]])
        except (KeyError, TypeError) as error:
            raise DamagedError(f"{manifest} is damaged: {error}") from error

    @classmethod
    def from_runs(cls, path: Path) -> "SweepFolder":
        """With no manifest, a condition is known only as its folder's name spells it."""
        entries = []
        for name in sorted(stored_runs(path)):
            with suppress(DamagedError, KeyError):
                record = Result.open(path / "runs" / name).record
                entries.append(Entry(name.rsplit("-", 2)[0], record["run"]["seed"], record["key"]))
        return cls(path, path.resolve().name, entries)

    def manifest(self) -> bytes:
        return FORMAT.encode({"title": self.title, "runs": [asdict(each) for each in self.entries]})

    def place(self, entry: Entry) -> Path:
        return self.path / "runs" / entry.folder_name

    def survey(self) -> tuple[list[tuple[Entry, Any]], dict[Entry, str]]:
        """The finished runs, and what is wrong with each of the others."""
        finished, lacking = [], {}
        for entry in self.entries:
            try:
                if not self.place(entry).exists():
                    raise DamagedError("not finished")
                result = self.open_run(self.place(entry))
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
        put_in_place(self.place(entry), aside)
        return aside

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Hold the folder for this sweep."""
        self._require_no_other_results()
        if not self.path.exists():
            with reserved(self.path):
                write_file(self.path / self.manifest_name, self.manifest())
        with held(self.path / _LOCK, self.path):
            self._require_no_other_results()
            for unplaced in self.path.glob(f"runs/.*{PARTIAL_SUFFIX}"):
                self._finish_or_remove(unplaced)
            write_file(self.path / self.manifest_name, self.manifest())
            yield

    def _finish_or_remove(self, unplaced: Path) -> None:
        """A run that was written whole, and then could not be renamed, is not done twice."""
        with suppress(DamagedError):
            key = self.open_run(unplaced).record.get("key")
            for entry in self.entries:
                if entry.key == key and not self.place(entry).exists():
                    put_in_place(unplaced, self.place(entry))
                    return
        shutil.rmtree(unplaced)

    def _require_no_other_results(self) -> None:
        if not self.path.exists():
            return
        stored = stored_runs(self.path)
        is_sweep = stored or (self.path / self.manifest_name).is_file()
        if not is_sweep and (not self.path.is_dir() or any(self.path.glob("[!.]*"))):
            raise InputError(
                f"{self.path} already holds other results or files; choose a new folder"
            )
        with suppress(DamagedError):  # a lost manifest is written again, but not a later release's
            self.open(self.path)
        if others := stored - {entry.folder_name for entry in self.entries}:
            raise InputError(
                f"{self.path} already holds other results: its run {min(others)} is not in this "
                "sweep, or had other settings. Choose a new folder"
            )


def stored_runs(path: Path) -> set[str]:
    """The names of the runs' folders, whole or damaged."""
    names = (each.name for each in path.glob("runs/*"))
    return {name for name in names if re.fullmatch(r"[^.].*-seed\d+-[0-9a-f]{8}", name)}


def networks_in(path: Path) -> dict[Entry, Path]:
    """Where each network is, in the `--out` of `train` or of a finished sweep."""
    if (path / RECORD).is_file():
        return {Entry(path.name, Result.open(path).record.get("run", {}).get("seed", 0), ""): path}
    if not (path / MANIFEST).is_file():
        raise InputError(f"{path} is not the --out of train, nor of a sweep")
    finished, lacking = SweepFolder.open(path).survey()
    if lacking:
        raise InputError(f"{path} lacks {len(lacking)} of its runs; finish the sweep first")
    return {entry: result.folder for entry, result in finished}


class FollowUp(Protocol):
    """Work on finished runs, which local workers take up once no run is left to start."""

    def after(self, folder: SweepFolder, entry: Entry) -> Callable[[], Any] | None: ...

    def take(self, result: Any) -> None: ...


def _run_or_follow_up(work: Work, job: Any, on_progress: OnProgress) -> Any:
    return call(job) if callable(job) else work(job, on_progress)


def finish_runs(
    folder: SweepFolder,
    runs: Mapping[Entry, Any],
    work: Work,
    workers: int,
    scheduler: str | None,
    console: Console,
    each_aloud: bool = True,
    follow_up: FollowUp | None = None,
) -> dict[Entry, str]:
    """`work` gives a run's files. The folder must be claimed. Returns each failed run's error."""
    (finished, lacking), failures = folder.survey(), {}
    for entry, problem in lacking.items():
        if folder.place(entry).exists():
            console.print(f"{problem}; moved to {folder.set_aside(entry)} to be run again")
    entries, jobs = list(lacking), [runs[entry] for entry in lacking]
    where = f"the workers of {scheduler}" if scheduler else "this machine"
    console.print(f"{folder.title}: {len(finished)} runs finished, {len(jobs)} to do on {where}")
    events = (
        on_cluster(scheduler, work, jobs, console.print)
        if scheduler
        else in_processes(partial(_run_or_follow_up, work), jobs, workers)
    )
    bars: dict[int, TaskID] = {}
    with progress_bars() as progress, closing(events):
        overall = progress.add_task("all runs", total=len(jobs))
        for event in events:
            if event.index >= len(entries):
                if follow_up and event.result is not None:  # one that failed is left to its owner
                    follow_up.take(event.result)
                continue
            entry = entries[event.index]
            if event.index not in bars:
                bars[event.index] = progress.add_task(escape(str(entry)), total=1)
            if event.progress is not None:
                progress.update(bars[event.index], completed=event.progress)
                continue
            if event.error is None:
                write_folder(folder.place(entry), event.result)
                if follow_up and not scheduler and (job := follow_up.after(folder, entry)):
                    jobs.append(job)
            else:
                failures[entry] = event.error
            progress.remove_task(bars.pop(event.index))
            progress.update(overall, advance=1)
            if each_aloud:
                console.print(f"{'finished' if event.error is None else 'FAILED'}: {entry}")
    return failures


class RecordFolder(SweepFolder):
    """Each run is one record, such as a simulated experiment's."""

    manifest_name: ClassVar[str] = "simulations.json"

    @staticmethod
    def open_run(folder: Path) -> Any:
        if not (path := folder / _RECORD).is_file():
            raise DamagedError(f"{path} is missing")
        return SimpleNamespace(folder=folder, record=_RUN_FORMAT.decode(path.read_bytes(), path))


def _recorded(run: tuple[Callable[[], Record], str], _on_progress: OnProgress) -> Files:
    job, key = run
    return {_RECORD: _RUN_FORMAT.encode({"key": key, **call(job)})}


def records_of(
    jobs: Mapping[Entry, Callable[[], Record]],
    out: Path | None,
    title: str,
    workers: int,
    scheduler: str | None,
    console: Console,
) -> tuple[list[Record], dict[Entry, str]]:
    """Returns what the jobs gave, and the error of each that failed. `out` keeps them to resume."""
    with TemporaryDirectory() as scratch:
        folder = RecordFolder(out or Path(scratch), title, list(jobs))
        with folder.claimed():
            runs = {entry: (job, entry.key) for entry, job in jobs.items()}
            failures = finish_runs(folder, runs, _recorded, workers, scheduler, console, False)
            records = [run.record for _, run in folder.survey()[0]]
    ours = "format", "format_version", "key"
    return [{k: v for k, v in each.items() if k not in ours} for each in records], failures
