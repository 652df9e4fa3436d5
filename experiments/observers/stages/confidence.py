"""Confidence: the lead for the side chosen, plus noise, set against ordered criteria."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hetevidence_gym.evidence import Floats, Ints
from hetevidence_gym.experiments.observers.parameter import DETAIL, Parameter
from hetevidence_gym.experiments.observers.parts import Values
from hetevidence_gym.experiments.observers.stages.stage import Answer, Moment, Response

_FIRST, _NOISE = "criterion_log10", "confidence_noise_log10"


@dataclass
class Confidence(Response):
    """Args:
    levels: The ratings, from least sure to most.
    edges: The least rating that counts as each level after the first.
    """

    levels: Sequence[float]
    edges: Sequence[float]
    column = "confidence"

    @property
    def _gaps(self) -> list[str]:
        return [f"criterion_gap_{index}_log10" for index in range(1, len(self.levels) - 1)]

    @property
    def parameters(self) -> Sequence[Parameter]:
        size = self.context.typical_bound
        gap = 1.5 * size / len(self.levels)
        noise = Parameter(
            _NOISE,
            start=size / 3,
            low=0.005,
            high=50,
            logarithmic=True,
            meaning="the noise in a rating",
            prior_sd=1.2,
        )
        first = Parameter(
            _FIRST,
            start=size - gap * len(self._gaps) / 2,
            low=-100,
            high=100,
            subject_sd=size / 3,
            meaning="the lowest criterion of confidence",
            prior_sd=size,
        )
        gaps = (
            Parameter(
                name,
                start=gap,
                low=0.001,
                high=50,
                logarithmic=True,
                meaning=f"the gap above criterion {index}",
                role=DETAIL,
                prior_sd=1,
            )
            for index, name in enumerate(self._gaps, start=1)
        )
        return [noise, first, *gaps]

    def observed(self, table: pd.DataFrame) -> Floats:
        """Which of the levels."""
        ratings = self.numbers(table)
        return np.where(np.isnan(ratings), np.nan, np.searchsorted(self.edges, ratings, "right"))

    def _criteria(self, values: Values) -> Floats:
        return np.stack([values[name] for name in (_FIRST, *self._gaps)], axis=1).cumsum(axis=1)

    def limits(self, values: Values, cell: Ints, level: Floats) -> Floats:
        """For each trial: the criteria below and above its level, and the noise."""
        criteria = self._criteria(values)
        far = np.full_like(criteria[:, :1], 1e9)
        limits = np.concatenate([-far, criteria, far], axis=1)
        below = np.nan_to_num(level, nan=0).astype(np.intp)
        above = np.nan_to_num(level + 1, nan=-1).astype(np.intp)
        return np.array([limits[cell, below], limits[cell, above], values[_NOISE][cell]])

    def respond(self, values: Values, moment: Moment, chance: Floats) -> Moment:
        return moment

    def give(self, values: Values, answer: Answer, rng: np.random.Generator) -> Floats:
        felt = answer.lead_for_choice + values[_NOISE] * rng.standard_normal(len(answer.step))
        return np.asarray(self.levels, float)[(felt[:, None] > self._criteria(values)).sum(axis=1)]
