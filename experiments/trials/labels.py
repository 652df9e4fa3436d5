"""Which spellings of a label are surely the same, and which look like slips."""

import difflib
import re
import unicodedata
from collections.abc import Callable

import pandas as pd

from hetevidence_gym.experiments.reading.numbers import _EITHER, number_in

# How programs write an empty cell. "none" and "null" in lower case can be names of conditions.
_MISSING = re.compile(r"(?i:|na|nan|<na>|#?n/a|#(value|ref|div/0|num|null)!)|NULL")
_PLAIN = r"[-+]?(0|[1-9]\d{0,11})([.,]\d+)?"
_SLIP_LIKENESS, _SLIP_RARITY = 0.8, 3
_MOST_LEVELS_COMPARED = 200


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
