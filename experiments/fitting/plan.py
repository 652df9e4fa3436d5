"""The slow part of `fit`: every posterior that it needs, in order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from hetevidence_gym.evidence import Ints
from hetevidence_gym.experiments.fitting import cautions, predictive
from hetevidence_gym.experiments.fitting.bound.reading import BoundReader
from hetevidence_gym.experiments.fitting.comparison import NETWORK
from hetevidence_gym.experiments.fitting.fitted import Fitted
from hetevidence_gym.experiments.fitting.prepared import PreparedData, usual_formulas
from hetevidence_gym.experiments.fitting.replayed_network import as_subject
from hetevidence_gym.experiments.observers.model import Model
from hetevidence_gym.experiments.processes import OnProgress
from hetevidence_gym.experiments.trials.dataset import Dataset

_FOLDS, _SUBJECT_FOLDS = 5, 2
Records = dict[str, Any]  # by model, as a `Fit` stores them
SubjectFit = tuple[str | None, Records]  # with its best model, if it has trials enough


class Found(NamedTuple):
    groups: list[Fitted]  # the main fits; then, if any were set aside, the best with all subjects
    records: Records
    subjects: Sequence[SubjectFit]
    misfit: list[str]  # where the best model's predictions miss the data


@dataclass(frozen=True)
class Plan:
    prepared: PreparedData
    with_the_careless: PreparedData  # the same object, if nobody was set aside
    models: list[Model]
    grus: list[str]
    agent: Any
    holds_out: bool
    sampler: str
    seed: int

    def run(self, wide: BoundReader | None, on_progress: OnProgress) -> Found:
        def stage(start: float, end: float) -> OnProgress:
            return lambda done: on_progress((start + (end - start) * done) / 100)

        data, rng = self.prepared.data, np.random.default_rng(self.seed)
        fitted = Fitted.of(self.prepared, self.models, self.seed, stage(0, 60), self.sampler)
        best = fitted.fits[fitted.best].problem.model
        groups = [fitted]
        if self.with_the_careless is not self.prepared:
            groups.append(Fitted.of(self.with_the_careless, [best], self.seed, stage(60, 65)))
        if wide is not None:
            wide.fitted(on_progress=stage(65, 75))
        fold = _folds(data, _FOLDS, rng)
        if self.holds_out:
            fitted.hold_out(fold, stage(75, 80))
        records = fitted.models(self.agent, fold)
        imposed = self.with_the_careless.data.gathered(lambda trials: trials.imposed)
        if self.agent is not None and not imposed.all():
            records[NETWORK]["as_subject"] = as_subject(self.agent, self.prepared, best, self.seed)
        for name in self.grus if fold.any() else ():
            records[name] = fitted.yardstick(name, fold, stage(80, 85))

        subjects: Sequence[SubjectFit]
        if self.prepared.population:
            subjects = fitted.subjects()
        elif len(data.subjects[1]) > 1:
            subjects = self._each_alone(rng, stage(85, 100))
        elif len(data) >= cautions.FEWEST_TRIALS:
            subjects = [(fitted.best, records)]
        else:
            subjects = [(None, {})]
        seen = predictive.observed(data, self.prepared.responses)
        misfit = predictive.misfit(seen, fitted.predicted(fitted.best), fitted.best)
        return Found(groups, records, subjects, misfit)

    def _each_alone(self, rng: np.random.Generator, on_progress: OnProgress) -> list[SubjectFit]:
        prepared = self.prepared
        subject, names = prepared.data.subjects
        found: list[SubjectFit] = []
        for index in range(len(names)):
            on_progress(index / len(names))
            if len(rows := np.flatnonzero(subject == index)) < cautions.FEWEST_TRIALS:
                found.append((None, {}))
                continue
            data = prepared.data.select(rows)
            formulas = usual_formulas(data) if prepared.formulas else {}
            fitted = Fitted.of(
                replace(prepared, data=data, formulas=formulas), self.models, self.seed
            )
            fold = _folds(data, _SUBJECT_FOLDS, rng)
            if self.holds_out:
                fitted.hold_out(fold)
            found.append((fitted.best, fitted.models(self.agent, fold)))
        return found


def _folds(data: Dataset, count: int, rng: np.random.Generator) -> Ints:
    """Each subject's trials are spread evenly over the folds."""
    fold = np.empty(len(data), np.intp)
    fold[np.lexsort((rng.permutation(len(data)), data.subjects[0]))] = np.arange(len(data)) % count
    return fold
