"""From a lab's words for stimuli and choices to ours."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from hetevidence_gym.checks import InputError, is_list
from hetevidence_gym.experiments.core.labels import NOTHING, label_key, number_in
from hetevidence_gym.experiments.core.trials import BLANK
from hetevidence_gym.protocol import AnyTask

_NO_CHOICE = (*NOTHING, "timeout", "sample")
_LIST = re.compile(r",.*,|,(?!\d)|(?<!\d),")
_GAP = re.compile(r"""(?:^[\s\[]*|[,;|][\s'"]*)[,;|][\s,;|]*""")  # an entry left empty
_TOLERANCE_LOG10 = 0.006  # of a running total printed to two decimals
_code = partial(label_key, as_a_code=True)


def refuse(row: object, problem: str) -> NoReturn:
    raise InputError(f"row {row}: {problem}")


def translated(cells: pd.Series, translate: Callable[[str], str]) -> pd.Series:
    """Each distinct cell is translated once. An error gains the first row that has that cell."""
    codes, distinct = pd.factorize(cells)
    results = []
    for code, cell in enumerate(distinct):
        try:
            results.append(translate(cell))
        except InputError as error:
            refuse(cells.index[np.argmax(codes == code)], str(error))
    return pd.Series(np.array(results, object)[codes], index=cells.index, dtype="string")


def count(column: str) -> Callable[[str], str]:
    def translate(cell: str) -> str:
        number = number_in(cell)
        if number is None or not number.is_integer() or not 0 <= number < 1e9:
            raise InputError(f"{column} is {cell!r}, but must be a whole number, 0 or more")
        return str(int(number))

    return translate


def _lookup(argument: str, labels: object, meanings: Sequence[str]) -> dict[str, str]:
    keys = [_code(label) for label in labels] if is_list(labels) else []  # type: ignore[attr-defined]
    if len(set(keys) - {""}) != len(meanings) or len(keys) != len(meanings):
        raise InputError(f"{argument} must list {len(meanings)} different names, got {labels!r}")
    return dict(zip(keys, meanings, strict=True))


class Vocabulary:
    def __init__(
        self,
        task: AnyTask,
        stimulus_names: Sequence[object] | None,
        choice_labels: Sequence[object],
        missing: Sequence[object],
        source_names: Sequence[object] | None = None,
    ) -> None:
        sources = task.actions.sources
        self._sources = _lookup(
            "source_names", sources if source_names is None else source_names, sources
        )
        missing = missing if is_list(missing) else [missing]
        codes = {_code(each) for each in missing}
        choices = _lookup("choice_labels", choice_labels, task.actions.choices)
        if codes & choices.keys():
            raise InputError("a code for missing is also one of choice_labels")
        labels = list(map(str, choice_labels))
        self._meanings = {"choice": (labels, choices), "target": (labels, choices)}
        if task.target_names != task.actions.choices:
            label_of = dict(zip(task.actions.choices, labels, strict=True))
            states = [label_of.get(name, name) for name in task.target_names]
            self._meanings["target"] = (
                states,
                _lookup("the hidden states", states, task.target_names),
            )
        self._no_choice = dict.fromkeys((*_NO_CHOICE, *codes), "")
        self._nothing = {*NOTHING, *codes}
        self._task: Any = task
        self._stimuli, self._known = None, "a number"
        self._letters: set[str] = set()
        self._spaced = False
        if (stimuli := task.stimuli_per_source) is not None:
            indices = [str(index) for index in range(stimuli)]
            names = indices if stimulus_names is None else stimulus_names
            self._stimuli = _lookup("stimulus_names", names, indices)
            spelt = [str(name).strip().casefold() for name in names]
            self._known = f"one of {', '.join(map(str, names))} (see --stimulus-names"
            self._known += " and --evidence)" if "evidence" in task.to_dict() else ")"
            self._letters = set(spelt) if all(len(name) == 1 for name in spelt) else set()
            self._spaced = any(" " in name for name in spelt)
        elif stimulus_names is not None:
            raise InputError("stimulus_names does not apply to Gaussian evidence")
        self.missing_and_a_stimulus = [
            each for each in missing if _code(each) in (self._stimuli or ())
        ]
        self._stimulus = lru_cache(maxsize=1024)(self._translate)

    def side(self, column: str) -> Callable[[str], str]:
        """For the choice or the target."""
        labels, meanings = self._meanings[column]
        expected = " or ".join(labels if len(labels) <= 12 else [*labels[:12], "…"])

        def translate(cell: str) -> str:
            if (side := (self._no_choice | meanings).get(_code(cell))) is None:
                hint = "see --choice-labels and --missing"
                raise InputError(f"{column} is {cell!r}; expected {expected} ({hint})")
            return side

        return translate

    def sources(self, cell: str) -> str:
        """Our spelling of those that it lists. A word that is none is kept, to be refused later."""
        names = self._sources
        if _GAP.search(cell.rstrip(",;| ]")):
            raise InputError(f"a source is empty in {cell!r}, but later ones are not")
        words = [word for word in re.split(r"[\s,;|'\"\[\]]+", cell) if word]
        if len(words) == 1 and set(map(_code, words[0])) <= names.keys():  # such as ABCA
            words = list(words[0]) if _code(words[0]) not in names else words
        return " ".join(str(names.get(_code(word), word)) for word in words)

    def _translate(self, word: str) -> str | None:
        """Empty for a word that stands for nothing, and None for an unknown one."""
        spelt = _code(word)
        if self._stimuli is not None and spelt in self._stimuli:
            return self._stimuli[spelt]
        if spelt in self._nothing or spelt == BLANK:
            return BLANK if spelt == BLANK else ""
        return spelt if self._stimuli is None and number_in(word) is not None else None

    def words(self, cell: str, numbers: bool = False) -> list[str]:
        """The stimuli that one cell lists."""
        if cell.startswith("["):
            with suppress(ValueError, RecursionError):
                return ["" if each is None else str(each) for each in json.loads(cell)]
        if len(parts := _GAP.split(cell)) > 1:
            return [word for part in parts for word in (*self.words(part, numbers), "")]
        if self._spaced and not numbers:
            return [word for part in re.split(r"[,;|\[\]'\"]", cell) if (word := part.strip())]
        words = [word for word in re.split(r"(?:,?[\s;|'\"]|[\[\]])+", cell) if word]
        # A comma is a decimal one only if it is that throughout the cell.
        if self._stimuli is None and "." not in cell and not any(_LIST.search(w) for w in words):
            return words
        return [part for word in words for part in word.split(",") if part]

    def is_packed(self, cell: str) -> bool:
        """Whether it is one-letter names with nothing between them."""
        return len(cell) > 1 and set(cell.casefold()) <= self._letters

    def sequence(self, words: Sequence[str], seen: int | None) -> tuple[str, bool]:
        """Our spelling, and whether filler past the `seen` samples was left out."""
        stimuli = [self._stimulus(word) for word in words]
        end = next((index for index, each in enumerate(stimuli) if not each), len(stimuli))
        filler = [index for index in range(end, len(stimuli)) if stimuli[index] != ""]
        if filler and (seen is None or end < seen):
            if stimuli[end] is None:
                raise InputError(f"unknown stimulus {words[end]!r}; expected {self._known}")
            raise InputError(f"stimulus {end + 1} is empty, but later ones are not")
        return " ".join(map(str, stimuli[:end])), bool(filler)

    def from_totals(self, words: Sequence[str], seen: int | None) -> tuple[str, bool]:
        """A total sums weights or, of two stimuli, counts those for B minus those for A."""
        totals = []
        nothing = self._nothing - {"0.0"}
        for index, word in enumerate(words[:seen]):
            if _code(word) in nothing:
                if not nothing.issuperset(map(_code, words[index:seen])):
                    raise InputError(f"running total {index + 1} is empty, but later ones are not")
                break
            if (total := number_in(word)) is None:
                raise InputError(f"the running total {word!r} is not a number")
            totals.append(total)
        moves = np.diff(totals, prepend=0)
        if self._stimuli is None:
            return " ".join(map(repr, moves.round(9).tolist())), False
        weights, _ = self._task.source.outcomes(np.ones(1))
        is_count = len(weights) == 2 and bool((np.abs(moves) == 1).all())
        misses = np.abs(moves[:, None] - (np.sign(weights) if is_count else weights))
        for index in np.flatnonzero((misses < 2 * _TOLERANCE_LOG10).sum(axis=1) != 1)[:1]:
            raise InputError(
                f"the running total moves by {moves[index]:g} at sample {index + 1}, which does "
                "not name one of the task's stimuli"
            )
        return " ".join(map(str, misses.argmin(axis=1))), False
