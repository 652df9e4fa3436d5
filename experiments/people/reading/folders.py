"""Several files, or a folder of them, as one table of cells."""

from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from hetevidence_gym.checks import InputError
from hetevidence_gym.experiments.people.reading.cells import (
    MAX_ROWS,
    NOTES,
    SPELLINGS,
    SUFFIXES,
    UNCOMPUTED,
)
from hetevidence_gym.experiments.people.reading.header import Header

MAX_FILES = 20_000
_NEEDED_IN_ALL = ("subject", "trial", "stimuli", "stimulus", "samples", "choice")


def read_several(
    paths: Sequence[Path], header: Header, read: Callable[[Path], pd.DataFrame]
) -> pd.DataFrame:
    """A row is labelled with its file. A folder may hold other things, which are named."""
    tables, left_out, rows = {}, [], 0
    for label, path, was_named in _listed(paths):
        if not was_named and path.suffix.lower() not in SUFFIXES:
            left_out.append(label)
            continue
        try:
            cells = read(path)
        except InputError as error:
            raise InputError(f"{label}: {error}") from None
        names = list(cells.columns)
        is_of_trials = header.by_position(names) or {"choice", "stimuli", "stimulus"} & set(
            header.roles(names)
        )
        if was_named or is_of_trials:
            tables[label] = cells
        else:
            left_out.append(label)
        if (rows := rows + len(cells)) > MAX_ROWS:
            raise InputError(f"the files hold more rows than the limit of {MAX_ROWS:,}")
    if not tables:
        raise InputError("no file in it holds trials: none has a choice or a stimuli column")
    joined = _joined(tables, header)
    if left_out:
        joined.attrs[NOTES].append(
            f"{len(left_out)} files hold no trials, and are left out: {', '.join(left_out[:8])}"
        )
    return joined


def _listed(paths: Sequence[Path]) -> list[tuple[str, Path, bool]]:
    found = []
    for path in paths:
        if not path.is_dir():
            found.append((str(path), path, True))
            continue
        for each in sorted(path.rglob("*")):
            inside = each.relative_to(path)
            if each.is_file() and not any(part.startswith((".", "~$")) for part in inside.parts):
                found.append((str(inside if len(paths) == 1 else each), each, False))
    if len(found) > MAX_FILES:
        raise InputError(f"there are more files than the limit of {MAX_FILES:,}")
    if len({path.resolve() for _, path, _ in found}) < len(found):
        raise InputError("a file is given twice")
    return found


def _joined(tables: dict[str, pd.DataFrame], header: Header) -> pd.DataFrame:
    roles = {label: header.roles(list(cells.columns)) for label, cells in tables.items()}
    first, usual = next(iter(roles.items()))
    notes, parts = [f"{len(tables):,} files are read as one table"], []
    spellings: dict[str, str] = {}
    uncomputed: dict[str, str] = {}
    seen: dict[int, str] = {}
    for label, cells in tables.items():
        attributes, cells.attrs = cells.attrs, {}
        spellings |= dict(zip(cells.columns, attributes[SPELLINGS], strict=True))
        uncomputed |= attributes.get(UNCOMPUTED, {})
        notes += [f"in {label}, {note}" for note in attributes.get(NOTES, ())]
        for role in _NEEDED_IN_ALL:
            if (role in usual) != (role in roles[label]):
                has, lacks = (first, label) if role in usual else (label, first)
                raise InputError(f"{has} has a column for the {role}, and {lacks} has none")
        cells = cells.loc[:, (cells.columns != "") | cells.fillna("").ne("").any()]
        if cells.columns.has_duplicates:
            twice = cells.columns[cells.columns.duplicated()][0]
            raise InputError(f"{label}: the header has the column {twice!r} twice")
        if len(cells) and (twin := seen.setdefault(hash(cells.to_csv()), label)) != label:
            raise InputError(f"{label} holds the same trials as {twin}; remove one")
        cells = cells.rename(
            columns={own: usual.get(role, own) for role, own in roles[label].items()}
        )
        if "subject" not in usual:
            cells = cells.assign(subject=str(Path(label).with_suffix("")))
        parts.append(cells.set_axis([f"{row} of {label}" for row in cells.index]))
    if "subject" not in usual:
        notes.append("there is no subject column, so each file is a subject")
    elif "run" not in usual and "trial" in usual:
        keys = [each[[usual["subject"], usual["trial"]]].drop_duplicates() for each in parts]
        if pd.concat(keys).duplicated().any():
            parts = [each.assign(run=label) for label, each in zip(tables, parts, strict=True)]
            notes.append("trial numbers restart in each file, so its name is kept as the run")
    names = list(dict.fromkeys(name for each in parts for name in each))
    joined = pd.concat([each.reindex(columns=names, fill_value="") for each in parts])
    joined = joined.astype("string")
    joined.attrs = {
        SPELLINGS: [spellings.get(name, name) for name in names],
        UNCOMPUTED: uncomputed,
        NOTES: notes,
    }
    return joined
