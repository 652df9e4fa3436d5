"""What happened on the trial before, as regressors."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from hetevidence_gym.checks import InputError
from hetevidence_gym.experiments.fitting.formulas import columns_named
from hetevidence_gym.experiments.reading.header import WITHIN
from hetevidence_gym.experiments.trials.labels import column_key

CHOICE, OUTCOME = "previous_choice", "previous_outcome"
_MEANINGS = {
    CHOICE: "1 after B and -1 after A",
    OUTCOME: "1 after a right choice and -1 after a wrong one",
}


def with_history(table: pd.DataFrame, formulas: Iterable[str]) -> tuple[pd.DataFrame, list[str]]:
    """Adds whichever of the two the formulas name, unless the table has a column of that name."""
    named = {column_key(name) for each in formulas for name in columns_named(each)}
    wanted = [name for name in _MEANINGS if name in named - set(map(column_key, table))]
    if not wanted:
        return table, []
    number = pd.to_numeric(table["trial"], errors="coerce")
    # Conditions may be interleaved, so they divide the trials only if their numbers restart.
    within = [name for name in WITHIN if name in table and name != "condition"]
    if "condition" in table and table.duplicated([*within, "trial"]).any():
        within.append("condition")
    if number.isna().any() or table.duplicated([*within, "trial"]).any():
        raise InputError(
            f"{wanted[0]} needs trial to be a number that does not repeat within a subject's block"
        )
    side = table["choice"].map({"A": -1, "B": 1}).fillna(0).astype(float)
    target = table.get("target", pd.Series("", table.index)).map({"A": -1, "B": 1})
    if OUTCOME in wanted and target.isna().all():
        raise InputError(f"{OUTCOME} needs a target column")
    own = {CHOICE: side, OUTCOME: side * target.fillna(0).astype(float)}
    keys = [table[name].astype(str) for name in within]
    before = pd.MultiIndex.from_arrays([*keys, number]).get_indexer(
        pd.MultiIndex.from_arrays([*keys, number - 1])
    )
    columns = {name: np.append(own[name], 0)[before] for name in wanted}
    notes = [
        f"{name} is {_MEANINGS[name]}, and 0 in the {(column == 0).sum():,} trials that open a "
        "block or follow a gap or a trial without one"
        for name, column in columns.items()
    ]
    return table.assign(**columns), notes
