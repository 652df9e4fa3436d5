"""The effect that a power analysis plants, and the test that it gets."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from hetevidence_gym.active.task import ActiveTask
from hetevidence_gym.checks import InputError, known_keys, real
from hetevidence_gym.experiments.observers import Observer, Parameter
from hetevidence_gym.experiments.observers.observer import usual_late_step
from hetevidence_gym.experiments.observers.parameter import DETAIL
from hetevidence_gym.experiments.people.fitting.active import (
    EXTRA_COST,
    STAY,
    can_stay,
    parameters_for,
)
from hetevidence_gym.experiments.people.fitting.bound import CONFIDENCE, SMALLEST_EFFECT_LOG10
from hetevidence_gym.experiments.people.fitting.data import OF_THE_LEVEL
from hetevidence_gym.task import Task

COLLAPSE, GROUP, CONDITION, CORRELATION = "collapse", "group", "condition", "correlation"
_HELP = "collapse=0.4, group=0.3, condition:NAME=-0.3 or correlation=0.5"
_RANGES = {COLLAPSE: (0, 20), CORRELATION: (-0.99, 0.99)}


def parameters_in(task: Task | ActiveTask) -> dict[str, Parameter]:
    """Those of the constant model, or of the soft-optimal one."""
    if isinstance(task, ActiveTask):
        declared = parameters_for(task.stake, task.deadline)
        return {each.name: each for each in declared if each.name != STAY or can_stay(task)}
    return {each.name: each for each in Observer(task, bound_log10=1).model.every_parameter}


def level_in(tasks: Mapping[str, Any]) -> str:
    """The parameter that says how long a subject samples."""
    return EXTRA_COST if isinstance(next(iter(tasks.values())), ActiveTask) else OF_THE_LEVEL


@dataclass(frozen=True)
class Effect:
    """A late fall of the bound; or a parameter's link with a group, a condition or a trait.

    Attributes:
        sd: Of the size, across subjects. It stays when there is no effect on average.
    """

    kind: str
    size: float
    condition: str | None = None
    parameter: str = OF_THE_LEVEL
    sd: float = 0.0

    @classmethod
    def parse(
        cls, text: str, tasks: Mapping[str, Task], parameter: str | None = None, sd: float = 0.0
    ) -> "Effect":
        parameter = parameter or level_in(tasks)
        found = re.fullmatch(
            r"(collapse|group|correlation|condition\s*:(.+))=\s*([-+]?\d*\.?\d+)",
            text.strip(),
            re.I,
        )
        if not found:
            raise InputError(f"--effect must be like {_HELP}; got {text!r}")
        kind, name = CONDITION if found[2] else found[1].lower(), found[2] and found[2].strip()
        size = real("the size of --effect", float(found[3]), *_RANGES.get(kind, (-20, 20)))
        if size == 0:
            raise InputError(
                "the size of --effect cannot be 0; that case is always run, as the false alarms"
            )
        if kind == CONDITION:
            known_keys("condition", [name], tasks)
            if len(tasks) < 2:
                raise InputError("an effect of a condition needs a design with two or more")
        for task in tasks.values():
            known = [key for key, each in parameters_in(task).items() if each.role != DETAIL]
            known_keys("--parameter", [parameter], known)
        if kind == COLLAPSE and parameter != OF_THE_LEVEL:
            raise InputError(f"a collapse is of a bound; for {parameter}, try --effect group=0.02")
        if real("--effect-sd", sd, 0, 20) and kind == CORRELATION:
            raise InputError("a correlation has no size in one subject, so leave out --effect-sd")
        return cls(kind, size, name, parameter, float(sd))

    @property
    def level(self) -> float:
        """How often it should be called when there is none, at most."""
        return round(1 - CONFIDENCE, 9) if self.kind == COLLAPSE else 0.05

    def describe(self, tasks: Mapping[str, Task]) -> str:
        parameter = parameters_in(next(iter(tasks.values())))[self.parameter]
        what = f"the log of {parameter.meaning}" if parameter.logarithmic else parameter.meaning
        if self.kind == CORRELATION:
            return f"{what} correlates {self.size:g} with a trait that is measured without error"
        if self.kind == COLLAPSE:
            steps = " or ".join(
                dict.fromkeys(str(usual_late_step(each)) for each in tasks.values())
            )
            text = f"the bound falls by {self.size:g} by step {steps}, as the square of the time"
        else:
            where = "half the subjects" if self.kind == GROUP else f"the condition {self.condition}"
            text = (
                f"{what} is {abs(self.size):g} {'higher' if self.size > 0 else 'lower'} in {where}"
            )
        if self.sd:
            return f"{text}. That size has an SD of {self.sd:g} across subjects"
        return (
            f"{text}. That size is the same in all; real effects vary, which --effect-sd allows for"
        )

    def formulas(self, tasks: Mapping[str, Task]) -> dict[str, str]:
        """The effects that `fit` would be given."""
        formulas = {level_in(tasks): CONDITION} if len(tasks) > 1 else {}
        if self.kind == CONDITION:
            formulas[self.parameter] = CONDITION
        elif self.kind == GROUP:
            formulas[self.parameter] = f"{CONDITION} + {GROUP}" if len(tasks) > 1 else GROUP
        return formulas

    def test(self, tasks: Mapping[str, Task]) -> str:
        if self.kind == COLLAPSE:
            return (
                "each experiment gets the test that fit and verdict use: the late fall "
                f"is called if its {CONFIDENCE:.0%} interval excludes 0 and it is at least "
                f"{SMALLEST_EFFECT_LOG10}. That fall is from the middle of the trial to its last "
                "decisions, so it is smaller than the effect's size"
            )
        formulas = "".join(f" and {name} ~ {each}" for name, each in self.formulas(tasks).items())
        return (
            f"each experiment is fitted as fit would, with the default model{formulas}, and the "
            "effect is called if its 95% interval excludes 0"
        )
