"""Further trials by a fit's subjects, made ready as the fitted ones were."""

import warnings
from collections.abc import Mapping
from typing import Any

import pandas as pd

from hetevidence_gym.checks import InputError
from hetevidence_gym.experiments.fitting.formulas import columns_named
from hetevidence_gym.experiments.fitting.history import CHOICE, OUTCOME, with_history
from hetevidence_gym.experiments.reading.layouts import Options, Source, read_trial_table
from hetevidence_gym.experiments.reading.participants import some_of
from hetevidence_gym.experiments.trials.labels import column_key
from hetevidence_gym.experiments.trials.table import START


def as_fitted_trials(
    source: Source, fitted: pd.DataFrame, task: Any, method: Mapping[str, Any]
) -> pd.DataFrame:
    """Whatever is the same in all of a subject's fitted trials need not be given again."""
    options, subjects = Options(**method["reading"]), list(fitted["subject"].unique())
    if not isinstance(source, pd.DataFrame):
        table, notes = read_trial_table(source, task, options)
        for note in notes:
            warnings.warn(note, stacklevel=3)
    elif "subject" in source or len(subjects) == 1:
        table = source.assign(subject=source.get("subject", subjects[0])).astype(
            {"subject": "string"}
        )
        if any(str(name).isdigit() for name in options.stimulus_names or ()):
            warnings.warn(
                "a table's stimuli count from 0, whatever stimulus_names was", stacklevel=3
            )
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
