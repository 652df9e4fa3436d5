"""What `fit` returns, and what can be asked of it."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from hetevidence_gym.checks import (
    InputError,
    flag,
    known_keys,
    one_of,
    path_value,
    seed_value,
    warn,
)
from hetevidence_gym.describing import notebook_html
from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.core.dataset import Dataset, as_any_dataset
from hetevidence_gym.experiments.core.results import RECORD, TRIALS, Result, result_files
from hetevidence_gym.experiments.core.scoring import Score
from hetevidence_gym.experiments.core.spreadsheet import csv_bytes
from hetevidence_gym.experiments.observers import Model, Observer
from hetevidence_gym.experiments.people.fitting import predictive, sentences, storage
from hetevidence_gym.experiments.people.fitting.data import OF_THE_LEVEL
from hetevidence_gym.experiments.people.fitting.held_out import leave_one_out
from hetevidence_gym.experiments.people.fitting.options import checked_models
from hetevidence_gym.experiments.people.fitting.posterior import Fitted
from hetevidence_gym.experiments.people.fitting.questions import (
    contrast_of,
    correlation_draws,
    reliability_of,
    trait_values,
)
from hetevidence_gym.experiments.people.fitting.simulation import simulated_table
from hetevidence_gym.experiments.people.fitting.summary import MEAN, interval
from hetevidence_gym.experiments.people.fitting.tables import COLUMNS
from hetevidence_gym.experiments.people.loading import as_fitted_trials
from hetevidence_gym.experiments.people.reading.layouts import Source
from hetevidence_gym.files import write_folder

_DRAWS = "draws.parquet"
_NO_POSTERIOR = (
    "this fit was saved by an earlier release, which kept no posterior for that. Fit it again: "
    "fit(old.trials, old.task, effects=...)"
)


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Score):
    """The score of all the trials, the posterior's draws, and tables that sum those up.

    Each of `tables` is an attribute too, as in `result.effects`. docs/fitting.md lists them.

    Attributes:
        best_model: The only one or, of several, the simplest that ties with the best predictor.
        warnings: What needs action: failed checks first, and then doubts about the data.
        notes: What was assumed or left out.
        task: The task, or the dict of them, that was given.
        trials: The trial table as it was read.
        method: How the fit was made.
    """

    best_model: str
    warnings: list[str]
    notes: list[str]
    task: Any
    trials: pd.DataFrame
    method: dict[str, Any]
    tables: dict[str, pd.DataFrame]
    _fitted: Sequence[Fitted] = field(default=(), kw_only=True)
    _stored: Result | None = field(default=None, kw_only=True)

    def __getattr__(self, name: str) -> pd.DataFrame:
        tables = vars(self).get("tables", {})
        if name not in tables and name not in COLUMNS:
            raise AttributeError(f"'Fit' object has no attribute {name!r}")
        table = tables.get(name, pd.DataFrame())
        usual = COLUMNS.get(name, [])
        return table.reindex(columns=[*table, *(each for each in usual if each not in table)])

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *COLUMNS, *self.tables})

    @property
    def bound(self) -> pd.DataFrame:
        """Does the bound move? The rows are `early_rise` and `late_fall`, with 99% intervals."""
        return self.__getattr__("bound").set_index("change")

    @property
    def participants(self) -> pd.DataFrame | None:
        """Of an experiment in the browser: who finished, and the bonus owed to each."""
        return self.tables.get("participants")

    @property
    def regret_sources(self) -> pd.DataFrame:
        """The best model's regret for each subject, split among its bound and its flaws.

        Of an active task, it is the regret in each condition by the kind of mistake.
        """
        if "regret_sources" not in self.tables:
            fitted, seed = self._of(None)[0], self.method["seed"]
            data = fitted.problem.prepared.data
            players = fitted.players(predictive.repeats_for(data), np.random.default_rng([seed, 7]))
            self.tables["regret_sources"] = predictive.regret_sources(data, players, seed)
        return self.tables["regret_sources"].copy()

    @classmethod
    def load(
        cls, folder: str | Path, models: Sequence[Model] = (), *, trusted: bool = False
    ) -> Self:
        """Open what `save`, or `fit --out`, wrote.

        Args:
            models: Any of your own that were fitted. Code is not stored, so only the tables and
                draws of those that are left out can be read.
            trusted: Allow formulas that call more than the usual functions, and so run as Python.
        """
        stored = Result.open(path_value("folder", folder))
        if not stored.is_of_people:
            raise InputError(f"{folder} holds a result, but not a fit")
        own = checked_models(models) if len(models) else []
        return cls.of_result(stored, storage.restored(stored, own, flag("trusted", trusted)))

    @classmethod
    def of_result(cls, stored: Result, fitted: Sequence[Fitted] = ()) -> Self:
        record = stored.record["fit"]
        names = (
            each for each in stored.record["sha256"] if each.endswith(".csv") and each != TRIALS
        )
        tables = {name.removesuffix(".csv"): stored.table(name) for name in names}
        flags = tables["subjects"].reindex(columns=["flag"])["flag"]
        tables["subjects"]["flag"] = flags.astype("str").fillna("")
        return cls(
            **stored.record["score"],
            **{name: record[name] for name in ("best_model", "warnings", "notes", "method")},
            task=stored.tasks,
            trials=storage.trials_of(stored),
            tables=tables,
            _fitted=fitted,
            _stored=stored,
        )

    def _name(self, model: str | None) -> str:
        return one_of("model", model or self.best_model, self.method["models"])

    def _of(self, model: str | None) -> list[Fitted]:
        """Of the best model, or of a named one. There are two if 0.3.0 set subjects aside."""
        name = self._name(model)
        if found := [each for each in self._fitted if each.problem.name == name]:
            return found
        if self._stored is None or storage.ARRAYS not in self._stored.record["sha256"]:
            raise InputError(_NO_POSTERIOR)
        raise InputError(f"{name} is your own model; give it to Fit.load, as models=[...]")

    def _shares(self, model: str | None, data: Dataset) -> list[tuple[Fitted, Ints]]:
        """Each fit of the model, with the rows of the subjects that no earlier one has."""
        left, shares = np.ones(len(data), bool), []
        for fitted in self._of(model):
            own = (
                left
                & data.labels["subject"].isin(fitted.problem.prepared.data.subjects[1]).to_numpy()
            )
            left &= ~own
            shares += [(fitted, np.flatnonzero(own))] * bool(own.any())
        if left.any():
            warn(f"{left.sum():,} trials are of subjects that {model} was not fitted to")
        return shares

    def draws(self) -> pd.DataFrame:
        """A row a draw, model, parameter and `term`: "mean", a formula's term, or "sd(term)"."""
        if self._stored is None:
            tables = {each.problem.name: each.summary.table() for each in self._fitted}
            return (
                pd.concat(tables, names=["model", None]).reset_index(level=0).reset_index(drop=True)
            )
        if _DRAWS not in self._stored.record["sha256"]:
            raise InputError(_NO_POSTERIOR)
        return pd.read_parquet(self._stored.folder / _DRAWS).astype({"value": float})

    def _terms(self, model: str | None) -> dict[tuple[str, str], Floats]:
        draws = self.draws()
        groups = draws[draws["model"] == self._name(model)].groupby(
            ["parameter", "term"], sort=False
        )
        return {key: values.to_numpy() for key, values in groups["value"]}

    def to_arviz(self, model: str | None = None) -> Any:
        """The draws of the best model, or of a named one. It needs `pip install arviz`."""
        try:
            with warnings.catch_warnings(action="ignore", category=FutureWarning):
                import arviz  # it announces its next version
        except ImportError:
            raise InputError("to_arviz needs: pip install arviz") from None
        posterior = {
            name if term == MEAN else f"{name}: {term}": values.reshape(self.method["chains"], -1)
            for (name, term), values in self._terms(model).items()
        }
        if arviz.__version__.startswith("0."):
            return arviz.from_dict(posterior=posterior)
        return arviz.from_dict({"posterior": posterior})

    def _answer(self, kind: str, model: str | None, draws: Floats, **facts: Any) -> pd.Series:
        """It is remembered in the table `kind`, for `save` and the report."""
        checks, name = self.diagnostics, self._name(model)
        if not (facts.pop("passed", True) and checks["passed"][checks["model"] == name].all()):
            warn("this comes from a fit that failed its own checks")
        row = {"model": name, "p_above_0": float(np.mean(draws > 0))} | interval(draws) | facts
        question, answer = COLUMNS[kind][:3], COLUMNS[kind][3:]
        rows = pd.DataFrame([*getattr(self, kind).to_dict("records"), row])[COLUMNS[kind]]
        self.tables[kind] = rows.drop_duplicates(question, keep="last", ignore_index=True)
        return pd.Series({key: row[key] for key in answer}, name=row[question[-1]])

    def _parameter(self, name: str, model: str | None) -> str:
        """`bound_log10` is the level of a model that has no parameter of that name."""
        fitted = list(dict.fromkeys(parameter for parameter, _ in self._terms(model)))
        if name == OF_THE_LEVEL and name not in fitted:
            name = self.method["models"][self._name(model)].get("level") or name
        known_keys(f"fitted parameter of {self._name(model)}", [name], fitted)
        return name

    def contrast(self, parameter: str, terms: str, model: str | None = None) -> pd.Series:
        """A sum of a parameter's `effects`, such as "condition[T.dear] - condition[T.mid]".

        Returns its `estimate`, a 95% interval from `low` to `high`, and `p_above_0`.
        """
        name = self._parameter(parameter, model)
        own = {term: draws for (of, term), draws in self._terms(model).items() if of == name}
        effects = {term: draws for term, draws in own.items() if term != MEAN and "sd(" not in term}
        draws = contrast_of(name, effects, self.method["references"], terms)
        return self._answer("contrasts", model, draws, parameter=name, contrast=terms)

    def correlation(self, parameter: str, trait: str, model: str | None = None) -> pd.Series:
        """Between subjects' true values of a parameter and a column with one number a subject.

        Returns what `contrast` does, and how many `subjects` have the trait.
        """
        fitted, name = self._of(model)[0], self._parameter(parameter, model)
        values = trait_values(fitted.problem.prepared.data, str(trait))
        found = correlation_draws(fitted, name, values, self.method["seed"])
        facts = {"subjects": int(np.isfinite(values).sum()), "passed": found.passed}
        draws = np.tanh(found.numbers[0])
        return self._answer("correlations", model, draws, parameter=name, trait=trait, **facts)

    def reliability(
        self, parameter: str, across: str = "session", model: str | None = None
    ) -> pd.Series:
        """The correlation between a subject's true values in two sessions. It fits the model again.

        `across` is a column, or "halves" for the earlier and the later half of each one's trials.
        Returns an `estimate` with its interval, and `signal_share`, which is about how much of the
        spread in subjects' estimates would be real.
        """
        fitted, name = self._of(model)[0], self._parameter(parameter, model)
        draws, facts = reliability_of(fitted, name, str(across), self.method["seed"])
        return self._answer("reliabilities", model, draws, parameter=name, across=across, **facts)

    def log_likelihood(self, table: Source | None = None, model: str | None = None) -> pd.Series:
        """Returns that of each fitted trial, or of new trials by the same subjects.

        `table` is a trial table like `trials`, or a file, which is read as the fit's was.
        """
        self._of(model)
        trials = self.trials
        if table is not None:
            trials = as_fitted_trials(table, self.trials, self.task, self.method)
        data = as_any_dataset(trials, self.task)
        found = np.full(len(data), np.nan)
        for fitted, rows in self._shares(model, data):
            found[rows] = fitted.log_likelihood(data.select(rows))
        return pd.Series(found, trials.index, name="log_likelihood")

    def held_out(self, model: str | None = None) -> pd.Series:
        """Returns each trial's log likelihood under a fit to all the others.

        It is NaN for a subject who probably answered at random, and so hardly counts in the model.
        """
        data = as_any_dataset(self.trials, self.task)
        found = np.full(len(data), np.nan)
        for fitted, rows in self._shares(model, data):
            found[rows] = leave_one_out(fitted.log_likelihood_draws()).by_trial
        careless = self.subjects["subject"][self.subjects["flag"] != ""]
        found[data.labels["subject"].isin(careless)] = np.nan
        return pd.Series(found, self.trials.index, name="held_out")

    def steps(self, model: str | None = None) -> pd.DataFrame:
        """Returns a row a decision, for use as regressors. docs/after-a-fit.md has the columns."""
        data, parts = as_any_dataset(self.trials, self.task), []
        for fitted, rows in self._shares(model, data):
            part = fitted.steps(data.select(rows))
            parts.append(part.assign(row=rows[part["row"]]))
        table = pd.concat(parts).sort_values(["row", "step"], ignore_index=True)
        names = ("subject", "session", "run", "block", "condition", "trial")
        labels = self.trials[[name for name in names if name in self.trials]]
        return labels.iloc[table.pop("row")].reset_index(drop=True).join(table)

    def observer(
        self, subject: str, condition: str | None = None, model: str | None = None
    ) -> Observer:
        """Returns the `Observer` at the centre of this subject's posterior."""
        known_keys("subject", [subject := str(subject)], list(self.subjects["subject"]))
        for fitted in self._of(model):
            if subject in fitted.problem.prepared.data.subjects[1]:
                return fitted.observer(subject, condition)
        raise InputError(f"{model} was not fitted to {subject}")

    def simulate(self, seed: int = 0, model: str | None = None) -> pd.DataFrame:
        """Returns a trial table with the same design, played by the best model or a named one."""
        fitted, rng = self._of(model)[-1], np.random.default_rng(seed_value(seed))
        table = simulated_table(fitted.problem.prepared.data, fitted.players(1, rng), rng)
        return table[[column for column in table if column in (*self.trials, "stopped")]]

    def __repr__(self) -> str:
        return "\n".join(
            [*(f"Warning: {each}." for each in self.warnings), *sentences.answer(self)]
        )

    def _repr_html_(self) -> str:
        page = notebook_html(
            " ".join(sentences.answer(self)), self._facts(), self.warnings + self.notes
        )
        own = (table[table["model"] == self.best_model] for table in (self.effects, self.estimates))
        return page + "".join(
            each.round(3).to_html(index=False, na_rep="") for each in own if len(each)
        )

    def _record(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("best_model", "warnings", "notes", "method")}

    def _score(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(Score)}

    def summary(self) -> dict[str, Any]:
        """Returns everything but the trials and the draws, ready for JSON."""
        tables = {name: storage.records(each) for name, each in self.tables.items()}
        tasks = self.task.items() if isinstance(self.task, Mapping) else ()
        task = {name: each.to_dict() for name, each in tasks} or self.task.to_dict()
        return self._score() | self._record() | {"task": task} | tables

    def save(self, folder: str | Path) -> None:
        """Write a new result folder, which `report` and `Fit.load` can open."""
        if (stored := self._stored) is None:
            _ = self.regret_sources
            files = storage.posterior_files(self._fitted, self.trials)
            files[_DRAWS] = self.draws().astype({"value": "float32"}).to_parquet()
        else:
            names = stored.record["sha256"].keys() - {RECORD, TRIALS}
            files = {name: (stored.folder / name).read_bytes() for name in sorted(names)}
        files |= {f"{name}.csv": csv_bytes(each) for name, each in self.tables.items() if len(each)}
        scores = [dict.fromkeys(self._score()) | each for each in storage.records(self.conditions)]
        own = self._record() | {"conditions": scores}
        content = {"name": "subjects", "score": self._score(), "fit": own}
        write_folder(
            path_value("folder", folder), result_files(self.task, self.trials, content, files)
        )
