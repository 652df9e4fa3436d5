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
        criteria: If given, each trial gets a `confidence`, from 1 up.
        delay: If given, the median and the SD of the log of the delay, in samples. It replaces the
            lag, and each trial gets an `rt`, also in samples.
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
    criteria: Sequence[float] = ()
    confidence_noise: float = 0.0
    delay: tuple[float, float] | None = None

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
        lags: Any = (
            rng.poisson(self.lag, trials) if self.lag_is_poisson else [int(self.lag)] * trials
        )
        if self.delay:
            lags = rng.lognormal(math.log(self.delay[0]), self.delay[1], trials)
        rows, ratings, times = [], [], []
        for trial in range(trials):
            samples, choice, lead, guessed = self._trial(
                felt[trial].tolist(), int(lags[trial]), task.min_samples, chance
            )
            if self.criteria:
                sureness = lead * (2 * choice - 1) + chance.gauss(0, self.confidence_noise)
                ratings.append(1 + sum(sureness > each for each in self.criteria))
            if self.delay:
                times.append(samples + (chance.random() if guessed else lags[trial] % 1))
            listed = " ".join(map(str, stimuli[trial, : task.deadline or samples].tolist()))
            rows.append((name, trial + 1, "AB"[targets[trial]], listed, samples, "AB"[choice]))
        table = pd.DataFrame(
            rows, columns=["subject", "trial", "target", "stimuli", "samples", "choice"]
        )
        responses = {"confidence": ratings, "rt": times}
        return table.assign(**{name: each for name, each in responses.items() if each})

    def _trial(
        self, felt: list[float], lag: int, fewest: int, chance: random.Random
    ) -> tuple[int, int, float, bool]:
        """The samples, the choice, the lead at the end, and whether the choice was a guess."""
        total, shift, answer, due = 0.0, chance.gauss(0, self.bound_sd), None, 0
        for step in range(len(felt) + 1):
            if step:
                sd = math.hypot(self.noise, self.growing_noise * total)
                total = (1 - self.leak) * total + felt[step - 1] + chance.gauss(0, sd)
            if step < fewest:
                continue
            lead, is_last, slip = total + self.bias, step == len(felt), chance.random()
            if slip < 2 * self.lapse / 3:
                return step, chance.randrange(2), lead, True
            bound = self.bound[min(step, len(self.bound) - 1)] + shift
            passes = chance.random() < _logistic((abs(lead) - bound) / self.softness)
            if answer is None and (is_last or (passes and slip >= self.lapse)):
                answer, due = int(chance.random() < _logistic(2 * lead / self.softness)), step + lag
            if answer is not None and (step >= due or is_last):
                return step, answer, lead, False
        raise AssertionError("the last step always answers")
