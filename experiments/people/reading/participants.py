"""A table with a row a subject, such as a questionnaire's scores, joined to the trials."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from hetevidence_gym.checks import InputError, path_value
from hetevidence_gym.experiments.core.kinds_of_trials import COLUMNS, START
from hetevidence_gym.experiments.core.labels import (
    column_key,
    label_key,
    some_of,
    with_decimal_points,
)
from hetevidence_gym.experiments.people.reading.cells import (
    SPELLINGS,
    UNCOMPUTED,
    from_frame,
    read_cells,
)
from hetevidence_gym.experiments.people.reading.header import Header


def read_participants(
    source: str | Path | pd.DataFrame, columns: Mapping[str, str], encoding: str | None
) -> pd.DataFrame:
    """As text, indexed by subject."""
    headers = [
        Header({role: name for role, name in columns.items() if role == "subject"}),
        Header({}),
    ]

    def subject_among(names: list[str]) -> str | None:
        found = (each.roles(names).get("subject") for each in headers)
        return next(filter(None, found), "id" if "id" in names else None)

    def score(names: list[str]) -> int:
        return 0 if subject_among(names) is None else min(len(list(filter(None, names))), 2)

    where = "participants" if isinstance(source, pd.DataFrame) else source
    try:
        if isinstance(source, pd.DataFrame):
            cells = from_frame(source)
        else:
            cells = read_cells(path_value("participants", source), None, score, encoding)
        if (subject := subject_among(list(cells.columns))) is None:
            raise InputError("it needs a column called subject, or named as in the trials")
        for name, cell in cells.attrs.get(UNCOMPUTED, {}).items():
            raise InputError(f"{name}, from cell {cell}, has formulas with no stored values")
        spelt = dict(zip(cells.columns, cells.attrs[SPELLINGS], strict=True))
        cells = cells.loc[:, (cells.columns != "") | cells.fillna("").ne("").any()].fillna("")
        if cells.columns.has_duplicates:
            twice = cells.columns[cells.columns.duplicated()][0]
            raise InputError(f"the header has the column {twice!r} twice")
        names = cells.pop(subject)
        cells = cells.assign(**{n: with_decimal_points(c, spelt[n]) for n, c in cells.items()})
        if len(empty := names.index[names == ""]):
            raise InputError(f"row {empty[0]}: subject is empty")
        if len(again := names[names.duplicated()]):
            rows = " and ".join(map(str, names.index[names == again.iloc[0]][:2]))
            raise InputError(f"the subject {again.iloc[0]!r} is in rows {rows}; keep one")
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
    cells.attrs = {}
    return cells.rename(columns=lambda name: spelt[name] or "unnamed").set_axis(names.tolist())


def _matches(subjects: list[str], listed: list[str]) -> dict[str, str]:
    """By the exact name or else, where that is unambiguous, whatever its case or leading zeros."""
    found = {name: name for name in set(subjects) & set(listed)}
    ours, theirs = (
        pd.Series(
            {name: label_key(name, True) for name in names if name not in found}, dtype=object
        )
        for names in (subjects, listed)
    )
    ours, theirs = (each.drop_duplicates(keep=False) for each in (ours, theirs))
    by_key = dict(zip(theirs, theirs.index, strict=True))
    return found | {name: by_key[each] for name, each in ours.items() if each in by_key}


def joined(table: pd.DataFrame, people: pd.DataFrame) -> tuple[dict[str, pd.Series], list[str]]:
    """Each new column for the trials, and notes on whoever does not match."""
    subjects, notes = list(table["subject"].unique()), []
    matches = _matches(subjects, list(people.index))
    if not matches:
        raise InputError(
            f"no subject is in both tables: the trials have {some_of(subjects[:3])}, and the "
            f"participants {some_of(list(people.index[:3]))}"
        )
    if loose := [f"{theirs} as {ours}" for ours, theirs in matches.items() if ours != theirs]:
        notes.append(f"the participants' table is matched by taking {some_of(loose)}")
    if lacking := [name for name in subjects if name not in matches]:
        notes.append(
            f"{len(lacking)} subjects are not in the participants' table: {some_of(lacking)}"
        )
    if idle := list(people.index.difference(list(matches.values()), sort=False)):
        notes.append(f"{len(idle)} rows of the participants' table have no trials: {some_of(idle)}")
    own, columns = {column_key(name): name for name in table}, {}
    for name, values in people.items():
        if column_key(name) in (*COLUMNS, START, "stopped"):
            raise InputError(
                f"the participants' column {name!r} has a name that trials use; rename it"
            )
        column = table["subject"].map(matches).map(values).astype("string").fillna("")
        if column_key(name) not in own:
            columns[column_key(name) if column_key(name) in ("condition", "group") else name] = (
                column
            )
            continue
        ours = table[own[column_key(name)]].astype("string").fillna("")
        differs = (column != "") & (column.map(label_key) != ours.map(label_key))
        if differs.any():
            raise InputError(
                f"{name} of {table['subject'][differs].iloc[0]} is {ours[differs].iloc[0]!r} in "
                f"the trials, and {column[differs].iloc[0]!r} in the participants' table"
            )
    return columns, notes
