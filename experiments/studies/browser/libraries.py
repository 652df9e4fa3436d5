"""jsPsych and its plugins: loaded from unpkg with their hashes, or copied into the site."""

import base64
import hashlib
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from hetevidence_gym.checks import InputError
from hetevidence_gym.files import Files


class _File(NamedTuple):
    package: str
    version: str
    name: str
    sha384: str


_CORE = [
    _File(
        "jspsych",
        "8.3.0",
        "dist/index.browser.min.js",
        "PPMNzYQfqrWFhrOxhpwxXmKK+LDH//fBCLsvA/JIRHOfiuOcZ2j8wJhqo87V4R4B",
    ),
    _File(
        "jspsych",
        "8.3.0",
        "css/jspsych.css",
        "+gGUkbtw2BJWSroKW2jzIEXGe7KxdycJ0Bo+CqzpIOSBHOYEHHRWETaV+v2mpdWX",
    ),
]
_TYPED = _File(
    "@jspsych/plugin-survey-text",
    "2.1.1",
    "dist/index.browser.min.js",
    "zsqp5G+ns0FQC22XQVyTA7zUWUP0trh2p9cvQlQhqen2al1J+llHID217LltT/WJ",
)
_FOR_QUESTIONS = {
    "scale": _File(
        "@jspsych/plugin-survey-likert",
        "2.2.0",
        "dist/index.browser.min.js",
        "88dibDOm9kxaXAwTWWQWZa1+0RBPA6WNU0lrWYLfeMEIQgovura7DxPG9kPXrBRc",
    ),
    "choice": _File(
        "@jspsych/plugin-survey-multi-choice",
        "2.2.1",
        "dist/index.browser.min.js",
        "F//ncl62Y95Tg5F6mHYrWG6Z/0Jrb3o6gzQaiL3sft30nzLlse1QZkGCUAQwQxcA",
    ),
    "number": _TYPED,
    "text": _TYPED,
}


def _installed(folder: Path, wanted: _File, every: list[_File]) -> bytes:
    for modules in (folder, folder / "node_modules", folder.parent):
        if (path := modules / wanted.package / wanted.name).is_file():
            content = path.read_bytes()
            if base64.b64encode(hashlib.sha384(content).digest()).decode() == wanted.sha384:
                return content
    packages = " ".join(dict.fromkeys(f"{each.package}@{each.version}" for each in every))
    raise InputError(
        f"--jspsych: {folder} lacks {wanted.package} {wanted.version}; run npm install {packages}"
    )


def libraries(
    question_kinds: Collection[str], folder: Path | None
) -> tuple[list[tuple[str, str | None]], Files]:
    """Each file's address with any hash to check it by, and the files that go into the site."""
    every = list(dict.fromkeys([*_CORE, *(_FOR_QUESTIONS[kind] for kind in question_kinds)]))
    if folder is None:
        return [
            (
                f"https://unpkg.com/{each.package}@{each.version}/{each.name}",
                f"sha384-{each.sha384}",
            )
            for each in every
        ], {}
    files = {
        f"vendor/{Path(each.package).name}{Path(each.name).suffix}": _installed(folder, each, every)
        for each in every
    }
    return [(name, None) for name in files], files
