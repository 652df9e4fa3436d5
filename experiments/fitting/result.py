"""What `fit` returns, and what can be asked of it."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from hetevidence_gym.checks import InputError, flag, known_keys, one_of, path_value, seed_value
from hetevidence_gym.describing import notebook_html
from hetevidence_gym.evidence import Floats
from hetevidence_gym.experiments.evaluation.results import RECORD, TRIALS, Result, result_files
from hetevidence_gym.experiments.evaluation.scoring import Score
from hetevidence_gym.experiments.fitting import (
    arguments,
    correlations,
    individuals,
    storage,
    tables,
)
from hetevidence_gym.experiments.fitting.bound.shape import StoredShape, bound_table
from hetevidence_gym.experiments.fitting.comparison import failed_models, rivals
from hetevidence_gym.experiments.fitting.contrasts import contrast_draws
from hetevidence_gym.experiments.fitting.draws import as_inference_data
from hetevidence_gym.experiments.fitting.estimates import interval
from hetevidence_gym.experiments.fitting.fitted import Fitted
from hetevidence_gym.experiments.fitting.model_fit import ModelFit
from hetevidence_gym.experiments.fitting.new_trials import as_fitted_trials
from hetevidence_gym.experiments.observers import Model, Observer
from hetevidence_gym.experiments.reading.layouts import Source
from hetevidence_gym.experiments.trials.dataset import Dataset, as_dataset
from hetevidence_gym.experiments.trials.spreadsheet import csv_bytes
from hetevidence_gym.files import Files, write_folder
from hetevidence_gym.task import Task

_DRAWS = "draws.parquet"
_NOT_IN_THE_SUMMARY = ("trials", "participants", "_groups", "_shape", "_stored")
_EARLIER = (
    "this fit was saved by an earlier release, which kept its tables but no posterior. It cannot "
    "give bound, draws, contrast, correlation, reliability, log_likelihood, steps, observer or "
    "simulate. For those, fit it again: fit(old.trials, old.task, effects=...)"
)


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
    # The fits of all models and, if careless subjects were set aside, the best one's with them.
    _groups: Sequence[Fitted] = field(default=(), repr=False, compare=False)
    participants: pd.DataFrame | None = field(default=None, repr=False, compare=False)
    _shape: Any = field(default=None, repr=False, compare=False)
    _answers: dict[str, list[dict[str, Any]]] = field(default_factory=dict, repr=False)
    _stored: Result | None = field(default=None, repr=False, compare=False)

    @classmethod
    def load(
        cls, folder: str | Path, models: Sequence[Model] = (), *, trusted: bool = False
    ) -> "Fit":
        """Open what `save`, or `fit --out`, wrote.

        Args:
            models: Any of your own that were fitted. Code is not stored, so only the tables of
                those that are left out can be read.
            trusted: Allow formulas that call more than the usual functions, and so run as Python.
        """
        stored = Result.open(path_value("folder", folder))
        if "active_fit" in stored.record:
            raise InputError(f"{folder} holds a fit of an active task; open it with ActiveFit.load")
        if "fit" not in stored.record:
            raise InputError(f"{folder} holds a result, but not a fit")
        record, files = stored.record["fit"], stored.record["sha256"]
        groups: list[Fitted] = []
        if storage.ARRAYS in files:
            trials = pd.read_parquet(stored.folder / storage.TRIALS)
            own = arguments.checked_models(models) if len(models) else []
            groups = storage.restored(stored, trials, own, flag("trusted", trusted))
        else:
            trials = stored.trial_table()
            warnings.warn(_EARLIER, stacklevel=2)
        return cls(
            **stored.record["score"],
            best_model=record["best_model"],
            warnings=record["warnings"],
            task=stored.tasks,
            trials=trials,
            method=record.get("method", {}),
            participants=stored.table("participants.csv") if "participants.csv" in files else None,
            **{f"_{key}": record.get(key, []) for key in ("subjects", "flaws", "conditions")},
            _models=record["models"],
            _groups=groups,
            _shape=StoredShape(record["bound"]) if "bound" in record else None,
            _answers=record.get("answers", {}),
            _stored=stored,
        )

    def _fit(self, model: str | None) -> ModelFit:
        """Of the best model, or of a named one."""
        name = one_of("model", model or self.best_model, rivals(self._models))
        if not self._groups:
            raise InputError(_EARLIER)
        if name not in self._groups[0].fits:
            raise InputError(f"{name} is your own model; give it to Fit.load, as models=[...]")
        return self._groups[0].fits[name]

    def _shares(self, model: str | None, data: Dataset) -> list[tuple[Fitted, Any]]:
        """Each fit of the model, with the rows of the subjects that no earlier one has."""
        name, left, shares = self._fit(model).problem.model.name, np.ones(len(data), bool), []
        for fitted in (each for each in self._groups if name in each.fits):
            own = left & data.labels["subject"].isin(fitted.prepared.data.subjects[1]).to_numpy()
            left &= ~own
            if own.any():
                shares.append((fitted, np.flatnonzero(own)))
        if left.any():
            warnings.warn(
                f"subjects who were set aside have only the {self.best_model} model, so "
                f"{left.sum():,} trials get nothing from {name}",
                stacklevel=3,
            )
        return shares

    def _answer(self, kind: str, fit: ModelFit, draws: Floats, **facts: Any) -> pd.Series:
        """It is remembered, for `save` and the report."""
        if not facts.pop("passed", fit.posterior.passed):
            warnings.warn("this comes from a fit that failed its own checks", stacklevel=3)
        row = {"model": fit.problem.model.name, "p_above_0": float(np.mean(draws > 0))}
        row, columns = row | interval(draws) | facts, tables.ANSWERS[kind]
        question, answer = columns[:3], columns[3:]
        others = (r for r in self._answers.get(kind, []) if any(r[k] != row[k] for k in question))
        self._answers[kind] = [*others, {key: row[key] for key in columns}]
        return pd.Series({key: row[key] for key in answer}, name=row[question[-1]])

    def contrast(self, parameter: str, terms: str, model: str | None = None) -> pd.Series:
        """A sum of a parameter's `effects`, such as "condition[T.dear] - condition[T.mid]".

        It has an `estimate`, a 95% interval from `low` to `high`, and `p_above_0`.
        """
        fit = self._fit(model)
        name = fit.problem.named(parameter).parameter.name
        draws = contrast_draws(self._groups[0].draws[fit.problem.model.name][name], terms)
        return self._answer("contrasts", fit, draws, parameter=name, contrast=terms)

    def correlation(self, parameter: str, trait: str, model: str | None = None) -> pd.Series:
        """Between subjects' true values of a parameter and a column with one number a subject."""
        fit, rng = self._fit(model), np.random.default_rng([self.method["seed"], 8])
        name = fit.problem.named(parameter).parameter.name
        values = correlations.trait_values(fit.problem.prepared.data, str(trait))
        with threadpool_limits(1):
            draws = correlations.correlation_draws(fit, name, values, rng)
        known = int(np.isfinite(values).sum())
        return self._answer("correlations", fit, draws, parameter=name, trait=trait, subjects=known)

    def reliability(
        self, parameter: str, across: str = "session", model: str | None = None
    ) -> pd.Series:
        """The correlation between a subject's true values in two sessions. It fits the model again.

        `across` is a column, or "halves" for the earlier and the later half of each one's trials.
        `signal_share` is about how much of the spread in subjects' estimates would be real.
        """
        fit = self._fit(model)
        name = fit.problem.named(parameter).parameter.name
        with threadpool_limits(1):
            draws, facts = correlations.reliability_of(fit, name, str(across), self.method["seed"])
        return self._answer("reliabilities", fit, draws, parameter=name, across=across, **facts)

    @property
    def contrasts(self) -> pd.DataFrame:
        """A row for each that has been asked for. These are saved, and appear in the report."""
        return tables.answer_table(self._answers, "contrasts")

    @property
    def correlations(self) -> pd.DataFrame:
        """Likewise. Those of the bound with the columns of `participants` are there unasked."""
        return tables.answer_table(self._answers, "correlations")

    @property
    def reliabilities(self) -> pd.DataFrame:
        """A row for each that has been asked for."""
        return tables.answer_table(self._answers, "reliabilities")

    @property
    def with_careless(self) -> pd.DataFrame:
        """If subjects were set aside: the main results without them, and with them."""
        return tables.answer_table(self._answers, "with_careless")

    def log_likelihood(self, table: Source | None = None, model: str | None = None) -> pd.Series:
        """Of each fitted trial, or of new trials by the same subjects, under each one's `observer`.

        `table` is a trial table like `trials`, or a file, which is read as the fit's was.
        """
        self._fit(model)
        trials = self.trials
        if table is not None:
            trials = as_fitted_trials(table, self.trials, self.task, self.method)
        data = as_dataset(trials, self.task)
        found = np.full(len(data), np.nan)
        for fitted, rows in self._shares(model, data):
            fit = fitted.fits[model or self.best_model]
            found[rows] = individuals.log_likelihood_by_trial(fit, data.select(rows))
        return pd.Series(found, trials.index, name="log_likelihood")

    def steps(self, model: str | None = None) -> pd.DataFrame:
        """A row a decision, for use as regressors. docs/after-a-fit.md describes the columns."""
        data, parts = as_dataset(self.trials, self.task), []
        for fitted, rows in self._shares(model, data):
            part = individuals.steps(fitted.fits[model or self.best_model], data.select(rows))
            parts.append(part.assign(row=rows[part["row"]]))
        table = pd.concat(parts).sort_values(["row", "step"], ignore_index=True)
        names = ("subject", "session", "run", "block", "condition", "trial")
        labels = self.trials[[name for name in names if name in self.trials]]
        return labels.iloc[table.pop("row")].reset_index(drop=True).join(table)

    def observer(
        self, subject: str, condition: str | None = None, model: str | None = None
    ) -> Observer:
        """The `Observer` that this subject was fitted as, at the centre of its posterior."""
        name, subject = self._fit(model).problem.model.name, str(subject)
        known_keys("subject", [subject], [each["subject"] for each in self._subjects])
        for fitted in self._groups:
            if subject in fitted.prepared.data.subjects[1] and name in fitted.fits:
                return individuals.observer(fitted.fits[name], subject, condition)
        raise InputError(f"{subject} was set aside, and has only the {self.best_model} model")

    @property
    def bound(self) -> pd.DataFrame:
        """Does the bound move? The rows are `early_rise` and `late_fall`, with 99% intervals.

        They come from one wide model, with no shape assumed and every flaw allowed, as those of
        `verdict` do. That model is fitted when this is first asked for.
        """
        if self._shape is None:
            raise InputError(_EARLIER)
        return bound_table(self._shape.record)

    @property
    def diagnostics(self) -> pd.DataFrame:
        """A row a check on each model's fit, and the wide one's. It passes up to `limit`."""
        bound = self._shape.record if self._shape else {}
        return tables.diagnostic_table({"models": self._models, "bound": bound})

    def draws(self) -> pd.DataFrame:
        """A row a draw, model, parameter and `term`: "mean", a formula's term, or "sd(term)"."""
        if not self._groups:
            raise InputError(_EARLIER)
        if self._stored is not None and len(self._groups[0].fits) < len(rivals(self._models)):
            return pd.read_parquet(self._stored.folder / _DRAWS)
        return self._groups[0].draw_table()

    def to_arviz(self, model: str | None = None) -> Any:
        """The draws of the best model, or of a named one. It needs the extra `nuts`."""
        fit = self._fit(model)
        return as_inference_data(
            self._groups[0].draws[fit.problem.model.name], fit.posterior.chains
        )

    @property
    def models(self) -> pd.DataFrame:
        """A row a model: its scores and, in a population, how common it is."""
        return tables.model_table(self._models)

    @property
    def estimates(self) -> pd.DataFrame:
        """A row a parameter of each model: its overall mean, with a 95% interval."""
        return tables.estimate_table(self._models)

    @property
    def effects(self) -> pd.DataFrame:
        """A row a term of each formula, in each model. `scale` is "log" for a log ratio."""
        return tables.effect_table(self._models)

    @property
    def variation(self) -> pd.DataFrame:
        """The SD across subjects of each parameter and effect that may differ between them."""
        return tables.listed_table(self._models, "variation", tables.VARIATION)

    @property
    def flaws(self) -> pd.DataFrame:
        """A row a flaw of the best model. Its `call` sets its size against `negligible`."""
        return pd.DataFrame(self._flaws, columns=tables.FLAW_COLUMNS)

    @property
    def subjects(self) -> pd.DataFrame:
        """A row a subject. `flag` is empty, or says why the subject looks careless.

        `best_model` is empty for one who was set aside or, in a pooled fit, has too few trials.
        """
        return tables.subject_table(self._subjects)

    @property
    def subject_estimates(self) -> pd.DataFrame:
        """A row a subject, model and parameter.

        They are pulled towards the mean, and have errors. For a test of groups or traits, use
        `effects` or `correlation`, and not these in a second step.
        """
        return tables.by_subject(self._subjects, tables.estimate_table)

    @property
    def conditions(self) -> pd.DataFrame:
        """A row a condition, scored against its own optimum."""
        return tables.without_empty_rates(pd.DataFrame(self._conditions))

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
        if self._stored is None:
            return self._groups[0].regret_sources.copy()
        if "regret_sources.csv" not in self._stored.record["sha256"]:
            raise InputError("this fit was saved before regret was split among its sources")
        return self._stored.table("regret_sources.csv")

    def simulate(self, seed: int = 0, model: str | None = None) -> pd.DataFrame:
        """A trial table with the same design, played by the best model or a named one."""
        rng, data, parts = (
            np.random.default_rng(seed_value(seed)),
            as_dataset(self.trials, self.task),
            [],
        )
        for fitted, rows in self._shares(model, data):
            played = fitted.simulate(model or self.best_model, rng)
            parts.append(
                played[played["subject"].isin(data.labels["subject"][rows])].set_axis(rows)
            )
        table = pd.concat(parts).sort_index()
        return table[[column for column in table if column in (*self.trials, "stopped")]]

    def _repr_html_(self) -> str:
        if self.method.get("data_in_doubt") or failed_models(self._models):
            return notebook_html("No model is named best", self._facts(), self.warnings)
        page = notebook_html(f"The best model is {self.best_model}", self._facts(), self.warnings)
        own = (table[table["model"] == self.best_model] for table in (self.estimates, self.effects))
        shown = (each for each in (self.models.dropna(axis=1, how="all"), *own) if len(each))
        return page + "".join(each.round(3).to_html(index=False, na_rep="") for each in shown)

    def summary(self) -> dict[str, Any]:
        """Everything but the trial table, ready for JSON."""
        names = (each.name for each in fields(self) if each.name not in _NOT_IN_THE_SUMMARY)
        plain = {name.lstrip("_"): getattr(self, name) for name in names}
        if self._shape is not None:
            plain["bound"] = self._shape.record
        if isinstance(self.task, Task):
            return plain | {"task": self.task.to_dict()}
        return plain | {"task": {name: task.to_dict() for name, task in self.task.items()}}

    def save(self, folder: str | Path) -> None:
        """Write a new result folder, which `report` and `Fit.load` can open."""
        if not self._groups:
            raise InputError("this fit was saved by an earlier release; copy its folder instead")
        summary = self.summary()
        score = {f.name: summary.pop(f.name) for f in fields(Score)}
        content = {"name": "subjects", "score": score, "fit": summary}
        answers = {kind: tables.answer_table(self._answers, kind) for kind in tables.ANSWERS}
        others = self._files() | _csv_files(answers)
        write_folder(
            path_value("folder", folder), result_files(self.task, self.trials, content, others)
        )

    def _files(self) -> Files:
        if (stored := self._stored) is not None:
            names = stored.record["sha256"].keys() - {RECORD, TRIALS}
            return {name: (stored.folder / name).read_bytes() for name in sorted(names)}
        own = {
            "models": self.models,
            "estimates": self.estimates,
            "subjects": self.subjects,
            "subject_models": tables.by_subject(self._subjects, tables.model_table),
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
            **self._groups[0].predictions,
        }
        draws = {_DRAWS: self.draws().astype({"value": "float32"}).to_parquet()}
        return _csv_files(own) | draws | storage.posterior_files(self._groups, self.trials)


def _csv_files(by_name: dict[str, pd.DataFrame]) -> Files:
    return {f"{name}.csv": csv_bytes(table) for name, table in by_name.items() if len(table)}
