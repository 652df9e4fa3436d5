"""Simulated experiments with a known effect, each fitted as a lab's would be."""

import warnings
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from hetevidence_gym.experiments.evaluation.play import Arena, play, seeded
from hetevidence_gym.experiments.evaluation.scoring import solution_of
from hetevidence_gym.experiments.fitting import estimates
from hetevidence_gym.experiments.fitting.bound.calls import (
    FOUND,
    REVERSED,
    in_the_bound,
)
from hetevidence_gym.experiments.fitting.bound.reading import BoundReader
from hetevidence_gym.experiments.fitting.checks import check
from hetevidence_gym.experiments.fitting.contrasts import contrast_draws
from hetevidence_gym.experiments.fitting.correlations import correlation_draws, trait_values
from hetevidence_gym.experiments.fitting.draws import draws_by_parameter
from hetevidence_gym.experiments.fitting.model_fit import fit_model
from hetevidence_gym.experiments.fitting.prepared import PreparedData
from hetevidence_gym.experiments.observers import MODELS, Observer
from hetevidence_gym.experiments.observers.observer import usual_late_step
from hetevidence_gym.experiments.planning.effect import COLLAPSE, CORRELATION, GROUP, Effect
from hetevidence_gym.experiments.planning.population import Population
from hetevidence_gym.experiments.trials.dataset import Dataset, as_dataset
from hetevidence_gym.experiments.trials.intervals import wilson
from hetevidence_gym.formats import fingerprint
from hetevidence_gym.normative import BoundRule, ConvergenceError
from hetevidence_gym.task import Task

_LONGEST_TRIAL = 200


@dataclass(frozen=True)
class Simulation:
    """One experiment. `trials` is for each subject in each condition."""

    tasks: dict[str, Task]
    population: Population
    effect: Effect
    present: bool
    subjects: int
    trials: int
    seed: int

    def _described(self) -> dict[str, Any]:
        return asdict(self) | {"tasks": {name: each.to_dict() for name, each in self.tasks.items()}}

    @property
    def key(self) -> str:
        """The population was worked out, so its last digits depend on the processor."""
        rounded = {
            part: {name: f"{value:.5g}" for name, value in getattr(self.population, part).items()}
            for part in ("means", "sds")
        }
        return fingerprint(self._described() | {"population": rounded})

    def table(self) -> pd.DataFrame:
        effect, tables = self.effect, []
        rng = np.random.default_rng([self.seed, self.subjects, self.trials, self.present])
        for subject in range(self.subjects):
            departures = {name: rng.standard_normal() for name in sorted(self.population.means)}
            size = effect.size * self.present + effect.sd * rng.standard_normal()
            labels: dict[str, Any] = {GROUP: "ab"[subject % 2]}
            if effect.kind == CORRELATION:
                rest = np.sqrt(1 - size**2) * rng.standard_normal()
                labels["trait"] = size * departures[effect.parameter] + rest
            for name, task in self.tasks.items():
                is_affected = subject % 2 if effect.kind == GROUP else name == effect.condition
                values = self.population.subject(
                    task, departures, {effect.parameter: size * is_affected}
                )
                fall = size if effect.kind == COLLAPSE else 0
                observer = Observer(
                    task, "collapsing", usual_late_step(task), fall_log10=fall, **values
                )
                with seeded(observer, seed := int(rng.integers(2**32))):
                    cap = max(_LONGEST_TRIAL, (task.deadline or 0) + 1)
                    played = play(observer, Arena(task, (), cap), self.trials, seed, False)
                tables.append(
                    played.trials.to_table(f"s{subject}").assign(condition=name, **labels)
                )
        return pd.concat(tables, ignore_index=True)

    def estimate(self) -> dict[str, Any]:
        """What `fit` gives for the effect, without the tables that only a report needs."""
        data = as_dataset(self.table(), self.tasks)
        if self.effect.kind == COLLAPSE:
            return _late_fall(data)
        fit = fit_model(
            PreparedData(data, self.effect.formulas(self.tasks), True), MODELS["constant"]
        )
        name = self.effect.parameter
        if self.effect.kind == CORRELATION:
            trait, rng = trait_values(data, "trait"), np.random.default_rng([0, 8])
            draws = correlation_draws(fit, name, trait, rng)
        else:
            level, reference = "b", "a"
            if self.effect.condition is not None:
                level = self.effect.condition
                reference = min(each for each in self.tasks if each != level)
            terms = f"{self.effect.kind}[T.{level}] - {self.effect.kind}[T.{reference}]"
            draws = contrast_draws(draws_by_parameter(fit)[name], terms)
        found = estimates.interval(draws)
        called = fit.posterior.passed and (found["low"] > 0 or found["high"] < 0)
        return found | {"settled": fit.posterior.passed, "called": called}


def _late_fall(data: Dataset) -> dict[str, Any]:
    reading = BoundReader.of(data, check(data), len(data))
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # `settled` says it
        _, row = in_the_bound(reading, data)
    found = {"estimate": row["size_log10"], "low": row["low"], "high": row["high"]}
    fitted = reading.fitted()
    return {name: None if np.isnan(value) else value for name, value in found.items()} | {
        "settled": fitted is None or fitted.passed,
        "called": row["finding"] in (FOUND, REVERSED),
    }


def power_table(runs: pd.DataFrame, effect: Effect) -> pd.DataFrame:
    """A row a size of experiment. A call of the wrong sign is a false alarm, but is not power."""
    runs = runs.astype({"estimate": float, "low": float, "high": float})
    # A run that was stored without its call is judged by its interval.
    called = (runs["low"] > 0) | (runs["high"] < 0)
    if "called" in runs:
        called = runs["called"].where(runs["called"].notna(), called).astype(bool)
    rightly = np.sign(runs["estimate"]) == np.sign(effect.size)
    runs = runs.assign(called=called & (rightly | ~runs["present"]))
    columns: dict[str, Any] = {}
    for present, name in {True: "power", False: "false_alarms"}.items():
        groups = runs[runs["present"] == present].groupby(["subjects", "trials"])
        share, count = groups["called"].mean(), groups.size()
        low, high = wilson(share * count, count)
        columns |= {name: share, f"{name}_low": low.clip(0, 1), f"{name}_high": high.clip(0, 1)}
        if present:
            columns |= {"mean_estimate": groups["estimate"].mean(), "repeats": count}
    return pd.DataFrame(columns).reset_index()


def cost_of_a_wrong_bound(tasks: Mapping[str, Task], best: Mapping[str, float]) -> pd.DataFrame:
    """The regret of a hard constant bound, as a share of reward + penalty. It is exact."""

    def lost(task: Task, bound: float) -> float:
        try:
            return solution_of(task).regret_of(BoundRule(task, bound)) / task.stake
        except ConvergenceError:  # it is never reached
            return np.inf

    factors = {"at_half": 0.5, "at_best": 1, "at_double": 2}
    return pd.DataFrame(
        {"condition": name, "best_bound_log10": best[name]}
        | {f"loss_{key}": lost(task, factor * best[name]) for key, factor in factors.items()}
        for name, task in tasks.items()
    )
