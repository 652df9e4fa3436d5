"""What `fit` returns for an active task."""

import json
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import pandas as pd

from hetevidence_gym.active.task import ActiveTask
from hetevidence_gym.checks import InputError, known_keys, path_value
from hetevidence_gym.describing import notebook_html
from hetevidence_gym.experiments.evaluation.results import Result, result_files
from hetevidence_gym.experiments.evaluation.scoring import Score
from hetevidence_gym.experiments.fitting.contrasts import contrast_of
from hetevidence_gym.experiments.fitting.estimates import interval
from hetevidence_gym.experiments.trials.spreadsheet import csv_bytes
from hetevidence_gym.files import write_folder

RECORD_KEY = "active_fit"
_DRAWS, _TYPED_TRIALS = "draws.parquet", "trials.parquet"
TABLES = (
    "models",
    "estimates",
    "effects",
    "variation",
    "subjects",
    "subject_estimates",
    "conditions",
    "regret_sources",
    "predictions",
    "diagnostics",
)


@dataclass(frozen=True, eq=False, repr=False)
class ActiveFit(Score):
    """Subjects of an active task against its optimum, and the soft-optimal model fitted to them.

    The tables that `Fit` also has mean the same here. Intervals are 95%.

    Attributes:
        regret_sources: Regret a trial in each condition, by cause. Its intervals are over
            subjects, if there are several.
        subjects: Each one's scores, with its regret by cause.
        predictions: How often each kind of action was taken, and how often the model would.
        warnings: Doubts first, and then what was assumed.
    """

    task: ActiveTask | dict[str, ActiveTask]
    trials: pd.DataFrame
    warnings: list[str]
    method: dict[str, Any]
    models: pd.DataFrame
    estimates: pd.DataFrame
    effects: pd.DataFrame
    variation: pd.DataFrame
    subjects: pd.DataFrame
    subject_estimates: pd.DataFrame
    conditions: pd.DataFrame
    regret_sources: pd.DataFrame
    predictions: pd.DataFrame
    diagnostics: pd.DataFrame
    _draws: pd.DataFrame = field(kw_only=True)

    def _repr_html_(self) -> str:
        page = notebook_html("Against the optimum", self._facts(), self.warnings)
        return page + self.estimates.to_html(index=False)

    def draws(self) -> pd.DataFrame:
        """model, draw, parameter, term, value."""
        return self._draws.copy()

    def contrast(self, parameter: str, expression: str) -> pd.Series:
        """A sum of a parameter's terms, such as "condition[T.b] - condition[T.c]"."""
        known_keys("fitted parameter", [parameter], list(self._draws["parameter"].unique()))
        own = self._draws[self._draws["parameter"] == parameter].groupby("term", sort=False)[
            "value"
        ]
        effects = self.effects["term"][self.effects["parameter"] == parameter]
        terms = {term: own.get_group(term).to_numpy(float) for term in effects}
        values = contrast_of(parameter, terms, self.method["references"], expression)
        return pd.Series(interval(values) | {"p_above_0": float((values > 0).mean())})

    def summary(self) -> dict[str, Any]:
        """Everything but the trials and the draws."""
        tables = {name: getattr(self, name) for name in TABLES}
        return self._score() | {"warnings": self.warnings, "method": self.method} | tables

    def _score(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(Score)}

    def save(self, folder: str | Path) -> None:
        """Write a new result folder, which `report` and `ActiveFit.load` can open."""
        files = {f"{name}.csv": csv_bytes(getattr(self, name)) for name in TABLES}
        files |= {_DRAWS: self._draws.to_parquet(), _TYPED_TRIALS: self.trials.to_parquet()}
        scores = json.loads(self.conditions.to_json(orient="records", double_precision=15))
        scores = [dict.fromkeys(self._score()) | each for each in scores]
        own = {"warnings": self.warnings, "method": self.method, "conditions": scores}
        content = {"name": "subjects", "score": self._score(), RECORD_KEY: own}
        write_folder(
            path_value("folder", folder), result_files(self.task, self.trials, content, files)
        )

    @classmethod
    def load(cls, folder: str | Path) -> "ActiveFit":
        """Open what `save`, or `fit --out`, wrote."""
        stored = Result.open(path_value("folder", folder))
        if RECORD_KEY not in stored.record:
            raise InputError(f"{folder} holds a result, but not a fit of an active task")
        named = {each["name"]: each["task"] for each in stored.record["conditions"]}
        tasks = {name: ActiveTask.from_dict(task) for name, task in named.items()}
        return cls(
            **stored.record["score"],
            task=tasks or ActiveTask.from_dict(stored.record["task"]),
            trials=pd.read_parquet(stored.folder / _TYPED_TRIALS),
            warnings=stored.record[RECORD_KEY]["warnings"],
            method=stored.record[RECORD_KEY]["method"],
            **{name: stored.table(f"{name}.csv") for name in TABLES},
            _draws=pd.read_parquet(stored.folder / _DRAWS),
        )
