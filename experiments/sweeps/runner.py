"""Finishing whatever a sweep folder lacks."""

from contextlib import closing
from pathlib import Path

import pandas as pd
from rich.console import Console
from rich.markup import escape
from rich.progress import Progress, TaskID

from hetevidence_gym.experiments.processes import in_processes
from hetevidence_gym.experiments.sweeps.cluster import on_cluster
from hetevidence_gym.experiments.sweeps.folder import Entry, SweepFolder
from hetevidence_gym.experiments.sweeps.plan import Plan
from hetevidence_gym.experiments.sweeps.run import execute
from hetevidence_gym.experiments.sweeps.summary import condition_table, run_table
from hetevidence_gym.experiments.trials.spreadsheet import csv_bytes
from hetevidence_gym.files import write_file, write_folder


def run_sweep(
    plan: Plan, out: Path, workers: int, scheduler: str | None, console: Console
) -> tuple[pd.DataFrame | None, dict[Entry, str]]:
    """Returns the table of finished runs, if there are any, and the error of each failed one."""
    runs = plan.entries
    folder, failures = SweepFolder(out, plan.title, list(runs)), {}
    with folder.claimed():
        if plan.note:
            console.print(plan.note)
        finished, lacking = folder.survey()
        for entry, problem in lacking.items():
            if folder.place(entry).exists():
                console.print(f"{problem}; moved to {folder.set_aside(entry)} to be run again")
        entries, jobs = list(lacking), [runs[entry] for entry in lacking]
        where = f"the workers of {scheduler}" if scheduler else "this machine"
        console.print(f"{plan.title}: {len(finished)} runs finished, {len(jobs)} to do on {where}")
        events = (
            on_cluster(scheduler, jobs, console.print)
            if scheduler
            else in_processes(execute, jobs, workers)
        )
        bars: dict[int, TaskID] = {}
        with Progress(console=console, transient=True) as progress, closing(events):
            overall = progress.add_task("all runs", total=len(jobs))
            for event in events:
                entry = entries[event.index]
                if event.index not in bars:
                    bars[event.index] = progress.add_task(escape(str(entry)), total=1)
                if event.progress is not None:
                    progress.update(bars[event.index], completed=event.progress)
                    continue
                if event.error is None:
                    write_folder(folder.place(entry), event.result)
                else:
                    failures[entry] = event.error
                progress.remove_task(bars.pop(event.index))
                progress.advance(overall)
                console.print(f"{'finished' if event.error is None else 'FAILED'}: {entry}")
        finished, _ = folder.survey()
        if not finished:
            return None, failures
        table = run_table([(entry.condition, result) for entry, result in finished])
        folders = [f"runs/{entry.folder_name}" for entry, _ in finished]
        write_file(out / "runs.csv", csv_bytes(table.assign(folder=folders)))
        write_file(out / "summary.csv", csv_bytes(condition_table(table).assign(sweep=plan.title)))
    return table, failures
