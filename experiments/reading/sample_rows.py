"""From a row a sample to a row a trial."""

import numpy as np
import pandas as pd

from hetevidence_gym.experiments.reading.header import WITHIN
from hetevidence_gym.experiments.reading.vocabulary import count, refuse, translated

_ONE_A_TRIAL = ("target", "choice", "samples", "stopped")


def to_trial_rows(table: pd.DataFrame) -> pd.DataFrame:
    """`stimulus` becomes a list. What belongs to a trial may stand on any of its rows, or on all.

    Another column that differs within a trial keeps all its values, with spaces between them.
    """
    within = [name for name in WITHIN if name in table]
    table = table.assign(
        **{name: table[name].where(table[name] != "").ffill().fillna("") for name in within}
    )
    trial = table.groupby([*within, "trial"], sort=False).ngroup().to_numpy()
    if "position" in table:
        position = translated(table["position"], count("position")).astype(int).to_numpy()
        order = np.lexsort((position, trial))
        table, trial, position = (
            table.iloc[order].drop(columns="position"),
            trial[order],
            position[order],
        )
        same_trial = np.append(False, np.diff(trial) == 0)
        in_order = np.where(same_trial, position == np.roll(position, 1) + 1, position <= 1)
        for row in np.flatnonzero(~in_order)[:1]:
            refuse(
                table.index[row],
                f"position {position[row]} of trial {table['trial'].iloc[row]} repeats or follows "
                "a gap. If trial numbers restart, name the column with --column block=NAME",
            )
    for row in np.flatnonzero(np.diff(trial) < 0)[:1] + 1:
        refuse(
            table.index[row],
            f"trial {table['trial'].iloc[row]} resumes after other rows; name a position or block "
            "column with --column",
        )
    starts = np.flatnonzero(np.diff(trial, prepend=-1))
    result = table.iloc[starts].copy()

    def lists(column: str) -> list[list[str]]:
        return [part.tolist() for part in np.split(table[column].to_numpy(object), starts[1:])]

    for column in table.columns.difference(["stimulus", "trial", *within]):
        given = table[column].where(table[column] != "")
        first = given.groupby(trial).first().fillna("").to_numpy(object)
        unlike = (given.fillna("") != "") & (given.fillna("") != first[trial])
        for row in np.flatnonzero(unlike)[: column in _ONE_A_TRIAL]:
            refuse(
                table.index[row], f"{column} is {given.iloc[row]!r}, unlike the rest of its trial"
            )
        result[column] = [" ".join(each) for each in lists(column)] if unlike.any() else first
    return result.assign(stimulus=pd.Series(lists("stimulus"), result.index, object))
