"""From the layouts and labels that labs keep to the trial table. No row is dropped."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, reduce
from pathlib import Path
from typing import NoReturn

import numpy as np
import pandas as pd

from hetevidence_gym.checks import InputError, is_list, known_keys, path_value
from hetevidence_gym.evidence import TableEvidence
from hetevidence_gym.experiments.reading.sheets import (
    UNCOMPUTED,
    from_frame,
    normalised,
    number_in,
    read_cells,
)
from hetevidence_gym.experiments.trials.table import BLANK, COLUMNS, as_trials
from hetevidence_gym.task import Task

ROLES = (*COLUMNS, "stimulus", "position")
_POSITION_NAMES = ("position", "step", "sample")
_NOTHING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-")
_LIST = re.compile(r",.*,|,(?!\d)|(?<!\d),")
_NO_CHOICE = (*_NOTHING, "timeout", "sample")


def _refuse(row: object, problem: str) -> NoReturn:
    raise InputError(f"row {row}: {problem}")


class _Header:
    """Which of a file's columns play which role."""

    def __init__(self, columns: Mapping[str, str]) -> None:
        if not isinstance(columns, Mapping):
            raise InputError(f"columns must be a dict from roles to your names, got {columns!r}")
        known_keys("column role", columns, ROLES)
        self.given = {role: normalised(name) for role, name in columns.items()}
        prefix = self.given.get("stimuli") or self.given.get("stimulus")
        stem = re.escape(prefix.rstrip("_")) if prefix else "(?:stimulus|stimuli|stim|s)"
        self._numbered = re.compile(rf"{stem}[_.]?(\d+)")

    def roles(self, names: Sequence[str]) -> dict[str, str]:
        wanted = {"position": next((name for name in _POSITION_NAMES if name in names), "")}
        wanted = {role: role for role in ROLES} | wanted
        wanted = {role: name for role, name in wanted.items() if name not in self.given.values()}
        return {
            role: name for role, name in (wanted | self.given).items() if name and name in names
        }

    def by_position(self, names: Sequence[str]) -> list[tuple[int, str]]:
        return sorted(
            (int(found[1]), name) for name in names if (found := self._numbered.fullmatch(name))
        )

    def score(self, names: list[str]) -> int:
        return len(self.roles(names)) + bool(self.by_position(names))


def _translated(cells: pd.Series, translate: Callable[[str], str]) -> pd.Series:
    """Each distinct cell is translated once. An error gains the first row that has that cell."""
    codes, distinct = pd.factorize(cells)
    results = []
    for code, cell in enumerate(distinct):
        try:
            results.append(translate(cell))
        except InputError as error:
            _refuse(cells.index[np.argmax(codes == code)], str(error))
    return pd.Series(np.array(results, object)[codes], index=cells.index, dtype="string")


def _key(label: object) -> str:
    """Labels match whatever their case, and 1 matches 1.0."""
    text = str(label).strip().casefold()
    return text if (number := number_in(text)) is None else repr(number + 0.0)


def _lookup(argument: str, labels: object, meanings: Sequence[str]) -> dict[str, str]:
    keys = [_key(label) for label in labels] if is_list(labels) else []  # type: ignore[attr-defined]
    if len(set(keys) - {""}) != len(meanings) or len(keys) != len(meanings):
        raise InputError(f"{argument} must list {len(meanings)} different names, got {labels!r}")
    return dict(zip(keys, meanings, strict=True))


class _Vocabulary:
    def __init__(
        self, task: Task, stimulus_names: Sequence[object] | None, choice_labels: Sequence[object]
    ):
        self._sides = dict.fromkeys(_NO_CHOICE, "") | _lookup("choice_labels", choice_labels, "AB")
        self._labels = " or ".join(map(str, choice_labels))
        self._stimuli, self._known = None, "a number"
        if isinstance(task.source, TableEvidence):
            indices = [str(index) for index in range(task.source.count)]
            names = indices if stimulus_names is None else stimulus_names
            self._stimuli = _lookup("stimulus_names", names, indices)
            self._known = (
                f"one of {', '.join(map(str, names))} (see --stimulus-names and --evidence)"
            )
        elif stimulus_names is not None:
            raise InputError("stimulus_names does not apply to Gaussian evidence")
        self.stimulus = lru_cache(maxsize=1024)(self._stimulus)

    def side(self, column: str) -> Callable[[str], str]:
        def translate(cell: str) -> str:
            if (side := self._sides.get(_key(cell))) is None:
                raise InputError(
                    f"{column} is {cell!r}; expected {self._labels} (see --choice-labels)"
                )
            return side

        return translate

    def _stimulus(self, cell: str) -> str:
        """Empty for a cell that holds nothing."""
        key = _key(cell)
        if self._stimuli is not None and key in self._stimuli:
            return self._stimuli[key]
        if self._stimuli is None and number_in(cell) is not None:
            return key
        if key in _NOTHING or key == BLANK:
            return BLANK if key == BLANK else ""
        raise InputError(f"unknown stimulus {cell!r}; expected {self._known}")

    def sequence(self, cell: str) -> str:
        return _joined([self.stimulus(word) for word in self._words(cell)])

    def _words(self, cell: str) -> list[str]:
        if cell.startswith("["):
            with suppress(ValueError, RecursionError):
                return ["" if each is None else str(each) for each in json.loads(cell)]
        words = [word for word in re.split(r"(?:,?[\s;|'\"]|[\[\]])+", cell) if word]
        # A comma is a decimal one only if it is that throughout the cell.
        if self._stimuli is None and "." not in cell and not any(_LIST.search(w) for w in words):
            return words
        return [part for word in words for part in word.split(",") if part]


def _joined(stimuli: Sequence[str]) -> str:
    text = " ".join(stimuli).rstrip()
    if text.startswith(" ") or "  " in text:
        raise InputError(f"stimulus {list(stimuli).index('') + 1} is empty, but later ones are not")
    return text


def _count(column: str) -> Callable[[str], str]:
    def translate(cell: str) -> str:
        number = number_in(cell)
        if number is None or not number.is_integer() or not 0 <= number < 1e9:
            raise InputError(f"{column} is {cell!r}, but must be a whole number, 0 or more")
        return str(int(number))

    return translate


def _from_sample_rows(table: pd.DataFrame) -> pd.DataFrame:
    """A trial's choice, target and samples may stand on any of its rows, or on all."""
    trial = table.groupby(["subject", "trial"], sort=False).ngroup().to_numpy()
    if "position" in table:
        position = _translated(table["position"], _count("position")).astype(int).to_numpy()
        order = np.lexsort((position, trial))
        table, trial, position = table.iloc[order], trial[order], position[order]
        same_trial = np.append(False, np.diff(trial) == 0)
        in_order = np.where(same_trial, position == np.roll(position, 1) + 1, position <= 1)
        for row in np.flatnonzero(~in_order)[:1]:
            _refuse(
                table.index[row],
                f"position {position[row]} of trial {table['trial'].iloc[row]} repeats or follows "
                "a gap. Subject and trial together must name one trial",
            )
    for row in np.flatnonzero(np.diff(trial) < 0)[:1] + 1:
        _refuse(
            table.index[row],
            f"trial {table['trial'].iloc[row]} resumes after other rows; add a position column",
        )
    starts = np.flatnonzero(np.diff(trial, prepend=-1))
    result = table.iloc[starts][["subject", "trial"]].copy()
    for column in {"target", "choice", "samples"} & set(table):
        given = table[column].where(table[column] != "")
        first = given.groupby(trial).first().fillna("")
        for row in np.flatnonzero(given.notna() & (given != first.to_numpy()[trial]))[:1]:
            _refuse(
                table.index[row], f"{column} is {given.iloc[row]!r}, unlike the rest of its trial"
            )
        result[column] = first.to_numpy()
    sequences = [
        "\n".join(part) for part in np.split(table["stimulus"].to_numpy(object), starts[1:])
    ]
    return result.assign(stimuli=_rejoined(pd.Series(sequences, index=result.index)))


def _rejoined(lines: pd.Series) -> pd.Series:
    return _translated(lines, lambda cell: _joined(cell.split("\n")))


def _trial_table(
    cells: pd.DataFrame, header: _Header, words: _Vocabulary
) -> tuple[pd.DataFrame, list[str]]:
    names = list(cells.columns)
    roles, numbered = header.roles(names), header.by_position(names)
    wide = "stimuli" not in roles and bool(numbered)
    long = "stimuli" not in roles and not wide and "stimulus" in roles
    needed = ["choice", *(["trial"] if long else [] if wide else ["stimuli", "samples"])]
    needed += [role for role in header.given if not (wide and role in ("stimuli", "stimulus"))]
    for role in needed:
        if role not in roles:
            raise InputError(
                f"there is no column {header.given.get(role, role)!r}; the header has "
                f"{', '.join(name[:40] for name in names[:30]) or 'nothing'}. Name yours with "
                f"--column {role}=NAME"
            )
    for name in [*roles.values(), *(name for _, name in numbered)]:
        if names.count(name) > 1:
            raise InputError(f"the header has the column {name!r} twice")
        if formula := cells.attrs.get(UNCOMPUTED, {}).get(name):
            raise InputError(
                f"cell {formula} is a formula with no stored value; open the workbook in a "
                "spreadsheet and save it, so that its formulas are computed"
            )
    if cells.empty:
        raise InputError("there are no trials under the header")
    table = cells[list(roles.values())].set_axis(list(roles), axis=1)
    for row, column in np.argwhere(table.isna().to_numpy())[:1]:
        _refuse(table.index[row], f"it ends before its {table.columns[column]} cell")
    for column in {"subject", "trial"} & set(table):
        for row in np.flatnonzero(table[column] == "")[:1]:
            _refuse(table.index[row], f"{column} is empty; fill it in on every row")
    if "subject" not in table:
        table["subject"] = "subject"
    for column in ("choice", "target"):
        table[column] = _translated(table[column], words.side(column)) if column in table else ""

    if long:
        table = _from_sample_rows(
            table.assign(stimulus=_translated(table["stimulus"], words.stimulus))
        )
    elif wide:
        numbers = [number for number, _ in numbered]
        if numbers[0] > 1 or numbers != list(range(numbers[0], numbers[0] + len(numbers))):
            raise InputError(
                f"the stimulus columns are numbered {numbers}: one is missing or repeated"
            )
        first, *rest = (_translated(cells[name].fillna(""), words.stimulus) for _, name in numbered)
        table["stimuli"] = _rejoined(reduce(lambda left, right: left + "\n" + right, rest, first))
    else:
        table["stimuli"] = _translated(table["stimuli"], words.sequence)

    notes = []
    if "samples" in table:
        table["samples"] = _translated(table["samples"], _count("samples")).astype(int)
    else:
        table["samples"] = table["stimuli"].str.count(r"\S+")
        notes.append("there is no samples column, so every listed stimulus counts as seen")
    if "trial" not in table:
        table["trial"] = table.groupby("subject").cumcount() + 1
    if repeats := table.duplicated(["subject", "trial"]).sum():
        notes.append(
            f"{repeats:,} rows repeat an earlier subject and trial; each counts as a trial"
        )
    subjects = table["subject"].drop_duplicates()
    if len(twins := subjects[subjects.str.casefold().duplicated()]):
        notes.append(
            f"subject {twins.iloc[0]!r} differs from another only in letter case; they count as two"
        )
    return table[list(COLUMNS)], notes


def read_trial_table(
    source: str | Path | pd.DataFrame,
    task: Task,
    columns: Mapping[str, str] | None,
    stimulus_names: Sequence[object] | None,
    choice_labels: Sequence[object],
    sheet: str | None,
) -> tuple[pd.DataFrame, list[str]]:
    """The checked trial table, and notes on anything that had to be assumed."""
    header, words = _Header(columns or {}), _Vocabulary(task, stimulus_names, choice_labels)
    is_frame = isinstance(source, pd.DataFrame)
    source = source if is_frame else path_value("data (unless it is a DataFrame)", source)
    try:
        cells = from_frame(source) if is_frame else read_cells(Path(source), sheet, header.score)
        table, notes = _trial_table(cells, header, words)
        as_trials(table, task)
    except InputError as error:
        raise InputError(error if is_frame else f"{source}: {error}") from None
    return table.reset_index(drop=True), notes
