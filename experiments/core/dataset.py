"""A trial table with the task of each of its conditions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, wraps
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from hetevidence_gym.checks import InputError
from hetevidence_gym.conditions import MAX_CONDITIONS, as_any_conditions, as_conditions
from hetevidence_gym.evidence import Ints
from hetevidence_gym.experiments.core.kinds_of_trials import Trials
from hetevidence_gym.experiments.core.labels import label_key
from hetevidence_gym.experiments.core.trials import as_any_trials
from hetevidence_gym.protocol import ONLY_CONDITION, AnyTask
from hetevidence_gym.task import Task, require_task

Tasks: TypeAlias = Task | Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Dataset:
    """`labels` has a row a trial, with at least `subject` and `condition` as text."""

    labels: pd.DataFrame
    parts: dict[str, tuple[Ints, Trials]]  # by condition: its rows of `labels`, and its trials

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def tasks(self) -> dict[str, Task]:
        return {name: trials.task for name, (_, trials) in self.parts.items()}

    @cached_property
    def subjects(self) -> tuple[Ints, list[str]]:
        """Each trial's subject as a number, and their names."""
        codes, names = pd.factorize(self.labels["subject"])
        return codes, list(names)

    @cached_property
    def trials(self) -> Trials:
        """All of them, for a data set whose conditions share one Task."""
        parts = [trials for _, trials in self.parts.values()]
        if len(parts) == 1:
            return parts[0]
        names = ("target", "choice", "samples", "stimuli", "imposed", "head_start")
        joined = (np.concatenate([getattr(each, name) for each in parts]) for name in names)
        return Trials(parts[0].task, *joined)

    def gathered(self, of: Callable[[Trials], Any]) -> Any:
        """An array that `of` gives for each condition's trials, in the order of `labels`."""
        rows = np.concatenate([rows for rows, _ in self.parts.values()])
        return np.concatenate([of(trials) for _, trials in self.parts.values()])[np.argsort(rows)]

    def select(self, chosen: Ints) -> "Dataset":
        """`chosen` must be in order."""
        parts = {}
        for name, (rows, trials) in self.parts.items():
            if len(kept := np.flatnonzero(np.isin(rows, chosen))):
                parts[name] = np.searchsorted(chosen, rows[kept]), trials.select(kept)
        return Dataset(self.labels.iloc[chosen].reset_index(drop=True), parts)


def _condition_names(table: pd.DataFrame, tasks: Mapping[str, Task] | None) -> pd.Series:
    if "condition" not in table:
        if tasks is not None and len(tasks) > 1:
            raise InputError(
                f"the design has the conditions {', '.join(tasks)}, but the trials have no "
                "condition column. Name yours with --column condition=NAME"
            )
        return pd.Series(next(iter(tasks or [ONLY_CONDITION])), table.index)
    names = table["condition"].astype("string").fillna("")
    if tasks is not None:
        by_key = {label_key(name): name for name in tasks}
        matched = names.map(
            {
                each: each if each in tasks else by_key.get(label_key(each))
                for each in names.unique()
            }
        )
        for row in np.flatnonzero(matched.isna())[:1]:
            raise InputError(
                f"row {table.index[row]}: the condition {names.iloc[row]!r} is not in the design, "
                f"which has {', '.join(tasks)}"
            )
        return matched
    if names.nunique() > MAX_CONDITIONS:
        raise InputError(
            f"condition has {names.nunique():,} values; the limit is {MAX_CONDITIONS:,}"
        )
    return names


def as_dataset(table: Any, task: Tasks) -> Dataset:
    if isinstance(table, Dataset):
        return table
    if not isinstance(task, AnyTask):
        return as_any_dataset(table, as_conditions(task))
    require_task(task)
    return as_any_dataset(table, task)


def as_any_dataset(table: Any, task: Any) -> Dataset:
    """If the tasks are active, its parts hold `ActiveTrials`."""
    tasks = None if isinstance(task, AnyTask) else as_any_conditions(task)
    trials: Any
    if not isinstance(table, pd.DataFrame) or table.empty:
        trials = as_any_trials(table, task)
        labels = pd.DataFrame({"subject": "subject", "condition": [ONLY_CONDITION] * len(trials)})
        return Dataset(labels, {ONLY_CONDITION: (np.arange(len(trials)), trials)})
    names = _condition_names(table, tasks).astype(object)
    subject = table["subject"].astype("string").fillna("") if "subject" in table else "subject"
    labels = table.assign(subject=subject, condition=names).reset_index(drop=True)
    found, parts = labels.groupby("condition", sort=False).indices, {}
    for name in (name for name in tasks or found if name in found):
        trials = as_any_trials(table.iloc[found[name]], task if tasks is None else tasks[name])
        parts[name] = found[name], trials
    return Dataset(labels, parts)


def by_condition(analysis: Callable[..., pd.DataFrame]) -> Callable[..., pd.DataFrame]:
    """Lets an analysis take named Tasks: it is run on each, and gains a `condition` column."""

    @wraps(analysis)
    def on_each(trials: Any, task: Tasks, *arguments: Any, **options: Any) -> pd.DataFrame:
        if not isinstance(task, Mapping):
            return analysis(trials, task, *arguments, **options)
        data = as_dataset(trials, task)
        tables = {
            name: analysis(data.labels.iloc[rows], part.task, *arguments, **options)
            for name, (rows, part) in data.parts.items()
        }
        stacked = pd.concat(tables, names=["condition", None])
        return stacked.reset_index(level=0).reset_index(drop=True)

    return on_each
