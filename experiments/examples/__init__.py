"""Real data that ship with the package, each with the task that it is fitted under."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hetevidence_gym.task import Task


@dataclass(frozen=True)
class Example:
    path: Path
    task: Task
    effects: dict[str, str]
    notes: tuple[str, ...]
    names: dict[str, Any]  # for the report: what the choices and the groups are called


EXAMPLES = {
    "trust": Example(
        Path(__file__).parent / "trust_ma2022.csv",
        Task(
            evidence={"kind": "table", "p_a": [0.6, 0.4], "p_b": [0.4, 0.6]},
            difficulty=[1, 3.419, 20],
            deadline=25,
            cost=0,
        ),
        {"bound_log10": "group"},
        (
            "these data were collected by Ma, Westhoff & van Duijvenvoorde (2022), Scientific "
            "Reports 12, 7634, and are under the MIT licence (repository "
            "ili-ma/Social_Belief_Updates_Adolescence). Contact the author if you plan to work "
            "with them. Groups age1 to age5 are 10-12, 13-15, 16-18, 19-21 and 22-24 years old",
            "the task only approximates theirs: people chose whether to trust a partner, not which "
            "colour was commoner; turned tiles stayed in view; and tiles were free, so regret "
            "ignores time and effort",
        ),
        {
            "choice_labels": ["not investing", "investing"],
            "level_names": {f"age{n + 1}": f"{10 + 3 * n} to {12 + 3 * n}" for n in range(5)},
        },
    ),
}
