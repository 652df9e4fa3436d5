"""A model: its parts, and the flaws that every model shares."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np

from hetevidence_gym.checks import InputError
from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.observers.accumulators import Leaky
from hetevidence_gym.experiments.observers.lag import LONGEST_MEAN_LAG
from hetevidence_gym.experiments.observers.parts import (
    Accumulator,
    Context,
    Parameter,
    Stopping,
    Values,
)

# Each flaw, with a pattern for the names of its parameters.
FLAWS = {
    "noise": "noise_log10",
    "leak": "leak",
    "weights": r"weight_(power|\d+_log10)",
    "lag": "lag_samples|lag_spread",
    "varying bound": "bound_sd_log10",
    "bias": "bias_log10",
    "lapses": "lapse",
}
# What an exact integrator is without. It may still have a bias, and lapse.
OF_INTEGRATION = ("noise", "leak", "weights", "lag", "varying bound")
# An SD has no gradient at 0, so a search that reached 0 could never leave.
_SMALLEST_SD = 0.005


def shared_parameters(context: Context) -> list[Parameter]:
    size = context.typical_bound
    return [
        Parameter("bias_log10", 0, -5, 5, absent=0, useful_width=1, subject_sd=size / 20),
        Parameter(
            "noise_log10",
            size / 8,
            _SMALLEST_SD,
            10,
            absent=0,
            useful_width=0.5,
            subject_sd=size / 20,
            is_sd=True,
        ),
        Parameter(
            "bound_sd_log10", size / 8, _SMALLEST_SD, 10, absent=0, useful_width=0.5, is_sd=True
        ),
        Parameter(
            "lag_samples", 0, 0, LONGEST_MEAN_LAG, absent=0, useful_width=1.5, subject_sd=0.3
        ),
        Parameter("lag_spread", 0.6, 0.25, 4, True, absent=0.25, useful_width=1.5),
        Parameter("lapse", 0.01, 1e-7, 0.9, absent=0, useful_width=0.2),
    ]


def flaw_of(parameter: str) -> str | None:
    return next((flaw for flaw, names in FLAWS.items() if re.fullmatch(names, parameter)), None)


@dataclass(frozen=True)
class Model:
    """A way of stopping and an accumulator. Every model also has the `FLAWS`, but for `without`.

    Args:
        description: Finishes the sentence "This subject ...", for the report.
    """

    name: str
    stopping: Stopping
    accumulator: Accumulator = field(default_factory=Leaky)
    description: str = "follows a model of your own"
    without: Collection[str] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name:
            raise InputError(f"a model's name must be text, got {self.name!r}")
        if not isinstance(self.stopping, Stopping) or not isinstance(self.accumulator, Accumulator):
            raise InputError(
                f"model {self.name} needs an instance of Bound or Stopping, then one of Accumulator"
            )

    def within(self, context: Context) -> "Model":
        parts = self.stopping.within(context), self.accumulator.within(context)
        return replace(self, stopping=parts[0], accumulator=parts[1])

    @property
    def every_parameter(self) -> list[Parameter]:
        """Of a model that is `within` a context, those of the flaws that it is without included."""
        every = [
            *self.stopping.all_parameters,
            *self.accumulator.parameters,
            *shared_parameters(self.stopping.context),
        ]
        names = [each.name for each in every]
        for name in (name for name in names if names.count(name) > 1):
            raise InputError(f"model {self.name} has two parameters named {name}")
        return every

    def has(self, parameter: Parameter) -> bool:
        return parameter.absent is None or flaw_of(parameter.name) not in self.without

    def distinct_rules(self, values: Values) -> tuple[dict[str, Floats], Ints]:
        """The sets of values that differ in how they stop, and which of them each set is."""
        own = [values[each.name] for each in self.stopping.all_parameters] or [values["lapse"]]
        _, first, rule = np.unique(
            np.column_stack(own), axis=0, return_index=True, return_inverse=True
        )
        return {name: each[first] for name, each in values.items()}, rule.ravel()

    def table(self, values: Values, steps: int) -> tuple[Floats, Floats, Floats]:
        """The leads, the log odds as (sets, steps, leads, stop or side), and the steepness."""
        sets = len(values["lapse"])
        made = self.stopping.table(
            {name: each[:, None, None] for name, each in values.items()}, steps
        )
        table = np.empty((sets, steps, len(made.leads), 2))
        table[..., 0], table[..., 1] = made.stop, made.side
        if not np.isfinite(table).all():
            raise InputError(f"model {self.name}: its stopping rule gave NaN or infinity")
        return made.leads, table, np.broadcast_to(made.steepness, sets)
