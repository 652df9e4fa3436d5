"""The built-in ways of keeping a sum."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from hetevidence_gym.checks import InputError
from hetevidence_gym.evidence import CONCLUSIVE_LOG10, Floats
from hetevidence_gym.experiments.observers.parameter import CONFOUND, Linear, Parameter
from hetevidence_gym.experiments.observers.parts import Accumulator, Samples, Values

# Primacy multiplies the noise at every sample. Past e to this power, the grid cannot follow it.
_MOST_GROWTH = 3.0
WEIGHT_POWER = Parameter(
    "weight_power",
    start=1.0,
    low=0.0,
    high=3.0,
    absent=1.0,
    subject_sd=0.1,
    meaning="how the weights are bent",
    flaw="weights",
    negligible=0.1,
    prior_sd=0.5,
)


class Leaky(Accumulator):
    """Loses the share `leak` before each sample, and raises weights to `weight_power`.

    Only the ratio of weights to the bound can be seen, so the mean size of a weight is held true.
    """

    @cached_property
    def _sizes(self) -> tuple[Floats, Floats]:
        """Of the task's weights, with their chances."""
        weights, chances = self.context.task.source.outcomes(np.array([-1.0, 1.0]))
        usual = (np.abs(weights) > 1e-12) & (np.abs(weights) < CONCLUSIVE_LOG10)
        return np.abs(weights[usual]), chances.sum(axis=0)[usual]

    @property
    def parameters(self) -> Sequence[Parameter]:
        sizes, _ = self._sizes
        if len(np.unique(sizes.round(6))) > 1:
            return [self._leak, WEIGHT_POWER]
        return [self._leak]

    @property
    def _leak(self) -> Parameter:
        lowest = max(-0.5, -_MOST_GROWTH / max(self.context.late_step, 1))
        # A leak acts at every sample, so in long trials a small one does as much.
        usual = min(0.2, 2 / self.context.long_trial)
        return Parameter(
            "leak",
            start=0,
            low=lowest,
            high=0.95,
            absent=0,
            subject_sd=usual / 5,
            meaning="the leak",
            role=CONFOUND,
            flaw="leak",
            negligible=usual / 10,
            prior_sd=usual,
            transform=Linear(lowest, 0.95, -lowest / 20),
        )

    def kept(self, values: Values, samples: Samples) -> Floats | float:
        kept, is_late = 1 - values["leak"], samples.step >= self.context.late_step
        if not is_late.any():
            return np.asarray(kept)
        # The least leak allowed takes until the late step to reach the most growth. A rare trial
        # that goes on for far longer stops growing there.
        growth = np.log(kept)
        allowed = np.maximum(
            _MOST_GROWTH - (is_late * samples.step).astype(growth.dtype) * growth, 0
        )
        return np.asarray(np.minimum(kept, np.exp(np.minimum(allowed, 1))))

    @cached_property
    def _log_scale(self) -> list[float]:
        """A polynomial in the power less 1, highest term first, that keeps the mean size true."""
        (sizes, chances), changes = self._sizes, np.linspace(-1, 2, 30)
        logs = np.log((chances @ sizes) / (sizes ** (1 + changes[:, None]) @ chances))
        return [*np.polyfit(changes, logs / changes, 6).tolist(), 0.0]

    def weight(self, values: Values, samples: Samples) -> Floats | float:
        if np.all(values.get("weight_power", 1) == 1) or not len(self._sizes[0]):
            return samples.weight_log10
        change, log_scale = values["weight_power"] - 1, 0.0
        for term in self._log_scale:
            log_scale = log_scale * change + term
        true, size = samples.weight_log10, np.abs(samples.weight_log10)
        is_bent = (size > 1e-12) & (size < CONCLUSIVE_LOG10)
        return true * np.exp((log_scale + change * np.log(size + ~is_bent)) * is_bent)


class LeakyWithOwnWeights(Leaky):
    """A weight for each stimulus. The commonest informative one keeps its own, to set the scale."""

    @cached_property
    def _free(self) -> dict[int, float]:
        source = self.context.task.source
        if source.stimulus_count is None:
            raise InputError("a weight for each stimulus needs a table of stimuli, not Gaussians")
        weights, chances = source.outcomes(np.array([-1.0, 1.0]))
        frequency = chances.sum(axis=0).round(9)
        fixed = np.argmax(frequency * (np.abs(weights) > 1e-12))
        return {int(k): float(weights[k]) for k in np.flatnonzero(frequency) if k != fixed}

    @property
    def parameters(self) -> Sequence[Parameter]:
        usual = self.context.task.source.usual_weight_log10
        own = (
            Parameter(
                f"weight_{index}_log10",
                start=true,
                low=-20,
                high=20,
                absent=true,
                subject_sd=0,
                meaning=f"the weight of stimulus {index}",
                flaw="weights",
                negligible=usual / 10,
                prior_sd=max(usual, abs(true)),
            )
            for index, true in self._free.items()
        )
        return [self._leak, *own]

    def weight(self, values: Values, samples: Samples) -> Floats | float:
        weight = samples.weight_log10
        for index in self._free:
            weight = np.where(samples.stimulus == index, values[f"weight_{index}_log10"], weight)
        return weight


class Memoryless(Leaky):
    """Holds the latest sample and nothing else."""

    @property
    def parameters(self) -> Sequence[Parameter]:
        return [each for each in super().parameters if each.flaw != "leak"]

    def kept(self, values: Values, samples: Samples) -> Floats | float:
        return 0.0
