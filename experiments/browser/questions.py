"""Questions that are asked before or after the task: `[[experiment.questions]]`."""

import re
from typing import Any

from hetevidence_gym.checks import InputError, flag, is_list, known_keys, one_of, real
from hetevidence_gym.experiments.reading.collected import OWN_COLUMNS
from hetevidence_gym.experiments.reading.header import ROLES

MAX_QUESTIONS, _MOST_OPTIONS, _LARGEST = 300, 50, 1e9
_KEYS = {"scale": ("options",), "choice": ("options",), "number": ("low", "high"), "text": ()}


def _words(name: str, value: Any) -> str:
    if not isinstance(value, str) or not 0 < len(value.strip()) <= 5_000:
        raise InputError(f"{name} must be text of 1 to 5,000 characters, got {value!r}")
    return value.strip()


def _question(given: Any) -> dict[str, Any]:
    if not isinstance(given, dict):
        raise InputError("it must be a table with a name, a kind and a text")
    kind, name = one_of("kind", given.get("kind"), _KEYS), _words("name", given.get("name"))
    known_keys(
        f"key of a {kind} question",
        given,
        ("name", "kind", "text", "when", "required", *_KEYS[kind]),
    )
    if not re.fullmatch(r"[^\W\d_]\w{0,59}", name) or name.startswith("link_"):
        raise InputError(f"the name {name!r} must be one word, such as age or worry_1")
    if name.casefold() in (*ROLES, *OWN_COLUMNS):
        raise InputError(f"the name {name!r} is that of one of our columns; choose another")
    question = {
        "name": name,
        "kind": kind,
        "text": _words("text", given.get("text")),
        "when": one_of("when", given.get("when", "after"), ("before", "after")),
        "required": flag("required", given.get("required", kind != "text")),
    }
    if kind == "number":
        low = real("low", given.get("low", -_LARGEST), -_LARGEST, _LARGEST)
        return question | {
            "low": low,
            "high": real("high", given.get("high", _LARGEST), low, _LARGEST),
        }
    if kind == "text":
        return question
    options = given.get("options", ())
    if not is_list(options) or not 2 <= len(options) <= _MOST_OPTIONS:
        raise InputError(f"options must list 2 to {_MOST_OPTIONS} answers")
    return question | {"options": [_words("each option", str(each)) for each in options]}


def checked_questions(_name: str, listed: Any) -> list[dict[str, Any]]:
    if not is_list(listed) or len(listed) > MAX_QUESTIONS:
        raise InputError(f"questions must be up to {MAX_QUESTIONS} [[experiment.questions]] tables")
    questions: dict[str, Any] = {}
    for number, given in enumerate(listed, start=1):
        try:
            question = _question(given)
            if questions.setdefault(question["name"].casefold(), question) is not question:
                raise InputError(f"the name {question['name']!r} is used twice")
        except InputError as error:
            raise InputError(f"question {number}: {error}") from None
    return list(questions.values())
