"""What `fit` returns, and the tables that it and its stored record give."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hetevidence_gym.checks import one_of, path_value, seed_value
from hetevidence_gym.describing import notebook_html
from hetevidence_gym.experiments.evaluation.results import result_files
from hetevidence_gym.experiments.evaluation.scoring import TIMED, Score
from hetevidence_gym.experiments.fitting.bound.shape import bound_table
from hetevidence_gym.experiments.fitting.comparison import failed_models, rivals
from hetevidence_gym.experiments.fitting.draws import as_inference_data
from hetevidence_gym.experiments.trials.spreadsheet import csv_bytes
from hetevidence_gym.files import write_folder
from hetevidence_gym.task import Task

_SCORES = ("log_likelihood", "bic", "held_out_log_likelihood")
_WHERE_KNOWN = ("log_evidence", "log_evidence_se", "frequency", "protected_exceedance")
_EFFECTS = [
    "model",
    "parameter",
    "term",
    "estimate",
    "low",
    "high",
    "scale",
    "p_above_0",
    "prior_share",
]
_ESTIMATES = ["model", "parameter", "estimate", "low", "high", "identified", "prior_share"]
_VARIATION = ["model", "parameter", "term", "sd", "low", "high", "prior_share"]
_FLAWS = ["flaw", "supported", "bic_gain", *_ESTIMATES[1:5], "negligible", "call", "borderline"]


def model_table(models: Mapping[str, Any]) -> pd.DataFrame:
    best = min(each["bic"] for each in rivals(models).values())
    rows = [
        {"model": name, "parameters": each.get("parameters", len(each["estimates"]))}
        | {key: each[key] for key in _SCORES}
        | {"bic_above_best": None if each["bic"] is None else each["bic"] - best}
        | {key: each[key] for key in _WHERE_KNOWN if key in each}
        for name, each in models.items()
    ]
    return pd.DataFrame(rows).astype(dict.fromkeys((*_SCORES, "bic_above_best"), float))


def estimate_table(models: Mapping[str, Any]) -> pd.DataFrame:
    rows = [
        {"model": name, "parameter": parameter} | estimate
        for name, each in models.items()
        for parameter, estimate in each["estimates"].items()
    ]
    return pd.DataFrame(rows, columns=_ESTIMATES)


def listed_table(models: Mapping[str, Any], key: str, columns: list[str]) -> pd.DataFrame:
    rows = [{"model": name} | row for name, each in models.items() for row in each.get(key, ())]
    return pd.DataFrame(rows, columns=columns)


def effect_table(models: Mapping[str, Any]) -> pd.DataFrame:
    return listed_table(models, "effects", _EFFECTS)


def diagnostic_table(fit: Mapping[str, Any]) -> pd.DataFrame:
    """From a stored fit. One that is older than these checks has no rows."""
    records = [*fit["models"].values(), fit.get("bound", {})]
    rows = [row for each in records for row in each.get("diagnostics", ())]
    return pd.DataFrame(rows, columns=["model", "check", "value", "limit", "passed"])


def _without_empty_rates(table: pd.DataFrame) -> pd.DataFrame:
    return table.drop(
        columns=[name for name in TIMED if name in table and table[name].isna().all()]
    )


def subject_table(subjects: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    table = pd.DataFrame(subjects).drop(columns="models")
    return _without_empty_rates(table).astype({"accuracy": float, "regret_se": float})


def by_subject(
    subjects: Sequence[Mapping[str, Any]], table_of: Callable[[Any], pd.DataFrame]
) -> pd.DataFrame:
    tables = {each["subject"]: table_of(each["models"]) for each in subjects if each["models"]}
    if not tables:
        return pd.DataFrame(columns=["subject", *_ESTIMATES])
    return pd.concat(tables, names=["subject", None]).reset_index(level=0).reset_index(drop=True)


@dataclass(frozen=True)
class Fit(Score):
    """The score of all the trials, and the models' fits.

    Attributes:
        best_model: The one with the highest log evidence.
        warnings: Failed checks and doubts about the data first, then what the data cannot show and
            what was assumed.
        task: The Task, or the dict of them, that was given.
        trials: The trial table as it was read.
        method: How the fit was made.
        participants: Of an experiment in the browser: who finished, and the bonus owed to each.
    """

    best_model: str
    warnings: list[str]
    task: Any
    trials: pd.DataFrame = field(repr=False, compare=False)
    _models: dict[str, Any] = field(repr=False)
    _subjects: list[dict[str, Any]] = field(repr=False)
    _flaws: list[dict[str, Any]] = field(default_factory=list, repr=False)
    _conditions: list[dict[str, Any]] = field(default_factory=list, repr=False)
    method: dict[str, Any] = field(default_factory=dict, repr=False)
    _tables: Any = field(default=None, repr=False, compare=False)
    participants: pd.DataFrame | None = field(default=None, repr=False, compare=False)
    _shape: Any = field(default=None, repr=False, compare=False)

    @property
    def bound(self) -> pd.DataFrame:
        """Does the bound move? The rows are `early_rise` and `late_fall`, with 99% intervals.

        They come from one wide model, with no shape assumed and every flaw allowed, as those of
        `verdict` do. That model is fitted when this is first asked for.
        """
        return bound_table(self._shape.record)

    @property
    def diagnostics(self) -> pd.DataFrame:
        """A row a check on each model's fit, and the wide one's. It passes up to `limit`."""
        return diagnostic_table({"models": self._models, "bound": self._shape.record})

    def draws(self) -> pd.DataFrame:
        """A row a draw, model, parameter and `term`: "mean", a formula's term, or "sd(term)"."""
        return self._tables.draw_table()

    def to_arviz(self, model: str | None = None) -> Any:
        """The draws of the best model, or of a named one. It needs the extra `nuts`."""
        name = one_of("model", model or self.best_model, rivals(self._models))
        return as_inference_data(self._tables.draws[name], self._tables.fits[name].posterior.chains)

    @property
    def models(self) -> pd.DataFrame:
        """A row a model: its scores and, in a population, how common it is."""
        return model_table(self._models)

    @property
    def estimates(self) -> pd.DataFrame:
        """A row a parameter of each model: its overall mean, with a 95% interval."""
        return estimate_table(self._models)

    @property
    def effects(self) -> pd.DataFrame:
        """A row a term of each formula, in each model. `scale` is "log" for a log ratio."""
        return effect_table(self._models)

    @property
    def variation(self) -> pd.DataFrame:
        """The SD across subjects of each parameter and effect that may differ between them."""
        return listed_table(self._models, "variation", _VARIATION)

    @property
    def flaws(self) -> pd.DataFrame:
        """A row a flaw of the best model. Its `call` sets its size against `negligible`."""
        return pd.DataFrame(self._flaws, columns=_FLAWS)

    @property
    def subjects(self) -> pd.DataFrame:
        """A row a subject. In a pooled fit, `best_model` is empty for one with too few trials."""
        return subject_table(self._subjects)

    @property
    def subject_estimates(self) -> pd.DataFrame:
        """A row a subject, model and parameter."""
        return by_subject(self._subjects, estimate_table)

    @property
    def conditions(self) -> pd.DataFrame:
        """A row a condition, scored against its own optimum."""
        return _without_empty_rates(pd.DataFrame(self._conditions))

    @property
    def yardstick(self) -> pd.DataFrame:
        """A row a small GRU: its held-out `gain` `over` the best model, with a 95% interval."""
        rows = [
            {"model": name} | each["gain"] for name, each in self._models.items() if "gain" in each
        ]
        return pd.DataFrame(rows, columns=["model", "over", "gain", "low", "high"])

    @property
    def regret_sources(self) -> pd.DataFrame:
        """A row a subject: the best model's regret, split among its bound and its flaws."""
        return self._tables.regret_sources.copy()

    def simulate(self, seed: int = 0, model: str | None = None) -> pd.DataFrame:
        """A trial table with the same design, played by the best model or a named one."""
        name = one_of("model", model or self.best_model, rivals(self._models))
        table = self._tables.simulate(name, np.random.default_rng(seed_value(seed)))
        return table[[column for column in table if column in (*self.trials, "stopped")]]

    def _repr_html_(self) -> str:
        if self.method.get("data_in_doubt") or failed_models(self._models):
            return notebook_html("No model is named best", self._facts(), self.warnings)
        page = notebook_html(f"The best model is {self.best_model}", self._facts(), self.warnings)
        own = (table[table["model"] == self.best_model] for table in (self.estimates, self.effects))
        tables = (each for each in (self.models.dropna(axis=1, how="all"), *own) if len(each))
        return page + "".join(each.round(3).to_html(index=False, na_rep="") for each in tables)

    def summary(self) -> dict[str, Any]:
        """Everything but the trial table, ready for JSON."""
        names = (
            each.name
            for each in fields(self)
            if each.name not in ("trials", "_tables", "participants", "_shape")
        )
        plain = {name.lstrip("_"): getattr(self, name) for name in names}
        plain["bound"] = self._shape.record
        if isinstance(self.task, Task):
            return plain | {"task": self.task.to_dict()}
        return plain | {"task": {name: task.to_dict() for name, task in self.task.items()}}

    def save(self, folder: str | Path) -> None:
        """Write a new result folder, which `report` can open."""
        tables = {
            "models": self.models,
            "estimates": self.estimates,
            "subjects": self.subjects,
            "subject_models": by_subject(self._subjects, model_table),
            "subject_estimates": self.subject_estimates,
            "effects": self.effects,
            "variation": self.variation,
            "flaws": self.flaws,
            "bound": self.bound.reset_index(),
            "diagnostics": self.diagnostics,
            "participants": pd.DataFrame(self.participants),
            "yardstick": self.yardstick,
            "conditions": self.conditions,
            "regret_sources": self.regret_sources,
            **self._tables.predictions,
        }
        summary = self.summary()
        score = {f.name: summary.pop(f.name) for f in fields(Score)}
        content = {"name": "subjects", "score": score, "fit": summary}
        others = {f"{name}.csv": csv_bytes(table) for name, table in tables.items() if len(table)}
        others["draws.parquet"] = self.draws().astype({"value": "float32"}).to_parquet()
        write_folder(
            path_value("folder", folder), result_files(self.task, self.trials, content, others)
        )
