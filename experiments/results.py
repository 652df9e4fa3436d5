"""A result folder: one decider's trials on one task, its scores and, for a network, the agent."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from hetevidence_gym import __version__
from hetevidence_gym.experiments.trials.spreadsheet import csv_bytes, unescaped
from hetevidence_gym.files import DamagedError, Files, decode_record, encode_record
from hetevidence_gym.task import Task

FORMAT_VERSION = 1
RECORD, TRIALS = "result.json", "trials.csv"
FAR_FROM_OPTIMUM = 0.01  # regret, as a share of reward + penalty


def result_files(
    task: Task, trials: pd.DataFrame, content: Mapping[str, Any], others: Files | None = None
) -> Files:
    """`content` has at least a `name` and a `score`. The record lists every file's checksum."""
    files = {TRIALS: csv_bytes(trials), **(others or {})}
    record = {
        "version": __version__,
        "task": task.to_dict(),
        **content,
        "sha256": {name: hashlib.sha256(data).hexdigest() for name, data in files.items()},
    }
    return files | {RECORD: encode_record("result", FORMAT_VERSION, record)}


def is_far_from_optimum(regret: float, task: Task) -> bool:
    return regret > FAR_FROM_OPTIMUM * task.stake


@dataclass(frozen=True)
class Result:
    folder: Path
    task: Task
    record: dict[str, Any]

    @classmethod
    def open(cls, folder: Path) -> "Result":
        """Only a whole, unchanged result opens."""
        path = folder / RECORD
        if not path.is_file():
            raise DamagedError(f"{path} is missing")
        record = decode_record("result", FORMAT_VERSION, path.read_bytes(), path)
        if missing := {"name", "score", "sha256", "task"} - record.keys():
            raise DamagedError(f"{path} is damaged: it has no {min(missing)!r}")
        for name, checksum in record["sha256"].items():
            if not (folder / name).is_file():
                raise DamagedError(f"{folder / name} is missing")
            if hashlib.sha256((folder / name).read_bytes()).hexdigest() != checksum:
                raise DamagedError(f"{folder / name} is damaged or was edited")
        return cls(folder, Task.from_dict(record["task"]), record)

    @property
    def has_agent(self) -> bool:
        return "agent.json" in self.record["sha256"]

    def trial_table(self) -> pd.DataFrame:
        table = pd.read_csv(self.folder / TRIALS, dtype="str", keep_default_na=False)
        numbers = table.astype({"samples": int})
        return numbers.assign(subject=unescaped(table["subject"]))
