"""Numbers and names as they stand in a sentence, and paragraphs from the folder `sentences`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from hetevidence_gym.describing import in_words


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


# These give plain text, which the page escapes.
_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(Path(__file__).parent / "sentences"),
    undefined=jinja2.StrictUndefined,
    extensions=["jinja2.ext.do"],
)
_TEMPLATES.filters |= {
    "span": span,
    "listed": listed,
    "in_words": lambda items: in_words(list(items)),
    "thousands": "{:,}".format,
    "each": lambda items, function: map(function, items),
}


def written(file: str, macro: str, **facts: Any) -> str:
    """A macro of a template, as one paragraph."""
    text = getattr(_TEMPLATES.get_template(f"{file}.jinja").module, macro)(**facts)
    return " ".join(text.split())
