"""The tables that a fit's record gives, whether it is fresh or was stored."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pandas as pd

from hetevidence_gym.experiments.evaluation.scoring import TIMED
from hetevidence_gym.experiments.fitting.comparison import rivals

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
VARIATION = ["model", "parameter", "term", "sd", "low", "high", "prior_share"]
FLAW_COLUMNS = [
    "flaw",
    "supported",
    "bic_gain",
    *_ESTIMATES[1:5],
    "negligible",
    "call",
    "borderline",
]
_INTERVAL = ["estimate", "low", "high"]
# The columns of what a fit was asked. The first ones, up to the estimate, are the question.
ANSWERS = {
    "with_careless": ["parameter", "term", "careless", *_INTERVAL, "passed"],
    "contrasts": ["model", "parameter", "contrast", *_INTERVAL, "p_above_0"],
    "correlations": ["model", "parameter", "trait", *_INTERVAL, "p_above_0", "subjects"],
    "reliabilities": ["model", "parameter", "across", *_INTERVAL, "subjects", "signal_share"],
}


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


def without_empty_rates(table: pd.DataFrame) -> pd.DataFrame:
    return table.drop(
        columns=[name for name in TIMED if name in table and table[name].isna().all()]
    )


def subject_table(subjects: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    table = pd.DataFrame(subjects).drop(columns="models")
    if "flag" not in table:  # an earlier release did not look
        table["flag"] = ""
    return without_empty_rates(table).astype(
        dict.fromkeys(("accuracy", "regret", "regret_se", "mean_samples"), float)
    )


def by_subject(
    subjects: Sequence[Mapping[str, Any]], table_of: Callable[[Any], pd.DataFrame]
) -> pd.DataFrame:
    tables = {each["subject"]: table_of(each["models"]) for each in subjects if each["models"]}
    if not tables:
        return pd.DataFrame(columns=["subject", *_ESTIMATES])
    return pd.concat(tables, names=["subject", None]).reset_index(level=0).reset_index(drop=True)


def answer_table(answers: Mapping[str, Any], kind: str) -> pd.DataFrame:
    return pd.DataFrame(answers.get(kind, []), columns=ANSWERS[kind])
