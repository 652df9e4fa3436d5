"""Values as short text, for messages and notebooks."""

import html
from collections.abc import Collection, Mapping
from typing import Any

_MOST_LISTED = 12


def value_text(value: Any) -> str:
    if isinstance(value, Mapping):
        return " ".join(
            value_text(each) if key == "kind" else f"{key} {value_text(each)}"
            for key, each in value.items()
        )
    if isinstance(value, list | tuple):
        shown = [value_text(each) for each in value[:_MOST_LISTED]]
        if len(value) > _MOST_LISTED:
            shown.append(f"… {len(value)} in all")
        return f"[{', '.join(shown)}]"
    return "none" if value is None else f"{value:g}" if isinstance(value, float) else str(value)


def notebook_html(title: str, facts: Mapping[str, Any], notes: Collection[str] = ()) -> str:
    """A small table for a notebook. Facts that are None are left out."""
    rows = "".join(
        f"<tr><th>{html.escape(name)}</th><td>{html.escape(value_text(value))}</td></tr>"
        for name, value in facts.items()
        if value is not None
    )
    text = f"<p><b>{html.escape(title)}</b></p><table>{rows}</table>"
    if notes:
        listed = "".join(f"<li>{html.escape(note)}</li>" for note in notes)
        text += f"<ul>{listed}</ul>"
    return text


def in_words(items: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(items[:-1]), *items[-1:])))
