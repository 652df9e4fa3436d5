"""A population of simulated subjects: typical ones, or ones like a pilot's."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hetevidence_gym.checks import InputError
from hetevidence_gym.experiments.evaluation.results import Result
from hetevidence_gym.experiments.fitting.effects import INTERCEPT
from hetevidence_gym.experiments.observers import Observer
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
        sizes = [t.source.usual_weight_log10 * np.max(t.strength) for t in tasks.values()]
        unit = float(np.mean(sizes)) / _SHAPES_WEIGHT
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

    def draw(self, task: Task, rng: np.random.Generator) -> dict[str, float]:
        """One subject. A parameter that this task's model lacks is left out."""
        model = Observer(task, bound_log10=1).model
        values = {}
        for each in (p for p in model.every_parameter if p.name in self.means):
            scaled = each.to_scale(max(self.means[each.name], each.low))
            scaled += self.sds.get(each.name, 0) * rng.standard_normal()
            values[each.name] = float(np.clip(each.from_scale(scaled), each.low, each.high))
        return values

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
