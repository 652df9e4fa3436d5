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
    "rat": Example(
        Path(__file__).parent / "clicks_rat.csv",
        Task(evidence={"kind": "table", "p_a": [0.8, 0.2], "p_b": [0.2, 0.8]}),
        {},
        (
            "these are two sessions of rat T103, collected by the Brody lab in the task of "
            "Brunton, Botvinick & Brody (2013), Science 340(6128). They are under the Apache "
            "licence 2.0 (repository Brody-Lab/PulseInputDDM.jl), and were changed: the spikes "
            "are dropped, and the rest is recoded to a row a trial",
            "a sample is a click, so the leak and the noise are by the click and not by the "
            "second. That a click is on the right side 80% of the time is our guess, and only "
            "scales the noise",
        ),
        {"choice_labels": ["left", "right"]},
    ),
}
