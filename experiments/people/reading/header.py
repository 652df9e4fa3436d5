"""Which of a file's columns play which role."""

import re
from collections.abc import Mapping, Sequence

from hetevidence_gym.checks import InputError, known_keys
from hetevidence_gym.experiments.core.kinds_of_trials import COLUMNS, START
from hetevidence_gym.experiments.core.labels import column_key

_NUMBER = r"(_?(id|idx|index|no|nr|num|number|n))?"
# A role's own name comes first; failing that, the first column that matches.
_USUAL_NAMES = {
    "subject": rf"(subject|subj|sub|participant|ppt|ppn|animal){_NUMBER}|(prolific_)?pid",
    "trial": rf"trial{_NUMBER}",
    "condition": "cond",
    "position": rf"(position|pos|step|sample|draw){_NUMBER}|order",
    "block": rf"block{_NUMBER}",
    "session": rf"(session|sess){_NUMBER}",
    "run": rf"run{_NUMBER}",
    "rt": "reaction_time|response_time",
    "confidence": "confidence",
}
ROLES = tuple(dict.fromkeys((*COLUMNS, "stimulus", "stopped", START, *_USUAL_NAMES)))
# Trial numbers may restart in each of these.
WITHIN = ("subject", "session", "run", "block", "condition")
_LOOKS_LIKE = {
    "subject": r"subj|partic|(^|_)id$|^(rat|mouse|monkey|patient|observer|worker|user|person)",
    "condition": "cond",
    "block": "block",
    "position": "order|posit|step|seq|idx|index",
}


class Header:
    def __init__(self, columns: Mapping[str, str], more_roles: Sequence[str] = ()) -> None:
        if not isinstance(columns, Mapping):
            raise InputError(f"columns must be a dict from roles to your names, got {columns!r}")
        self._roles = (*ROLES, *more_roles)
        known_keys("column role", columns, self._roles)
        self.given = {role: column_key(name) for role, name in columns.items()}
        prefix = self.given.get("stimuli") or self.given.get("stimulus")
        stem = re.escape(prefix.rstrip("_")) if prefix else "(?:stimulus|stimuli|stim|s)"
        self._numbered = re.compile(rf"{stem}[_.]?(\d+)")

    def roles(self, names: Sequence[str]) -> dict[str, str]:
        free, found = [name for name in names if name not in self.given.values()], {}
        for role in self._roles:
            usual = (name for name in free if re.fullmatch(_USUAL_NAMES.get(role, role), name))
            found[role] = role if role in free else next(usual, "")
        return {role: name for role, name in (found | self.given).items() if name and name in names}

    def by_position(self, names: Sequence[str]) -> list[tuple[int, str]]:
        return sorted(
            (int(found[1]), name) for name in names if (found := self._numbered.fullmatch(name))
        )

    def score(self, names: list[str]) -> int:
        return len(self.roles(names)) + bool(self.by_position(names))


def overlooked(unused: Sequence[str], lacking: Sequence[str]) -> list[str]:
    """Notes on the columns that look as if they should play a role that none plays."""
    return [
        f"the column {name!r} looks like the {role}, but is not used as that; if it is, give "
        f"--column {role}={name}"
        for role, pattern in _LOOKS_LIKE.items()
        for name in unused
        if role in lacking and re.search(pattern, column_key(name))
    ]
