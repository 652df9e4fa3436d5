"""CSV files in which users' text stays text when a spreadsheet opens them."""

import pandas as pd

# Quotes already in front are counted in, so that the escape can be undone exactly.
_FORMULA = r"('*[=+\-@\t\r])"


def csv_bytes(table: pd.DataFrame) -> bytes:
    """Text that would be read as a formula gets an apostrophe in front."""
    text = [name for name in table if table[name].dtype == "str" and name != "stimuli"]
    escaped = {name: table[name].str.replace(f"^{_FORMULA}", r"'\1", regex=True) for name in text}
    return str(table.assign(**escaped).to_csv(index=False, lineterminator="\n")).encode()


def unescaped(text: pd.Series) -> pd.Series:
    return text.str.replace(f"^'{_FORMULA}", r"\1", regex=True)
