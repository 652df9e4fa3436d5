"""A lab's trials, read and checked, before any model is chosen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from hetevidence_gym.checks import InputError, whole
from hetevidence_gym.experiments.fitting import arguments, preparing
from hetevidence_gym.experiments.fitting.active.checks import check_active
from hetevidence_gym.experiments.fitting.checks import Checks, as_imposed, check
from hetevidence_gym.experiments.fitting.history import with_history
from hetevidence_gym.experiments.fitting.prepared import MAX_SUBJECTS
from hetevidence_gym.experiments.reading.layouts import TRAITS, Options, Source
from hetevidence_gym.experiments.trials.dataset import Dataset, Tasks, as_any_dataset


@dataclass(frozen=True)
class Intake:
    tasks: Tasks
    table: pd.DataFrame
    dataset: Dataset  # the same trials, as arrays
    checks: Checks
    is_population: bool
    effects: dict[str, str]  # the user's formulas, without terms for subjects
    traits: list[str]  # the columns that came from a table of participants
    participants: pd.DataFrame | None  # those of an experiment that ran in the browser
    notes: list[str]  # what was assumed or left out
    doubts: list[str]  # what may make the answer wrong


def take_in(
    data: Source,
    tasks: Any,
    options: Options,
    *,
    exclude: Sequence[str],
    effects: Mapping[str, str],
    pooled: bool,
    may_be_imposed: bool,
    is_active: bool,
) -> Intake:
    """If they `may_be_imposed`, stops that ignore the evidence are taken as the experimenter's."""
    table, of_reading, participants = arguments.read_data(data, tasks, options)
    traits = table.attrs.pop(TRAITS, [])
    table, of_exclusions = preparing.without_excluded(table, exclude)
    subjects = whole("the number of subjects", table["subject"].nunique(), 1, MAX_SUBJECTS)
    is_population = subjects > 1 and not pooled
    formulas, of_formulas = preparing.plain_formulas(effects, is_population)
    table, of_history = with_history(table, formulas.values())
    dataset = as_any_dataset(table, tasks)
    if not any(trials.visits.acted.any() for _, trials in dataset.parts.values()):
        raise InputError("the trials hold no decisions: none has a sample or a choice")

    checks = check_active(dataset) if is_active else check(dataset)
    doubts = list(checks.warnings)
    if checks.stops_follow_evidence is False and "stopped" not in table and may_be_imposed:
        dataset = as_imposed(dataset)
        table = table.assign(stopped="imposed")
        doubts.append(preparing.TAKEN_AS_IMPOSED)
    notes = of_exclusions + of_reading + of_formulas + of_history
    return Intake(
        tasks, table, dataset, checks, is_population, formulas, traits, participants, notes, doubts
    )
