"""A population of simulated subjects: typical ones, or ones like a pilot's."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hetevidence_gym.checks import InputError
from hetevidence_gym.experiments.evaluation.results import Result
from hetevidence_gym.experiments.fitting.effects import INTERCEPT
from hetevidence_gym.experiments.fitting.prepared import OF_THE_LEVEL
from hetevidence_gym.experiments.planning.effect import (
    CONDITION,
    CORRELATION,
    GROUP,
    Effect,
    parameters_in,
)
from hetevidence_gym.task import Task

_SHAPES_WEIGHT = 0.46  # the mean size of a shape's weight, for which the typical flaws are given
_PILOT_MODELS = ("constant", "collapsing", "rising", "rise-and-fall")
_SHAPE_OF_THE_BOUND = ("rise_log10", "rise_steps", "fall_log10", "fall_power")


@dataclass(frozen=True)
class Population:
    """Each parameter's mean, and its SD across subjects on its fitting scale."""

    means: dict[str, float]
    sds: dict[str, float]
    origin: str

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
    def from_pilot(cls, folder: Path) -> "Population":
        """Its flaws and its differences, with a flat bound: the effect is added to that."""
        fit = Result.open(folder).record.get("fit", {})
        names = [name for name in (fit.get("best_model"), *_PILOT_MODELS) if name in _PILOT_MODELS]
        if (name := next((each for each in names if each in fit.get("models", ())), None)) is None:
            raise InputError(f"--pilot: {folder} must be the --out of a fit with a bound model")
        model = fit["models"][name]
        if not (varied := [row for row in model.get("variation", ()) if row["term"] == INTERCEPT]):
            raise InputError(f"--pilot: {folder} has no population; fit several subjects, unpooled")
        means = {
            k: v["estimate"] for k, v in model["estimates"].items() if k not in _SHAPE_OF_THE_BOUND
        }
        sds = {row["parameter"]: row["sd"] for row in varied if row["parameter"] in means}
        return cls(means, sds, f"as in the pilot's {name} model, but with a flat bound")

    def subject(
        self, task: Task, departures: Mapping[str, float], shifts: Mapping[str, float]
    ) -> dict[str, float]:
        """`departures` are in SDs. A parameter that this task's model lacks is left out."""
        values = {}
        for name, each in parameters_in(task).items():
            if name in self.means or name in shifts:
                scaled = each.to_scale(max(self.means.get(name, each.absent or 0), each.low))
                scaled += self.sds.get(name, 0) * departures.get(name, 0) + shifts.get(name, 0)
                values[name] = float(np.clip(each.from_scale(scaled), each.low, each.high))
        return values

    def require_room_for(self, effect: Effect, task: Task) -> None:
        name, parameter = effect.parameter, parameters_in(task)[effect.parameter]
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
                f" (SD{' of its log' * ('softness' in name)} {self.sds[name]:.2g})"
                if name in self.sds
                else ""
            )
            for name, mean in self.means.items()
        )
        return f"{self.origin}: {', '.join(parts)}"
