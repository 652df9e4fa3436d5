"""Numbers and names as they stand in a sentence."""

from collections.abc import Iterable

import pandas as pd


def span(values: Iterable[float], digits: int = 2) -> str:
    known = pd.Series(list(values), dtype=float).dropna().round(digits) + 0.0
    if known.empty:
        return "an unknown amount"
    return " to ".join(dict.fromkeys(f"{end:.{digits}f}" for end in (known.min(), known.max())))


def listed(names: Iterable[object], most: int = 6) -> str:
    every = [str(name) for name in names]
    return "; ".join(every[:most]) + (
        f"; and {len(every) - most} more" if len(every) > most else ""
    )
