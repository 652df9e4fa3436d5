"""Simulated experiments with a known effect, each fitted as a lab's would be."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from hetevidence_gym.active.task import ActiveTask
from hetevidence_gym.experiments.core.dataset import as_any_dataset
from hetevidence_gym.experiments.core.intervals import wilson
from hetevidence_gym.experiments.core.play import Arena, play, seeded
from hetevidence_gym.experiments.core.scoring import solution_of
from hetevidence_gym.experiments.observers import MODELS, Observer
from hetevidence_gym.experiments.observers.builtin import DEFAULT_MODEL
from hetevidence_gym.experiments.observers.observer import usual_late_step
from hetevidence_gym.experiments.people.fitting import tables
from hetevidence_gym.experiments.people.fitting.active import ActiveProblem, SoftSubject
from hetevidence_gym.experiments.people.fitting.bound import FOUND, REVERSED, SMALLEST_EFFECT_LOG10
from hetevidence_gym.experiments.people.fitting.data import OF_THE_LEVEL, PreparedData
from hetevidence_gym.experiments.people.fitting.posterior import Fitted
from hetevidence_gym.experiments.people.fitting.questions import (
    contrast_of,
    correlation_draws,
    trait_values,
)
from hetevidence_gym.experiments.people.fitting.summary import interval
from hetevidence_gym.experiments.people.fitting.two_choices import Problem
from hetevidence_gym.experiments.studies.effect import (
    COLLAPSE,
    CORRELATION,
    GROUP,
    Effect,
    level_in,
)
from hetevidence_gym.experiments.studies.population import Population
from hetevidence_gym.formats import fingerprint
from hetevidence_gym.normative import BoundRule, ConvergenceError
from hetevidence_gym.task import Task

_LONGEST_TRIAL = 200


def _subject(task: Any, values: dict[str, float], fall: float) -> Any:
    if isinstance(task, ActiveTask):
        return SoftSubject(task, values)
    return Observer(task, "collapsing", usual_late_step(task), fall_log10=fall, **values)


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
            for part in ("means", "sds", "shares")
        }
        return fingerprint(self._described() | {"population": rounded, "model": DEFAULT_MODEL})

    @property
    def _reference(self) -> str:
        return min(each for each in self.tasks if each != self.effect.condition)

    def table(self) -> pd.DataFrame:
        effect, parts = self.effect, []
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
                # An effect of a condition on the bound is the whole of its difference from another.
                is_planted = name == effect.condition and effect.parameter == OF_THE_LEVEL
                like = self._reference if is_planted else name
                values = self.population.subject(
                    task, like, departures, {effect.parameter: size * is_affected}
                )
                observer = _subject(task, values, size if effect.kind == COLLAPSE else 0)
                with seeded(observer, seed := int(rng.integers(2**32))):
                    cap = max(_LONGEST_TRIAL, (task.deadline or 0) + 1)
                    played = play(observer, Arena(task, (), cap), self.trials, seed, False)
                parts.append(played.trials.to_table(f"s{subject}").assign(condition=name, **labels))
        return pd.concat(parts, ignore_index=True)

    def estimate(self) -> dict[str, Any]:
        """What `fit` gives for the effect. `truth` and `sd` are on a scale where it is Gaussian."""
        effect, data = self.effect, as_any_dataset(self.table(), self.tasks)
        prepared = PreparedData(data, effect.formulas(self.tasks), True)
        has_a_bound = level_in(self.tasks) == OF_THE_LEVEL
        problem = (
            Problem(prepared, MODELS[DEFAULT_MODEL]) if has_a_bound else ActiveProblem(prepared)
        )
        fitted, truth = Fitted.of(problem), effect.size
        if effect.kind == COLLAPSE:
            _, middle, last = prepared.parts[0].context.usual_stops
            draws = np.subtract(*tables.heights(fitted, [middle, last]))
            span = np.mean([max(usual_late_step(each) - 1, 1) for each in self.tasks.values()])
            truth *= ((last - 1) ** 2 - (middle - 1) ** 2) / span**2
        elif effect.kind == CORRELATION:
            found = correlation_draws(fitted, effect.parameter, trait_values(data, "trait"), 0)
            draws, truth = found.numbers[0], np.arctanh(truth)
        else:
            level, reference = (
                ("b", "a") if effect.kind == GROUP else (effect.condition, self._reference)
            )
            terms = f"{effect.kind}[T.{level}] - {effect.kind}[T.{reference}]"
            references = prepared.terms[effect.parameter].references
            draws = contrast_of(
                effect.parameter, fitted.summary.effects(effect.parameter), references, terms
            )
        row = interval(np.tanh(draws) if effect.kind == CORRELATION else draws, 1 - effect.level)
        called = row["low"] > 0 or row["high"] < 0
        if effect.kind == COLLAPSE:
            called = tables.changes(fitted, True)[1]["call"] in (FOUND, REVERSED)
        facts = {
            "truth": float(truth),
            "sd": float(draws.std()),
            "settled": fitted.posterior.passed,
        }
        return row | facts | {"called": called and fitted.posterior.passed}


def expected_power(runs: pd.DataFrame, effect: Effect, subjects: Sequence[int]) -> pd.DataFrame:
    """From a few fits for each number of trials, since an error falls as the root of the subjects.

    The interval spans what those fits imply one at a time.
    """
    critical, rows = ndtri(1 - effect.level / 2), []
    smallest = SMALLEST_EFFECT_LOG10 * (effect.kind == COLLAPSE)
    for (trials, own), count in itertools.product(runs.groupby("trials"), subjects):
        sd = own["sd"] * np.sqrt(own["subjects"] / count)
        power = ndtr((own["truth"].abs() - np.maximum(critical * sd, smallest)) / sd)
        ends = {"power": power.mean(), "power_low": power.min(), "power_high": power.max()}
        rows.append({"subjects": count, "trials": trials} | ends | {"fits": len(own)})
    return pd.DataFrame(rows)


def counted_power(runs: pd.DataFrame, effect: Effect) -> pd.DataFrame:
    """A row a size of experiment. A call of the wrong sign is a false alarm, but is not power."""
    rightly = np.sign(runs["estimate"]) == np.sign(effect.size)
    runs = runs.assign(called=runs["called"] & (rightly | ~runs["present"]))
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
