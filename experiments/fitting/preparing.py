"""From a data set and the user's choices to what is fitted, with a note on whatever was assumed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from hetevidence_gym.checks import InputError, is_list, known_keys
from hetevidence_gym.describing import in_words
from hetevidence_gym.experiments.fitting import arguments
from hetevidence_gym.experiments.fitting.formulas import without_subject_terms
from hetevidence_gym.experiments.fitting.layout import Layout
from hetevidence_gym.experiments.fitting.prepared import OF_THE_LEVEL, PreparedData
from hetevidence_gym.experiments.fitting.problem import Problem
from hetevidence_gym.experiments.fitting.replayed_network import network_for
from hetevidence_gym.experiments.observers.accumulators import Leaky, LeakyWithOwnWeights
from hetevidence_gym.experiments.observers.model import Model
from hetevidence_gym.experiments.reading.participants import some_of
from hetevidence_gym.experiments.trials.dataset import Dataset

TAKEN_AS_IMPOSED = (
    "when trials end does not depend on the evidence, so every stop is taken as imposed, and "
    "nothing is claimed about stopping. If the subjects did choose, give --stopped free"
)


def without_excluded(table: pd.DataFrame, exclude: Any) -> tuple[pd.DataFrame, list[str]]:
    if not is_list(exclude):
        raise InputError(f'exclude must be a list of subjects, such as ["p07"]; got {exclude!r}')
    if not (names := list(dict.fromkeys(map(str, exclude)))):
        return table, []
    subjects = list(table["subject"].unique())
    known_keys("subject in exclude", names, subjects)
    if (excluded := table["subject"].isin(names)).all():
        raise InputError("exclude names every subject")
    note = (
        f"{len(names)} of the {len(subjects):,} subjects, with {excluded.sum():,} trials, are "
        f"excluded as asked: {some_of(names)}"
    )
    return table[~excluded].reset_index(drop=True), [note]


def plain_formulas(
    effects: Mapping[str, Any], population: bool
) -> tuple[dict[str, str], list[str]]:
    formulas, notes = {}, []
    for name, formula in effects.items():
        if not isinstance(formula, str):
            raise InputError(f"the effect on {name} must be a formula, as text; got {formula!r}")
        formulas[name], more = without_subject_terms(name, formula, population)
        notes += more
    return formulas, notes


def models_for(
    prepared: PreparedData,
    models: list[Model],
    were_named: bool,
    flaws: Any,
    stimulus_weights: bool,
) -> tuple[list[Model], list[str]]:
    """The models as these trials and these `flaws` need them, and notes on what was changed."""
    notes = []
    if prepared.data.gathered(lambda trials: trials.imposed).all():
        if were_named:
            notes.append("every stop was imposed, so only the models' accumulators are compared")
        models = arguments.accumulators_of(models if were_named else [])
        if flaws is False or (is_list(flaws) and not len(flaws)):
            flaws = ["lapses"]
            notes.append("lapses are allowed for, or there would be nothing to fit")
    if stimulus_weights:
        models = [
            replace(m, accumulator=LeakyWithOwnWeights()) if type(m.accumulator) is Leaky else m
            for m in models
        ]
    declared = [p for each in models for p in Problem(prepared, each).declared]
    return arguments.with_only(flaws, models, [each.flaw for each in declared if each.flaw]), notes


def require_known_parameters(
    prepared: PreparedData, problems: Sequence[Layout], effects: Mapping[str, str]
) -> None:
    """Whatever has a prior, or one of the user's `effects`, must be fitted in some model."""
    for name, others in (("effects", effects), ("priors", prepared.priors)):
        if both := prepared.fixed.keys() & others.keys():
            raise InputError(f"{min(both)} is fixed, so it cannot be in {name} too")
    declared = list(dict.fromkeys(p.name for each in problems for p in each.declared))
    known_keys("parameter in fixed", prepared.fixed, declared)
    free = list(dict.fromkeys(name for each in problems for name in each.fitted))
    known_keys("parameter in priors", prepared.priors, free)
    if any(each.level for each in problems) and OF_THE_LEVEL not in free:
        free.append(OF_THE_LEVEL)
    known_keys("parameter in effects", effects, free)


def about_the_tasks(data: Dataset, task: Any, agent: Any) -> list[str]:
    notes = []
    if isinstance(task, Mapping) and (unused := [name for name in task if name not in data.parts]):
        notes.append(f"no trial is in the design's condition {in_words(unused)}")
    if agent is not None and any(
        network_for(agent, name).task != each for name, each in data.tasks.items()
    ):
        notes.append("the network was trained on a task that differs from this one")
    return notes
