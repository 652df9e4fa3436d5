"""CSV files in which users' text stays text when a spreadsheet opens them."""

import re

import numpy as np
import pandas as pd

# Quotes already in front are counted in, so that the escape can be undone exactly.
_FORMULA = r"('*[=+\-@\t\r])"


def _escaped(column: pd.Series) -> pd.Series:
    """Any kind of column may hold text: pandas 2 keeps it as objects, and so do mixed ones."""
    if pd.api.types.is_numeric_dtype(column) or column.name == "stimuli":
        return column
    codes, distinct = pd.factorize(column)
    risky = [isinstance(each, str) and bool(re.match(_FORMULA, each)) for each in distinct]
    if not any(risky):
        return column
    return column.astype(object).mask(np.append(risky, False)[codes], "'" + column.astype("string"))


def csv_bytes(table: pd.DataFrame) -> bytes:
    """Text that would be read as a formula gets an apostrophe in front."""
    safe = pd.DataFrame({name: _escaped(column).array for name, column in table.items()})
    header = _escaped(pd.Series(table.columns, dtype=object)).tolist()
    return str(safe.to_csv(index=False, header=header, lineterminator="\n")).encode()


def unescaped_cell(text: str) -> str:
    return text[1:] if text[:1] == "'" and re.match(_FORMULA, text) else text


def unescaped(text: pd.Series) -> pd.Series:
    return text.str.replace(f"^'{_FORMULA}", r"\1", regex=True)
