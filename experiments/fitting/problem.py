"""One model on one data set, as a function of a vector of coefficients.

On its fitting scale, a parameter in a trial is its mean, plus each effect times its centred term,
plus the subject's own departure from those.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hetevidence_gym.evidence import CONCLUSIVE_LOG10, Floats, Ints
from hetevidence_gym.experiments.fitting.effects import INTERCEPT, terms_of
from hetevidence_gym.experiments.observers.likelihood import Sequences, log_likelihoods
from hetevidence_gym.experiments.observers.model import Model
from hetevidence_gym.experiments.observers.observer import usual_late_step
from hetevidence_gym.experiments.observers.parts import Context, Parameter
from hetevidence_gym.experiments.trials.dataset import Dataset
from hetevidence_gym.experiments.trials.table import Trials

# A noisier or leakier group would otherwise have to look more cautious.
FOLLOW_THE_BOUND = ("noise_log10", "leak")
MOST_FOLLOWED_VALUES = 40
_LATE_SHARE = 0.99


@dataclass(frozen=True)
class Block:
    """A condition's trials. A *cell* is those of them that must share all their values."""

    rows: Ints
    seen: Sequences
    context: Context
    cell: Ints
    example: Ints  # a row of the data set for each cell


class Study:
    """What the fits of all models to a data set share.

    Args:
        formulas: By parameter. That of `bound_log10` serves each model's own level as well.
        population: Whether subjects differ.
        time_from_data: Whether "late" is read from the trials, or is the deadline or step 9.
    """

    def __init__(
        self,
        data: Dataset,
        formulas: Mapping[str, str],
        population: bool = False,
        threads: int = 1,
        time_from_data: bool = True,
    ) -> None:
        self.data, self.formulas, self.threads = data, dict(formulas), threads
        self.time_from_data = time_from_data
        self.terms = {name: terms_of(name, each, data.labels) for name, each in formulas.items()}
        self.subject = data.subjects[0] * population
        self.subject_count = int(self.subject.max()) + 1
        columns = np.column_stack([self.subject, *self.terms.values()])
        self.blocks = []
        for rows, trials in data.parts.values():
            _, first, cell = np.unique(
                columns[rows], axis=0, return_index=True, return_inverse=True
            )
            context = _context(trials, data, time_from_data)
            self.blocks.append(Block(rows, Sequences(trials), context, cell.ravel(), rows[first]))

    def varies_within_subjects(self, column: Floats) -> bool:
        ranges = pd.Series(column).groupby(self.subject).agg(np.ptp)
        return bool((ranges > 0).mean() > 0.5)

    @cached_property
    def terms_for_followers(self) -> pd.DataFrame:
        """The bound's terms, but for those that change with nearly every trial, which are slow."""
        terms = self.terms.get("bound_log10", pd.DataFrame())
        if terms.empty:
            return terms
        return terms.loc[:, terms.groupby(self.subject).nunique().max() <= MOST_FOLLOWED_VALUES]

    @cached_property
    def overruns(self) -> Ints:
        """Two rows with an entry a trial; see `Sequences.overruns`."""
        counts = np.zeros((2, len(self.data)), np.intp)
        for block in self.blocks:
            counts[:, block.rows] = block.seen.overruns
        return counts


def _context(trials: Trials, data: Dataset, time_from_data: bool) -> Context:
    task, late = trials.task, usual_late_step(trials.task)
    if time_from_data:
        seen = max(int(np.quantile(data.gathered(lambda each: each.samples), _LATE_SHARE)), 2)
        late = seen if task.deadline is None else min(seen, late)
    ends = np.abs(trials.final_evidence_log10)
    ends = ends[(ends > 0) & (ends < CONCLUSIVE_LOG10 / 2)]
    typical = float(np.clip(0.9 * np.median(ends), 0.05, 20)) if len(ends) else 1.0
    return Context(task, late, int(trials.samples.max()), typical)


@dataclass(frozen=True)
class Coefficient:
    parameter: Parameter
    term: str = INTERCEPT  # which is the mean over trials, since the other terms are centred
    centre: float = 0.0
    spread: float = 1.0  # the term's SD
    by_subject: bool = False

    @property
    def key(self) -> tuple[str, str]:
        return self.parameter.name, self.term


@dataclass
class Problem:
    """Args:
    pinned: Parameters whose mean stays at its start, so that they only carry differences.
    shared: Parameters that all subjects share, although they could differ.
    """

    study: Study
    model: Model
    pinned: Collection[str] = ()
    shared: Collection[str] = ()
    coefficients: list[Coefficient] = field(init=False)

    def __post_init__(self) -> None:
        study = self.study
        self.models = [self.model.within(block.context) for block in study.blocks]
        every = {p.name: p for model in reversed(self.models) for p in model.every_parameter}
        self.parameters = [each for each in every.values() if self.model.has(each)]
        self._absent = {
            name: each.absent for name, each in every.items() if not self.model.has(each)
        }
        self.coefficients, columns = [], []
        for parameter in self.parameters:
            differs = study.subject_count > 1 and parameter.subject_sd > 0
            differs &= parameter.name not in self.shared
            self.coefficients.append(Coefficient(parameter, by_subject=differs))
            columns.append(np.ones(len(study.data)))
            for term, column in self._terms(parameter.name).items():
                varies = differs and study.varies_within_subjects(column.to_numpy())
                centre, spread = column.mean(), column.std(ddof=0)
                self.coefficients.append(Coefficient(parameter, term, centre, spread, varies))
                columns.append(column - centre)
        self.design = np.column_stack(columns)
        self.owner = np.array([self.parameters.index(c.parameter) for c in self.coefficients])
        self.random = np.flatnonzero([each.by_subject for each in self.coefficients])
        self.low, self.high = np.array([self._limits(each) for each in self.coefficients]).T
        # Priors too weak to move an estimate. They keep a coefficient that the data cannot show
        # from taking wild steps, and from spoiling the others' intervals.
        self.range_precision = 1 / (self.high - self.low) ** 2
        widths = [useful_width(each.parameter) / each.spread for each in self.coefficients]
        self.step_precision = 1 / np.square(widths) + self.range_precision

    def _terms(self, name: str) -> pd.DataFrame:
        study = self.study
        if name in study.terms or name not in (self.model.stopping.level, *FOLLOW_THE_BOUND):
            return study.terms.get(name, pd.DataFrame())
        return study.terms_for_followers

    def _limits(self, coefficient: Coefficient) -> tuple[float, float]:
        parameter = coefficient.parameter
        low, high = parameter.limits
        if coefficient.term != INTERCEPT:
            return (low - high) / coefficient.spread, (high - low) / coefficient.spread
        if parameter.name in self.pinned:
            return parameter.start, parameter.start + 1e-6
        return low, high

    def start(self, known: Mapping[tuple[str, str], float], absent: bool = False) -> Floats:
        """What is not `known` takes its start or, if asked, the value at which it is absent."""

        def otherwise(each: Coefficient) -> float:
            parameter = each.parameter
            value = parameter.absent if absent and parameter.absent is not None else parameter.start
            return parameter.to_scale(max(value, parameter.low)) if each.term == INTERCEPT else 0.0

        point = [known.get(each.key, otherwise(each)) for each in self.coefficients]
        return np.clip(point, self.low, self.high)

    def scaled(self, point: Floats, departures: Floats | None, rows: Ints) -> Floats:
        """(rows, parameters). `departures` is (subjects, `random`)."""
        own = np.tile(point, (len(rows), 1))
        if departures is not None:
            own[:, self.random] += departures[self.study.subject[rows]]
        starts = np.flatnonzero(np.diff(self.owner, prepend=-1))
        return np.add.reduceat(own * self.design[rows], starts, axis=1)

    def values(self, scaled: Floats) -> tuple[dict[str, Floats], Floats]:
        """Each parameter within its range, and its derivative by the scaled one."""
        values = {
            name: np.full(len(scaled), float(each or 0.0)) for name, each in self._absent.items()
        }
        slopes = np.empty_like(scaled)
        for index, (parameter, column) in enumerate(zip(self.parameters, scaled.T, strict=True)):
            low, high = (-np.inf, np.inf) if parameter.signed else parameter.limits
            size = np.abs(column) if parameter.is_sd else column
            values[parameter.name] = value = parameter.from_scale(size.clip(low, high))
            slope = value if parameter.logarithmic else np.sign(column) if parameter.is_sd else 1
            slopes[:, index] = slope * ((size > low - 1e-9) & (size < high + 1e-9))
        return values, slopes

    def evaluate(
        self, point: Floats, departures: Floats | None = None, used: Any = None, scores: bool = True
    ) -> tuple[Floats, Floats]:
        """Each trial's log likelihood, and its derivatives by the scaled parameters."""
        count, names = len(self.study.data), [each.name for each in self.parameters]
        total, derivatives = np.zeros(count), np.zeros((count, len(names) * scores))
        for block, model in zip(self.study.blocks, self.models, strict=True):
            values, slopes = self.values(self.scaled(point, departures, block.example))
            total[block.rows], found = log_likelihoods(
                model,
                block.seen,
                values,
                block.cell,
                names if scores else (),
                True if used is None else used[block.rows],
                self.study.threads,
            )
            for name, score in found.items():
                index = names.index(name)
                derivatives[block.rows, index] = score * slopes[block.cell, index]
        return total, derivatives

    def by_coefficient(self, scores: Floats, rows: Any = slice(None)) -> Floats:
        return scores[rows][:, self.owner] * self.design[rows]


def useful_width(parameter: Parameter) -> float:
    return parameter.useful_width or float(np.diff(parameter.limits)[0]) / 2


@dataclass(frozen=True)
class Population:
    """Arrays have a row a subject, or an entry for each of `Problem.random`, or both."""

    departures: Floats
    sd: Floats
    covariances: Floats  # of each subject's own coefficients: the population's plus its departures
    evidence: Floats  # each subject's log likelihood, with its departures integrated out


@dataclass(frozen=True)
class Optimum:
    problem: Problem
    point: Floats
    log_likelihood: float  # with any departures integrated out
    by_trial: Floats
    covariance: Floats
    settled: bool
    population: Population | None = None

    @property
    def known(self) -> dict[tuple[str, str], float]:
        keys = (each.key for each in self.problem.coefficients)
        return dict(zip(keys, self.point.tolist(), strict=True))

    @property
    def departures(self) -> Floats | None:
        return None if self.population is None else self.population.departures

    def mean(self, name: str, otherwise: float = 0.0) -> float:
        for each, value in zip(self.problem.coefficients, self.point, strict=True):
            if each.key == (name, INTERCEPT):
                return float(each.parameter.from_scale(value))
        return otherwise

    def values_in(self, block: Block) -> dict[str, Floats]:
        return self.problem.values(self.problem.scaled(self.point, self.departures, block.example))[
            0
        ]

    @property
    def parameter_count(self) -> int:
        return len(self.point) + len(self.problem.random)
