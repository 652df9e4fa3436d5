"""Every word that a participant sees comes from one file: ours, or a lab's translation of it."""

import re
from pathlib import Path
from typing import Any

from hetevidence_gym.checks import InputError, known_keys, one_of
from hetevidence_gym.conditions import read_toml

ENGLISH = Path(__file__).parent / "phrases.toml"
_PLURAL_FORMS = ("zero", "one", "two", "few", "many", "other")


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
