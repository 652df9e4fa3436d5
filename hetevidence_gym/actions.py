"""What can be done in a trial, and how often."""

from dataclasses import dataclass
from typing import Any

import numpy as np

NO_CHOICE = -1
CHOOSE_A, CHOOSE_B, SAMPLE = 0, 1, 2  # with two choices and one source
MAX_DEADLINE = 1_000
# A safety cap on endless sampling: the trial is truncated, not terminated.
SAMPLE_CAP = 2 * MAX_DEADLINE


@dataclass(frozen=True)
class Actions:
    """They are numbered from 0: first the choices, which end a trial, and then the sources."""

    choices: tuple[str, ...]
    sources: tuple[str, ...]

    @property
    def count(self) -> int:
        return len(self.choices) + len(self.sources)

    @property
    def first_source(self) -> int:
        return len(self.choices)

    def choice_made_by(self, action: Any) -> Any:
        """The action itself, or `NO_CHOICE` where it asks for a sample."""
        return np.where(action < self.first_source, action, NO_CHOICE)

    def __str__(self) -> str:
        names = [f"choose {name}" for name in self.choices]
        if len(self.sources) == 1:
            names.append("sample")
        else:
            names += [f"sample {name}" for name in self.sources]
        *others, last = (f"{number} ({name})" for number, name in enumerate(names))
        return f"{', '.join(others)} or {last}"
