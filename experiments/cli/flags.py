"""Flags that several commands share."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from typing import Annotated, Any

from cyclopts import Parameter

from hetevidence_gym.checks import InputError, whole
from hetevidence_gym.experiments.processes import MAX_WORKERS, available_cores
from hetevidence_gym.task import Task

Json = Annotated[bool, Parameter(name="--json", help="Print the result alone, as JSON, on stdout.")]
Workers = Annotated[int | None, Parameter(help="Processes to use; one a core by default.")]
Text = Annotated[str | None, Parameter(allow_leading_hyphen=True)]


def worker_count(workers: int | None) -> int:
    return available_cores() if workers is None else whole("workers", workers, 1, MAX_WORKERS)


def parsed(name: str, text: str) -> Any:
    """A number, a list such as 0.5,1 or [0.5, 1], JSON, or else the text itself."""
    text = text.strip()
    if text.lower() in ("none", "true", "false"):
        return {"none": None, "true": True, "false": False}[text.lower()]
    if text.startswith("{"):
        try:
            return json.loads(text)
        except ValueError as error:
            raise InputError(f"{name} is not valid JSON: {error}") from None
    if text.startswith("[") or "," in text:
        return [parsed(name, part) for part in text.strip("[]").replace(",", " ").split()]
    try:
        return float(text) if not text.lstrip("-").isdigit() else int(text)
    except ValueError:
        return text


def pairs(flag: str, texts: Iterable[str] | None) -> dict[str, str]:
    result = {}
    for text in texts or ():
        name, equals, value = text.partition("=")
        if not equals:
            raise InputError(f"{flag} takes NAME=VALUE, got {text!r}")
        result[name.strip()] = value
    return result


@Parameter(name="*", group="Task")
@dataclass(frozen=True)
class TaskFlags:
    cost: Text = None
    """Price of a sample (0.01). A list such as 0.05,0.05,0.01 gives it by step."""
    deadline: Text = None
    """Most samples that carry evidence (none)."""
    at_deadline: Text = None
    """What a further sample does: timeout (the default) or blank."""
    urgency: Text = None
    """Added to the cost for each sample already taken (0)."""
    prior_b: Text = None
    """The chance that the target is B (0.5)."""
    reward: Text = None
    """Paid for a right choice (1)."""
    penalty: Text = None
    """Charged for a wrong choice (0)."""
    evidence: Text = None
    """shapes (the default), kira, gaussian, or JSON with a kind of table or gaussian."""
    strength: Text = None
    """Scales the evidence (1). A list gives it by step."""
    difficulty: Text = None
    """Scales of which each trial draws one and hides it, such as 0.5,2."""

    def task(self, base: Task | None = None) -> Task:
        given = {
            name: parsed(name, text) for name, text in asdict(self).items() if text is not None
        }
        if isinstance(given.get("difficulty"), int | float):
            given["difficulty"] = [given["difficulty"]]
        return Task.from_dict((base.to_dict() if base else {}) | given)


NO_FLAGS = TaskFlags()
