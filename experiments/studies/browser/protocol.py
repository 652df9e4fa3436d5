"""How the experiment is run: the `[experiment]` table of a design, with its questions and words."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path
from typing import Any

from hetevidence_gym.active.task import ActiveTask
from hetevidence_gym.checks import InputError, flag, is_list, known_keys, one_of, real, warn, whole
from hetevidence_gym.conditions import read_toml
from hetevidence_gym.experiments.people.reading.collected import OWN_COLUMNS
from hetevidence_gym.experiments.people.reading.header import ROLES
from hetevidence_gym.experiments.studies.browser.own_sequences import read_fixed
from hetevidence_gym.task import Task

ENGLISH = Path(__file__).parent / "phrases.toml"
_PLURAL_FORMS = ("zero", "one", "two", "few", "many", "other")
MAX_QUESTIONS, _MOST_OPTIONS, _LARGEST = 300, 50, 1e9
_KEYS = {"scale": ("options",), "choice": ("options",), "number": ("low", "high"), "text": ()}
MAX_BLOCK_TRIALS = 2_000
MOST_SHAPES, MOST_STATES_SHOWN = 12, 8
_USUAL_BLOCK_TRIALS, _USUAL_BLOCK_SECONDS = 30, 240.0
# These change no trial, so a study is still the same one without them.
WORDING = (
    "consent",
    "instructions",
    "debrief",
    "phrases",
    "completion_url",
    "return_url",
    "currency",
    "full_screen",
    "phones",
)
_ONLY_FOR_TWO_SIDES = ("sample_seconds", "jars", "boxes", "sequences")


def _names_in(text: str) -> set[str]:
    return set(re.findall(r"\{\w*\}", text))


def _check(key: str, given: Any, usual: Any) -> None:
    if isinstance(usual, dict):
        if not isinstance(given, dict) or "other" not in given:
            raise InputError(f'{key} must be like {{ one = "...", other = "..." }}')
        known_keys(f"form of {key}", given, _PLURAL_FORMS)
        for form, text in given.items():
            if form == "other" or not isinstance(text, str) or _names_in(text) or not text.strip():
                _check(f"{key}.{form}", text, usual["other"])
    elif not isinstance(given, str) or not given.strip():
        raise InputError(f"{key} must be text, and not empty")
    elif _names_in(given) != _names_in(usual):
        wanted = " and ".join(sorted(_names_in(usual))) or "nothing in braces"
        raise InputError(f"{key} must hold {wanted}, as the English does")


def read_phrases(path: Path, unused: tuple[str, ...] = ()) -> dict[str, Any]:
    """So that no page mixes languages, it may lack only the phrases that start as `unused`."""
    given, usual = read_toml(path), read_toml(ENGLISH)
    try:
        known_keys("phrase", given, usual)
        if missing := [key for key in usual if key not in given and not key.startswith(unused)]:
            raise InputError(
                f"{len(missing)} phrases are missing: {', '.join(missing[:10])}. hetevidence "
                "experiment phrases writes them all"
            )
        for key, text in given.items():
            _check(key, text, usual[key])
        one_of("direction", given["direction"], ("ltr", "rtl"))
        if not re.fullmatch(r"[a-z]{2,3}(-[A-Z][a-z]{3})?(-[A-Z]{2}|-\d{3})?", given["language"]):
            raise InputError(
                f"language must be a tag such as de or pt-BR, got {given['language']!r}"
            )
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    return given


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


def _text(name: str, value: object) -> str:
    if not isinstance(value, str) or len(value) > 100_000:
        raise InputError(f"{name} must be text of at most 100,000 characters")
    return value


def _labels(name: str, value: Any) -> list[str]:
    if not is_list(value) or not all(isinstance(x, str) and 0 < len(x) <= 20 for x in value):
        raise InputError(f"{name} must be a list of texts of 1 to 20 characters, got {value!r}")
    return list(value)


def _setting(default: Any, check: Any, **limits: float) -> Any:
    return field(default=default, metadata={"check": partial(check, **limits)})


@dataclass(frozen=True)
class Protocol:
    """docs/running.md explains each. Texts are plain, with an empty line between paragraphs."""

    title: str | None = _setting(None, _text)
    consent: str | None = _setting(None, _text)
    instructions: str | None = _setting(None, _text)
    debrief: str | None = _setting(None, _text)
    blocks: int = _setting(2, whole, low=1, high=100)  # of each condition
    block_trials: int | None = _setting(None, whole, low=1, high=MAX_BLOCK_TRIALS)
    block_seconds: float | None = _setting(None, real, low=1, high=7_200)
    practice_trials: int = _setting(4, whole, low=0, high=100)
    sample_seconds: float | None = _setting(None, real, low=0.03, high=60)
    feedback: bool = _setting(True, flag)
    feedback_seconds: float = _setting(1.0, real, low=0, high=60)
    confidence: bool = _setting(False, flag)
    keep_shown: bool = _setting(False, flag)
    show_weights: bool = _setting(True, flag)
    points: float = _setting(100.0, real, low=1e-9, high=1e9)  # for one unit of reward
    bonus_per_point: float = _setting(0.0, real, low=0, high=1e9)
    completion_url: str | None = _setting(None, _text)
    return_url: str | None = _setting(None, _text)
    currency: str | None = _setting(None, _text)
    sessions: int = _setting(1, whole, low=1, high=50)
    hours_apart: float = _setting(0.0, real, low=0, high=10_000)
    check_attempts: int = _setting(3, whole, low=0, high=100)
    jars: bool = _setting(False, flag)
    questions: Any = field(default=(), metadata={"check": checked_questions})
    shuffle: bool = _setting(False, flag)
    boxes: bool = _setting(False, flag)
    labels: Any = field(default=None, metadata={"check": _labels})
    full_screen: bool = _setting(False, flag)
    phones: bool = _setting(True, flag)
    # A design names a file for each of these two, and they hold what was in it.
    phrases: Any = field(default=None, metadata={"check": _text})
    sequences: Any = field(default=None, metadata={"check": _text})

    @classmethod
    def of(
        cls, table: Mapping[str, Any], tasks: Mapping[str, Any], folder: Path = Path()
    ) -> "Protocol":
        """Files are named from `folder`."""
        checks = {each.name: each.metadata["check"] for each in fields(cls)}
        known_keys("key of [experiment]", table, [*checks, "stimulus_names"])
        given = {k: checks[k](k, v) for k, v in table.items() if v is not None and k in checks}
        is_active = isinstance(next(iter(tasks.values())), ActiveTask)
        for name in _ONLY_FOR_TWO_SIDES if is_active else ["labels"]:
            if given.get(name):
                raise InputError(f"{name} is {'not' if is_active else 'only'} for an active task")
        if "phrases" in given:
            uses = {
                "board": is_active,
                "boxes": given.get("boxes"),
                "phones": given.get("phones") is False,
                "prize": not is_active and any(task.shrinks for task in tasks.values()),
            }
            unused = tuple(start for start, is_used in uses.items() if not is_used)
            given["phrases"] = read_phrases(folder / given["phrases"], unused)
        if "sequences" in given:
            if clash := given.keys() & {"blocks", "block_trials"}:
                raise InputError(f"the file of sequences sets the blocks; leave out {min(clash)}")
            given["sequences"], notes = read_fixed(
                folder / given["sequences"],
                tasks,
                table.get("stimulus_names"),
                given.get("sessions", 1),
            )
            for note in notes:
                warn(note)
        elif clash := table.keys() & {"stimulus_names", "shuffle"}:
            raise InputError(f"{min(clash)} is for a file of sequences")
        protocol = cls(**given)
        protocol._check(tasks)
        return protocol

    def _check(self, tasks: Mapping[str, Any]) -> None:
        for name in ("completion_url", "return_url"):
            if not (getattr(self, name) or "https://").startswith("https://"):
                raise InputError(f"{name} must start with https://")
        if not re.fullmatch(r"[A-Z]{3}", self.currency or "USD"):
            raise InputError(f"currency must be a code such as GBP or USD, got {self.currency!r}")
        timed = [task.timing is not None for task in tasks.values()]
        if all(timed) and self.block_trials:
            raise InputError(
                "with timing, people must have a fixed time, or haste would earn them nothing: "
                "give block_seconds in place of block_trials"
            )
        if self.block_seconds and not any(timed):
            raise InputError(
                "block_seconds makes reward a second the aim, so the task needs timing"
            )
        for name, task in tasks.items():
            if task.timing and self.sample_seconds not in (None, task.seconds(1)):
                raise InputError(
                    f"sample_seconds differs from the timing of {name!r}; leave it out"
                )
            if (task.stimuli_per_source or 0) > MOST_SHAPES and not self.labels:
                raise InputError(
                    f"the page has {MOST_SHAPES} shapes, and {name!r} has more stimuli"
                )
            if isinstance(task, ActiveTask):
                self._check_active(name, task)
                continue
            if self.boxes and (task.source.picture != "tokens" or self.seconds_a_sample(task)):
                raise InputError(f"boxes need tokens that people ask for, which {name!r} lacks")
            is_plain = task.difficulty is None and task.strength == 1 and not task.hazard
            if self.jars and not (
                task.source.picture == "beads" and is_plain and self.show_weights
            ):
                raise InputError(
                    f"jars show two stimuli and their fixed chances, which {name!r} does not have, "
                    "or show_weights hides"
                )
            self.trials_in_block(task)

    def _check_active(self, name: str, task: ActiveTask) -> None:
        if self.labels and len(self.labels) != task.stimuli_per_source:
            raise InputError(f"labels must name the {task.stimuli_per_source} stimuli of {name!r}")
        if len(task.pay) > MOST_STATES_SHOWN and not (self.instructions and self.labels):
            raise InputError(
                f"the page can list {MOST_STATES_SHOWN} hidden states, and {name!r} has "
                f"{len(task.pay)}. Give instructions that explain the task, and labels for its "
                "stimuli"
            )

    def seconds_in_block(self, task: Task) -> float | None:
        return None if task.timing is None else self.block_seconds or _USUAL_BLOCK_SECONDS

    def seconds_a_sample(self, task: Task) -> float | None:
        """None if the participant asks for each."""
        return self.sample_seconds if task.timing is None else task.seconds(1) or None

    def trials_in_block(self, task: Task) -> int:
        """In a block of fixed time, more than anyone could get through."""
        if (seconds := self.seconds_in_block(task)) is None:
            return self.block_trials or _USUAL_BLOCK_TRIALS
        shortest = min(
            task.seconds(n, 0) for n in (task.min_samples, task.deadline or task.min_samples)
        )
        if (count := math.ceil(seconds / (shortest + 0.1))) > MAX_BLOCK_TRIALS:
            raise InputError(
                f"a block could hold {count:,} trials, over the limit of {MAX_BLOCK_TRIALS:,}; "
                "shorten block_seconds"
            )
        return count
