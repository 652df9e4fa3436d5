"""A fit's parameters, terms and choices, in the words of the lab."""

import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from hetevidence_gym.experiments.fitting.effects import INTERCEPT
from hetevidence_gym.experiments.observers import MODELS
from hetevidence_gym.experiments.observers.parts import Context
from hetevidence_gym.task import Task


@cache
def _built_in_meanings() -> dict[str, str]:
    models = (each.within(Context(Task(), 9, 9)) for each in MODELS.values())
    return {each.name: each.meaning for model in models for each in model.every_parameter}


class Names:
    """From a stored fit. One of an earlier format has no names of its own, and gets the usual."""

    def __init__(self, fit: Mapping[str, Any]) -> None:
        method = fit.get("method", {})
        self._references = method.get("references", {})
        self._levels = method.get("level_names", {})
        self.choices = dict(zip("AB", method.get("choice_labels", "AB"), strict=True))
        self._meanings = dict(_built_in_meanings())
        for model in (*fit["models"].values(), fit["models"][fit["best_model"]]):
            self._meanings |= model.get("meanings", {})

    def meaning(self, parameter: str) -> str:
        return self._meanings.get(parameter, parameter)

    def term(self, term: str) -> str:
        if term == INTERCEPT:
            return "baseline"
        # A level's own name may hold a colon, but only inside its brackets.
        return ", by ".join(map(self._factor, re.split(r":(?![^\[]*\])", term)))

    def _factor(self, factor: str) -> str:
        found = re.fullmatch(r"(.+?)\[T\.(.*)\]", factor)
        if found is None:
            return factor if "[" in factor else f"each unit of {factor}"
        if found[1] not in self._references:
            return factor
        level, reference = (self._levels.get(x, x) for x in (found[2], self._references[found[1]]))
        return f"{level} against {reference}"

    def with_choices(self, text: str) -> str:
        """Our own text, with A and B renamed. An A that opens a sentence is only the article."""
        if list(self.choices.values()) == ["A", "B"]:
            return text
        return re.sub(r"(?<=[a-z,] )A\b|\bB\b", lambda side: f"“{self.choices[side[0]]}”", text)
