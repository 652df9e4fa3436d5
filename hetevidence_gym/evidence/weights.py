"""A table of stimuli, given by their weights."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from hetevidence_gym.checks import InputError, known_keys, reals
from hetevidence_gym.evidence.numbers import LN10
from hetevidence_gym.evidence.setting import Setting
from hetevidence_gym.evidence.source import CONCLUSIVE_LOG10
from hetevidence_gym.evidence.table import MAX_STIMULI, TableEvidence

_MOST_IMBALANCE = 0.02  # what rounding the frequencies might cause


class WeightsEvidence(TableEvidence, kind="weights"):
    """`frequency` is how often each stimulus is seen, over both targets, in any unit."""

    def __init__(self, task: Setting, log10: Sequence[float], frequency: Sequence[float]) -> None:
        odds = 10 ** np.array(log10)
        super().__init__(task, frequency / (1 + odds), frequency * odds / (1 + odds))

    @classmethod
    def checked(cls, arguments: Mapping[str, Any]) -> dict[str, Any]:
        known_keys("evidence key", arguments, ("log10", "frequency"))
        most = CONCLUSIVE_LOG10 - 1
        weights = reals("evidence log10", arguments.get("log10"), -most, most, MAX_STIMULI)
        given = arguments.get("frequency", [1] * len(weights))
        frequency = np.array(reals("evidence frequency", given, 1e-12, 1e12, MAX_STIMULI))
        if len(frequency) != len(weights):
            raise InputError("evidence log10 and frequency must have the same length")

        # The chances under A and under B both sum to 1 only if the two sides pull equally.
        pull = frequency * np.tanh(np.array(weights) * LN10 / 2)
        for_a, for_b = -pull[pull < 0].sum(), pull[pull > 0].sum()
        if (for_a > 0) != (for_b > 0):
            raise InputError("evidence log10 needs a weight for each side: one below 0, one above")
        if abs(for_a - for_b) > 1e-13 * for_a:
            factor = for_a / for_b
            remedy = f"the stimuli for B would have to be {factor:.4g} times as frequent"
            if "frequency" in arguments and abs(factor - 1) > _MOST_IMBALANCE:
                raise InputError(
                    "at this evidence frequency the weights are not log likelihood ratios: "
                    f"{remedy}"
                )
            warnings.warn(f"for the weights to be true, {remedy}; they are made so", stacklevel=6)
            frequency[pull > 0] *= factor
        return {"log10": weights, "frequency": tuple(frequency.tolist())}
