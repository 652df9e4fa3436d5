"""Reading what participants did in the browser. docs/formats.md describes the files."""

import hashlib
import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hetevidence_gym.checks import InputError
from hetevidence_gym.experiments.trials.dataset import as_dataset
from hetevidence_gym.experiments.trials.spreadsheet import unescaped
from hetevidence_gym.experiments.trials.table import BLANK
from hetevidence_gym.formats import DamagedError, Format, Record
from hetevidence_gym.task import Task

FORMAT = Format("experiment", sealed_from=1)
EXPERIMENT, SEQUENCES, DATA = "experiment.json", "sequences.csv", "data"
_STAMP = {"format": "hetevidence-step", "format_version": 1}
_SUFFIXES = (".jsonl", ".txt", ".json")


def is_experiment(data: object) -> bool:
    """Whether it is the folder of a study for the browser, and not one of a lab's own files."""
    own_files = EXPERIMENT, "texts.js"
    return isinstance(data, str | Path) and any((Path(data) / each).is_file() for each in own_files)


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

    @property
    def tasks(self) -> dict[str, Task]:
        return {name: Task.from_dict(each) for name, each in self.record["tasks"].items()}

    def stamp(self, participant: str, slot: int, step: str) -> Record:
        return _STAMP | {
            "experiment": self.record["id"],
            "participant": participant,
            "slot": slot,
            "step": step,
        }

    def planned(self) -> pd.DataFrame:
        path = self.folder / SEQUENCES
        if (
            not path.is_file()
            or hashlib.sha256(path.read_bytes()).hexdigest() != self.record["sequences_sha256"]
        ):
            raise DamagedError(
                f"{path} is missing or was edited; the same design and seed write it again"
            )
        table = pd.read_csv(path, dtype={"condition": str, "stimuli": str}, keep_default_na=False)
        return table.assign(condition=unescaped(table["condition"])).set_index(["subject", "trial"])

    def require(self, task: Task | Mapping[str, Task]) -> None:
        """Refuse a task that is not the one that people met."""
        for name, own in self.tasks.items():
            given = task if isinstance(task, Task) else task.get(name)
            if given != own:
                ours, theirs = own.to_dict(), {} if given is None else given.to_dict()
                what = ", ".join(key for key in ours if theirs and ours[key] != theirs[key])
                raise InputError(
                    f"the experiment in {self.folder} ran the condition {name!r}, which the task "
                    f"given {f'differs from in {what}' if theirs else 'lacks'}. Leave the task out"
                )


def is_record(record: Any, experiment: Experiment) -> bool:
    return (
        isinstance(record, dict)
        and all(isinstance(record.get(name), str) for name in ("participant", "step"))
        and type(record.get("slot")) is int
        and 1 <= record["slot"] <= experiment.slots
        and record
        == record | experiment.stamp(record["participant"], record["slot"], record["step"])
    )


def records_in(experiment: Experiment) -> tuple[list[Record], list[str]]:
    """From every file under `data`, in order, and a note for whatever is not a record."""
    records, notes = [], []
    for path in sorted(
        each for each in (experiment.folder / DATA).rglob("[!.]*") if each.is_file()
    ):
        if path.suffix.lower() not in _SUFFIXES:
            notes.append(f"{path} is left out: records end in {', '.join(_SUFFIXES)}")
            continue
        bad = []
        for number, line in enumerate(path.read_bytes().splitlines(), start=1):
            try:
                record = json.loads(line)
            except (ValueError, RecursionError):
                record = None
            if is_record(record, experiment):
                records.append(record)
            elif line.strip():
                bad.append(number)
        if bad:
            notes.append(
                f"{len(bad)} lines of {path}, from line {bad[0]}, are left out: they are cut "
                "short, or are not of this experiment and release"
            )
    return records, notes


def _trial(record: Record, plan: pd.DataFrame, experiment: Experiment) -> dict[str, Any]:
    """The page records sides of the screen and what it showed. This gives A and B, by the plan."""
    planned, samples = plan.loc[record["slot"], record["trial"]], record["samples"]
    stimuli = [None if word == BLANK else float(word) for word in planned["stimuli"].split()]
    if (
        type(samples) is not int
        or not 0 <= samples <= len(stimuli)
        or record["shown"] != stimuli[:samples]
    ):
        raise ValueError("its stimuli are not those that were planned")
    left = experiment.record["slots"][record["slot"] - 1]["left"]
    choice = {"left": left, "right": "AB".replace(left, ""), None: ""}[record["response"]]
    return {
        "subject": record["participant"],
        "trial": record["trial"],
        "target": planned["targets"][min(samples, len(planned["targets"]) - 1)],
        "stimuli": planned["stimuli"],
        "samples": samples,
        "choice": choice,
        "condition": planned["condition"],
        "block": planned["block"],
        "slot": record["slot"],
        "left": left,
        **{name: float(record[name]) for name in ("rt", "points", "seconds")},
        "confidence": np.nan if record.get("confidence") is None else float(record["confidence"]),
        **{name: bool(record[name]) for name in ("ran_out", "restarted", "lost_focus")},
        "longest_delay": float(max(record["delays"], default=0)),
        **({"group": str(record["group"])} if record.get("group") else {}),
    }


@dataclass(frozen=True)
class Collected:
    tasks: dict[str, Task]
    trials: pd.DataFrame  # without practice
    participants: pd.DataFrame
    notes: list[str]


def read_collected(folder: Path) -> Collected:
    experiment = Experiment.open(folder)
    (records, notes), plan, tasks = records_in(experiment), experiment.planned(), experiment.tasks
    steps: dict[tuple[str, str], Record] = {}
    slots: dict[str, int] = {}
    rivals = Counter[str]()
    for record in records:
        same_slot = slots.setdefault(record["participant"], record["slot"]) == record["slot"]
        if (
            not same_slot
            or steps.setdefault((record["participant"], record["step"]), record) != record
        ):
            rivals[record["participant"]] += record["step"].startswith("trial")
    if rivals := +rivals:
        notes.append(
            "some trials were done twice, as in two windows, and the first is used: "
            f"{_listed(rivals)}"
        )

    rows = []
    for (participant, step), record in steps.items():
        try:
            rows += [_trial(record, plan, experiment)] if step.startswith("trial") else []
        except (KeyError, TypeError, ValueError) as error:
            notes.append(f"{step} of {participant!r} is left out, since it is damaged: {error}")
    table = pd.DataFrame(rows, columns=None if rows else ["subject", "trial", "block", "points"])
    if practice := int((table["block"] == 0).sum()):
        notes.append(f"{practice:,} practice trials are left out")
    table = table[table["block"] > 0].sort_values(["subject", "trial"], ignore_index=True)
    if len(table):
        table = _scored(table, tasks, experiment.record["protocol"]["points"], notes)

    people = _participants(table, slots, steps, experiment.record["protocol"]["bonus_per_point"])
    if len(unfinished := people[people["status"] != "finished"]):
        counts = dict(zip(unfinished["participant"], unfinished["trials"], strict=True))
        notes.append(
            f"{len(counts)} participants did not finish; their trials are used: {_listed(counts)}"
        )
    if people["slot"].duplicated().any():
        notes.append("some participants shared a slot, so the counterbalancing is uneven")
    return Collected(tasks, table, people, notes)


def _listed(trials: Mapping[str, int]) -> str:
    return ", ".join(f"{name!r} ({count} trials)" for name, count in trials.items())


def _scored(
    table: pd.DataFrame, tasks: Mapping[str, Task], points: float, notes: list[str]
) -> pd.DataFrame:
    """Points come from the Task, whatever the page said."""
    earned = as_dataset(table, tasks).gathered(lambda trials: trials.returns) * points
    if (unlike := ~np.isclose(table["points"], earned, atol=1e-6 * points)).any():
        notes.append(
            f"the page's points differ from the task's in {unlike.sum()} trials; the task's are "
            "used"
        )
    flags = {
        "restarted": "were begun again after a reload, so some samples had been seen before",
        "lost_focus": "had the window lose focus",
        "ran_out": "ran out of samples. They count as cut off; see forced_choice for the side",
    }
    notes += [
        f"{n:,} trials {what} (column {name})"
        for name, what in flags.items()
        if (n := table[name].sum())
    ]
    if table["ran_out"].any():
        table["forced_choice"] = table["choice"].where(table["ran_out"], "")
        table["choice"] = table["choice"].mask(table["ran_out"], "")
    return table.assign(points=earned)


def _participants(
    table: pd.DataFrame,
    slots: Mapping[str, int],
    steps: Mapping[tuple[str, str], Record],
    rate: float,
) -> pd.DataFrame:
    totals, rows = table.groupby("subject")["points"].agg(["size", "sum"]), []
    for name, slot in slots.items():
        count, points = totals.loc[name] if name in totals.index else (0, 0.0)
        status = (
            "finished"
            if (name, "finished") in steps
            else "declined"
            if (name, "declined") in steps and (name, "consent") not in steps
            else "unfinished"
        )
        attempts = steps.get((name, "check"), {}).get("attempts")
        rows.append(
            (name, slot, status, attempts, int(count), points, round(max(points, 0) * rate, 2))
        )
    columns = ["participant", "slot", "status", "check_attempts", "trials", "points", "bonus"]
    return pd.DataFrame(rows, columns=columns).sort_values("slot", ignore_index=True)
