"""The models that ship. docs/models.md gives their equations."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from hetevidence_gym.checks import one_of
from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.observers.accumulators import Memoryless
from hetevidence_gym.experiments.observers.model import Model
from hetevidence_gym.experiments.observers.optimal import SoftOptimal
from hetevidence_gym.experiments.observers.parameter import (
    CHANGE,
    DETAIL,
    LEVEL,
    Linear,
    Logarithmic,
    Parameter,
)
from hetevidence_gym.experiments.observers.parts import (
    Bound,
    Context,
    Stopping,
    StoppingTable,
    Values,
    softness_parameter,
)


def bound_parameter(context: Context) -> Parameter:
    typical = context.typical_bound
    return Parameter(
        "bound_log10",
        start=typical,
        low=0,
        high=50,
        subject_sd=typical / 4,
        meaning="the height of the bound",
        role=LEVEL,
        prior_sd=typical,
    )


def _change_parameter(name: str, meaning: str, context: Context) -> Parameter:
    """Its prior keeps it from 0, so that a model called rising is not the constant one again."""
    return Parameter(
        name,
        start=context.typical_bound / 2.5,
        low=0,
        high=50,
        absent=0.0,
        subject_sd=0.4,
        signed=True,
        meaning=meaning,
        role=CHANGE,
        negligible=0.05,
        prior_sd=0.7,
        transform=Logarithmic(0, 50),
    )


def _timing_parameter(name: str, meaning: str, usual: float, high: float) -> Parameter:
    return Parameter(
        name,
        start=usual,
        low=0.3,
        high=high,
        logarithmic=True,
        absent=usual,
        # It trades against each subject's own size of change. Shared by all, it would seem to be
        # known far more closely than it is.
        subject_sd=0.3,
        subject_sd_spread=0.1,
        meaning=meaning,
        role=DETAIL,
        prior_sd=1.2,
    )


class ShapedBound(Bound):
    """Flat, unless it rises early, falls late, or both."""

    def __init__(self, rises: bool = False, falls: bool = False) -> None:
        self._rises, self._falls = self.changes = rises, falls

    @property
    def _span(self) -> int:
        return max(self.context.late_step - 1, 1)

    @property
    def parameters(self) -> Sequence[Parameter]:
        parameters, steps = [bound_parameter(self.context)], max(1.5, self._span / 5.5)
        if self._rises:
            parameters += [
                _change_parameter("rise_log10", "how far the bound rises", self.context),
                _timing_parameter("rise_steps", "how slowly the bound rises", steps, 20 * steps),
            ]
        if self._falls:
            parameters += [
                _change_parameter("fall_log10", "how far the bound falls", self.context),
                _timing_parameter("fall_power", "how late the bound falls", 2.0, 6),
            ]
        return parameters

    def height(self, values: Values, step: Ints) -> Floats | float:
        elapsed, height = np.maximum(step - 1, 0), values["bound_log10"]
        if self._rises:
            rate = -1 / values["rise_steps"]
            risen = np.expm1(rate * elapsed) / np.expm1(rate * self._span)
            height = height - values["rise_log10"] * (1 - risen)
        if self._falls:
            height = height - values["fall_log10"] * (elapsed / self._span) ** values["fall_power"]
        return height


class ChangingBound(Bound):
    """`bound_log10` at the median stop. It rises to there from the first stops, and then falls.

    Either change may be negative, so the model favours no shape. Many trials of one subject would
    show any error in the shapes as a change that is not there, so then it may also bend.
    """

    @property
    def parameters(self) -> Sequence[Parameter]:
        size, (first, middle, last) = self.context.typical_bound, self.context.usual_stops
        changes = {
            "rise_log10": ("the bound's early rise", first < middle),
            "fall_log10": ("the bound's late fall", middle < last),
        }
        changes |= {
            f"bend_{step}_log10": (f"the bound's bend at step {step}", True)
            for step in self.context.bends
        }
        return [bound_parameter(self.context)] + [
            Parameter(
                name,
                start=0,
                low=-50,
                high=50,
                absent=0,
                subject_sd=size / 8,
                meaning=meaning,
                role=CHANGE,
                prior_sd=size / 3,
                transform=Linear(-50, 50, 1),
            )
            for name, (meaning, has_room) in changes.items()
            if has_room
        ]

    def height(self, values: Values, step: Ints) -> Floats | float:
        (first, middle, last), height = self.context.usual_stops, values["bound_log10"]
        for name, end, power in (("rise_log10", first, 2), ("fall_log10", last, 1.5)):
            if end != middle:
                shape = np.clip((step - middle) / (end - middle), 0, 1) ** power
                height = height - values[name] * np.float32(shape)
        knots = np.unique([first, middle, last, *self.context.bends])
        for bend in self.context.bends:
            tent = np.interp(step, knots, knots == bend)
            height = height + values[f"bend_{bend}_log10"] * np.float32(tent)
        return height


class TwoSidedBound(ChangingBound):
    """A's and B's bounds change apart, because the point halfway between them may move too."""

    @property
    def parameters(self) -> Sequence[Parameter]:
        level, *changes = super().parameters
        shifts = (
            replace(each, name=f"shift_{each.name}", meaning=f"the sides' gap in {each.meaning}")
            for each in changes
            if not each.name.startswith("bend")
        )
        return [level, *changes, *shifts]

    def shift(self, values: Values, step: Ints) -> Floats | float:
        """Of the halfway point towards B, from where it is at the median stop."""
        return self.height({name: values.get(f"shift_{name}", 0.0) for name in values}, step)

    def table(self, values: Values, steps: int) -> StoppingTable:
        leads, step = np.linspace(-2, 2, 17) * self.context.typical_bound, np.arange(steps)[:, None]
        lead, softness = leads - self.shift(values, step), values["softness_log10"]
        stop = (np.abs(lead) - np.maximum(self.height(values, step), 0)) / softness
        return StoppingTable(leads, stop, 2 * lead / softness, 1 / softness.ravel())


class Count(Stopping):
    """Its chance of stopping grows with the count alone, and is a half at `samples`."""

    level = "samples"

    @property
    def parameters(self) -> Sequence[Parameter]:
        late = max(self.context.late_step + 1, self.context.long_trial)
        return [
            Parameter(
                "samples",
                start=late / 2,
                low=0,
                high=10 * late,
                subject_sd=late / 8,
                meaning="the count at which stopping is as likely as not",
                prior_sd=late / 2,
            ),
            Parameter(
                "samples_softness",
                start=late / 10,
                low=0.02,
                high=10 * late,
                logarithmic=True,
                absent=0.02,
                meaning="the softness of that count",
            ),
            softness_parameter(self.context),
        ]

    def table(self, values: Values, steps: int) -> StoppingTable:
        leads, softness = np.array([-1.0, 1.0]), values["softness_log10"]
        stop = (np.arange(steps)[:, None] + 0.5 - values["samples"]) / values["samples_softness"]
        return StoppingTable(leads, stop, 2 * leads / softness, steepness=np.zeros(1))


class NoStopping(Stopping):
    def table(self, values: Values, steps: int) -> StoppingTable:
        leads = np.array([-1.0, 1.0])
        return StoppingTable(leads, np.full(2, -50.0), 1e3 * leads, np.zeros(1))


DEFAULT_MODEL = "changing"
_UNTIMED = ("lag", "varying bound")
MODELS = {
    each.name: each
    for each in (
        Model(
            DEFAULT_MODEL,
            ChangingBound(),
            description="adds up the samples, and stops at a bound that may move early and late",
        ),
        Model(
            "constant",
            ShapedBound(),
            description="adds up the samples, and stops when the sum passes a fixed bound",
        ),
        Model(
            "rising",
            ShapedBound(rises=True),
            description="starts with a low bound that rises: early commitment",
        ),
        Model(
            "collapsing",
            ShapedBound(falls=True),
            description="has a bound that falls as the trial goes on",
        ),
        Model(
            "rise-and-fall",
            ShapedBound(rises=True, falls=True),
            description="has a bound that rises early and falls late",
        ),
        Model(
            "optimal",
            SoftOptimal(),
            description="plans as the optimal policy does, but for a cost and urgency of its own",
        ),
        Model(
            "extrema",
            ShapedBound(),
            Memoryless(),
            description="keeps no sum, and stops at the first sample that is extreme enough",
        ),
        Model(
            "fixed-samples",
            Count(),
            description="takes about the same number of samples whatever they show",
            without=_UNTIMED,
        ),
    )
}
# For data in which the experimenter ended every trial.
ACCUMULATOR_ONLY = Model(
    "accumulator",
    NoStopping(),
    description="adds up the samples until it is stopped; it says nothing of when to stop",
    without=_UNTIMED,
)


def as_model(model: str | Model) -> Model:
    return model if isinstance(model, Model) else MODELS[one_of("model", model, MODELS)]
