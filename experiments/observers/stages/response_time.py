"""In a paced task, the answer comes a log-normal delay after the step at which it was decided.

This takes the place of the lag, which is that delay counted in whole samples. The time of an answer
at the deadline, or on demand, is not modelled.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtr, ndtri

from hetevidence_gym.evidence import Floats
from hetevidence_gym.experiments.observers.parameter import DETAIL, Parameter
from hetevidence_gym.experiments.observers.parts import Values
from hetevidence_gym.experiments.observers.sequences import CHOSEN, Sequences
from hetevidence_gym.experiments.observers.stages.lag import Lag
from hetevidence_gym.experiments.observers.stages.stage import WAITS, Answer, Response, Weights

LONGEST_DELAY_SAMPLES = 12


@dataclass
class ResponseTime(Lag, Response):
    """Args:
    sample_seconds: How long a sample lasts.
    shown_at_once: Samples that count as seen when the clock starts.
    """

    sample_seconds: float
    shown_at_once: int = 0
    column = "rt"

    @property
    def parameters(self) -> Sequence[Parameter]:
        longest = LONGEST_DELAY_SAMPLES * self.sample_seconds
        delay = Parameter(
            "delay_seconds",
            start=min(0.3, longest / 3),
            low=1e-3,
            high=longest,
            logarithmic=True,
            subject_sd=0.25,
            meaning="the delay between deciding and answering",
            prior_sd=0.8,
        )
        spread = Parameter(
            "delay_spread",
            start=0.4,
            low=0.03,
            high=2,
            logarithmic=True,
            subject_sd=0.2,
            meaning="how much that delay varies",
            role=DETAIL,
            prior_sd=0.8,
        )
        return [delay, spread]

    def seconds_into_last_step(self, table: pd.DataFrame) -> Floats:
        started = (table["samples"].to_numpy(float) - self.shown_at_once) * self.sample_seconds
        return np.asarray(self.numbers(table) - started)

    def observed(self, table: pd.DataFrame) -> Floats:
        return self.seconds_into_last_step(table).clip(0, self.sample_seconds)

    def _score(self, values: Values, seconds: NDArray[np.floating]) -> Floats:
        ratio = np.maximum(seconds, 1e-300) / values["delay_seconds"][:, None]
        return np.asarray(np.log(ratio) / values["delay_spread"][:, None])

    def chances(self, values: Values) -> tuple[Floats, Floats]:
        at_least = ndtr(-self._score(values, WAITS * self.sample_seconds))
        return -np.diff(at_least, append=0), at_least

    def weigh(self, values: Values, weights: Weights) -> Weights:
        """The density is by the length of a step, as that of a guess at any time in it is 1."""
        weights = super().weigh(values, weights)
        timed = ~np.isnan(values[self.column])
        waits = WAITS[: weights.chosen.shape[-1]]
        delay = np.nan_to_num(values[self.column])[:, None] + waits * self.sample_seconds + 1e-9
        density = np.exp(-(self._score(values, delay) ** 2) / 2) / np.sqrt(2 * np.pi)
        density *= self.sample_seconds / (delay * values["delay_spread"][:, None])
        weights.chosen[timed, CHOSEN] = density[timed]
        return weights

    def log_factor(self, values: Values, trials: Sequences) -> Floats | float:
        timed = ~np.isnan(trials.responses[self.column]) & (trials.ending == CHOSEN)
        return -np.log(self.sample_seconds) * timed

    def give(self, values: Values, answer: Answer, rng: np.random.Generator) -> Floats:
        step, chance = self.sample_seconds, rng.random(len(answer.step))
        ends = (answer.waited[:, None] + np.array([0, 1])) * step
        longer, shorter = ndtr(-self._score(values, ends)).T
        score = -ndtri((shorter + chance * (longer - shorter)).clip(1e-300, 1 - 1e-16))
        delay = values["delay_seconds"] * np.exp(values["delay_spread"] * score)
        into_step = np.where(answer.guessed, chance * step, delay - ends[:, 0])
        seconds = (answer.step - self.shown_at_once) * step + into_step.clip(0, 0.999999 * step)
        return np.where(answer.was_free, seconds, np.nan)
