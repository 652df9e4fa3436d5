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

from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.observers.parameter import Parameter
from hetevidence_gym.task import Task

Values = Mapping[str, Any]


@dataclass(frozen=True)
class Context:
    """What a part may know of the data."""

    task: Task
    late_step: int  # about the last at which trials still stop of their own accord
    longest: int  # the most samples in a trial
    # Two rough guesses from the data, which set the scale of the priors.
    typical_bound: float = 1.0
    long_trial: int = 10  # in samples
    stops: tuple[int, int, int] | None = None  # steps: about the first, the median and the last
    bends: tuple[int, ...] = ()  # other steps, at which the data can show the bound's own shape

    @property
    def usual_stops(self) -> tuple[int, int, int]:
        return self.stops or (1, (self.late_step + 1) // 2, max(self.late_step, 1))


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


def fading(task: Task, ideal_log10: Floats, step: Ints) -> tuple[Floats | float, Floats | float]:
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

    def kept(self, values: Values, samples: Samples) -> Floats | float:
        return 1.0

    def weight(self, values: Values, samples: Samples) -> Floats | float:
        return samples.weight_log10


class StoppingTable(NamedTuple):
    """Log odds on evenly spaced `leads`, joined and extended by straight lines.

    The lead is the sum, measured from where A and B pay the same. `stop` is the log odds of
    stopping, and `side` of then choosing B. Both broadcast to (sets of values, steps, leads).
    """

    leads: Floats
    stop: Floats
    side: Floats
    steepness: Floats  # of `stop` along the leads where it crosses 0, for each set of values

    @property
    def side_steepness(self) -> Floats:
        """Half the slope of `side` at a lead of 0."""
        above = int(np.clip(np.searchsorted(self.leads, 0), 1, len(self.leads) - 1))
        rise = self.side[:, 0, above] - self.side[:, 0, above - 1]
        return np.asarray(rise / (self.leads[1] - self.leads[0]) / 2)

    def at(self, rule: Ints, step: Ints, lead: Floats) -> list[Floats]:
        """`stop` and `side` at any leads, for the sets of values that `rule` picks."""
        position = (lead - self.leads[0]) / (self.leads[1] - self.leads[0])
        knot, found = position.clip(0, len(self.leads) - 2).astype(np.intp), []
        for table in (self.stop, self.side):
            own = rule, np.minimum(step, table.shape[1] - 1)
            low, high = table[*own, knot], table[*own, knot + 1]
            found.append(low + (position - knot) * (high - low))
        return found


class Stopping(Part, ABC):
    """When to stop, and which side to choose then.

    Attributes:
        level: The name of the parameter that says how long the subject waits. Declaring its `role`
            does the same. If neither is given, a `Bound` takes its first parameter.
    """

    level: str | None = None

    @property
    def all_parameters(self) -> Sequence[Parameter]:
        return self.parameters

    @abstractmethod
    def table(self, values: Values, steps: int) -> StoppingTable:
        """For steps 0 to `steps` - 1. Each of `values` has the shape (sets, 1, 1)."""


def softness_parameter(context: Context) -> Parameter:
    return Parameter(
        "softness_log10",
        start=context.typical_bound / 6,
        low=0.005,
        high=20,
        logarithmic=True,
        absent=0.005,
        meaning="the softness of the bound",
        prior_sd=1.2,
    )


class Bound(Stopping):
    """Stop with chance logistic((|lead| - height) / softness). Subclass this and write `height`."""

    level: str | None = "bound_log10"
    floor = 0.0
    changes = True, True  # whether it may change before the median stop, and after it

    @abstractmethod
    def height(self, values: Values, step: Ints) -> Floats | float:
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
