"""Finishing whatever a sweep folder lacks."""

from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any, ClassVar, Protocol

import pandas as pd
from rich.console import Console
from rich.markup import escape
from rich.progress import TaskID

from hetevidence_gym.agents.requirements import require_torch
from hetevidence_gym.checks import InputError
from hetevidence_gym.experiments.processes import OnProgress, Work, call, in_processes
from hetevidence_gym.experiments.sweeps.cluster import on_cluster
from hetevidence_gym.experiments.sweeps.folder import Entry, SweepFolder, networks_in
from hetevidence_gym.experiments.sweeps.plan import Plan, on_other_tasks, plan_for, read_description
from hetevidence_gym.experiments.sweeps.run import execute
from hetevidence_gym.experiments.sweeps.summary import condition_table, run_table
from hetevidence_gym.experiments.trials.spreadsheet import csv_bytes
from hetevidence_gym.files import Files, write_file, write_folder
from hetevidence_gym.formats import DamagedError, Format, Record
from hetevidence_gym.progress import messages, progress_bars
from hetevidence_gym.protocol import AnyTask

_RECORD, _RUN_FORMAT = "run.json", Format("power-run", sealed_from=1)
_TRIALS_SCORED = 5_000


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


def run_sweep(
    plan: Plan,
    out: Path,
    workers: int,
    scheduler: str | None,
    console: Console,
    follow_up: FollowUp | None = None,
) -> tuple[pd.DataFrame | None, dict[Entry, str]]:
    """Returns the table of finished runs, if there are any, and the error of each failed one."""
    if scheduler is None:
        require_torch()
    runs = plan.entries
    folder = SweepFolder(out, plan.title, list(runs))
    with folder.claimed():
        if plan.note:
            console.print(plan.note)
        failures = finish_runs(folder, runs, execute, workers, scheduler, console, True, follow_up)
        finished, _ = folder.survey()
        if not finished:
            return None, failures
        table = run_table([(entry.condition, result) for entry, result in finished])
        folders = [f"runs/{entry.folder_name}" for entry, _ in finished]
        write_file(out / "runs.csv", csv_bytes(table.assign(folder=folders)))
        write_file(out / "summary.csv", csv_bytes(condition_table(table).assign(sweep=plan.title)))
    return table, failures


def networks_for(
    tasks: Mapping[str, AnyTask], sweep: Path, seeds: int, out: Path, workers: int
) -> dict[str, Any]:
    """By name: those in a folder, or a sweep's, trained in `out` for each of the tasks."""
    from hetevidence_gym.agents import load_agent

    if sweep.is_dir():
        return {str(entry): load_agent(place) for entry, place in networks_in(sweep).items()}
    description = read_description(sweep)
    changes = {"title": "Networks for your task", "seeds": seeds, "trials": _TRIALS_SCORED}
    plan = plan_for(on_other_tasks(description, tasks) | changes, out)
    for entry, error in run_sweep(plan, out, workers, None, messages)[1].items():
        raise InputError(f"the run '{entry}' failed: {error}")
    places = {(each.condition, each.seed): place for each, place in networks_in(out).items()}
    return {
        f"{network}, seed {seed}" if seeds > 1 else network: {
            name: load_agent(places[f"{network} in {name}", seed]) for name in tasks
        }
        for network in (each["name"] for each in description["conditions"])
        for seed in range(seeds)
    }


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
