"""From the layouts and labels that labs keep to the trial table. Nothing is dropped unsaid."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from hetevidence_gym.actions import SAMPLE_CAP
from hetevidence_gym.checks import InputError, flag, is_list, known_keys, one_of, path_value, real
from hetevidence_gym.experiments.core.dataset import as_any_dataset
from hetevidence_gym.experiments.core.kinds_of_trials import COLUMNS, SOURCES, START, STOPS
from hetevidence_gym.experiments.core.labels import (
    NOTHING,
    about_slips,
    column_key,
    is_missing,
    label_key,
    merged,
    number_in,
    with_decimal_points,
)
from hetevidence_gym.experiments.people.reading.cells import (
    NOTES,
    RECIPES,
    SPELLINGS,
    UNCOMPUTED,
    from_frame,
    read_cells,
)
from hetevidence_gym.experiments.people.reading.folders import read_several
from hetevidence_gym.experiments.people.reading.header import ROLES, WITHIN, Header, overlooked
from hetevidence_gym.experiments.people.reading.participants import joined, read_participants
from hetevidence_gym.experiments.people.reading.sample_rows import to_trial_rows
from hetevidence_gym.experiments.people.reading.vocabulary import (
    Vocabulary,
    count,
    refuse,
    translated,
)
from hetevidence_gym.protocol import AnyTask

TRAITS = "traits"  # in the `attrs` of a table that was read: the columns from `participants`
Source: TypeAlias = str | Path | Sequence[str | Path] | pd.DataFrame
_LONG_RT, _LONGEST_LIKELY_TRIAL = 100, 500  # in seconds; in samples
_PLAIN_NUMBER = r"-?(0|[1-9]\d{0,11})(\.\d+)?([eE][-+]?\d+)?|"  # so that 007 and long ids stay text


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
    participants: Any = None  # a file or a DataFrame, or a tuple of them
    responses: Sequence[str] = ()
    source_names: Sequence[object] | None = None


class _Reader:
    def __init__(self, task: AnyTask | Mapping[str, AnyTask], options: Options) -> None:
        tasks = [task] if isinstance(task, AnyTask) else list(task.values())
        of_sources = (SOURCES, "source") if tasks[0].actions.sources != ("sample",) else ()
        self.options, self.header = options, Header(options.columns or {}, of_sources)
        # Any stimulus of a shorter table is one of a longer, and any index is a number.
        widest = max(tasks, key=lambda each: each.stimuli_per_source or np.inf)
        self.words = Vocabulary(
            widest,
            options.stimulus_names,
            options.choice_labels,
            options.missing,
            options.source_names,
        )
        self.deadline = max((each.deadline or SAMPLE_CAP) for each in tasks)
        self.designed = () if isinstance(task, AnyTask) else tuple(task)
        self.notes: list[str] = []
        self.traits: list[str] = []

    def table(self, cells: pd.DataFrame) -> pd.DataFrame:
        cells = self._with_one_condition(cells)
        names, attributes = list(cells.columns), dict(cells.attrs)
        cells.attrs = {}  # pandas would copy them at every step
        roles, numbered = self._layout(names)
        used = [*roles.values(), *numbered]
        for name in [*used, *map(column_key, self.options.where or ())]:
            if names.count(name) > 1:
                raise InputError(f"the header has the column {name!r} twice")
            if formula := attributes.get(UNCOMPUTED, {}).get(name):
                raise InputError(
                    f"cell {formula} is a formula with no stored value; open the workbook in a "
                    "spreadsheet and save it, so that its formulas are computed"
                )
        self.notes += attributes.get(NOTES, ())
        cells = self._without_idle_rows(self._selected(cells), roles, numbered)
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
            if "source" in roles:
                _require_every_source(table)
            table, notes = to_trial_rows(table, [c for c in ("stimulus", "source") if c in roles])
            self.notes += notes
            listed = table.pop("stimulus").tolist()
        elif numbered:
            listed = cells[numbered].fillna("").to_numpy(object).tolist()
        else:
            listed = self._listed(table)
        if "source" in roles and SOURCES not in roles:
            own = table.pop("source")
            table[SOURCES] = own.str.join(" ") if "stimulus" in roles else own
        if roles.keys() & {SOURCES, "source"}:
            table[SOURCES] = translated(table[SOURCES], self.words.sources)
        self._check_codes_for_missing(cells, roles)
        table = self._finished(self._with_traits(self._with_stimuli(table, listed)))
        kept = [name for name in table if name not in (*COLUMNS, "condition", "stopped")]
        kept = [name for name in kept if name != SOURCES or name in others]
        unfitted = {"rt", "confidence"} - set(self.options.responses)
        if unused := [name for name in kept if name in others or name in unfitted]:
            self.notes.append(
                "other columns are kept with the trials, and used only by a fit whose effects "
                f"name them: {', '.join(unused)}"
            )
        lacking = [
            role
            for role in ROLES
            if role not in roles and (role != "position" or "stimulus" in roles)
        ]
        self.notes += overlooked(list(others), lacking)
        return table[[*COLUMNS, *(name for name in table if name not in COLUMNS)]].assign(
            **{name: self._as_numbers(table[name], name) for name in kept}
        )

    def _with_one_condition(self, cells: pd.DataFrame) -> pd.DataFrame:
        """From `condition=ratio+cost`, names such as "0.6 0"."""
        name = self.header.given.get("condition", "")
        if "+" not in name or name in cells:
            return cells
        parts = [each.strip("_") for each in name.split("+")]
        known_keys("column of the condition", parts, list(cells.columns))
        for each in parts:
            for row in cells.index[cells[each].fillna("") == ""][:1]:
                refuse(row, f"{each} is empty, but is part of the condition")
        first, *others = (
            cells[each].str.replace(r"^(-?\d+)[.,]0+$", r"\1", regex=True) for each in parts
        )
        joined = cells.assign(**{name: first.str.cat(others, sep=" ")})
        joined.attrs = cells.attrs | {SPELLINGS: [*cells.attrs[SPELLINGS], name]}
        return joined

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
                    f"--column {role}=NAME{by_time}. {RECIPES}"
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
            known_keys("column in where", [column_key(name)], list(cells.columns))
            values: Any = wanted if is_list(wanted) else [wanted]
            column, shown = cells[column_key(name)].fillna(""), " or ".join(map(str, values))
            keep, held = np.zeros(len(column), bool), list(column.unique())
            for value in values:
                # 7 finds 007 only if there is no 7.
                found = [cell for cell in held if label_key(cell) == label_key(value)]
                loosely = [c for c in held if label_key(c, True) == label_key(value, True)]
                keep |= column.isin(found or loosely).to_numpy()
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

    def _without_idle_rows(
        self, cells: pd.DataFrame, roles: dict[str, str], numbered: list[str]
    ) -> pd.DataFrame:
        """Programs such as PsychoPy write a row for each screen of instructions too."""
        of_trials = [roles[r] for r in ("stimuli", "stimulus", "samples", "choice") if r in roles]
        own = cells[[*of_trials, *numbered]].fillna("")
        idle = own.apply(lambda column: column.str.casefold().isin(NOTHING)).all(axis=1).to_numpy()
        if "trial" in roles:
            idle = idle & cells[roles["trial"]].fillna("").str.casefold().isin(NOTHING).to_numpy()
        if idle.all():
            raise InputError("there are no trials under the header")
        if idle.any():
            self.notes.append(
                f"{idle.sum():,} rows have no trial, stimuli or choice, and are left out; the "
                f"first is row {cells.index[idle][0]}"
            )
        return cells[~idle]

    def _check_codes_for_missing(self, cells: pd.DataFrame, roles: dict[str, str]) -> None:
        """A stimulus's own name cannot also mean that there was none."""
        sides = (
            cells[roles[name]].dropna().unique() for name in ("choice", "target") if name in roles
        )
        used = {label_key(cell, True) for column in sides for cell in column}
        for code in self.words.missing_and_a_stimulus:
            text = f"the code {code} for missing is also a stimulus"
            advice = "If your stimuli have other names, such as 1,2, give --stimulus-names"
            if label_key(code, True) not in used:
                raise InputError(f"{text}, and no choice has it. {advice}")
            self.notes.append(f"{text}, so it means missing only in a choice or a target. {advice}")

    def _with_traits(self, table: pd.DataFrame) -> pd.DataFrame:
        options = self.options
        given = options.participants
        for source in given if isinstance(given, tuple) else () if given is None else (given,):
            people = read_participants(source, options.columns or {}, options.encoding)
            columns, notes = joined(table, people)
            self.notes += notes
            self.traits += columns
            table = table.assign(**columns)
        return table

    def _others(
        self, cells: pd.DataFrame, used: list[str], attributes: dict[str, Any]
    ) -> dict[str, pd.Series]:
        others: dict[str, pd.Series] = {}
        for (name, column), spelt in zip(cells.items(), attributes[SPELLINGS], strict=True):
            column = column.fillna("")
            if name in used or not (spelt or (column != "").any()):
                continue
            label = spelt or "unnamed"
            while label in others or column_key(label) in ROLES:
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
            table["subject"] = pd.Series("subject", table.index, "string")
        table["subject"] = translated(table["subject"], partial(unicodedata.normalize, "NFC"))
        for column in {*WITHIN, "trial"}.intersection(table) - {"condition"}:
            table[column] = self._without_decimal_zeros(table[column], column)
        for column in {"samples", "position", "rt", "confidence", START}.intersection(table):
            table[column] = with_decimal_points(table[column], column)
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

    def _without_decimal_zeros(self, labels: pd.Series, name: str) -> pd.Series:
        """A program that holds 1 as a real number writes it as 1.0. 01 is another name."""
        held = set(labels.unique())
        matches = (re.fullmatch(r"(0|[1-9]\d*)[.,]0", each) for each in sorted(held))
        whole = {found[0]: found[1] for found in matches if found and found[1] in held}
        for written, number in list(whole.items())[:1]:
            self.notes.append(f"in {name}, {written} is taken as {number}, and so on")
        return labels.replace(whole) if whole else labels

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

    def _samples_from_times(self, table: pd.DataFrame) -> list[int | None]:
        """None for a trial with neither a time nor a choice, which saw all that is listed."""
        seconds = real("sample_seconds", self.options.sample_seconds, 1e-6, 1e6)
        timeout = table["rt"].str.casefold().isin(NOTHING) & (table["choice"] == "")

        def time(cell: str) -> str:
            if (rt := number_in(cell)) is None or not 0 <= rt < 1e6 * seconds:
                raise InputError(f"rt is {cell!r}, but must be a number of seconds")
            return str(rt)

        times = translated(table["rt"].mask(timeout, "0"), time).astype(float).to_numpy()
        usual = np.median(times[~timeout]) if not timeout.all() else 0
        if usual >= _LONG_RT and usual / seconds > min(self.deadline, _LONGEST_LIKELY_TRIAL):
            raise InputError(
                f"the median rt is {usual:,.0f}, which would be {usual / seconds:,.0f} samples. If "
                f"it is in milliseconds, give --sample-seconds in those too: {1000 * seconds:g}"
            )
        self.notes.append(f"samples is rt / {seconds:g}, rounded down: those that had ended")
        if timeout.any():
            self.notes.append(
                f"{timeout.sum():,} trials have no rt and no choice, so all their stimuli count "
                "as seen"
            )
        counts = (times / seconds + 1e-9).astype(int).tolist()
        return [None if is_timeout else n for n, is_timeout in zip(counts, timeout, strict=True)]

    def _samples(self, table: pd.DataFrame) -> list[Any]:
        if self.options.sample_seconds is not None:
            if "samples" not in table:
                return self._samples_from_times(table)
            if "rt" not in self.options.responses:
                raise InputError("there is a samples column, so sample_seconds has nothing to do")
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
        most = SAMPLE_CAP + 1 if self.options.sample_seconds is None else self.deadline
        counts = [
            min(len(text.split()), most) if seen is None else seen
            for text, seen in zip(stimuli, samples, strict=True)
        ]
        return table.assign(stimuli=pd.array(stimuli, "string"), samples=counts)

    def _finished(self, table: pd.DataFrame) -> pd.DataFrame:
        if (stopped := self.options.stopped) is not None:
            given = table.get("stopped", pd.Series("", table.index))
            table["stopped"] = given.where(given != "", one_of("stopped", stopped, STOPS))
        for name in (each for each in table if column_key(each) in ("condition", "group")):
            table[name] = self._tidied(table[name], name)
        if "trial" not in table:
            table["trial"] = table.groupby("subject").cumcount() + 1
        if repeats := table.duplicated(
            [*(name for name in WITHIN if name in table), "trial"]
        ).sum():
            self.notes.append(
                f"{repeats:,} rows repeat an earlier subject and trial; each counts as a trial"
            )
        names = table["subject"].drop_duplicates()
        if len(twins := names[names.str.casefold().duplicated()]):
            self.notes.append(
                f"subject {twins.iloc[0]!r} differs from another only in letter case; they count "
                "as two"
            )
        return table

    def _as_numbers(self, column: pd.Series, name: str) -> pd.Series:
        """If that loses nothing."""
        text = column.astype("string")
        text = text.mask(text.str.casefold().isin(NOTHING), "")
        try:
            text = with_decimal_points(text, name)
        except InputError as error:
            self.notes.append(f"{name} is kept as text, and cannot be fitted: {error}")
            return column
        if (text == "").all() or not all(re.fullmatch(_PLAIN_NUMBER, c) for c in text.unique()):
            return column
        return pd.to_numeric(text.replace("", None))

    def _tidied(self, labels: pd.Series, name: str) -> pd.Series:
        designed = self.designed if name == "condition" else ()
        empty = labels.isin([c for c in labels.unique() if is_missing(c) and c not in designed])
        if name == "condition" and empty.any():
            labels = labels.mask(empty, "unnamed")
            self.notes.append(
                f"{empty.sum():,} trials have no condition, and count as one called unnamed"
            )
        if designed:  # the design's own spellings decide
            return labels
        labels, notes = merged(labels, name)
        self.notes += notes + about_slips(labels[~empty], name)
        return labels


def _require_every_source(rows: pd.DataFrame) -> None:
    """A gap would pair each later stimulus with the wrong source."""
    has_source, has_stimulus = (
        ~rows[c].str.casefold().isin(NOTHING) for c in ("source", "stimulus")
    )
    for row in rows.index[has_stimulus & ~has_source][:1] if has_source.any() else ():
        refuse(row, "it has a stimulus, but no source")


def _cells(source: Source, header: Header, options: Options) -> pd.DataFrame:
    def read(path: Path) -> pd.DataFrame:
        return read_cells(path, options.sheet, header.score, options.encoding)

    if isinstance(source, pd.DataFrame):
        return from_frame(source)
    listed: Any = source if is_list(source) else [source]
    paths = [path_value("data (unless it is a DataFrame)", each) for each in listed]
    if len(paths) == 1 and not paths[0].is_dir():
        return read(paths[0])
    return read_several(paths, header, read)


def read_trial_table(
    source: Source, task: AnyTask | Mapping[str, AnyTask], options: Options
) -> tuple[pd.DataFrame, list[str]]:
    """The checked trial table, and notes on anything that was assumed or left out."""
    reader = _Reader(task, options)
    try:
        table = reader.table(_cells(source, reader.header, options))
        data = as_any_dataset(table, task)
    except InputError as error:
        is_one_path = isinstance(source, str | Path)
        raise InputError(f"{source}: {error}" if is_one_path else error) from None
    if "condition" in table:
        table["condition"] = data.labels["condition"].to_numpy()  # as the design spells them
    table = table.reset_index(drop=True)
    if reader.traits:
        table.attrs[TRAITS] = reader.traits
    return table, reader.notes
