"""Numbers as people write them. A comma or a point may mark decimals, or group thousands."""

import re

import pandas as pd

from hetevidence_gym.checks import InputError

_EITHER = r"[-+]?[1-9]\d{0,2}%s\d{3}"  # such as 1,250
_GROUPED = r"[-+]?[1-9]\d{0,2}(%s\d{3})+(%s\d+)?"
_DECIMAL = r"[-+]?\d*%s\d+([eE][-+]?\d+)?"


def number_in(text: str) -> float | None:
    """One number on its own, in which a comma can only mark the decimals."""
    plain = text.replace(",", ".").replace("\N{MINUS SIGN}", "-")
    is_number = re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d{1,2})?", plain, re.I)
    return float(plain) if is_number else None


def _matching(pattern: str, cells: list[str]) -> list[str]:
    return list(filter(re.compile(pattern).fullmatch, cells))


def _is_the_decimal_mark(mark: str, other: str, cells: list[str]) -> bool:
    """Whether some cell can be read in no other way, as 0,5 and 1.250.000 show of the comma."""
    unclear = set(_matching(_EITHER % "[.,]", cells))
    telling = _matching(f"{_DECIMAL % mark}|{_GROUPED % (other, mark)}", cells)
    return not unclear.issuperset(telling)


def with_decimal_points(column: pd.Series, name: str) -> pd.Series:
    """The cells, with each number in Python's spelling. The whole column decides what 1,250 is.

    Raises `InputError` if nothing in it does.
    """
    cells = column.dropna().unique().tolist()
    point, comma = r"\.", ","
    by_point, by_comma = (_is_the_decimal_mark(*m, cells) for m in ((point, comma), (comma, point)))
    if by_point == by_comma:
        unclear = _matching(_EITHER % comma, cells)
        # Among whole numbers in the hundreds, 1.250 is as likely to be one too.
        if not by_point and _matching(r"[1-9]\d\d", cells) and not _matching(r"\d{4,}", cells):
            unclear += _matching(_EITHER % point, cells)
        for cell in unclear[:1]:
            raise InputError(
                f"row {column.index[column == cell][0]}: {name} is {cell!r}, which could be "
                f"{re.sub('[.,]', '', cell)} or {number_in(cell):g}. Save the file with no "
                "separator of thousands, and with a point for any decimals"
            )
    decimal, thousands = (comma, point) if by_comma and not by_point else (point, comma)
    spelt = {cell: cell.replace(",", ".") for cell in _matching(_DECIMAL % comma, cells)}
    for cell in _matching(_GROUPED % (thousands, decimal), cells):
        spelt[cell] = re.sub(thousands, "", cell).replace(",", ".")
    return column.map(spelt).fillna(column).astype(column.dtype) if spelt else column
