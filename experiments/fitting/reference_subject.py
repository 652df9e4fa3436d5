"""A simulated subject that shares no code with the observers or their likelihood.

It is written one trial at a time, as plainly as can be, so that recovering its values tests them.
"""

import math
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hetevidence_gym.task import Task


def _logistic(value: float) -> float:
    return (1 + math.tanh(value / 2)) / 2


@dataclass(frozen=True)
class ReferenceSubject:
    """For a task with an even prior, one difficulty, a strength of 1 and no blank deadline.

    Args:
        bound: By step from 0; the last entry holds.
        lag: A fixed number of samples or, if `lag_is_poisson`, their mean.
        growing_noise: Extra noise in proportion to the sum, which no model of ours has.
    """

    bound: Sequence[float] = (1.3,)
    softness: float = 0.15
    noise: float = 0.0
    leak: float = 0.0
    weight_power: float = 1.0
    bias: float = 0.0
    lag: float = 0
    lag_is_poisson: bool = False
    bound_sd: float = 0.0
    lapse: float = 0.0
    growing_noise: float = 0.0

    def play(self, task: Task, trials: int, seed: int, name: str = "simulated") -> pd.DataFrame:
        """With a deadline, each row lists its whole planned sequence."""
        rng = np.random.default_rng([seed, 11])
        source: Any = task.source
        chance, length = random.Random(int(rng.integers(2**62))), task.deadline or 400
        targets = rng.integers(2, size=trials)
        if source.stimulus_count is None:
            means = source.mean * (2 * targets[:, None] - 1)
            stimuli = rng.normal(means, source.sd, (trials, length)).round(4)
            weights = stimuli * 2 * source.mean / source.sd**2 / math.log(10)
        else:
            draws = [rng.choice(len(p), (trials, length), p=p) for p in (source.p_a, source.p_b)]
            stimuli = np.where(targets[:, None], draws[1], draws[0])
            weights = np.log10(source.p_b / source.p_a)[stimuli]
        felt = np.sign(weights) * np.abs(weights) ** self.weight_power
        felt *= np.abs(weights).mean() / np.abs(felt).mean()
        lags = rng.poisson(self.lag, trials) if self.lag_is_poisson else [int(self.lag)] * trials
        rows = []
        for trial in range(trials):
            samples, choice = self._trial(
                felt[trial].tolist(), lags[trial], task.min_samples, chance
            )
            listed = " ".join(map(str, stimuli[trial, : task.deadline or samples].tolist()))
            rows.append((name, trial + 1, "AB"[targets[trial]], listed, samples, "AB"[choice]))
        return pd.DataFrame(
            rows, columns=["subject", "trial", "target", "stimuli", "samples", "choice"]
        )

    def _trial(
        self, felt: list[float], lag: int, fewest: int, chance: random.Random
    ) -> tuple[int, int]:
        total, shift, answer, due = 0.0, chance.gauss(0, self.bound_sd), None, 0
        for step in range(len(felt) + 1):
            if step:
                sd = math.hypot(self.noise, self.growing_noise * total)
                total = (1 - self.leak) * total + felt[step - 1] + chance.gauss(0, sd)
            if step < fewest:
                continue
            lead, is_last, slip = total + self.bias, step == len(felt), chance.random()
            if slip < 2 * self.lapse / 3:
                return step, chance.randrange(2)
            bound = self.bound[min(step, len(self.bound) - 1)] + shift
            passes = chance.random() < _logistic((abs(lead) - bound) / self.softness)
            if answer is None and (is_last or (passes and slip >= self.lapse)):
                answer, due = int(chance.random() < _logistic(2 * lead / self.softness)), step + lag
            if answer is not None and (step >= due or is_last):
                return step, answer
        raise AssertionError("the last step always answers")
