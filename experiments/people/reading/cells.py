"""A file or a DataFrame as cells of text under a header, each row labelled as the user sees it."""

import csv
import io
import json
import zipfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.parquet

from hetevidence_gym.checks import InputError, is_list
from hetevidence_gym.experiments.core.labels import column_key
from hetevidence_gym.experiments.core.spreadsheet import unescaped_cell

MAX_FILE_MB = 200
MAX_ROWS, MAX_CELLS = 2_000_000, 100_000_000
# In the `attrs` of a workbook's cells: for each column, a formula that has no stored value.
UNCOMPUTED = "uncomputed"
# In the `attrs` of any cells: the header as the user spelt it.
SPELLINGS = "spellings"
NOTES = "notes"  # likewise: what was left out in reading them
SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".xlsx", ".xlsm", ".parquet", ".pq")
RECIPES = "docs/recipes.md shows how to reshape other layouts"
_HEADER_WITHIN_ROWS = 100
Rows = Iterable[tuple[int, Sequence[str]]]
# How many of the wanted columns a row of normalised names holds.
HeaderScore = Callable[[list[str]], int]


def _text(cell: Any) -> str:
    if is_list(cell):
        return json.dumps([_text(each) for each in cell])
    if pd.isna(cell):
        return ""
    if isinstance(cell, float | np.floating) and float(cell).is_integer():
        return str(int(cell))
    return str(cell).strip()


def from_frame(frame: pd.DataFrame) -> pd.DataFrame:
    _require_few_rows(len(frame))
    frame = frame.reset_index([n for n in frame.index.names if n is not None and n not in frame])
    cells = frame.astype(object).map(_text).astype("string").rename(columns=column_key)
    cells = cells[(cells != "").any(axis=1)]
    cells.attrs = {SPELLINGS: [str(name).strip() for name in frame.columns]}
    return cells


def read_cells(
    path: Path, sheet: str | None, score: HeaderScore, encoding: str | None = None
) -> pd.DataFrame:
    if not path.is_file():
        raise InputError("there is no such file")
    if path.stat().st_size > MAX_FILE_MB * 2**20:
        raise InputError(f"the file is larger than the limit of {MAX_FILE_MB} MB")
    kind = path.suffix.lower()
    if kind in (".xlsx", ".xlsm"):
        return _read_workbook(path, sheet, score)
    if sheet is not None:
        raise InputError("sheet applies to xlsx workbooks only")
    if kind in (".xls", ".ods", ".numbers"):
        raise InputError(f"{kind} files are not read; save it as xlsx or CSV")
    if kind in (".mat", ".rds", ".rdata"):
        raise InputError(f"{kind} files can hold anything, so they are not read. {RECIPES}")
    if kind == ".json":
        return _read_records(path)
    if kind in (".parquet", ".pq"):
        try:
            _require_few_rows(pyarrow.parquet.read_metadata(path).num_rows)
            cells = from_frame(pd.read_parquet(path).pipe(_numbered_from_one))
        except pyarrow.ArrowException as error:
            raise InputError(f"it is not a readable Parquet file: {error}") from None
        return cells
    return _read_text(path, score, encoding or "utf-8")


def _read_records(path: Path) -> pd.DataFrame:
    try:
        records = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not readable JSON: {error}") from None
    if not isinstance(records, list) or not all(isinstance(each, dict) for each in records):
        raise InputError(f"it must be a list of records, one a trial or a sample. {RECIPES}")
    return from_frame(_numbered_from_one(pd.DataFrame(records)))


def _numbered_from_one(frame: pd.DataFrame) -> pd.DataFrame:
    named = frame.reset_index(drop=not any(frame.index.names))
    return named.set_axis(range(1, len(named) + 1))


def _require_few_rows(count: int, width: int = 1) -> None:
    if count * width > MAX_CELLS:
        raise InputError(f"there are more cells than the limit of {MAX_CELLS:,}")
    if count > MAX_ROWS:
        raise InputError(f"there are more rows than the limit of {MAX_ROWS:,}")


def _header(rows: Rows, score: HeaderScore) -> tuple[int, int]:
    """The best score among the first rows, and the number of the first row that has it."""
    scored = [
        (score([column_key(cell) for cell in cells]), -number)
        for number, cells in islice(rows, _HEADER_WITHIN_ROWS)
        if any(cells)
    ]
    best, number = max(scored, default=(0, 0))
    return best, -number


def _read_text(path: Path, score: HeaderScore, encoding: str) -> pd.DataFrame:
    try:
        text = path.read_text(encoding=encoding).removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise InputError(
            f"it cannot be read as {encoding.upper()} text ({error}); name its encoding with "
            "--encoding, such as utf-16 or cp1252"
        ) from None

    has_escapes = "'" in text

    def rows(separator: str) -> Rows:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        try:
            for number, cells in enumerate(reader, start=1):
                own = [cell.strip() for cell in cells]
                yield number, [*map(unescaped_cell, own)] if has_escapes else own
        except csv.Error as error:
            raise InputError(f"row {reader.line_num}: {error}; is a quote left open?") from None

    separator = max(",;\t| ", key=lambda each: _header(rows(each), score)[0])
    header_number, body = _header(rows(separator), score)[1], rows(separator)
    if _has_row_names(rows(separator), header_number, text, separator):
        body = ((number, cells[number > header_number :]) for number, cells in body)
    table = _under_header(body, header_number)
    # An open quote swallows the rows after it, which then show as lines of one cell.
    for _, cells in table.items() if '"' in text else ():
        for number, cell in cells[cells.str.contains("\n", regex=False, na=False)].items():
            lines = str(cell).split("\n")[1:]
            if any(line.count(separator) >= max(table.shape[1] - 1, 1) for line in lines):
                raise InputError(f"row {number}: a cell holds whole rows; is a quote left open?")
    return table


def _has_row_names(rows: Rows, header_number: int, text: str, separator: str) -> bool:
    """R's write.table starts each row with a name of its own, and gives those no header.

    Among commas, one cell too many could be a decimal comma, so R's quotes must be there too.
    """
    if separator not in " \t" and not text.startswith('"'):
        return False
    width, names = 0, set()
    for number, cells in rows:
        if number == header_number:
            width = len(cells)
        elif number > header_number and any(cells):
            if len(cells) != width + 1 or not cells[0].isdigit() or cells[0] in names:
                return False
            names.add(cells[0])
    return bool(names) and (text.startswith('"') or separator == " " or "1" in names)


def _read_workbook(path: Path, sheet: str | None, score: HeaderScore) -> pd.DataFrame:
    import openpyxl

    def rows(name: str) -> Rows:
        book[name].reset_dimensions()  # some programs record them wrongly
        for number, cells in enumerate(book[name].iter_rows(values_only=True), start=1):
            # Cells that only have a format can reach to the last of 16,384 columns.
            filled = len(cells) - cells.count(None)
            own = islice((item for item in enumerate(cells) if item[1] is not None), filled)
            end = max((index + 1 for index, _ in own), default=0)
            yield number, [_text(cell) for cell in cells[:end]]

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > 2 * MAX_FILE_MB * 2**20:
                raise InputError(f"it unpacks to more than {2 * MAX_FILE_MB} MB; save it as CSV")
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
            names = [each.title for each in book.worksheets]
            chosen = [
                name for name in names if sheet is None or column_key(name) == column_key(sheet)
            ]
            if not chosen:
                raise InputError(f"it has no sheet {sheet!r}, only {', '.join(names)}")
            headers = {name: _header(rows(name), score) for name in chosen}
            best = max(chosen, key=lambda name: headers[name][0])
            if len(rivals := [name for name in chosen if headers[name][0] >= 3]) > 1:
                raise InputError(
                    f"the sheets {', '.join(rivals)} all hold trials; pick one with --sheet"
                )
            table = _under_header(rows(best), headers[best][1], padded=True)
            with closing(openpyxl.load_workbook(path, read_only=True)) as written:
                table.attrs[UNCOMPUTED] = {
                    table.columns[cell.column - 1]: f"{best}!{cell.coordinate}"
                    for cell in _uncomputed(
                        written[best], book[best], headers[best][1] + 1, table.shape[1]
                    )
                }
            return table
    except (zipfile.BadZipFile, KeyError, SyntaxError) as error:
        raise InputError(f"it is not a readable xlsx workbook: {error}") from None


def _uncomputed(written: Any, stored: Any, first_row: int, width: int) -> list[Any]:
    """The first cell of each column that has a formula and no value stored for it."""
    written.reset_dimensions()
    found: dict[int, Any] = {}
    both = (each.iter_rows(first_row, max_col=max(width, 1)) for each in (written, stored))
    for formulas, values in zip(*both, strict=True):
        for formula, cell in zip(formulas, values, strict=True):
            # A formula that gave empty text also reads as None, but keeps its type.
            if formula.data_type == "f" and cell.value is None and cell.data_type == "n":
                found.setdefault(formula.column, formula)
    return list(found.values())


def _under_header(rows: Rows, header_number: int, padded: bool = False) -> pd.DataFrame:
    """Cells that a text row lacks are NaN, and so differ from empty ones."""
    header: list[str] = []
    names: list[str] = []
    numbers, body, order, repeats = [], [], None, 0
    for number, cells in rows:
        if number == header_number:
            header, names = list(cells), [column_key(cell) for cell in cells]
        elif number > header_number and any(cells):
            if padded:  # a workbook's columns cannot slip, so one with no name is still a column
                unnamed = [""] * (len(cells) - len(header))
                header, names = header + unnamed, names + unnamed
            if extra := [cell for cell in cells[len(header) :] if cell]:
                raise InputError(
                    f"row {number}: {extra[0]!r} lies beyond the last column of the header; is a "
                    "separator or a decimal comma inside a cell that has no quotes?"
                )
            row = [*cells[: len(header)], *["" if padded else None] * (len(header) - len(cells))]
            if (again := _as_header(cells, names)) is not None:
                order = None if again == names else [again.index(name) for name in names]
                repeats += 1
                continue
            numbers.append(number)
            body.append(row if order is None else [row[index] for index in order])
            _require_few_rows(len(body), len(header))
    for row in body if padded else ():
        row += [""] * (len(header) - len(row))
    table = pd.DataFrame(body, numbers, names, dtype="string")
    table.attrs[SPELLINGS] = header
    if repeats:
        table.attrs[NOTES] = [f"{repeats:,} rows repeat the header, as in joined files"]
    return table


def _as_header(cells: Sequence[str], names: list[str]) -> list[str] | None:
    """The names in a row that is the header again, perhaps in another order."""
    if cells[-1][:1].isdigit() and not any(name[:1].isdigit() for name in names):  # most rows
        return None
    again = [column_key(cell.lstrip("\ufeff").strip('"')) for cell in cells[: len(names)]]
    return again if sorted(again) == sorted(names) else None
