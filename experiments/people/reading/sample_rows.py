"""From a row a sample to a row a trial."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from hetevidence_gym.evidence import Ints
from hetevidence_gym.experiments.core.kinds_of_trials import START
from hetevidence_gym.experiments.people.reading.header import WITHIN
from hetevidence_gym.experiments.people.reading.vocabulary import count, refuse, translated

_ONE_A_TRIAL = ("target", "choice", "samples", "stopped", START)


def to_trial_rows(
    table: pd.DataFrame, listed: Sequence[str] = ("stimulus",)
) -> tuple[pd.DataFrame, list[str]]:
    """Each `listed` column becomes a list a trial.

    What belongs to a trial may stand on any of its rows, or on all. Another column
    that differs within a trial keeps all its values, with spaces between them.
    """
    within = [name for name in WITHIN if name in table]
    table = _with_labels_on_every_row(table, within[1:])
    trial = table.groupby([*within, "trial"], sort=False).ngroup().to_numpy()
    if "position" in table:
        table, trial = _in_order(table, trial)
    if len(resumed := np.flatnonzero(np.diff(trial) < 0) + 1):
        refuse(
            table.index[resumed[0]],
            f"trial {table['trial'].iloc[resumed[0]]} resumes after other rows; name a position or "
            "block column with --column",
        )
    starts = np.flatnonzero(np.diff(trial, prepend=-1))
    result, varying = table.iloc[starts].copy(), []

    def lists(column: str) -> list[list[str]]:
        return [part.tolist() for part in np.split(table[column].to_numpy(object), starts[1:])]

    for column in table.columns.difference([*listed, "trial", *within]):
        given = table[column].where(table[column] != "")
        first = given.groupby(trial).first().fillna("").to_numpy(object)
        unlike = np.flatnonzero((given.fillna("") != "") & (given.fillna("") != first[trial]))
        if len(unlike) and column in _ONE_A_TRIAL:
            cell = given.iloc[unlike[0]]
            refuse(table.index[unlike[0]], f"{column} is {cell!r}, unlike the rest of its trial")
        result[column] = [" ".join(each) for each in lists(column)] if len(unlike) else first
        if len(unlike):
            varying.append(column)
    _refuse_trials_pasted_twice(table, trial, starts, varying)
    for column in listed:
        result[column] = pd.Series(lists(column), result.index, object)
    notes = []
    if "samples" not in table and (seen := _seen_by_the_choice(table, trial, starts)) is not None:
        result["samples"] = seen.astype(str)
        notes.append(
            "some trials have rows after that of the choice; those samples count as unseen"
        )
    return result, notes


def _with_labels_on_every_row(table: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """A label on one row is its own trial's. It never passes to another subject."""
    trial = table.groupby(["subject", "trial"], sort=False).ngroup().to_numpy()
    for name in names:
        given = table[name].where(table[name] != "")
        # Where a trial's number is used again, only rows that are together can be the same trial.
        together = np.diff(trial, prepend=-1).astype(bool).cumsum()
        is_one = given.groupby(trial).transform("nunique") == 1
        filled = given.groupby(together).ffill().groupby(together).bfill()
        if "position" in table:
            repeats = pd.DataFrame(
                {"trial": trial, "at": table["position"].to_numpy()}
            ).duplicated()
            is_one &= ~repeats.groupby(trial).transform("any").to_numpy()
            filled = filled.fillna(given.groupby(trial).transform("first").where(is_one))
        if name != "condition":  # a block is often named only where it begins
            filled = filled.groupby(table["subject"].to_numpy()).ffill()
        table = table.assign(**{name: filled.fillna("")})
    return table


def _in_order(table: pd.DataFrame, trial: Ints) -> tuple[pd.DataFrame, Ints]:
    position = translated(table["position"], count("position")).astype(int).to_numpy()
    order = np.lexsort((position, trial))
    table, trial, position = table.iloc[order], trial[order], position[order]
    same_trial = np.append(False, np.diff(trial) == 0)
    in_order = np.where(same_trial, position == np.roll(position, 1) + 1, position <= 1)
    # A last row that shows nothing is the stop, and may have a code such as 99 for its position.
    is_stop = np.append(np.diff(trial) != 0, True) & (table["stimulus"] == "").to_numpy(bool)
    if len(
        wrong := np.flatnonzero(
            ~in_order & ~(is_stop & (position > np.roll(position, 1) * same_trial))
        )
    ):
        refuse(
            table.index[wrong[0]],
            f"position {position[wrong[0]]} of trial {table['trial'].iloc[wrong[0]]} repeats or "
            "follows a gap. Was it pasted twice? If trial numbers restart, name the column with "
            "--column block=NAME",
        )
    return table.drop(columns="position"), trial


def _refuse_trials_pasted_twice(
    table: pd.DataFrame, trial: Ints, starts: Ints, varying: list[str]
) -> None:
    """Two halves that are alike show it, unless the stimuli are all that differs by row."""
    rows, choices = np.bincount(trial), np.bincount(trial, table["choice"] != "")
    is_on_one_row = np.sum((choices == 1) & (rows > 1)) > np.sum((choices == rows) & (rows > 1))
    for index in (
        np.flatnonzero((choices > 1) & (rows % 2 == 0)) if is_on_one_row or varying else ()
    ):
        own = table.iloc[starts[index] : starts[index] + rows[index]]
        first, second = np.split(own.to_numpy(object), 2)
        if (first == second).all() and (is_on_one_row or (own[varying].nunique() > 1).any()):
            refuse(
                own.index[len(first)],
                f"trial {own['trial'].iloc[0]} starts again with the same rows. Was it pasted "
                "twice?",
            )
    if is_on_one_row and len(twice := np.flatnonzero((choices > 1) & (choices < rows))):
        refuse(
            table.index[starts[twice[0]]],
            f"trial {table['trial'].iloc[starts[twice[0]]]} has a choice on several rows, and "
            "other trials on one. Do two trials share its number?",
        )


def _seen_by_the_choice(table: pd.DataFrame, trial: Ints, starts: Ints) -> Ints | None:
    """Each trial's samples up to the row of its choice. None if that is all of them, in all."""
    chose, shown = (table[name].ne("").to_numpy(bool) for name in ("choice", "stimulus"))
    on_one_row = np.bincount(trial, chose) == 1
    if chose[starts][on_one_row].all():  # the choice is kept with the trial's other labels
        return None
    earlier = pd.Series(chose).groupby(trial).cumsum().to_numpy() - chose
    unseen = shown & (earlier > 0) & on_one_row[trial]
    return np.bincount(trial, shown & ~unseen).astype(np.intp) if unseen.any() else None
