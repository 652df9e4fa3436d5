"""Samples go by between deciding and answering.

Their number is a Gaussian on the whole numbers from 0, placed to have the given mean. Narrow, it is
a fixed delay; wide, it has the long tail of a Poisson or geometric one.
"""

from collections.abc import Sequence

import numpy as np

from hetevidence_gym.evidence import Floats
from hetevidence_gym.experiments.observers.arrays import AT_DEADLINE, CHOSEN, UNANSWERED
from hetevidence_gym.experiments.observers.parameter import DETAIL, Parameter
from hetevidence_gym.experiments.observers.parts import Values
from hetevidence_gym.experiments.observers.stages.stage import WAITS, Moment, Stage, Weights
from hetevidence_gym.experiments.observers.transforms import Logarithmic

_LONGEST_MEAN = 8.0
MEAN_LAG = Parameter(
    "lag_samples",
    start=0.25,
    low=0,
    high=_LONGEST_MEAN,
    absent=0,
    useful_width=1.5,
    # Were subjects free to differ widely, a long lag and no bound would serve some as a timer, and
    # the posterior would have a peak for each choice of those subjects.
    subject_sd=0.3,
    subject_sd_spread=0.1,
    meaning="the lag",
    flaw="lag",
    negligible=0.2,
    prior_sd=2,
    transform=Logarithmic(0, _LONGEST_MEAN),
)
_SPREAD = Parameter(
    "lag_spread",
    start=0.9,
    low=0.25,
    high=4,
    logarithmic=True,
    absent=0.25,
    useful_width=1.5,
    subject_sd=0,
    meaning="how much the lag varies",
    role=DETAIL,
    flaw="lag",
)


def lag_distribution(mean: Floats, spread: Floats) -> Floats:
    """(sets, WAITS). Newton's method finds where to place it, kept in a bracket by halving."""
    mean, waits = np.maximum(mean, 1e-14), WAITS[:, None].astype(float)
    narrowing = -(waits**2) / (2 * spread**2)  # the long axis comes last, which is much quicker
    low, high = np.full(len(mean), -40.0), (mean + 1) / spread**2 + 1
    tilt = np.maximum(mean, 0.5) / spread**2 + np.log(mean / (1 + mean))
    for _ in range(100):
        logits = tilt * waits + narrowing
        # Numbers near the smallest float are slow to make and to multiply.
        chances = np.exp(np.maximum(logits - logits.max(axis=0), -300))
        chances /= chances.sum(axis=0)
        found = waits.ravel() @ chances
        miss = np.log(found / mean)
        if not (unsettled := np.abs(miss) > 1e-12).any():
            break
        low, high = np.where(miss < 0, tilt, low), np.where(miss > 0, tilt, high)
        newton = tilt - miss * found / (waits.ravel() ** 2 @ chances - found**2)
        moved = np.where((low < newton) & (newton < high), newton, (low + high) / 2)
        tilt = np.where(unsettled, moved, tilt)
    return chances.T


class Lag(Stage):
    """It must be the first stage."""

    @property
    def parameters(self) -> Sequence[Parameter]:
        return [MEAN_LAG, _SPREAD]

    def chances(self, values: Values) -> tuple[Floats, Floats]:
        """Of each lag, and of one at least that long."""
        exactly = lag_distribution(values["lag_samples"], values["lag_spread"])
        return exactly, exactly[:, ::-1].cumsum(axis=1)[:, ::-1]

    def weigh(self, values: Values, weights: Weights) -> Weights:
        if not values[self.parameters[0].name].any():
            return weights
        exactly, at_least = self.chances(values)
        either, chosen = weights.either.copy(), weights.chosen.copy()
        chosen[:, CHOSEN] = exactly
        chosen[:, AT_DEADLINE] = either[:, UNANSWERED] = at_least
        return Weights(either, chosen, weights.undecided)

    def respond(self, values: Values, moment: Moment, chance: Floats) -> Moment:
        lags = values[self.parameters[0].name] > 0
        if not len(waiting := np.flatnonzero(moment.answers & moment.free & lags)):
            return moment
        exactly, at_least = self.chances({name: each[waiting] for name, each in values.items()})
        now = np.arange(len(waiting)), np.minimum(moment.waited[waiting], WAITS[-1])
        answers = moment.answers.copy()
        answers[waiting] = chance[waiting] * at_least[now] <= exactly[now]
        return moment._replace(answers=answers)
