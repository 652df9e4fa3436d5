"""Simulated experiments with a known effect, each fitted as a lab's would be."""

import re
import warnings
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from hetevidence_gym.checks import InputError, known_keys, real
from hetevidence_gym.experiments.evaluation.play import play_batched, seeded
from hetevidence_gym.experiments.evaluation.scoring import solution_of
from hetevidence_gym.experiments.fitting import estimates
from hetevidence_gym.experiments.fitting.bound.calls import (
    CONFIDENCE,
    FOUND,
    REVERSED,
    SMALLEST_EFFECT_LOG10,
    in_the_bound,
)
from hetevidence_gym.experiments.fitting.bound.reading import Reading
from hetevidence_gym.experiments.fitting.checks import check
from hetevidence_gym.experiments.fitting.draws import draws_by_parameter
from hetevidence_gym.experiments.fitting.model_fit import fit_model
from hetevidence_gym.experiments.fitting.study import Study
from hetevidence_gym.experiments.observers import MODELS, Observer
from hetevidence_gym.experiments.observers.observer import usual_late_step
from hetevidence_gym.experiments.planning.subjects import Population
from hetevidence_gym.experiments.trials.dataset import Dataset, as_dataset
from hetevidence_gym.experiments.trials.intervals import wilson
from hetevidence_gym.formats import fingerprint
from hetevidence_gym.normative import BoundRule, ConvergenceError
from hetevidence_gym.task import Task

COLLAPSE, GROUP, CONDITION = "collapse", "group", "condition"
_LONGEST_TRIAL = 200
_HELP = "collapse=0.4, group=0.3 or condition:NAME=-0.3"


@dataclass(frozen=True)
class Effect:
    """A change in the bound: late in the trial, in half the subjects, or in a condition."""

    kind: str
    size: float
    condition: str | None = None

    @classmethod
    def parse(cls, text: str, tasks: Mapping[str, Task]) -> "Effect":
        found = re.fullmatch(
            r"\s*(collapse|group|condition\s*:(.+))=\s*([-+]?\d*\.?\d+)\s*", text.strip(), re.I
        )
        if not found:
            raise InputError(f"--effect must be like {_HELP}; got {text!r}")
        kind, name = CONDITION if found[2] else found[1].lower(), found[2] and found[2].strip()
        size = real("the size of --effect", float(found[3]), 0 if kind == COLLAPSE else -20, 20)
        if size == 0:
            raise InputError(
                "the size of --effect cannot be 0; that case is always run, as the false alarms"
            )
        if kind == CONDITION:
            known_keys("condition", [name], tasks)
            if len(tasks) < 2:
                raise InputError("an effect of a condition needs a design with two or more")
        return cls(kind, size, name)

    @property
    def level(self) -> float:
        """How often it should be called when there is none, at most."""
        return round(1 - CONFIDENCE, 9) if self.kind == COLLAPSE else 0.05

    def describe(self, tasks: Mapping[str, Task]) -> str:
        if self.kind == COLLAPSE:
            steps = " or ".join(
                dict.fromkeys(str(usual_late_step(task)) for task in tasks.values())
            )
            return f"the bound falls by {self.size:g} by step {steps}, as the square of the time"
        where = "half the subjects" if self.kind == GROUP else f"the condition {self.condition}"
        return (
            f"the bound is {abs(self.size):g} {'higher' if self.size > 0 else 'lower'} in {where}"
        )

    def formulas(self, tasks: Mapping[str, Task]) -> dict[str, str]:
        """The effects that `fit` would be given."""
        terms = [CONDITION] * (len(tasks) > 1) + [GROUP] * (self.kind == GROUP)
        return {"bound_log10": " + ".join(terms)} if terms else {}

    def test(self, tasks: Mapping[str, Task]) -> str:
        if self.kind == COLLAPSE:
            return (
                "each experiment gets the test that fit and verdict use: the late fall of the wide "
                f"model is called if its {CONFIDENCE:.0%} interval excludes 0 and it is at least "
                f"{SMALLEST_EFFECT_LOG10}. That fall is from the middle of the trial to its last "
                "decisions, so it is smaller than the effect's size"
            )
        return (
            "each experiment is fitted as fit would, with the constant model and bound_log10 ~ "
            f"{self.formulas(tasks)['bound_log10']}, and the effect is called if its 95% interval "
            "excludes 0"
        )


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

    @property
    def key(self) -> str:
        return fingerprint(
            asdict(self) | {"tasks": {n: t.to_dict() for n, t in self.tasks.items()}}
        )

    def table(self) -> pd.DataFrame:
        rng, effect, tables = np.random.default_rng(int(self.key, 16)), self.effect, []
        for subject in range(self.subjects):
            own = int(rng.integers(2**32))
            for name, task in self.tasks.items():
                values = self.population.draw(task, np.random.default_rng(own))
                affected = {
                    COLLAPSE: False,
                    GROUP: subject % 2,
                    CONDITION: name == effect.condition,
                }
                shift = effect.size * self.present * affected[effect.kind]
                values["bound_log10"] = max(values["bound_log10"] + shift, 0)
                fall = effect.size * self.present * (effect.kind == COLLAPSE)
                observer = Observer(task, "collapsing", None, fall_log10=fall, **values)
                with seeded(observer, seed := int(rng.integers(2**32))):
                    cap = max(_LONGEST_TRIAL, (task.deadline or 0) + 1)
                    played = play_batched(observer, task, self.trials, seed, False, (), cap)
                table = played.trials.to_table(f"s{subject}")
                tables.append(table.assign(condition=name, group="ab"[subject % 2]))
        return pd.concat(tables, ignore_index=True)

    def estimate(self) -> dict[str, Any]:
        """What `fit` gives for the effect, without the tables that only a report needs."""
        data = as_dataset(self.table(), self.tasks)
        if self.effect.kind == COLLAPSE:
            return _late_fall(data)
        fit = fit_model(Study(data, self.effect.formulas(self.tasks), True), MODELS["constant"])
        # The first name in the alphabet is the reference, so it gets the next one's, reversed.
        first, second = sorted(self.tasks)[:2] if self.effect.kind == CONDITION else "ab"
        if self.effect.condition == first:
            sign, level = -1, second
        else:
            sign, level = 1, self.effect.condition or second
        effects = draws_by_parameter(fit)["bound_log10"].effects
        found = estimates.interval(sign * effects[f"{self.effect.kind}[T.{level}]"])
        called = fit.posterior.passed and (found["low"] > 0 or found["high"] < 0)
        return found | {"settled": fit.posterior.passed, "called": called}


def _late_fall(data: Dataset) -> dict[str, Any]:
    reading = Reading.of(data, check(data), len(data))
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
