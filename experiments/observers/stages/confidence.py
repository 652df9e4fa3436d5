"""Confidence: the lead for the side chosen, plus noise, set against ordered criteria."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtr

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
            useful_width=1.5,
            meaning="the noise in a rating",
            prior_sd=1.2,
        )
        first = Parameter(
            _FIRST,
            start=size - gap * len(self._gaps) / 2,
            low=-100,
            high=100,
            useful_width=2 * size,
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
                useful_width=2,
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
        return np.column_stack([values[name] for name in (_FIRST, *self._gaps)]).cumsum(axis=1)

    def chance(self, values: Values, level: Floats, leads: Floats, finest: Floats) -> Floats:
        """Of each trial's level at each of its `leads`, which cannot show detail below `finest`."""
        rows, rated = np.arange(len(level)), ~np.isnan(level)
        limits = np.pad(self._criteria(values), ((0, 0), (1, 1)), constant_values=(-1e12, 1e12))
        index: Ints = np.nan_to_num(level).astype(np.intp)
        noise = ((values[_NOISE] ** 4 + finest**4) ** 0.25)[:, None]
        below, above = ((limits[rows, index + end, None] - leads) / noise for end in (0, 1))
        # From the nearer tail, where a difference of two chances keeps its digits.
        flip = np.where(below > 0, -1, 1)
        return np.where(rated[:, None], flip * (ndtr(flip * above) - ndtr(flip * below)), 1)

    def respond(self, values: Values, moment: Moment, chance: Floats) -> Moment:
        return moment

    def give(self, values: Values, answer: Answer, rng: np.random.Generator) -> Floats:
        felt = answer.lead_for_choice + values[_NOISE] * rng.standard_normal(len(answer.step))
        return np.asarray(self.levels, float)[(felt[:, None] > self._criteria(values)).sum(axis=1)]
