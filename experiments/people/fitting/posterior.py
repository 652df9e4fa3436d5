"""One model's posterior, and each subject as it was fitted.

For `log_likelihood`, `steps` and `observer`, a subject is the centre of its own posterior.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from hetevidence_gym.checks import InputError, known_keys, warn
from hetevidence_gym.evidence import Floats
from hetevidence_gym.experiments.core.dataset import Dataset
from hetevidence_gym.experiments.core.processes import OnProgress, ignore_progress
from hetevidence_gym.experiments.observers.observer import Observer
from hetevidence_gym.experiments.observers.rows import LANES
from hetevidence_gym.experiments.observers.steps import step_table
from hetevidence_gym.experiments.people.fitting.likelihood import DataLikelihood
from hetevidence_gym.experiments.people.fitting.parameters import Layout
from hetevidence_gym.experiments.people.fitting.simulation import FittedPart, planned_sequences
from hetevidence_gym.experiments.people.fitting.summary import Summary
from hetevidence_gym.experiments.people.fitting.two_choices import Problem
from hetevidence_gym.experiments.people.mcmc.hierarchy import Posterior
from hetevidence_gym.experiments.people.mcmc.sampler import sample

_MOST_SETS_PLAYED = 1_000  # draws times cells, since each set of values has a table
_STEPS_AT_ONCE = 10_000
MOST_POINTS = 512  # draws of each subject that a `Fit` keeps


@dataclass(frozen=True, eq=False)
class Fitted:
    problem: Layout
    posterior: Posterior

    @classmethod
    def of(cls, problem: Layout, seed: int = 0, on_progress: OnProgress = ignore_progress) -> Self:
        with threadpool_limits(1):
            return cls(
                problem, sample(problem.hierarchy, DataLikelihood(problem), seed, on_progress)
            )

    @cached_property
    def likelihood(self) -> DataLikelihood:
        return DataLikelihood(self.problem)

    @cached_property
    def summary(self) -> Summary:
        return Summary(self.problem, self.posterior.numbers)

    def _in_lanes(self, most: int) -> Iterator[Floats]:
        """Draws of the points, 16 at a time."""
        points = self.posterior.points
        firsts = range(0, points.shape[-1], LANES)
        return (points[..., at : at + LANES] for at in firsts[:: -(-points.shape[-1] // most)])

    @cached_property
    def p_careless(self) -> Floats:
        """Of each subject."""
        return np.hstack([*map(self.likelihood.chance_of_careless, self._in_lanes(512))]).mean(
            axis=1
        )

    def log_likelihood_draws(self) -> Floats:
        """(trials, draws)."""
        most = int(np.clip(1e8 // len(self.problem.prepared.data), 256, 1_500))
        return np.hstack([*map(self.likelihood.by_trial, self._in_lanes(most))])

    @cached_property
    def centres(self) -> Floats:
        """(subjects, dimensions, 1)."""
        return self.posterior.points.mean(axis=-1, keepdims=True, dtype=float)

    def thinned(self) -> Self:
        """With fewer draws of the subjects, moved so that each one's centre is as it was."""
        every = np.arange(self.posterior.points.shape[-1]).reshape(-1, LANES)
        some = every[:: -(-every.size // MOST_POINTS)].ravel()
        points = self.posterior.points.take(some, axis=-1)
        points += self.centres - points.mean(axis=-1, keepdims=True)
        numbers = self.posterior.numbers_of_points.take(some, axis=-1)
        return replace(
            self, posterior=replace(self.posterior, points=points, numbers_of_points=numbers)
        )

    def values(self, labels: pd.DataFrame) -> dict[str, Floats]:
        """Of every parameter, with an entry for each of any trials by these subjects."""
        problem, prepared = self.problem, self.problem.prepared
        subject = pd.Index(prepared.data.subjects[1]).get_indexer(labels["subject"])
        subject, columns = subject * prepared.population, []
        for free in problem.free:
            own = np.ones((len(labels), 1))
            if free.terms is not None and not free.terms.columns.empty:
                terms = free.terms.of_other_trials(labels)
                every, own = free.design.of_other_trials(free.terms.columns, terms)
                expected = np.einsum("to,toc->tc", own, free.design.between[subject])
                for row in np.flatnonzero(np.abs(every - expected).max(axis=1) > 1e-5):
                    raise InputError(
                        f"{labels['subject'].iloc[row]} has another value than in the fit for "
                        "something that never changed within a subject: see "
                        f"{', '.join(free.terms.levels)}"
                    )
            columns.append(own.round(12))
        found = problem.values(self.centres[subject], np.hstack(columns))
        return {name: each[:, 0] for name, each in found.items()}

    def log_likelihood(self, data: Dataset) -> Floats:
        known_keys("condition", data.parts, self.problem.prepared.data.parts)
        values, found = pd.DataFrame(self.values(data.labels)), np.zeros(len(data))
        for condition, (rows, trials) in data.parts.items():
            sets, cell = np.unique(values.iloc[rows], axis=0, return_inverse=True)
            labels, lanes = data.labels.iloc[rows], sets.T[..., None].repeat(LANES, axis=-1)
            likelihood = self.problem.likelihood_of(condition, trials, labels, cell.ravel(), True)
            own = likelihood(dict(zip(values, lanes.astype(np.float32), strict=True)))
            found[rows] = own[likelihood.which, 0]
        return found

    @property
    def _of_two_choices(self) -> Problem:
        if not isinstance(self.problem, Problem):
            raise InputError(
                "steps, observer and simulate are for tasks with two choices and one source"
            )
        return self.problem

    def steps(self, data: Dataset) -> pd.DataFrame:
        """`row` is the trial's position in `data`."""
        problem, values, tables = self._of_two_choices, self.values(data.labels), []
        for condition, (rows, trials) in data.parts.items():
            seen = problem.prepared.sequences(trials, data.labels.iloc[rows])
            order = np.argsort(seen.length, kind="stable")
            pieces = (seen.length[order] + 1).cumsum() // _STEPS_AT_ONCE
            for some in np.split(order, np.flatnonzero(np.diff(pieces)) + 1):
                own = {name: each[rows[some]] for name, each in values.items()}
                table = step_table(problem.models[condition], seen.take(some), own)
                tables.append(table.assign(row=rows[some][table["row"]]))
        return pd.concat(tables)

    def observer(self, subject: str, condition: str | None) -> Observer:
        problem, prepared = self._of_two_choices, self.problem.prepared
        labels = prepared.data.labels[prepared.data.labels["subject"] == subject]
        own = list(labels["condition"].unique())
        if condition is None and len(own) > 1:
            raise InputError(f"name the condition too: {subject} was in {', '.join(own)}")
        condition = own[0] if condition is None else str(condition)
        known_keys("condition", [condition], problem.models)
        if condition in own:
            labels = labels[labels["condition"] == condition]
        values, model = self.values(labels.assign(condition=condition)), problem.models[condition]
        if varying := [name for name, each in values.items() if np.ptp(each) > 1e-9]:
            warn(
                f"{', '.join(varying)} differed between these trials of {subject}, and the "
                "observer has the mean"
            )
        if not prepared.population and len(prepared.data.subjects[1]) > 1:
            warn("this fit is pooled, so the observer is that of all subjects")
        means = {each.name: float(values[each.name].mean()) for each in model.every_parameter}
        return Observer._as_fitted(model, means)

    @cached_property
    def planned(self) -> list[Any]:
        prepared = self.problem.prepared
        return [
            planned_sequences(p.trials, prepared.data.labels.iloc[p.rows]) for p in prepared.parts
        ]

    def players(self, draws: int, rng: np.random.Generator) -> list[FittedPart]:
        """The model in each condition, at so many draws of its subjects."""
        problem, points, found = self._of_two_choices, self.posterior.points, []
        prepared = problem.prepared
        most = max(_MOST_SETS_PLAYED // max(len(part.example) for part in prepared.parts), 1)
        points = points[..., rng.integers(points.shape[-1], size=min(draws, most))].astype(float)
        for part, model, planned in zip(
            prepared.parts, problem.models.values(), self.planned, strict=True
        ):
            values = problem.values(
                points[prepared.subject[part.example]], problem.own[part.example]
            )
            found.append(
                FittedPart(model, {k: x.T.ravel() for k, x in values.items()}, part, planned)
            )
        return found
