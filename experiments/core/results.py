"""A result folder: one decider's trials on one task, its scores and, for a network, the agent."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from hetevidence_gym import __version__
from hetevidence_gym.experiments.core.kinds_of_trials import as_trials
from hetevidence_gym.experiments.core.spreadsheet import csv_bytes, unescaped
from hetevidence_gym.files import Files
from hetevidence_gym.formats import DamagedError, Format, Record
from hetevidence_gym.protocol import AnyTask, task_from
from hetevidence_gym.task import Task


def _from_version_1(record: Record) -> Record:
    """It does not say which arguments were given, so any at its default may have been assumed."""
    defaults = Task().to_dict()
    assumed = [name for name, value in defaults.items() if record["task"].get(name, value) == value]
    return record | {"assumed": assumed, "conditions": []}


def _from_version_2(record: Record) -> Record:
    """Its fits have no evidence, diagnostics or draws. Whatever reads those does without them."""
    return record


def _from_version_3(record: Record) -> Record:
    """A fit's record repeated its tables, and an active task's was of another kind."""
    if (fit := record.get("fit", record.get("active_fit"))) is None:
        return record
    method = fit.get("method", {})
    models = fit.get("models", {"soft-optimal": method})
    models = {
        name: each for name, each in models.items() if name != "network" and "gain" not in each
    }
    unsaid: Record = {
        "population": False,
        "data_in_doubt": False,
        "own_sequences": False,
        "seed": 0,
    }
    unsaid |= {
        "flaws": [],
        "excluded": [],
        "responses": [],
        "effects": {},
        "fixed": {},
        "references": {},
    }
    method = unsaid | method
    method |= {
        "models": {
            name: {
                "description": each.get("description", "follows the model of that name"),
                "priors": each.get("priors", {}),
                "level": next(iter(each.get("estimates", {})), "extra_cost"),
            }
            for name, each in models.items()
        },
        "meanings": {k: v for each in models.values() for k, v in each.get("meanings", {}).items()},
        "chains": 2 if method.get("sampler") == "nuts" else 1,
        "inference": f"It was fitted by version {record['version']}, whose manual has the method.",
    }
    doubts = method.get("doubts", fit["warnings"])
    own = (
        {"best_model": "soft-optimal", "conditions": []}
        | fit
        | {"method": method, "warnings": doubts}
    )
    own["notes"] = [each for each in fit["warnings"] if each not in doubts]
    return {key: each for key, each in record.items() if key != "active_fit"} | {"fit": own}


FORMAT = Format("result", (_from_version_1, _from_version_2, _from_version_3), sealed_from=2)
RECORD, TRIALS, CHECKPOINTS = "result.json", "trials.csv", "checkpoints.csv"
FAR_FROM_OPTIMUM = 0.01  # regret, as a share of the task's stake


def result_files(
    task: AnyTask | Mapping[str, AnyTask],
    trials: pd.DataFrame,
    content: Mapping[str, Any],
    others: Files | None = None,
) -> Files:
    """`content` has at least a `name` and a `score`. The record lists every file's checksum."""
    files = {TRIALS: csv_bytes(trials), **(others or {})}
    named = {} if isinstance(task, AnyTask) else task
    first = task if isinstance(task, AnyTask) else next(iter(task.values()))
    record = {
        "version": __version__,
        "task": first.to_dict(),
        "assumed": first.assumed,
        "conditions": [
            {"name": name, "task": each.to_dict(), "assumed": each.assumed}
            for name, each in named.items()
        ],
        **content,
        "sha256": {name: hashlib.sha256(data).hexdigest() for name, data in files.items()},
    }
    return files | {RECORD: FORMAT.encode(record)}


@dataclass(frozen=True)
class Result:
    folder: Path
    task: Any
    record: dict[str, Any]
    condition: str | None = None  # of a fit, if this stands for that condition alone

    @classmethod
    def open(cls, folder: Path) -> "Result":
        """Only a whole, unchanged result opens."""
        path = folder / RECORD
        if not path.is_file():
            raise DamagedError(f"{path} is missing")
        record = FORMAT.decode(path.read_bytes(), path)
        try:
            for name, checksum in record["sha256"].items():
                if not (folder / name).is_file():
                    raise DamagedError(f"{folder / name} is missing")
                if hashlib.sha256((folder / name).read_bytes()).hexdigest() != checksum:
                    raise DamagedError(f"{folder / name} is damaged or was edited")
            result = cls(folder, task_from(record["task"]), record)
        except DamagedError:
            raise
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise DamagedError(f"{path} is damaged: {error} is missing or misshapen") from error
        return result

    @property
    def headline(self) -> Record:
        """The score of greedy actions if there is one, and otherwise the only score."""
        return self.record.get("greedy_score", self.record["score"])

    @property
    def is_far_from_optimum(self) -> bool:
        return self.headline["regret"] > FAR_FROM_OPTIMUM * self.task.stake

    @property
    def has_agent(self) -> bool:
        return "agent.json" in self.record["sha256"]

    @property
    def is_of_people(self) -> bool:
        return "fit" in self.record

    @property
    def is_all_imposed(self) -> bool:
        """Whether it is a fit of trials that the experimenter ended."""
        return "fit" in self.record and bool(as_trials(self.trial_table(), self.task).imposed.all())

    def trial_table(self, name: str = TRIALS) -> pd.DataFrame:
        table = self.table(name, str).astype({"samples": int})
        if self.condition is None or "condition" not in table:
            return table
        return table[table["condition"] == self.condition]

    def by_condition(self) -> list[tuple[str, "Result"]]:
        fit = self.record.get("fit", {})
        scores = fit.get("conditions", ())
        if len(scores) < 2 and not self.record["conditions"]:
            return [(self.record["name"], self)]
        named, parts = {each["name"]: each for each in self.record["conditions"]}, []
        for score in scores:
            own = named.get(score["condition"], self.record)
            record = self.record | {"score": score, "assumed": own["assumed"]}
            parts.append(
                (
                    score["condition"],
                    Result(self.folder, task_from(own["task"]), record, score["condition"]),
                )
            )
        return parts

    def table(self, name: str, dtype: Any = None) -> pd.DataFrame:
        """One of its CSV files, with the names of subjects, conditions and models as they were."""
        text = dict.fromkeys(("subject", "participant", "condition", "model", "level"), str)
        table = pd.read_csv(
            self.folder / name,
            dtype=dtype or text,
            keep_default_na=False,
            na_values=[] if dtype else [""],
        )
        words = [key for key in table if key in text or pd.api.types.is_string_dtype(table[key])]
        return table.assign(**{key: unescaped(table[key]) for key in words})

    @property
    def tasks(self) -> Any:
        """The task, or the named ones."""

        def as_given(own: Record) -> Any:
            given = {key: each for key, each in own["task"].items() if key not in own["assumed"]}
            task = task_from(own["task"])
            return short if (short := type(task).from_dict(given)) == task else task

        named = {each["name"]: as_given(each) for each in self.record["conditions"]}
        return named or as_given(self.record)
