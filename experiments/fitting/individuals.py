"""Each subject as it was fitted: its observer, and what that makes of any of its trials.

A subject stands here for one set of values, the centre of its posterior.
"""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from hetevidence_gym.checks import InputError, known_keys
from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.fitting.model_fit import ModelFit
from hetevidence_gym.experiments.observers.likelihood import log_likelihoods
from hetevidence_gym.experiments.observers.model import Model
from hetevidence_gym.experiments.observers.observer import Observer
from hetevidence_gym.experiments.observers.sequences import Sequences
from hetevidence_gym.experiments.observers.steps import step_table
from hetevidence_gym.experiments.trials.dataset import Dataset

_TRIALS_AT_ONCE = 500  # each may have a table for stopping of its own


class _Piece(NamedTuple):
    model: Model
    seen: Sequences
    values: dict[str, Floats]
    cell: Ints


def _values(fit: ModelFit, labels: pd.DataFrame) -> dict[str, Floats]:
    """Of every parameter, with an entry a trial."""
    problem, prepared = fit.problem, fit.problem.prepared
    subject = (
        pd.Index(prepared.data.subjects[1]).get_indexer(labels["subject"]) * prepared.population
    )
    points = fit.posterior.points.means[subject]
    values = {name: np.full(len(labels), value) for name, value in problem.constants.items()}
    for free in problem.free:
        own = np.ones((len(labels), 1))
        if free.terms is not None and not free.terms.columns.empty:
            terms = free.terms.of_other_trials(labels)
            columns, own = free.design.of_other_trials(free.terms.columns, terms)
            expected = np.einsum("to,toc->tc", own, free.design.between[subject])
            if len(moved := np.flatnonzero(np.abs(columns - expected).max(axis=1) > 1e-5)):
                raise InputError(
                    f"{labels['subject'].iloc[moved[0]]} has another value than in the fit for "
                    "something that never changed within a subject: see "
                    f"{', '.join(free.terms.levels)}"
                )
        scaled = (own * points[:, free.dimensions]).sum(axis=1)
        values[free.parameter.name] = free.value(scaled.round(12))
    return values


def _model_in(fit: ModelFit, condition: str) -> Model:
    conditions = list(fit.problem.prepared.data.parts)
    known_keys("condition", [condition], conditions)
    return fit.problem.models[conditions.index(condition)]


def _pieces(fit: ModelFit, data: Dataset) -> Iterator[tuple[Ints, _Piece]]:
    models = [_model_in(fit, condition) for condition in data.parts]
    values = _values(fit, data.labels)
    for model, (rows, trials) in zip(models, data.parts.values(), strict=True):
        seen = fit.problem.prepared.sequences(trials, data.labels.iloc[rows])
        for some in np.array_split(np.arange(len(rows)), -(-len(rows) // _TRIALS_AT_ONCE)):
            own = np.column_stack([each[rows[some]] for each in values.values()])
            sets, cell = np.unique(own, axis=0, return_inverse=True)
            by_name = dict(zip(values, sets.T.copy(), strict=True))
            yield rows[some], _Piece(model, seen.take(some), by_name, cell.ravel())


def log_likelihood_by_trial(fit: ModelFit, data: Dataset) -> Floats:
    found = np.zeros(len(data))
    for rows, piece in _pieces(fit, data):
        found[rows] = log_likelihoods(*piece)[0]
    return found


def steps(fit: ModelFit, data: Dataset) -> pd.DataFrame:
    """`row` is the trial's position in `data`."""
    tables = []
    for rows, piece in _pieces(fit, data):
        table = step_table(*piece)
        tables.append(table.assign(row=rows[table["row"]]))
    return pd.concat(tables)


def observer(fit: ModelFit, subject: str, condition: str | None) -> Observer:
    prepared = fit.problem.prepared
    labels = prepared.data.labels[prepared.data.labels["subject"] == subject]
    own = list(labels["condition"].unique())
    if condition is None and len(own) > 1:
        raise InputError(f"name the condition too: {subject} was in {', '.join(own)}")
    model = _model_in(fit, condition := own[0] if condition is None else str(condition))
    if condition in own:
        labels = labels[labels["condition"] == condition]
    values = _values(fit, labels.assign(condition=condition))
    if varying := [name for name, each in values.items() if np.ptp(each) > 1e-9]:
        warnings.warn(
            f"{', '.join(varying)} differed between these trials of {subject}, and the observer "
            "has the mean",
            stacklevel=3,
        )
    if not prepared.population and len(prepared.data.subjects[1]) > 1:
        warnings.warn("this fit is pooled, so the observer is that of all subjects", stacklevel=3)
    declared = [each.name for each in model.every_parameter]
    return Observer._as_fitted(model, {name: float(values[name].mean()) for name in declared})
