"""The suite: six abilities, each at four sizes. docs/suite.md describes them.

A change to an env's task makes a new version of that env, which is part of its id.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import gymnasium as gym

from hetevidence_gym.protocol import AnyTask, task_from

Arguments = dict[str, Any]
LEVELS = ("easy", "medium", "hard", "hardest")  # of an ability's sizes, in order


def _beads(p: float, **others: Any) -> Arguments:
    """A sample names the right side with chance `p`."""
    sides = [round(p, 3), round(1 - round(p, 3), 3)]
    return {"evidence": {"kind": "table", "p_a": sides, "p_b": sides[::-1]}, **others}


def _delay(size: int) -> Arguments:
    """Only the first sample says anything, and the choice counts `size` samples later."""
    return _beads(0.9, cost=0, strength=[1, 0], deadline=size + 1, min_samples=size + 1)


def _integrating(size: int) -> Arguments:
    """Samples are so weak and cheap that the optimum takes nearly `size`."""
    return _beads(0.5 + 0.7 / size**0.5, cost=round(0.12 / size, 5))


def _timing(size: int) -> Arguments:
    """Half the trials have a clue that settles the answer. The others need a guess in time."""
    clue = round(1 - 0.5 ** (1 / size), 5)
    p_a = [clue, round(1 - clue, 5), 0]
    return {
        "evidence": {"kind": "table", "p_a": p_a, "p_b": p_a[::-1]},
        "cost": 0,
        "deadline": size,
    }


def _forgetting(size: int) -> Arguments:
    """The target switches about three times in a long trial, and the last one counts."""
    hazard = round(4 / (size + 12), 4)
    return _beads(
        0.5 + 1 / (size + 4) ** 0.5, cost=0, hazard=hazard, deadline=size, min_samples=size
    )


def _tracking(size: int) -> Arguments:
    """One of `size` options is right, and each sample names a wrong one."""
    return {
        "family": "options",
        "count": size,
        "p": 0,
        "cost": 0.002,
        "deadline": min(2 * size, 12),
    }


def _learning(size: int) -> Arguments:
    """One side is right a little more often, by so little that it takes `size` trials to tell."""
    lean = round(0.8 / size**0.5, 3)
    priors = [round(0.5 - lean, 3), round(0.5 + lean, 3)]
    return _beads(0.5 + lean / 3, cost=0, deadline=1, priors=priors, switch=0, trials=size)


class Ability(NamedTuple):
    size_is: str
    foil: str  # the best simple policy that lacks the ability
    task_at: Callable[[int], Arguments]
    sizes: tuple[int, ...] = (4, 32, 128, 512)


_LAST_FOUR = "remembers only the last four samples"
ABILITIES = {
    "delay": Ability("samples since the clue", _LAST_FOUR, _delay, (2, 32, 128, 512)),
    "integrating": Ability("samples to add up", _LAST_FOUR, _integrating),
    "timing": Ability("the deadline", "has no clock", _timing),
    "forgetting": Ability("samples in a trial", "never forgets", _forgetting),
    "tracking": Ability("options", _LAST_FOUR, _tracking, (3, 5, 7, 10)),
    "learning": Ability("trials in a block", "ignores past trials", _learning),
}


@dataclass(frozen=True)
class SuiteEnv:
    name: str
    ability: str
    arguments: Arguments
    size: int | None = None
    version: int = 0

    @property
    def id(self) -> str:
        return f"HetEvidenceSuite/{self.name}-v{self.version}"

    @property
    def task(self) -> AnyTask:
        return task_from(self.arguments)

    @property
    def level(self) -> str | None:
        return LEVELS[ABILITIES[self.ability].sizes.index(self.size)] if self.size else None

    @property
    def longer(self) -> "SuiteEnv | None":
        """The next size, if an agent for this one can play it."""
        sizes = (size for size in ABILITIES[self.ability].sizes if self.size and size > self.size)
        other = ENVS.get(f"{self.ability}-{next(sizes, None)}")
        return other if other and other.task.actions == self.task.actions else None


ENVS = {
    f"{name}-{size}": SuiteEnv(f"{name}-{size}", name, ability.task_at(size), size)
    for name, ability in ABILITIES.items()
    for size in ability.sizes
}
_BLOCKS = {"cost": 0.04, "deadline": 8, "priors": [0.15, 0.85], "switch": 0, "trials": 10}
_SWITCHING = {"cost": 0.02, "deadline": 8, "priors": [0.1, 0.5, 0.9], "switch": 0.03, "trials": 20}
# These have a foil that fails, but no size. They are scored only if they are named.
EXTRA_ENVS = {
    name: SuiteEnv(name, name.partition("-")[0], arguments, version=1)
    for name, arguments in {
        "integrating-hard": _beads(0.6, cost=0.002),
        "timing-easy": _beads(0.65, cost=0.001, deadline=5),
        "timing-hard": _beads(0.58, cost=0.0005, deadline=21),
        "learning-easy": _beads(0.7, **_BLOCKS),
        "learning-hard": _beads(0.65, **_SWITCHING),
    }.items()
}


def register() -> None:
    """Each is the package's env, with set arguments."""
    base = gym.spec("HetEvidence-v0")
    for env in (ENVS | EXTRA_ENVS).values():
        points = {"entry_point": base.entry_point, "vector_entry_point": base.vector_entry_point}
        gym.register(env.id, kwargs=env.arguments, **points)  # type: ignore[arg-type]
