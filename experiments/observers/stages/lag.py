"""Samples go by between deciding and answering.

Their number is a Gaussian on the whole numbers from 0, placed to have the given mean. Narrow, it is
a fixed delay; wide, it has the long tail of a Poisson or geometric one.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from scipy.ndimage import map_coordinates

from hetevidence_gym.evidence import Floats
from hetevidence_gym.experiments.observers.parameter import DETAIL, Logarithmic, Parameter
from hetevidence_gym.experiments.observers.parts import Values
from hetevidence_gym.experiments.observers.sequences import AT_DEADLINE, CHOSEN, UNANSWERED
from hetevidence_gym.experiments.observers.stages.stage import WAITS, Moment, Stage, Weights

_LONGEST_MEAN = 8.0
MEAN_LAG = Parameter(
    "lag_samples",
    start=0.25,
    low=0,
    high=_LONGEST_MEAN,
    absent=0,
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
    subject_sd=0,
    meaning="how much the lag varies",
    role=DETAIL,
    flaw="lag",
)


_NODES = 800, 96  # of the table of tilts, by mean and by spread


def _chances_under(tilt: Floats, spread: Floats) -> Floats:
    """(WAITS, sets). A `tilt` is the mean of the whole Gaussian, over its variance."""
    waits = WAITS[:, None].astype(tilt.dtype)
    logits = (tilt - waits * (0.5 / spread**2)) * waits
    # Numbers near the smallest float are slow to make and to multiply.
    chances = np.exp(np.maximum(logits - logits.max(axis=0), -30))
    return np.asarray(chances / chances.sum(axis=0))


def _place(mean: Any, spread: Any) -> Floats:
    """Coordinates in which the tilt is smooth."""
    return np.array([np.log(mean) + 5 * mean, np.log(spread)])


@cache
def _tilts() -> tuple[Floats, Floats, Floats]:
    """The table of tilts that give each mean; and the `_place` of its first and its last entry."""
    ends = _place(1e-9, 0.2), _place(_LONGEST_MEAN, _SPREAD.high)
    places, log_spreads = map(np.linspace, *ends, _NODES)
    table = []
    for spread in np.exp(log_spreads):
        tilts = np.linspace(-22, (_LONGEST_MEAN + 1) / spread**2 + 1, 8_000)
        means = WAITS @ _chances_under(tilts, spread)
        table.append(np.interp(places, _place(means, spread + 0 * means)[0], tilts))
    return np.transpose(table), *ends


def lag_distribution(mean: Floats, spread: Floats) -> Floats:
    """(sets, WAITS)."""
    table, first, last = _tilts()
    places = (_place(np.maximum(mean, 1e-9), spread).T - first) / (last - first)
    tilt = map_coordinates(table, (places * np.subtract(_NODES, 1)).T, order=1, mode="nearest")
    return _chances_under(tilt.astype(mean.dtype), spread).T


class Lag(Stage):
    """It must be the first stage."""

    @property
    def parameters(self) -> Sequence[Parameter]:
        return [MEAN_LAG, _SPREAD]

    def chances(self, values: Values) -> tuple[Floats, Floats]:
        """Of each lag, and of one at least that long."""
        exactly = lag_distribution(values["lag_samples"], values["lag_spread"])
        return exactly, (np.tri(len(WAITS), dtype=exactly.dtype).T @ exactly.T).T

    def weigh(self, values: Values, weights: Weights) -> Weights:
        if not values[self.parameters[0].name].any():
            return weights
        either, chosen = weights.either, weights.chosen  # they are new, since it is first
        exactly, at_least = (each[:, : either.shape[-1]] for each in self.chances(values))
        chosen[:, CHOSEN] = exactly
        chosen[:, AT_DEADLINE] = either[:, UNANSWERED] = at_least
        return weights

    def respond(self, values: Values, moment: Moment, chance: Floats) -> Moment:
        lags = values[self.parameters[0].name] > 0
        if not len(waiting := np.flatnonzero(moment.answers & moment.free & lags)):
            return moment
        exactly, at_least = self.chances({name: each[waiting] for name, each in values.items()})
        now = np.arange(len(waiting)), np.minimum(moment.waited[waiting], WAITS[-1])
        answers = moment.answers.copy()
        answers[waiting] = chance[waiting] * at_least[now] <= exactly[now]
        return moment._replace(answers=answers)
