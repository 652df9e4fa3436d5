"""From a lab's data and task to trials that are read and checked, before any model is chosen."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from hetevidence_gym.active.task import ActiveTask
from hetevidence_gym.checks import InputError, is_list, known_keys, warn, whole
from hetevidence_gym.conditions import as_any_conditions
from hetevidence_gym.experiments.core.dataset import Dataset, Tasks, as_any_dataset
from hetevidence_gym.experiments.core.kinds_of_trials import START
from hetevidence_gym.experiments.core.labels import column_key, some_of
from hetevidence_gym.experiments.people.doubts import (
    Checks,
    about_the_cost,
    as_imposed,
    check,
    check_active,
)
from hetevidence_gym.experiments.people.fitting.data import MAX_SUBJECTS
from hetevidence_gym.experiments.people.fitting.formulas import (
    CHOICE,
    OUTCOME,
    columns_named,
    with_history,
    without_subject_terms,
)
from hetevidence_gym.experiments.people.reading.collected import read_collected
from hetevidence_gym.experiments.people.reading.layouts import (
    TRAITS,
    Options,
    Source,
    read_trial_table,
)
from hetevidence_gym.experiments.people.reading.records import DATA, Experiment, is_experiment
from hetevidence_gym.protocol import AnyTask
from hetevidence_gym.task import require_task

TAKEN_AS_IMPOSED = (
    "when trials end does not depend on the evidence, so every stop is taken as imposed, and "
    "nothing is claimed about stopping. If the subjects did choose, give --stopped free"
)


def checked_tasks(data: Any, task: Any) -> tuple[Any, bool]:
    """The task or the named ones, by default an experiment's own; and whether they are active."""
    if is_experiment(data):
        experiment = Experiment.open(Path(data))
        if task is not None:
            experiment.require(task if isinstance(task, AnyTask) else as_any_conditions(task))
        task = experiment.tasks
    tasks = task if isinstance(task, AnyTask) else as_any_conditions(task)
    first = next(iter(tasks.values())) if isinstance(tasks, dict) else tasks
    if not isinstance(first, ActiveTask):
        require_task(first)
    return tasks, isinstance(first, ActiveTask)


def read_data(
    data: Any, tasks: Any, options: Options
) -> tuple[pd.DataFrame, list[str], pd.DataFrame | None]:
    """The trial table, notes on reading it, and an experiment's participants."""
    if not is_experiment(data):
        return *_read(data, tasks, options), None
    collected = read_collected(Path(data))
    if collected.trials.empty:
        raise InputError(f"{Path(data) / DATA} holds no trials yet. {' '.join(collected.notes)}")
    if len(collected.answers):
        given = () if options.participants is None else (options.participants,)
        options = replace(options, participants=(collected.answers, *given))
    table, notes = _read(collected.trials, tasks, options)
    return table, collected.notes + notes, collected.participants


def _read(data: Any, task: Any, options: Options) -> tuple[pd.DataFrame, list[str]]:
    first, *others = task.values() if isinstance(task, Mapping) else [task]
    if not isinstance(first, ActiveTask):
        return read_trial_table(data, task, options)
    if any((t.actions, t.state_names) != (first.actions, first.state_names) for t in others):
        raise InputError(
            "the conditions must have the same names of choices, sources and hidden states; fit "
            "them one at a time with --where"
        )
    if options.choice_labels == Options.choice_labels:
        options = replace(options, choice_labels=first.actions.choices)
    table, notes = read_trial_table(data, task, options)
    if "start_log10" in table or ("stopped" in table and (table["stopped"] == "imposed").any()):
        raise InputError("an active task has no head start, and no trials that are ended for it")
    return table, notes


def read_aloud(data: Source, task: Any, reading: dict[str, Any]) -> Dataset:
    """With a warning for each doubt about the data, and for all that was assumed."""
    known_keys("argument", reading, list(Options.__dataclass_fields__))
    tasks, is_active = checked_tasks(data, task)
    table, notes, _ = read_data(data, tasks, Options(**reading))
    dataset = as_any_dataset(table, tasks)
    for note in (
        (check_active if is_active else check)(dataset).warnings + about_the_cost(dataset) + notes
    ):
        warn(note)
    return dataset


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
    table, of_reading, participants = read_data(data, tasks, options)
    traits = table.attrs.pop(TRAITS, [])
    table, of_exclusions = without_excluded(table, exclude)
    subjects = whole("the number of subjects", table["subject"].nunique(), 1, MAX_SUBJECTS)
    is_population = subjects > 1 and not pooled
    formulas, of_formulas = plain_formulas(effects, is_population)
    table, of_history = with_history(table, formulas.values())
    dataset = as_any_dataset(table, tasks)
    if not any(trials.visits.acted.any() for _, trials in dataset.parts.values()):
        raise InputError("the trials hold no decisions: none has a sample or a choice")

    checks = check_active(dataset) if is_active else check(dataset)
    doubts = list(checks.warnings)
    if checks.stops_follow_evidence is False and "stopped" not in table and may_be_imposed:
        dataset = as_imposed(dataset)
        table = table.assign(stopped="imposed")
        doubts.append(TAKEN_AS_IMPOSED)
    notes = of_exclusions + of_reading + of_formulas + of_history
    return Intake(
        tasks, table, dataset, checks, is_population, formulas, traits, participants, notes, doubts
    )


def as_fitted_trials(
    source: Source, fitted: pd.DataFrame, task: Any, method: Mapping[str, Any]
) -> pd.DataFrame:
    """Whatever is the same in all of a subject's fitted trials need not be given again."""
    options, subjects = Options(**method["reading"]), list(fitted["subject"].unique())
    if not isinstance(source, pd.DataFrame):
        table, notes = read_trial_table(source, task, options)
        for note in notes:
            warn(note)
    elif "subject" in source or len(subjects) == 1:
        table = source.assign(subject=source.get("subject", subjects[0])).astype(
            {"subject": "string"}
        )
        if any(str(name).isdigit() for name in options.stimulus_names or ()):
            warn("a table's stimuli count from 0, whatever stimulus_names was")
    else:
        raise InputError("the new trials need a subject column")
    if unknown := [name for name in table["subject"].unique() if name not in subjects]:
        raise InputError(
            f"{some_of(list(map(str, unknown)))} was not in the fit, so it has no values for them. "
            f"Its subjects are {some_of(subjects)}"
        )
    formulas = list(method["effects"].values())
    needed = {column_key(name) for each in formulas for name in columns_named(each)}
    needed = (needed | {"condition", "stopped", START}) - {CHOICE, OUTCOME, *map(column_key, table)}
    for name in (name for name in fitted if column_key(name) in needed):
        by_subject = fitted.groupby("subject")[name]
        if by_subject.nunique().max() > 1:
            raise InputError(f"the new trials need the column {name!r}, as the fitted ones had it")
        table = table.assign(**{name: table["subject"].map(by_subject.first())})
    return with_history(table, formulas)[0]
