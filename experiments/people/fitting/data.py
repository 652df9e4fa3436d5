"""A data set made ready for fitting: what the fits of all models to it share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from hetevidence_gym.checks import InputError
from hetevidence_gym.evidence import CONCLUSIVE_LOG10, Ints
from hetevidence_gym.experiments.core.dataset import Dataset
from hetevidence_gym.experiments.core.kinds_of_trials import Trials
from hetevidence_gym.experiments.observers.observer import usual_late_step
from hetevidence_gym.experiments.observers.parts import Context
from hetevidence_gym.experiments.observers.sequences import Sequences
from hetevidence_gym.experiments.observers.stages import Response
from hetevidence_gym.experiments.people.fitting.formulas import Terms, terms_of

OF_THE_LEVEL = "bound_log10"  # the formula under this name serves each model's own level
MAX_SUBJECTS = 10_000
_FEWEST_STOPS_FOR_BENDS, _SHARES_AT_BENDS = 500, (0.25, 0.7, 0.85, 0.95)  # stops of a subject
_LATE_SHARE = 0.99


@dataclass(frozen=True)
class ConditionTrials:
    """A condition's trials. A *cell* is those of them that must share all their values."""

    rows: Ints
    trials: Trials
    seen: Sequences
    context: Context
    cell: Ints
    example: Ints  # a row of the data set for each cell


@dataclass(frozen=True, eq=False)
class PreparedData:
    """Args:
    formulas: By parameter.
    population: Whether subjects differ.
    workers: Cores to use.
    time_from_data: Whether "late" is read from the trials, or is the deadline or step 9.
    fixed: The values of parameters that are not fitted.
    priors: Frozen SciPy distributions that replace the declared priors, by parameter.
    responses: The stages whose columns are fitted too.
    may_be_careless: Whether any subject of a population may be answering at random.
    shares_randomness: Whether noise, softness and a varying bound are fitted as shares of one size.
    """

    data: Dataset
    formulas: Mapping[str, str] = field(default_factory=dict)
    population: bool = False
    workers: int = 1
    time_from_data: bool = True
    fixed: Mapping[str, float] = field(default_factory=dict)
    priors: Mapping[str, Any] = field(default_factory=dict)
    responses: Sequence[Response] = ()
    may_be_careless: bool = True
    shares_randomness: bool = True

    @cached_property
    def subject(self) -> Ints:
        """Of each trial. Unless this is a population, all trials count as one subject's."""
        return self.data.subjects[0] * self.population

    @cached_property
    def subject_count(self) -> int:
        return int(self.subject.max()) + 1

    @cached_property
    def terms(self) -> dict[str, Terms]:
        labels = self.data.labels
        if self.population and any("subject" in str(f).split() for f in self.formulas.values()):
            raise InputError(
                "subjects already differ in a population fit; leave subject out of effects"
            )
        return {name: terms_of(name, formula, labels) for name, formula in self.formulas.items()}

    @cached_property
    def parts(self) -> list[ConditionTrials]:
        columns = np.column_stack([self.subject, *(each.columns for each in self.terms.values())])
        typical, parts = _typical_bound(self.data), []
        for rows, trials in self.data.parts.values():
            _, first, cell = np.unique(
                columns[rows], axis=0, return_index=True, return_inverse=True
            )
            late, longest = self._late_step(trials), int(trials.samples.max())
            context = Context(
                trials.task, late, longest, typical, self._long_trial, self._stops, self._bends
            )
            seen = self.sequences(trials, self.data.labels.iloc[rows])
            parts.append(ConditionTrials(rows, trials, seen, context, cell.ravel(), rows[first]))
        return parts

    def sequences(self, trials: Trials, table: pd.DataFrame) -> Sequences:
        return Sequences.of(trials, {each.column: each.observed(table) for each in self.responses})

    @cached_property
    def reaches_a_deadline(self) -> bool:
        return any((b.seen.overruns + b.seen.chose_at_deadline).any() for b in self.parts)

    @cached_property
    def _long_trial(self) -> int:
        return max(int(np.quantile(self.data.gathered(lambda each: each.samples), _LATE_SHARE)), 2)

    @cached_property
    def _free_stops(self) -> Ints:
        samples = self.data.gathered(lambda t: t.samples)
        is_free = self.data.gathered(
            lambda t: t.task.is_free_at(t.samples) & ~t.imposed & ~t.unfinished
        )
        return np.asarray(samples[is_free & (samples > 0)])

    @cached_property
    def _bends(self) -> tuple[int, ...]:
        if len(self._free_stops) < _FEWEST_STOPS_FOR_BENDS * self.subject_count:
            return ()
        first, middle, last = self._stops
        steps = np.quantile(self._free_stops, _SHARES_AT_BENDS, method="lower").tolist()
        # One beside the last step would leave the late change to that step's few trials.
        return tuple(sorted({each for each in steps if first < each < last - 1} - {middle}))

    @cached_property
    def _stops(self) -> tuple[int, int, int]:
        """The steps of about the first, the median and the last stops that were freely made."""
        if not len(self._free_stops):
            return 1, 1, 1
        first, middle, last = np.quantile(
            self._free_stops, [0.02, 0.5, _LATE_SHARE], method="lower"
        )
        middle = np.clip(middle, first + 1, last - 1) if last - first > 1 else first
        return int(first), int(middle), int(last)

    def _late_step(self, trials: Trials) -> int:
        late = usual_late_step(trials.task)
        if not self.time_from_data:
            return late
        return self._long_trial if trials.task.deadline is None else min(self._long_trial, late)


def usual_formulas(data: Dataset) -> dict[str, str]:
    """Unless the user says otherwise, the level may differ by condition."""
    return {OF_THE_LEVEL: "condition"} if len(data.parts) > 1 else {}


def _typical_bound(data: Dataset) -> float:
    ends = np.abs(data.gathered(lambda trials: trials.final_evidence_log10))
    ends = ends[(ends > 1e-9) & (ends < CONCLUSIVE_LOG10 / 2)]
    return float(np.clip(0.9 * np.median(ends), 0.05, 20)) if len(ends) else 1.0
