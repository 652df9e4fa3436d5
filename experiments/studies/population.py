"""A population of simulated subjects: typical ones, or ones like a pilot's."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from hetevidence_gym.checks import InputError
from hetevidence_gym.experiments.core.results import Result
from hetevidence_gym.experiments.people.fitting.data import OF_THE_LEVEL
from hetevidence_gym.experiments.people.fitting.formulas import INTERCEPT
from hetevidence_gym.experiments.people.fitting.result import Fit
from hetevidence_gym.experiments.studies.effect import (
    CONDITION,
    CORRELATION,
    GROUP,
    Effect,
    level_in,
    parameters_in,
)
from hetevidence_gym.task import Task

_SHAPES_WEIGHT = 0.46  # the mean size of a shape's weight, for which the typical flaws are given
_PILOT_MODELS = ("changing", "constant", "collapsing", "rising", "rise-and-fall", "soft-optimal")
_LOGARITHMIC = ("softness_log10", "temperature")
_SHAPE_OF_THE_BOUND = ("rise_log10", "rise_steps", "fall_log10", "fall_power")


@dataclass(frozen=True)
class Population:
    """Each parameter's mean, and its SD across subjects on its fitting scale.

    Subjects follow each condition: its `shares` multiplies their bound.
    """

    means: dict[str, float]
    sds: dict[str, float]
    origin: str
    shares: dict[str, float] = field(default_factory=dict)

    @classmethod
    def typical(cls, tasks: Mapping[str, Task], bound: float) -> "Population":
        size = np.mean([t.source.usual_weight_log10 * np.max(t.strength) for t in tasks.values()])
        unit = float(size) / _SHAPES_WEIGHT
        means = {"bound_log10": bound, "softness_log10": 0.15 * unit, "noise_log10": 0.25 * unit}
        sds = {"bound_log10": bound / 5, "softness_log10": 0.3, "noise_log10": 0.06 * unit}
        means |= {"leak": 0.05, "bias_log10": 0.0, "lapse": 0.01}
        sds |= {"leak": 0.03, "bias_log10": 0.05 * unit}
        return cls(means, sds, "assumed, around the best constant bound")

    @classmethod
    def soft_optimal(cls, stake: float) -> "Population":
        means = {"extra_cost": 0.0, "temperature": 0.02 * stake, "lapse": 0.01, "stay": 0.0}
        sds = {"extra_cost": 0.01 * stake, "temperature": 0.3, "stay": 0.3}
        return cls(means, sds, "assumed, around the optimum")

    @classmethod
    def from_pilot(cls, folder: Path) -> "Population":
        """Its flaws and its differences, with a flat bound: the effect is added to that."""
        stored = Result.open(folder)
        fit = Fit.of_result(stored) if stored.is_of_people else None
        names = (
            [n for n in (fit.best_model, *_PILOT_MODELS) if n in fit.method["models"]]
            if fit
            else []
        )
        if (
            fit is None
            or (name := next((each for each in names if each in _PILOT_MODELS), None)) is None
        ):
            raise InputError(f"--pilot: {folder} must be the --out of a fit with a bound model")
        estimates, varied = (
            table[
                (table["model"] == name) & ~table["parameter"].isin(_SHAPE_OF_THE_BOUND)
            ].set_index("parameter")
            for table in (fit.estimates, fit.variation[fit.variation["term"] == INTERCEPT])
        )
        if varied.empty:
            raise InputError(f"--pilot: {folder} has no population; fit several subjects, unpooled")
        means, sds = estimates["estimate"].to_dict(), varied["sd"].to_dict()
        flat = ", but with a flat bound" * (OF_THE_LEVEL in means)
        return cls(means, sds, f"as in the pilot's {name} model{flat}")

    def subject(
        self,
        task: Task,
        condition: str,
        departures: Mapping[str, float],
        shifts: Mapping[str, float],
    ) -> dict[str, float]:
        """`departures` are in SDs. A parameter that this task's model lacks is left out."""
        values = {}
        for name, each in parameters_in(task).items():
            if name in self.means or name in shifts:
                scaled = each.to_scale(max(self.means.get(name, each.absent or 0), each.low))
                scaled += self.sds.get(name, 0) * departures.get(name, 0)
                scaled *= self.shares.get(condition, 1) if name == OF_THE_LEVEL else 1
                scaled += shifts.get(name, 0)
                values[name] = float(np.clip(each.from_scale(scaled), each.low, each.high))
        return values

    def require_room_for(self, effect: Effect, task: Task) -> None:
        name, parameter = effect.parameter, parameters_in(task)[effect.parameter]
        if level_in({"": task}) not in self.means:
            raise InputError("--pilot must be a fit to the same kind of task as the design's")
        if effect.kind == CORRELATION and not self.sds.get(name):
            raise InputError(
                f"these subjects do not differ in {name}; give a --pilot in which they do"
            )
        mean = self.means.get(name, parameter.absent or 0)
        if effect.kind in (GROUP, CONDITION):
            moved = parameter.from_scale(parameter.to_scale(max(mean, parameter.low)) + effect.size)
            if not parameter.low - 1e-9 <= moved <= parameter.high and name != OF_THE_LEVEL:
                raise InputError(
                    f"the effect takes {name} from {mean:.3g} to {moved:.3g}, outside its range, "
                    f"which is {parameter.low:.3g} to {parameter.high:.3g}"
                )

    def __str__(self) -> str:
        parts = (
            f"{name} {mean:.3g}"
            + (
                f" (SD{' of its log' * (name in _LOGARITHMIC)} {self.sds[name]:.2g})"
                if name in self.sds
                else ""
            )
            for name, mean in self.means.items()
        )
        text = f"{self.origin}: {', '.join(parts)}"
        if len(set(self.shares.values())) < 2:
            return text
        shares = ", ".join(f"{share:.2f} in {name}" for name, share in self.shares.items())
        return (
            f"{text}. They follow each condition's best bound, so theirs is multiplied by {shares}"
        )
