"""From the layouts and labels that labs keep to the trial table. Nothing is dropped unsaid."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from hetevidence_gym.checks import InputError, flag, is_list, known_keys, one_of, path_value, real
from hetevidence_gym.experiments.reading.header import ROLES, WITHIN, Header, overlooked
from hetevidence_gym.experiments.reading.sample_rows import to_trial_rows
from hetevidence_gym.experiments.reading.sheets import (
    SPELLINGS,
    UNCOMPUTED,
    from_frame,
    normalised,
    number_in,
    read_cells,
)
from hetevidence_gym.experiments.reading.vocabulary import (
    NOTHING,
    Vocabulary,
    count,
    key,
    refuse,
    translated,
)
from hetevidence_gym.experiments.trials.dataset import as_dataset
from hetevidence_gym.experiments.trials.table import COLUMNS, STOPS
from hetevidence_gym.task import Task

_PLAIN_NUMBER = (
    r"-?(0|[1-9]\d{0,11})([.,]\d+)?([eE][-+]?\d+)?|"  # so that 007 and long ids stay text
)


@dataclass(frozen=True)
class Options:
    """The arguments of `fit` that say how to read a file."""

    columns: Mapping[str, str] | None = None
    stimulus_names: Sequence[object] | None = None
    choice_labels: Sequence[object] = ("A", "B")
    sheet: str | None = None
    where: Mapping[str, object] | None = None
    missing: Sequence[object] = ()
    cumulative: bool = False
    encoding: str | None = None
    sample_seconds: float | None = None
    stopped: str | None = None


class _Reader:
    def __init__(self, task: Task | Mapping[str, Task], options: Options) -> None:
        self.options, self.header = options, Header(options.columns or {})
        tasks = [task] if isinstance(task, Task) else list(task.values())
        # Any stimulus of a shorter table is one of a longer, and any index is a number.
        source = max(
            (each.source for each in tasks), key=lambda each: each.stimulus_count or np.inf
        )
        self.words = Vocabulary(
            source, options.stimulus_names, options.choice_labels, options.missing
        )
        self.notes: list[str] = []

    def table(self, cells: pd.DataFrame) -> pd.DataFrame:
        names, attributes = list(cells.columns), dict(cells.attrs)
        cells.attrs = {}  # pandas would copy them at every step
        roles, numbered = self._layout(names)
        used = [*roles.values(), *numbered]
        for name in [*used, *map(normalised, self.options.where or ())]:
            if names.count(name) > 1:
                raise InputError(f"the header has the column {name!r} twice")
            if formula := attributes.get(UNCOMPUTED, {}).get(name):
                raise InputError(
                    f"cell {formula} is a formula with no stored value; open the workbook in a "
                    "spreadsheet and save it, so that its formulas are computed"
                )
        cells = self._selected(cells)
        table = cells[list(roles.values())].set_axis(list(roles), axis=1)
        for row, column in np.argwhere(table[[c for c in table if c in COLUMNS]].isna().to_numpy())[
            :1
        ]:
            refuse(
                table.index[row],
                f"it ends before its {[c for c in table if c in COLUMNS][column]} cell",
            )
        others = self._others(cells, used, attributes)
        table = self._labelled(table.fillna("")).assign(**others)
        if "stimulus" in roles:
            table = to_trial_rows(table)
            listed = table.pop("stimulus").tolist()
        elif numbered:
            listed = cells[numbered].fillna("").to_numpy(object).tolist()
        else:
            listed = self._listed(table)
        table = self._finished(self._with_stimuli(table, listed))
        kept = [name for name in table if name not in (*COLUMNS, "condition", "stopped")]
        if unused := [name for name in kept if name in others or name == "rt"]:
            self.notes.append(
                "other columns are kept with the trials, and fitted only if an effect names "
                f"them: {', '.join(unused)}"
            )
        lacking = [
            role
            for role in ROLES
            if role not in roles and (role != "position" or "stimulus" in roles)
        ]
        self.notes += overlooked(list(others), lacking)
        return table[[*COLUMNS, *(name for name in table if name not in COLUMNS)]].assign(
            **{name: _as_numbers(table[name]) for name in kept}
        )

    def _layout(self, names: list[str]) -> tuple[dict[str, str], list[str]]:
        """The role of each column that has one, and the numbered columns if the file is wide."""
        header = self.header
        roles, numbered = header.roles(names), header.by_position(names)
        wide = "stimuli" not in roles and bool(numbered)
        long = "stimuli" not in roles and not wide and "stimulus" in roles
        length = "samples" if self.options.sample_seconds is None else "rt"
        needed = ["choice", *(["trial"] if long else [] if wide else ["stimuli", length])]
        needed += [role for role in header.given if not (wide and role in ("stimuli", "stimulus"))]
        for role in needed + ["rt"] * (length == "rt"):
            if role not in roles:
                by_time = ", or use rt with --sample-seconds" * (
                    role == "samples" and "rt" in roles
                )
                raise InputError(
                    f"there is no column {header.given.get(role, role)!r}; the header has "
                    f"{', '.join(name[:40] for name in names[:30]) or 'nothing'}. Name yours with "
                    f"--column {role}=NAME{by_time}"
                )
        numbers = [number for number, _ in numbered]
        if wide and (
            numbers[0] > 1 or numbers != list(range(numbers[0], numbers[0] + len(numbers)))
        ):
            raise InputError(
                f"the stimulus columns are numbered {numbers}: one is missing or repeated"
            )
        roles = {r: name for r, name in roles.items() if long or r not in ("stimulus", "position")}
        for role in roles.keys() - header.given.keys():
            if role != roles[role] and role != "position":
                self.notes.append(f"the column {roles[role]!r} is taken as the {role}")
        self.notes.sort()
        return roles, [name for _, name in numbered] * wide

    def _selected(self, cells: pd.DataFrame) -> pd.DataFrame:
        where = self.options.where or {}
        if not isinstance(where, Mapping):
            raise InputError(f"where must be a dict from columns to values, got {where!r}")
        if cells.empty:
            raise InputError("there are no trials under the header")
        for name, wanted in where.items():
            known_keys("column in where", [normalised(name)], list(cells.columns))
            values: Any = wanted if is_list(wanted) else [wanted]
            column, shown = cells[normalised(name)].fillna(""), " or ".join(map(str, values))
            keep = translated(column, key).isin([key(each) for each in values]).to_numpy(bool)
            if not keep.any():
                raise InputError(
                    f"no row has {name} = {shown}; it holds {', '.join(column.unique()[:8])}"
                )
            self.notes.append(
                f"{(~keep).sum():,} of {len(keep):,} rows are left out, as their {name} is not "
                f"{shown}"
            )
            cells = cells[keep]
        return cells

    def _others(
        self, cells: pd.DataFrame, used: list[str], attributes: dict[str, Any]
    ) -> dict[str, pd.Series]:
        others: dict[str, pd.Series] = {}
        for (name, column), spelt in zip(cells.items(), attributes[SPELLINGS], strict=True):
            column = column.fillna("")
            if name in used or not (spelt or (column != "").any()):
                continue
            label = spelt or "unnamed"
            while label in others or normalised(label) in ROLES:
                label += " (unused)"
            others[label] = column
            if formula := attributes.get(UNCOMPUTED, {}).get(name):
                self.notes.append(
                    f"the formulas in {label}, from {formula}, have no stored values and are kept "
                    "as empty"
                )
        return others

    def _labelled(self, table: pd.DataFrame) -> pd.DataFrame:
        for column in ("subject", "trial"):
            for row in (
                np.flatnonzero(table[column].isin(["", "<NA>"]))[:1] if column in table else ()
            ):
                refuse(table.index[row], f"{column} is empty; fill it in on every row")
        if "subject" not in table:
            table["subject"] = "subject"
        for column in ("choice", "target"):
            table[column] = (
                translated(table[column], self.words.side(column)) if column in table else ""
            )
        if "stopped" in table and (
            table["stopped"].str.casefold().isin(STOPS).any() or "stopped" in self.header.given
        ):
            table["stopped"] = translated(
                table["stopped"], lambda cell: cell and one_of("stopped", cell.casefold(), STOPS)
            )
        else:
            table = table.rename(columns={"stopped": "stopped (unused)"})
        return table

    def _listed(self, table: pd.DataFrame) -> list[list[str]]:
        cells, cumulative = table["stimuli"].tolist(), flag("cumulative", self.options.cumulative)
        packed = {cell for cell in set(cells) if self.words.is_packed(cell) and not cumulative}
        if any(cell.isdigit() for cell in packed):
            # A spreadsheet drops leading zeros, which only the length can give away.
            lengths = table["stimuli"].str.len()
            is_whole = (
                lengths.nunique() == 1 or (lengths.astype("string") == table.get("samples")).all()
            )
            if not is_whole:
                refuse(
                    table.index[cells.index(next(c for c in cells if c in packed))],
                    "the stimuli are digits with nothing between them, and not as many as samples. "
                    "Were leading zeros lost? Put spaces between them",
                )
        known = {
            cell: list(cell) if cell in packed else self.words.words(cell, cumulative)
            for cell in set(cells)
        }
        return [known[cell] for cell in cells]

    def _samples(self, table: pd.DataFrame) -> list[Any]:
        if self.options.sample_seconds is not None:
            if "samples" in table:
                raise InputError("there is a samples column, so sample_seconds has nothing to do")
            seconds = real("sample_seconds", self.options.sample_seconds, 1e-6, 1e6)

            def whole_samples(cell: str) -> str:
                if (rt := number_in(cell)) is None or not 0 <= rt < 1e6 * seconds:
                    raise InputError(f"rt is {cell!r}, but must be a number of seconds")
                return str(int(rt / seconds + 1e-9))

            self.notes.append(f"samples is rt / {seconds:g}, rounded down: those that had ended")
            return translated(table["rt"], whole_samples).astype(int).tolist()
        if "samples" in table:
            return translated(table["samples"], count("samples")).astype(int).tolist()
        self.notes.append("there is no samples column, so every listed stimulus counts as seen")
        return [None] * len(table)

    def _with_stimuli(self, table: pd.DataFrame, listed: list[list[str]]) -> pd.DataFrame:
        translate = self.words.from_totals if self.options.cumulative else self.words.sequence
        samples, stimuli, filled = self._samples(table), [], 0
        for row, words, seen in zip(table.index, listed, samples, strict=True):
            try:
                text, has_filler = translate(words, seen)
            except InputError as error:
                refuse(row, str(error))
            stimuli.append(text)
            filled += has_filler
        if filled:
            self.notes.append(
                f"in {filled:,} trials, what follows the samples seen is no stimulus, and is "
                "taken as filler"
            )
        counts = [
            len(text.split()) if seen is None else seen
            for text, seen in zip(stimuli, samples, strict=True)
        ]
        return table.assign(stimuli=pd.array(stimuli, "string"), samples=counts)

    def _finished(self, table: pd.DataFrame) -> pd.DataFrame:
        if (stopped := self.options.stopped) is not None:
            given = table.get("stopped", pd.Series("", table.index))
            table["stopped"] = given.where(given != "", one_of("stopped", stopped, STOPS))
        if (
            "condition" in table
            and (unnamed := table["condition"].str.casefold().isin(["", "<na>"])).any()
        ):
            table["condition"] = table["condition"].mask(unnamed, "unnamed")
            self.notes.append(
                f"{unnamed.sum():,} trials have no condition, and count as one called unnamed"
            )
        if "trial" not in table:
            table["trial"] = table.groupby("subject").cumcount() + 1
        if repeats := table.duplicated(
            [*(name for name in WITHIN if name in table), "trial"]
        ).sum():
            self.notes.append(
                f"{repeats:,} rows repeat an earlier subject and trial; each counts as a trial"
            )
        for column in (name for name in ("subject", "condition") if name in table):
            names = table[column].drop_duplicates()
            if len(twins := names[names.str.casefold().duplicated()]):
                self.notes.append(
                    f"{column} {twins.iloc[0]!r} differs from another only in letter case; they "
                    "count as two"
                )
        return table


def _as_numbers(column: pd.Series) -> pd.Series:
    """If that loses nothing."""
    text = column.astype("string")
    text = text.mask(text.str.casefold().isin(NOTHING), "")
    if not (text != "").any() or not all(
        re.fullmatch(_PLAIN_NUMBER, cell) for cell in text.unique()
    ):
        return column
    return pd.to_numeric(text.str.replace(",", ".").replace("", None))


def read_trial_table(
    source: str | Path | pd.DataFrame, task: Task | Mapping[str, Task], options: Options
) -> tuple[pd.DataFrame, list[str]]:
    """The checked trial table, and notes on anything that was assumed or left out."""
    reader = _Reader(task, options)
    path = (
        None
        if isinstance(source, pd.DataFrame)
        else path_value("data (unless it is a DataFrame)", source)
    )
    try:
        if path is None:
            cells = from_frame(source)
        else:
            cells = read_cells(path, options.sheet, reader.header.score, options.encoding)
        table = reader.table(cells)
        data = as_dataset(table, task)
    except InputError as error:
        raise InputError(error if path is None else f"{path}: {error}") from None
    if "condition" in table:
        table["condition"] = data.labels["condition"].to_numpy()  # as the design spells them
    return table.reset_index(drop=True), reader.notes
