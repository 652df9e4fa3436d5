"""The suite: nine abilities, each with an easy and a hard env. docs/suite.md describes them.

A change to any task makes a new `VERSION`, which is part of each env's id.
"""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym

from hetevidence_gym.protocol import AnyTask, task_from

VERSION = 1
LEVELS = ("easy", "hard")


def _beads(p: float, **others: Any) -> dict[str, Any]:
    """A sample names the right side with chance `p`."""
    sides = [p, round(1 - p, 9)]
    return {"evidence": {"kind": "table", "p_a": sides, "p_b": sides[::-1]}, **others}


_EASY_AND_HARD: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
    "integrating": ({"cost": 0.02}, _beads(0.6, cost=0.002)),
    "timing": (_beads(0.65, cost=0.001, deadline=5), _beads(0.58, cost=0.0005, deadline=21)),
    "prior": (_beads(0.75, cost=0.01, prior_b=0.75), _beads(0.7, cost=0.004, prior_b=0.88)),
    "difficulty": (
        {"cost": 0.01, "difficulty": [0.5, 2]},
        _beads(0.75, cost=0.01, difficulty=[0, 1]),
    ),
    "change": ({"cost": 0.01, "hazard": 0.05}, _beads(0.75, cost=0.004, hazard=0.1)),
    "rate": (
        {"cost": 0, "timing": {"sample": 1, "between": 20}},
        _beads(0.75, cost=0, difficulty=[0, 1], timing={"sample": 1, "between": 60}),
    ),
    "options": (
        {"family": "options", "count": 3, "p": 0.6, "cost": 0.02, "deadline": 10},
        {"family": "options", "count": 5, "p": 0.4, "cost": 0.01, "deadline": 16},
    ),
    "sources": (
        {"family": "cheap_and_dear", "p": [0.6, 0.85], "cost": [0.002, 0.04], "deadline": 12},
        {"family": "items", "count": 3, "worth": [0.2, 0.5, 0.8], "cost": 0.005, "deadline": 12},
    ),
    "learning": (
        _beads(0.7, cost=0.04, deadline=8, priors=[0.15, 0.85], switch=0, trials=10),
        _beads(0.65, cost=0.02, deadline=8, priors=[0.1, 0.5, 0.9], switch=0.03, trials=20),
    ),
}
ABILITIES = tuple(_EASY_AND_HARD)


@dataclass(frozen=True)
class SuiteEnv:
    ability: str
    level: str

    @property
    def name(self) -> str:
        return f"{self.ability}-{self.level}"

    @property
    def id(self) -> str:
        return f"HetEvidenceSuite/{self.name}-v{VERSION}"

    @property
    def arguments(self) -> dict[str, Any]:
        return _EASY_AND_HARD[self.ability][LEVELS.index(self.level)]

    @property
    def task(self) -> AnyTask:
        return task_from(self.arguments)


ENVS = {env.name: env for env in (SuiteEnv(each, level) for each in ABILITIES for level in LEVELS)}


def register() -> None:
    """Each is the package's env, with set arguments."""
    base = gym.spec("HetEvidence-v0")
    for env in ENVS.values():
        points = {"entry_point": base.entry_point, "vector_entry_point": base.vector_entry_point}
        gym.register(env.id, kwargs=env.arguments, **points)  # type: ignore[arg-type]
