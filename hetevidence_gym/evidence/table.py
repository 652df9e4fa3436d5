"""Samples that are one of a few stimuli."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike, NDArray

from hetevidence_gym.arrays import whole_part
from hetevidence_gym.checks import InputError, chances, known_keys, reals, warn
from hetevidence_gym.evidence.gaussian import STUDY_MEAN, STUDY_SD
from hetevidence_gym.evidence.numbers import LN10, Floats, Ints
from hetevidence_gym.evidence.source import CONCLUSIVE_LOG10, Evidence, Sampler
from hetevidence_gym.evidence.target import Setting

MAX_STIMULI = 256
MAX_TABLE_CELLS = 100_000  # stimuli x distinct strengths x difficulties
_SHAPE_WEIGHTS_LOG10 = np.array([-0.9, -0.7, -0.5, -0.3, 0.3, 0.5, 0.7, 0.9])
_WHERE_ON_THE_GAUSSIANS = _SHAPE_WEIGHTS_LOG10 * LN10 * STUDY_SD**2 / (2 * STUDY_MEAN)
_SHAPES = np.exp(-(((_WHERE_ON_THE_GAUSSIANS - STUDY_MEAN) / STUDY_SD) ** 2) / 2)
_KIRA = np.array([1, 2, 4, 8, 8, 4, 2, 1]) / (1 + 10**-_SHAPE_WEIGHTS_LOG10)
_MOST_IMBALANCE = 0.02  # what rounding the frequencies might cause


class TableEvidence(Evidence, kind="table"):
    """Stimuli 0 to K-1, shown one-hot. A blank is all zeros."""

    stimulus_count: int
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {
        "shapes": {"p_a": _SHAPES[::-1], "p_b": _SHAPES},
        "kira": {"p_a": _KIRA[::-1], "p_b": _KIRA},
    }

    def __init__(self, task: Setting, p_a: ArrayLike, p_b: ArrayLike) -> None:
        super().__init__(task)
        columns = [np.asarray(each, float) for each in (p_a, p_b)]
        if columns[0].shape != columns[1].shape:
            raise InputError("evidence p_a and p_b must have the same length, one entry a stimulus")
        if not all(each.ndim == 1 and each.any() and each.min() >= 0 for each in columns):
            raise InputError("evidence p_a and p_b must be lists of chances, none of them below 0")
        self.p_a, self.p_b = (each / each.sum() for each in columns)
        self.stimulus_count = count = len(self.p_a)
        self.picture = "beads" if count == 2 else "shapes"
        self.possible = (self.p_a > 0) | (self.p_b > 0)
        self.conclusive = (self.p_a > 0) != (self.p_b > 0)
        with np.errstate(divide="ignore", invalid="ignore"):
            ratios = np.log10(self.p_b) - np.log10(self.p_a)
        self.weights_log10 = np.nan_to_num(
            ratios, nan=0.0, posinf=CONCLUSIVE_LOG10, neginf=-CONCLUSIVE_LOG10
        )
        self._pictures = np.eye(count + 1, count, k=-1, dtype=np.float32)

        strengths, difficulties = np.unique(task.strength), np.array(task.difficulty or (1,))
        if self.conclusive.any() and (np.any(strengths != 1) or np.any(difficulties != 1)):
            raise InputError(
                "strength and difficulty cannot scale an evidence table with a zero in one "
                "column: that stimulus settles the answer at any scale"
            )
        if count * len(strengths) * len(difficulties) > MAX_TABLE_CELLS:
            raise InputError(
                f"stimuli x distinct strengths x difficulties must be at most {MAX_TABLE_CELLS:,}"
            )

    @classmethod
    def checked(cls, arguments: Mapping[str, Any]) -> dict[str, Any]:
        arguments = super().checked(arguments)
        return arguments | {
            name: chances(f"evidence {name}", arguments[name], MAX_STIMULI)
            for name in ("p_a", "p_b")
            if name in arguments  # a subclass may work them out for itself
        }

    def recognises(self, stimulus: Floats) -> NDArray[np.bool_]:
        return np.isin(stimulus, np.flatnonzero(self.possible))

    def bins(self, stimulus: Floats) -> tuple[Ints, int]:
        return stimulus.astype(np.intp), self.stimulus_count

    def described(self) -> dict[str, Any]:
        columns = {"weight_log10": self.weights_log10, "p_a": self.p_a, "p_b": self.p_b}
        return {"stimulus": np.arange(self.stimulus_count)} | columns

    @property
    def usual_weight_log10(self) -> float:
        return float(np.abs(self.weights_log10[~self.conclusive]) @ self.p_b[~self.conclusive])

    def observation_space(self) -> Box:
        return Box(0.0, 1.0, (self.stimulus_count,), np.float32)

    def observe(self, stimulus: Any, shown: Any) -> NDArray[np.float32]:
        if type(shown) is bool and np.isscalar(stimulus):  # several times quicker for one
            return self._pictures[int(stimulus) + 1 if shown else 0].copy()  # type: ignore[arg-type]
        return self._pictures.take(whole_part((stimulus + 1) * shown), axis=0)

    def weight_log10(self, stimulus: NDArray[Any]) -> Floats:
        return self.weights_log10[stimulus.astype(np.intp)]

    def observed_stimulus(self, observation: NDArray[Any]) -> Floats:
        return observation.argmax(axis=-1).astype(float)

    def outcomes(self, signed_scales: Floats) -> tuple[Floats, Floats]:
        return self.weights_log10, self.probabilities(signed_scales)

    def _log_unnormalised(self, signed_scale: Floats) -> Floats:
        power = (1 + signed_scale[..., None]) / 2
        with np.errstate(divide="ignore", invalid="ignore"):
            # 0 ** 0 is 1: at scale +1 or -1 the other column plays no part.
            from_a = np.where(power == 1, 0.0, (1 - power) * np.log(self.p_a))
            from_b = np.where(power == 0, 0.0, power * np.log(self.p_b))
            return np.where(self.possible, from_a + from_b, -np.inf)

    def log_normaliser(self, signed_scale: Floats) -> Floats:
        return np.asarray(np.logaddexp.reduce(self._log_unnormalised(signed_scale), axis=-1))

    def probabilities(self, signed_scale: Floats) -> Floats:
        """P(stimulus), shape (*signed_scale.shape, K)."""
        normaliser = self.log_normaliser(signed_scale)[..., None]
        return np.exp(self._log_unnormalised(signed_scale) - normaliser)

    def sampler(self, signed_scales: Floats) -> Sampler:
        """Walker's alias method: a draw costs the same however many stimuli there are."""
        count, rows = self.stimulus_count, np.arange(len(signed_scales))
        share = self.probabilities(signed_scales) * count
        keep = np.ones_like(share)
        alias = np.tile(np.arange(count), (len(rows), 1))
        filled = np.zeros(share.shape, dtype=bool)
        for _ in range(count - 1):
            poor = np.where(filled, np.inf, share).argmin(axis=1)
            filled[rows, poor] = True
            rich = np.where(filled, -np.inf, share).argmax(axis=1)
            keep[rows, poor], alias[rows, poor] = share[rows, poor], rich
            share[rows, rich] -= 1 - share[rows, poor]
        thresholds = (keep + np.arange(count)).ravel()
        outcomes = np.stack([np.broadcast_to(np.arange(count), alias.shape), alias], -1).ravel()
        return partial(_drawn_by_alias, count, thresholds, outcomes)


def _drawn_by_alias(
    count: int, thresholds: Floats, outcomes: Ints, rng: np.random.Generator, row: Any
) -> Any:
    position = rng.random(row.shape or None) * count
    cell = row * count + whole_part(position)
    return outcomes[2 * cell + (position >= thresholds[cell])]


class DependentTable(TableEvidence):
    """Stimuli whose chances depend on those already seen. `p_a` and `p_b` are the first one's.

    The summed weights and the step must still say all that the stimuli do. The solver also asks
    about sums between those that a trial can reach, so the answers should vary smoothly.
    """

    independent = False

    def __init__(self, task: Setting, p_a: ArrayLike, p_b: ArrayLike) -> None:
        for name, plain in {"strength": 1, "difficulty": None, "hazard": 0, "prior_b": 0.5}.items():
            if getattr(task, name) != plain:
                raise InputError(
                    f"{name} cannot be combined with {type(self).__name__.lower()}, whose own "
                    "rules say how the target and the samples come about"
                )
        super().__init__(task, p_a, p_b)

    def start_given(
        self, rng: np.random.Generator, count: int, target: int | None, stimuli: NDArray[Any]
    ) -> Ints:
        """Only the target is made to suit the stimuli, so no sample can be drawn after them."""
        targets = super().start_given(rng, count, target, stimuli)
        hidden = self.start(rng, count)
        while len(wrong := np.flatnonzero(hidden & 1 != targets)):
            hidden[wrong] = self.start(rng, len(wrong))
        return np.asarray(hidden)

    @abstractmethod
    def draw(self, rng: np.random.Generator, hidden: Any, step: Any) -> tuple[Any, Any]: ...

    @abstractmethod
    def log10_odds(self, evidence_log10: ArrayLike, step: ArrayLike) -> Floats: ...

    @abstractmethod
    def mixture(self, evidence_log10: Floats, step: int) -> Floats:
        """The chance of each stimulus at the next sample, along the first axis."""

    def components(self, strength: float) -> tuple[Floats, Floats]:
        return self.weights_log10, np.eye(self.stimulus_count)

    def posterior(self, evidence_log10: ArrayLike, step: ArrayLike) -> Floats:
        odds = 10 ** self.log10_odds(evidence_log10, step).clip(-100, 100)
        return np.stack([1 / (1 + odds), odds / (1 + odds)])

    @property
    def ignores_time(self) -> bool:
        return False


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
            warn(f"for the weights to be true, {remedy}; they are made so")
            frequency[pull > 0] *= factor
        return {"log10": weights, "frequency": tuple(frequency.tolist())}
