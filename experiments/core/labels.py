"""The text of a cell: which number it is, which labels are the same, and which look like slips."""

import difflib
import re
import unicodedata
from collections.abc import Callable

import pandas as pd

from hetevidence_gym.checks import InputError

NOTHING = ("", "na", "n/a", "#n/a", "nan", "<na>", "null", "none", "-")  # in a cell of trials
_EITHER = r"[-+]?[1-9]\d{0,2}%s\d{3}"  # such as 1,250
_GROUPED = r"[-+]?[1-9]\d{0,2}(%s\d{3})+(%s\d+)?"
_DECIMAL = r"[-+]?\d*%s\d+([eE][-+]?\d+)?"
# How programs write an empty cell. "none" and "null" in lower case can be names of conditions.
_MISSING = re.compile(r"(?i:|na|nan|<na>|#?n/a|#(value|ref|div/0|num|null)!)|NULL")
_PLAIN = r"[-+]?(0|[1-9]\d{0,11})([.,]\d+)?"
_SLIP_LIKENESS, _SLIP_RARITY = 0.8, 3
_MOST_LEVELS_COMPARED = 200
_MOST_NAMED = 12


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


def is_missing(label: str) -> bool:
    return bool(_MISSING.fullmatch(label))


def _folded(label: object) -> str:
    return " ".join(unicodedata.normalize("NFKC", str(label)).casefold().split())


def label_key(label: object, as_a_code: bool = False) -> str:
    """The same for labels that differ in case, spaces or Unicode form, and for 1 and 1.0.

    007 and 1e3 are names, unless the label is taken `as_a_code` for a stimulus or a choice.
    """
    text = _folded(label)
    is_plain = re.fullmatch(_PLAIN, text) and not re.fullmatch(_EITHER % ",", text)
    number = number_in(text) if is_plain or as_a_code else None
    return text if number is None else repr(number + 0.0)


def column_key(name: object) -> str:
    """The same for the name of a column, in which a space, a dash and an underscore are alike."""
    return re.sub(r"[ _\-]+", "_", _folded(name))


def merged(labels: pd.Series, name: str) -> tuple[pd.Series, list[str]]:
    """Each label as it is most often spelt, with a note on each that had several spellings."""
    counts = labels.value_counts()
    spellings: dict[str, list[str]] = {}
    for label in sorted(counts.index, key=lambda each: (-counts[each], len(each), each)):
        spellings.setdefault(label_key(label), []).append(label)
    notes = [
        f"in {name}, {' and '.join(map(_quoting_for(each), each[1:]))} is taken as {each[0]!r}"
        for each in spellings.values()
        if len(each) > 1
    ]
    usual = {label: each[0] for each in spellings.values() for label in each}
    return labels.map(usual).astype(labels.dtype), notes


def _quoting_for(spellings: list[str]) -> Callable[[str], str]:
    """Two Unicode forms of a word print the same, unless they are spelt out."""
    composed = {unicodedata.normalize("NFC", each) for each in spellings}
    return ascii if len(composed) < len(spellings) else repr


def slips(labels: pd.Series) -> dict[str, str]:
    """Each rare label that is nearly a common one, with that one. age1 is no slip for age2."""
    counts, found = labels.value_counts(), {}
    for rare in counts.index if len(counts) <= _MOST_LEVELS_COMPARED else ():
        common = {
            label_key(each): each
            for each in counts.index[counts >= _SLIP_RARITY * counts[rare]]
            if re.findall(r"\d+", each) == re.findall(r"\d+", rare)
        }
        if near := difflib.get_close_matches(label_key(rare), common, 1, _SLIP_LIKENESS):
            found[rare] = common[near[0]]
    return found


def about_slips(labels: pd.Series, name: str) -> list[str]:
    return [
        f"the {name} {rare!r}, in {(labels == rare).sum():,} trials, looks like a slip for "
        f"{common!r}. It counts as a {name} of its own until you mend it"
        for rare, common in slips(labels).items()
    ]


def some_of(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
