"""A power analysis as a sweep: a run is one simulated experiment and its fit."""

import itertools
import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from rich.console import Console
from scipy.special import log_ndtr, ndtri

from hetevidence_gym.checks import InputError, seed_value, whole
from hetevidence_gym.experiments.core.runs import MAX_RUNS, Entry, RecordFolder, records_of
from hetevidence_gym.experiments.core.spreadsheet import csv_bytes
from hetevidence_gym.experiments.people.fitting.data import OF_THE_LEVEL
from hetevidence_gym.experiments.people.fitting.questions import FEWEST_SUBJECTS
from hetevidence_gym.experiments.studies.effect import CORRELATION, Effect, level_in
from hetevidence_gym.experiments.studies.population import Population
from hetevidence_gym.experiments.studies.simulation import (
    Simulation,
    cost_of_a_wrong_bound,
    counted_power,
    expected_power,
)
from hetevidence_gym.files import write_file
from hetevidence_gym.formats import Format, Record
from hetevidence_gym.normative import best_constant_bound
from hetevidence_gym.task import Task

FORMAT, SUMMARY = Format("power"), "power.json"
MAX_SIMULATED_TRIALS = 2_000_000  # in one experiment
_FEW_FITS, _MOST_SUBJECTS_FITTED = 4, 40
_SECONDS_A_DECISION, _SECONDS_A_FIT = 1.2e-3, 5  # on the machine of docs/benchmarks.md
_TEACHES_LITTLE = 0.02  # of reward + penalty
ENOUGH = 0.8
_COUNTS = np.geomspace(2, 1e5, 2_000)


def _estimated(simulation: Simulation) -> Record:
    size = {name: getattr(simulation, name) for name in ("subjects", "trials", "present", "seed")}
    return size | simulation.estimate()


class PowerPlan:
    def __init__(
        self,
        tasks: dict[str, Task],
        effect: Effect,
        subjects: Sequence[int],
        trials: Sequence[int],
        repeats: int | None,
        seed: int,
        pilot: Path | None,
    ) -> None:
        fewest = FEWEST_SUBJECTS if effect.kind == CORRELATION else 4
        subjects = sorted({whole("each of subjects", each, fewest, 10_000) for each in subjects})
        trials = sorted({whole("each of trials", each, 2, 100_000) for each in trials})
        seeds = range(
            seed_value(seed),
            seed + whole("repeats", _FEW_FITS if repeats is None else repeats, 1, MAX_RUNS),
        )
        if (count := 2 * len(seeds) * len(subjects) * len(trials)) > MAX_RUNS or not count:
            raise InputError(
                f"that is {count:,} simulated experiments; the limits are 1 and {MAX_RUNS:,}"
            )
        if subjects[-1] * trials[-1] * len(tasks) > MAX_SIMULATED_TRIALS:
            raise InputError(f"an experiment may have at most {MAX_SIMULATED_TRIALS:,} trials")
        self.tasks, self.effect, self.costs = tasks, effect, pd.DataFrame()
        piloted = Population.from_pilot(pilot) if pilot else None
        if level_in(tasks) == OF_THE_LEVEL:
            self.population = self._around_the_best_bounds(piloted)
        else:
            self.population = piloted or Population.soft_optimal(
                max(t.stake for t in tasks.values())
            )
        self._subjects, self._is_counted = subjects, repeats is not None
        # Unless calls are counted, one size of experiment serves for all.
        sizes: tuple[list[int], list[int], Sequence[bool]] = (
            (subjects, trials, (True, False))
            if self._is_counted
            else ([min(subjects[len(subjects) // 2], _MOST_SUBJECTS_FITTED)], trials, [True])
        )
        for task in tasks.values():
            self.population.require_room_for(effect, task)
        self.simulations = [
            Simulation(tasks, self.population, effect, bool(present), count, length, each)
            for each, count, length, present in itertools.product(seeds, *sizes)
        ]

    def _around_the_best_bounds(self, piloted: Population | None) -> Population:
        best = {k: float(best_constant_bound(t).bound_log10[0]) for k, t in self.tasks.items()}
        if not (mean := float(np.mean(list(best.values())))) and piloted is None:
            raise InputError(
                "in this design it is best never to sample; lower the cost, or give --pilot"
            )
        self.costs = cost_of_a_wrong_bound(self.tasks, best)
        shares = {name: each / mean if mean else 1.0 for name, each in best.items()}
        return replace(piloted or Population.typical(self.tasks, round(mean, 2)), shares=shares)

    @property
    def _runs(self) -> dict[Entry, Simulation]:
        return {
            Entry(
                f"{s.subjects} x {s.trials}, {'effect' if s.present else 'none'}", s.seed, s.key
            ): s
            for s in self.simulations
        }

    @property
    def notes(self) -> list[str]:
        notes = [
            f"the effect: {self.effect.describe(self.tasks)}",
            f"the subjects are {self.population}",
            f"{self.effect.test(self.tasks)}. False alarms should be at most "
            f"{self.effect.level:.0%}",
            "but for the effect, a subject's flaws are the same in all conditions",
        ]
        if self.costs.empty:
            return notes
        worst = self.costs[["loss_at_half", "loss_at_double"]].max(axis=1)
        return notes + [
            f"in {name}, even half or double the best bound loses under {_TEACHES_LITTLE:.0%} of "
            "the stake, so subjects have little reason to find it"
            for name in self.costs["condition"][worst < _TEACHES_LITTLE]
        ]

    def expected_core_seconds(self, folder: Path) -> float:
        runs = self._runs
        if not (lacking := RecordFolder(folder, "", list(runs)).survey()[1]):
            return 0.0
        example = Simulation(self.tasks, self.population, self.effect, True, 4, 50, 0).table()
        a_trial = (example["samples"].mean() + 1) * _SECONDS_A_DECISION
        trials = sum(runs[each].subjects * runs[each].trials for each in lacking) * len(self.tasks)
        return float(len(lacking) * _SECONDS_A_FIT + trials * a_trial)

    def run(
        self, out: Path, workers: int, scheduler: str | None, console: Console
    ) -> dict[Entry, str]:
        """Writes the tables of whatever has finished, and returns the error of each failed run."""
        jobs = {entry: partial(_estimated, each) for entry, each in self._runs.items()}
        finished, failures = records_of(jobs, out, "Power", workers, scheduler, console)
        if not finished:
            return failures
        runs = pd.DataFrame(finished)
        power = (
            counted_power(runs, self.effect)
            if self._is_counted
            else expected_power(runs, self.effect, self._subjects)
        )
        tables = {"power": power, "wrong_bound": self.costs}
        for name, table in (tables | {"runs": runs}).items():
            if len(table):
                write_file(out / f"{name}.csv", csv_bytes(table))
        record = {
            **{name: json.loads(each.to_json(orient="records")) for name, each in tables.items()},
            "effect": asdict(self.effect),
            "level": self.effect.level,
            "notes": self.notes + _about_the_runs(runs),
            "tasks": {name: task.to_dict() for name, task in self.tasks.items()},
        }
        write_file(out / SUMMARY, FORMAT.encode(record))
        return failures


def _about_the_runs(runs: pd.DataFrame) -> list[str]:
    failed = int((~runs["settled"]).sum())
    return [f"{failed} of the {len(runs)} fits failed their own checks"] if failed else []


def read_summary(folder: Path) -> dict[str, Any]:
    return FORMAT.decode((folder / SUMMARY).read_bytes(), folder / SUMMARY)


class Needed(NamedTuple):
    """With a 95% interval. Infinity means more than any study has."""

    subjects: float
    low: float
    high: float


def subjects_needed(rows: pd.DataFrame, level: float) -> Needed:
    """From the rows of `power.csv` for one number of trials.

    An estimate's error falls as the root of the subjects, so power = Phi(k x sqrt(subjects) - z).
    The one unknown is fitted to all the sizes by maximum likelihood, with a profile interval.
    """
    critical = ndtri(1 - level / 2)
    roots = np.sqrt(rows["subjects"].to_numpy(float) / _COUNTS[:, None])
    score = (critical + ndtri(ENOUGH)) * roots - critical
    found = (rows["power"] * rows["repeats"]).to_numpy(float)
    log_likelihood = log_ndtr(score) @ found + log_ndtr(-score) @ (
        rows["repeats"].to_numpy(float) - found
    )
    counts = np.append(np.ceil(_COUNTS[:-1]), np.inf)
    within = counts[log_likelihood > log_likelihood.max() - ndtri(0.975) ** 2 / 2]
    return Needed(counts[log_likelihood.argmax()], within[0], within[-1])
