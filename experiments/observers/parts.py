"""What a model is made of: an accumulator that keeps a sum, and a rule for stopping on it.

A part's methods get `values`, which holds an array for each parameter, shaped to broadcast against
their other arguments. Write them as plain NumPy expressions.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from hetevidence_gym.checks import InputError
from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.task import Task

Values = Mapping[str, Any]


@dataclass(frozen=True)
class Parameter:
    """A number to be fitted, between `low` and `high`.

    Args:
        start: Where a search begins.
        logarithmic: Fit its logarithm. Effects on it are then log ratios.
        absent: The value at which it plays no part, if there is one.
        useful_width: An interval wider than this, on the fitting scale, counts as not identified.
            The default is half its range.
        subject_sd: How much subjects might differ in it, on the fitting scale. A population fit
            starts from this. 0 makes all subjects share one value.
        signed: A subject or a condition may pass below `low`, which limits only their mean.
        is_sd: It acts through its square, so its interval is found for that.
    """

    name: str
    start: float
    low: float
    high: float
    logarithmic: bool = False
    absent: float | None = None
    useful_width: float | None = None
    subject_sd: float = 0.0
    signed: bool = False
    is_sd: bool = False

    def __post_init__(self) -> None:
        if not (self.low <= self.start <= self.high and self.low < self.high < np.inf):
            raise InputError(f"parameter {self.name}: start must lie from low to a finite high")
        if not self.low > (0 if self.logarithmic else -np.inf):
            raise InputError(
                f"parameter {self.name}: low must be finite, and positive for a logarithm"
            )

    def to_scale(self, value: Any) -> Any:
        return np.log(value) if self.logarithmic else value

    def from_scale(self, scaled: Any) -> Any:
        return np.exp(scaled) if self.logarithmic else scaled

    @property
    def limits(self) -> tuple[float, float]:
        """On the fitting scale."""
        return self.to_scale(self.low), self.to_scale(self.high)


@dataclass(frozen=True)
class Context:
    """What a part may know of the data."""

    task: Task
    late_step: int  # about the last at which trials still stop of their own accord
    longest: int  # the most samples in a trial
    typical_bound: float = 1.0  # a rough first guess


class Part:
    """Set `parameters` on the class, or make it a property that reads `self.context`."""

    context: Context

    @property
    def parameters(self) -> Sequence[Parameter]:
        return ()

    def within(self, context: Context) -> Self:
        part = copy.copy(self)
        part.context = context
        return part


class Samples(NamedTuple):
    """An entry for each sample shown."""

    weight_log10: Floats  # the true one, before the task's strength scales it
    stimulus: Floats
    step: Ints  # the samples before it


def fading(task: Task, ideal_log10: Floats, step: Ints) -> tuple[Any, Any]:
    """The slope and intercept of how evidence fades before a sample, near an ideal observer's.

    A subject's sum fades along this tangent. With no flaw it then stays the ideal one, and the
    noise in it stays Gaussian.
    """
    if task.source.is_sum:
        return 1.0, 0.0
    carried, nudge = task.source.carried, 1e-5
    slope = (carried(ideal_log10 + nudge, step) - carried(ideal_log10 - nudge, step)) / (2 * nudge)
    return slope, carried(ideal_log10, step) - slope * ideal_log10


class Accumulator(Part):
    """At each sample the sum becomes `kept` x the sum + `weight` x strength + noise.

    As it stands, this adds up the true weights perfectly.
    """

    def kept(self, values: Values, samples: Samples) -> Any:
        return 1.0

    def weight(self, values: Values, samples: Samples) -> Any:
        return samples.weight_log10


class StoppingTable(NamedTuple):
    """Log odds on evenly spaced `leads`, joined and extended by straight lines.

    The lead is the sum, measured from where A and B pay the same. `stop` is the log odds of
    stopping, and `side` of then choosing B. Both broadcast to (sets of values, steps, leads).
    """

    leads: Floats
    stop: Floats
    side: Floats
    steepness: Floats  # of `stop` where it crosses 0, for each set of values


class Stopping(Part, ABC):
    """When to stop, and which side to choose then.

    Attributes:
        level: The parameter that may differ between conditions by default.
    """

    level: str | None = None

    @property
    def all_parameters(self) -> Sequence[Parameter]:
        return self.parameters

    @abstractmethod
    def table(self, values: Values, steps: int) -> StoppingTable:
        """For steps 0 to `steps` - 1. Each of `values` has the shape (sets, 1, 1)."""


def softness_parameter(context: Context) -> Parameter:
    start = context.typical_bound / 5
    return Parameter(
        "softness_log10", start, 0.005, 20, True, 0.005, useful_width=2, subject_sd=0.3
    )


class Bound(Stopping):
    """Stop with chance logistic((|lead| - height) / softness). Subclass this and write `height`."""

    level: str | None = "bound_log10"
    floor = 0.0

    @abstractmethod
    def height(self, values: Values, step: Ints) -> Any:
        """The bound after `step` samples. Below 0 it counts as 0."""

    @property
    def all_parameters(self) -> Sequence[Parameter]:
        own = list(self.parameters)
        return [*own[:1], softness_parameter(self.context), *own[1:]]

    def table(self, values: Values, steps: int) -> StoppingTable:
        leads, softness = np.array([-1.0, 0.0, 1.0]), values["softness_log10"]
        height = np.maximum(self.height(values, np.arange(steps)[:, None]), self.floor)
        stop = (np.abs(leads) - height) / softness
        return StoppingTable(leads, stop, 2 * leads / softness, 1 / softness.ravel())
