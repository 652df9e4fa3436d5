"""A model: a way of stopping, an accumulator and response stages, each declaring its parameters."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from hetevidence_gym.checks import InputError
from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.observers.accumulators import Leaky
from hetevidence_gym.experiments.observers.parameter import CONFOUND, LEVEL, Parameter
from hetevidence_gym.experiments.observers.parts import (
    Accumulator,
    Bound,
    Context,
    Stopping,
    StoppingTable,
    Values,
)
from hetevidence_gym.experiments.observers.stages import Lag, Lapses, Overrun, Response, Stage

# The built-in flaws, each with a pattern for the names of its parameters.
FLAWS = {
    "noise": "noise_log10",
    "leak": "leak",
    "weights": r"weight_(power|\d+_log10)",
    "lag": "lag_samples|lag_spread",
    "varying bound": "bound_sd_log10",
    "bias": "bias_log10",
    "lapses": "lapse",
}


def _of_the_noisy_sum(context: Context) -> list[Parameter]:
    """Those that the likelihood's kernel knows, and so every model has."""
    size = context.typical_bound
    return [
        Parameter(
            "bias_log10",
            start=0,
            low=-5,
            high=5,
            absent=0,
            subject_sd=size / 20,
            meaning="the side bias",
            flaw="bias",
            negligible=size / 25,
            prior_sd=size / 4,
        ),
        Parameter(
            "noise_log10",
            start=size / 8,
            low=0,
            high=10,
            absent=0,
            is_sd=True,
            meaning="the noise",
            role=CONFOUND,
            flaw="noise",
            negligible=size / 8 / np.sqrt(max(context.long_trial, 4)),
            prior_sd=1.2,
        ),
        Parameter(
            "bound_sd_log10",
            start=size / 10,
            low=0,
            high=10,
            absent=0,
            is_sd=True,
            meaning="how much the bound varies across trials",
            flaw="varying bound",
            # Softness and noise can stand in for it, so how much subjects differ in it is assumed.
            subject_sd_spread=0.1,
            negligible=size / 12,
            prior_sd=1.2,
        ),
    ]


def _with_usual_flaw(parameter: Parameter) -> Parameter:
    """A part of the user's that reuses a built-in flaw's name need not declare the flaw again."""
    if parameter.flaw is None and parameter.absent is not None:
        for flaw, names in FLAWS.items():
            if re.fullmatch(names, parameter.name):
                return replace(parameter, flaw=flaw)
    return parameter


@dataclass(frozen=True)
class Model:
    """A way of stopping and an accumulator. Every model also has the `FLAWS`, but for `without`.

    Args:
        description: Finishes the sentence "This subject ...", for the report.
        stages: Response stages of your own. They come after the lag and before the lapses.
        responses: Stages for further columns, such as confidence. `fit` sets these.
    """

    name: str
    stopping: Stopping
    accumulator: Accumulator = field(default_factory=Leaky)
    description: str = "follows a model of your own"
    without: Collection[str] = ()
    stages: Sequence[Stage] = ()
    responses: Sequence[Response] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise InputError(f"a model's name must be text, got {self.name!r}")
        if not isinstance(self.stopping, Stopping) or not isinstance(self.accumulator, Accumulator):
            raise InputError(
                f"model {self.name} needs an instance of Bound or Stopping, then one of Accumulator"
            )
        if not isinstance(self.stages, Sequence) or not all(
            isinstance(each, Stage) for each in self.stages
        ):
            raise InputError(f"model {self.name}: stages must be a list of instances of Stage")

    def within(self, context: Context) -> "Model":
        """The same model for one task. What follows needs this first."""
        stopping, accumulator = self.stopping.within(context), self.accumulator.within(context)
        return replace(self, stopping=stopping, accumulator=accumulator)

    @cached_property
    def all_stages(self) -> list[Stage]:
        lag = next((each for each in self.responses if isinstance(each, Lag)), Lag())
        others = (each for each in self.responses if not isinstance(each, Lag))
        stages = lag, *self.stages, Lapses(), Overrun(), *others
        return [each.within(self.stopping.context) for each in stages]

    @cached_property
    def stopping_parameters(self) -> list[Parameter]:
        """With the role of the level settled: named, or declared, or a bound's first parameter."""
        own = list(self.stopping.all_parameters)
        candidates = [each for each in own if each.role == LEVEL]
        candidates += [each for each in own if each.name == self.stopping.level]
        if isinstance(self.stopping, Bound):
            candidates += self.stopping.parameters[:1]
        return [replace(each, role=LEVEL) if each in candidates[:1] else each for each in own]

    @cached_property
    def every_parameter(self) -> list[Parameter]:
        """Those of the flaws that it is without included."""
        every = [
            *self.stopping_parameters,
            *self.accumulator.parameters,
            *_of_the_noisy_sum(self.stopping.context),
            *(each for stage in self.all_stages for each in stage.parameters),
        ]
        names = [each.name for each in every]
        if twice := [name for name in names if names.count(name) > 1]:
            raise InputError(f"model {self.name} has two parameters named {twice[0]}")
        return [_with_usual_flaw(each) for each in every]

    def has(self, parameter: Parameter) -> bool:
        return parameter.flaw not in self.without

    def distinct_rules(self, values: Values) -> tuple[dict[str, Floats], Ints]:
        """The sets of values that differ in how they stop, and which of them each set is."""
        own = [values[each.name] for each in self.stopping_parameters] or [values["lapse"]]
        _, first, rule = np.unique(
            np.column_stack(own), axis=0, return_index=True, return_inverse=True
        )
        return {name: each[first] for name, each in values.items()}, rule.ravel()

    def table(self, values: Values, steps: int) -> StoppingTable:
        """With its arrays at their full shapes, except that a `side` may serve all steps."""
        sets = len(values["lapse"])
        made = self.stopping.table(
            {name: each[:, None, None] for name, each in values.items()}, steps
        )
        side_steps = np.broadcast_shapes(np.shape(made.side), (1, 1))[-2]
        stop = np.broadcast_to(made.stop, (sets, steps, len(made.leads)))
        side = np.broadcast_to(made.side, (sets, side_steps, len(made.leads)))
        if not np.isfinite(stop.sum() + side.sum()):
            raise InputError(f"model {self.name}: its stopping rule gave NaN or infinity")
        return StoppingTable(made.leads, stop, side, np.broadcast_to(made.steepness, sets))
