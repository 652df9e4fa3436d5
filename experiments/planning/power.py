"""Simulated experiments with a known effect, each fitted as a lab's would be."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from hetevidence_gym.checks import InputError, known_keys, real
from hetevidence_gym.experiments.evaluation.play import play_batched, seeded
from hetevidence_gym.experiments.evaluation.scoring import solution_of
from hetevidence_gym.experiments.fitting import estimates
from hetevidence_gym.experiments.fitting.comparison import fit_models
from hetevidence_gym.experiments.fitting.problem import Study
from hetevidence_gym.experiments.observers import MODELS, Observer
from hetevidence_gym.experiments.observers.observer import usual_late_step
from hetevidence_gym.experiments.planning.subjects import Population
from hetevidence_gym.experiments.trials.dataset import as_dataset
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
        """A collapse cannot be below 0, so only one end of its interval can give a false alarm."""
        return 0.025 if self.kind == COLLAPSE else 0.05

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

    def fit_arguments(self, tasks: Mapping[str, Task]) -> tuple[str, dict[str, str]]:
        """The model and the effects that `fit` would be given."""
        terms = [CONDITION] * (len(tasks) > 1) + [GROUP] * (self.kind == GROUP)
        effects = {"bound_log10": " + ".join(terms)} if terms else {}
        return "collapsing" if self.kind == COLLAPSE else "constant", effects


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
        model, effects = self.effect.fit_arguments(self.tasks)
        study = Study(as_dataset(self.table(), self.tasks), effects, population=True)
        optimum = fit_models(study, [MODELS[model]])[model]
        if self.effect.kind == COLLAPSE:
            row, sign = estimates.means(optimum)["fall_log10"], 1
        else:
            # The first name in the alphabet is the reference, so it gets the next one's, reversed.
            first, second = sorted(self.tasks)[:2] if self.effect.kind == CONDITION else "ab"
            sign, level = (
                (-1, second)
                if self.effect.condition == first
                else (1, self.effect.condition or second)
            )
            key = "bound_log10", f"{self.effect.kind}[T.{level}]"
            row = next(r for r in estimates.effects(optimum) if (r["parameter"], r["term"]) == key)
        low, high = sorted((sign * row["low"], sign * row["high"]))
        return {
            "estimate": sign * row["estimate"],
            "low": low,
            "high": high,
            "settled": optimum.settled,
        }


def power_table(runs: pd.DataFrame, effect: Effect) -> pd.DataFrame:
    """A row a size of experiment. A call of the wrong sign is a false alarm, but is not power."""
    above, below = runs["low"] > 0, runs["high"] < 0
    runs = runs.assign(
        called=np.where(runs["present"], above if effect.size > 0 else below, above | below)
    )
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
