"""A task in words, with what was assumed for its user marked."""

import html
from collections.abc import Collection, Mapping
from typing import Any

from hetevidence_gym.active.task import ActiveTask
from hetevidence_gym.blocks.task import BlockTask
from hetevidence_gym.tasks import AnyTask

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


def _active_text(task: ActiveTask) -> str:
    sources = ", ".join(f"{each['name']} (cost {each['cost']:g})" for each in task.sources)
    text = (
        f"{len(task.pay)} hidden states; choices {', '.join(task.actions.choices)}, paying "
        f"{task.pay.min():g} to {task.pay.max():g}; sources {sources}; deadline {task.deadline}"
    )
    if task.prior is None:
        return f"{text}; assumed by default: an even prior"
    return f"{text}; prior {value_text(task.prior)}"


def task_text(
    task: AnyTask, assumed: Collection[str] | None = None, omit: Collection[str] = ()
) -> str:
    if isinstance(task, ActiveTask):
        return _active_text(task)
    if isinstance(task, BlockTask):
        block = f"blocks of {task.trials} trials, priors {value_text(task.priors)}"
        trial = task_text(task.trial, assumed, {*omit, "prior_b"})
        return f"{block}, switch {task.switch:g}; {trial}"
    assumed = task.assumed if assumed is None else assumed
    parts = {name: f"{name} {value_text(value)}" for name, value in task.to_dict().items()}
    if task.deadline is None and "at_deadline" in assumed and "deadline" not in omit:
        del parts["at_deadline"]
    unused = {"min_samples", "timing", "hazard"} | ({"deadline"} if task.source.deadline else set())
    omit = {*omit, *unused.intersection(assumed)}
    parts = {name: text for name, text in parts.items() if name not in omit}
    given = ", ".join(text for name, text in parts.items() if name not in assumed)
    rest = ", ".join(text for name, text in parts.items() if name in assumed)
    return "; ".join(filter(None, (given, rest and f"assumed by default: {rest}")))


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
