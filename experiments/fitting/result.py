"""`fit`: a lab's trials against five models, the optimum and, if given, a network."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from hetevidence_gym.checks import InputError, path_value, seed_value
from hetevidence_gym.experiments.evaluation.assumptions import ReturnCheck
from hetevidence_gym.experiments.evaluation.results import result_files
from hetevidence_gym.experiments.evaluation.scoring import Score, Tally, trial_regrets
from hetevidence_gym.experiments.fitting.comparison import best_of, fit_all
from hetevidence_gym.experiments.fitting.likelihood import ModelFit
from hetevidence_gym.experiments.fitting.models import MODELS
from hetevidence_gym.experiments.reading.layouts import read_trial_table
from hetevidence_gym.experiments.trials.spreadsheet import csv_bytes
from hetevidence_gym.experiments.trials.table import Trials, as_trials
from hetevidence_gym.files import write_folder
from hetevidence_gym.task import Task, require_task

FEWEST_TRIALS = 100  # for a subject's own fit
_POOLED_FOLDS, _SUBJECT_FOLDS = 5, 2
_DECISIVE_BIC = 6


def _described(fits: Mapping[str, ModelFit]) -> dict[str, Any]:
    return {
        name: {
            "log_likelihood": each.log_likelihood,
            "bic": each.bic,
            "held_out_log_likelihood": each.held_out_log_likelihood,
            "estimates": {
                row["parameter"]: {
                    key: row[key] for key in ("estimate", "low", "high", "identified")
                }
                for row in each.estimates
            },
        }
        for name, each in fits.items()
    }


def model_table(models: Mapping[str, Any]) -> pd.DataFrame:
    rows = [
        {"model": name, "parameters": len(each["estimates"])} | each
        for name, each in models.items()
    ]
    table = pd.DataFrame(rows).drop(columns="estimates").astype({"held_out_log_likelihood": float})
    return table.assign(bic_above_best=table["bic"] - min(models[name]["bic"] for name in MODELS))


def estimate_table(models: Mapping[str, Any]) -> pd.DataFrame:
    return pd.DataFrame(
        [
            {"model": name, "parameter": parameter} | estimate
            for name, each in models.items()
            for parameter, estimate in each["estimates"].items()
        ]
    )


def subject_table(subjects: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    return (
        pd.DataFrame(subjects)
        .drop(columns="models")
        .astype({"accuracy": float, "regret_se": float})
    )


@dataclass(frozen=True)
class Fit(Score):
    """The score of all the trials pooled, and the models' fits.

    Attributes:
        best_model: The lowest BIC for the pooled data.
        warnings: What the data cannot show, and anything that had to be assumed.
        trials: The trial table as it was read.
    """

    best_model: str
    warnings: list[str]
    task: Task
    trials: pd.DataFrame = field(repr=False, compare=False)
    _models: dict[str, Any] = field(repr=False)
    _subjects: list[dict[str, Any]] = field(repr=False)

    @property
    def models(self) -> pd.DataFrame:
        """A row a model: log likelihood, BIC and held-out log likelihood, pooled."""
        return model_table(self._models)

    @property
    def estimates(self) -> pd.DataFrame:
        """A row a parameter of each model, pooled, with its 95% interval."""
        return estimate_table(self._models)

    @property
    def subjects(self) -> pd.DataFrame:
        """A row a subject. `best_model` is empty for one with too few trials."""
        return subject_table(self._subjects)

    def summary(self) -> dict[str, Any]:
        """Everything but the trial table, ready for JSON."""
        plain = {
            f.name.lstrip("_"): getattr(self, f.name) for f in fields(self) if f.name != "trials"
        }
        return plain | {"task": self.task.to_dict()}

    def save(self, folder: str | Path) -> None:
        """Write a new result folder, which `report` can open."""
        tables = {"models": self.models, "estimates": self.estimates, "subjects": self.subjects}
        if fitted := {each["subject"]: each["models"] for each in self._subjects if each["models"]}:
            for name, table_of in (
                ("subject_models", model_table),
                ("subject_estimates", estimate_table),
            ):
                stacked = pd.concat(
                    {s: table_of(m) for s, m in fitted.items()}, names=["subject", None]
                )
                tables[name] = stacked.reset_index(level=0)
        summary = self.summary()
        score = {f.name: summary.pop(f.name) for f in fields(Score)}
        content = {"name": "subjects", "score": score, "fit": summary}
        others = {f"{name}.csv": csv_bytes(table) for name, table in tables.items()}
        write_folder(
            path_value("folder", folder), result_files(self.task, self.trials, content, others)
        )


def fit(
    data: str | Path | pd.DataFrame,
    task: Task,
    *,
    columns: Mapping[str, str] | None = None,
    stimulus_names: Sequence[object] | None = None,
    choice_labels: Sequence[object] = ("A", "B"),
    sheet: str | None = None,
    agent: Any = None,
    seed: int = 0,
) -> Fit:
    """Fit the five stopping models by maximum likelihood, pooled and for each subject.

    Args:
        data: A DataFrame, or a CSV, TSV, xlsx or Parquet file, in any layout of docs/fitting.md.
        columns: Your name for each column that differs, as in {"choice": "response"}.
        stimulus_names: Your names for stimuli 0, 1, ... in order.
        choice_labels: Your labels for A and B, in the choice and target columns.
        sheet: Which sheet of a workbook to read.
        agent: A `RecurrentA2C` or its folder, to replay on the same sequences.
        seed: Fixes which trials are held out together.
    """
    require_task(task)
    rng = np.random.default_rng(seed_value(seed))
    table, notes = read_trial_table(data, task, columns, stimulus_names, choice_labels, sheet)
    if isinstance(agent, str | Path):
        from hetevidence_gym.agents import load_agent

        agent = load_agent(agent)
    if agent is not None and not hasattr(agent, "stored"):
        raise InputError(f"agent must be a RecurrentA2C or its folder, got {agent!r}")
    if agent is not None and agent.task != task:
        notes.append("the network was trained on a task that differs from this one")
    trials = as_trials(table, task)
    if not len(trials.decisions.step):
        raise InputError("the trials hold no decisions: none has a sample or a choice")
    regrets = trial_regrets(trials)
    if "cost" in task.assumed:
        notes.append(
            f"no cost was given, so regret assumes {task.cost:g} a sample against a reward of "
            f"{task.reward:g}. Whether the subjects stop too soon or too late depends on it"
        )
    notes += filter(None, [ReturnCheck(task).add(trials, regrets).disagreement()])
    subjects = []
    with threadpool_limits(1):
        pooled = fit_all(trials, rng.permutation(len(trials)) % _POOLED_FOLDS, agent)
        groups = table.groupby("subject", sort=False).indices
        for subject, rows in groups.items():
            own, fits = trials.select(rows), {}
            if len(own) >= FEWEST_TRIALS and len(own.decisions.step):
                fold = rng.permutation(len(own)) % _SUBJECT_FOLDS
                fits = pooled if len(groups) == 1 else fit_all(own, fold, agent, pooled)
            score = asdict(Tally(task).add(own, regrets[rows]).score())
            del score["optimal_value"]
            best = best_of(fits) if fits else None
            subjects.append(
                {"subject": subject, **score, "best_model": best, "models": _described(fits)}
            )
    return Fit(
        **asdict(Tally(task).add(trials, regrets).score()),
        best_model=best_of(pooled),
        warnings=notes + _warnings(trials, pooled, subjects),
        task=task,
        trials=table,
        _models=_described(pooled),
        _subjects=subjects,
    )


def _warnings(
    trials: Trials, pooled: Mapping[str, ModelFit], subjects: list[dict[str, Any]]
) -> list[str]:
    notes = []
    few = sum(not each["models"] for each in subjects)
    if len(trials) < FEWEST_TRIALS:
        notes.append(f"with only {len(trials)} trials in all, even the pooled fits mean little")
    elif few == len(subjects):
        most = max(each["trial_count"] for each in subjects)
        notes.append(
            f"with at most {most} trials a subject, only the pooled fits mean anything; a "
            f"subject's own fit needs {FEWEST_TRIALS}"
        )
    elif few:
        notes.append(
            f"{few} subjects have under {FEWEST_TRIALS} trials, and count in the pooled fits only"
        )
    if len(subjects) > 1:
        notes.append(
            "pooling subjects whose bounds differ can mimic a rising bound, because the hasty ones "
            "drop out first; pooled intervals also treat all trials as independent"
        )
    if unfinished := int(trials.unfinished.sum()):
        notes.append(
            f"{unfinished:,} trials have no choice and did not reach a timeout deadline. Their "
            "samples are modelled, and what came next is taken as unobserved"
        )
    best = best_of(pooled)
    if close := [
        n for n in MODELS if n != best and pooled[n].bic - pooled[best].bic < _DECISIVE_BIC
    ]:
        notes.append(
            f"the data cannot tell {best} from {', '.join(close)}: BIC differs by under "
            f"{_DECISIVE_BIC}"
        )
    vague = {
        name: ", ".join(row["parameter"] for row in each.estimates if not row["identified"])
        for name, each in pooled.items()
    }
    if any(vague.values()):
        listed = "; ".join(
            f"{parameters} in {name}" for name, parameters in vague.items() if parameters
        )
        notes.append(f"the pooled data cannot identify {listed}")
    if unsettled := [name for name, each in pooled.items() if not each.settled]:
        notes.append(f"the search did not settle for {', '.join(unsettled)}")
    return notes
