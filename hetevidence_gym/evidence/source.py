"""What every source of evidence answers, with the answers for independent samples.

A stimulus has weight w = log10(p_b / p_a). Evidence scaled by s shows it with probability
proportional to sqrt(p_a p_b) (p_b / p_a)^(s/2) when the target is B, and the same with -s when it
is A. So one *signed scale* describes a hidden state: +1 is p_b, -1 is p_a, 0 is noise.

The decision variable, `evidence_log10`, sums strength x weight. A hidden state has log likelihood

    s x evidence x ln(10) / 2  -  sum over the steps so far of ln Z(s x strength),

up to a term that all share, where Z normalises the scaled source. So (evidence, step) is a
sufficient state. If the target can switch, evidence is the log odds less the prior's, and old
samples fade from it (Glaze, Kable & Gold 2015).
"""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import cached_property
from operator import attrgetter
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike, NDArray

from hetevidence_gym.actions import SAMPLE_CAP
from hetevidence_gym.arrays import whole_part
from hetevidence_gym.checks import InputError, known_keys, one_of
from hetevidence_gym.evidence.numbers import LN10, Floats, Ints
from hetevidence_gym.evidence.target import Setting, SteadyTarget, SwitchingTarget

# Draws one stimulus for each row number; an int gives a scalar, an array gives an array.
Sampler = Callable[[np.random.Generator, Any], Any]

# A stimulus that settles the answer counts as this weight, so that sums and means stay finite.
CONCLUSIVE_LOG10 = 12.0
MAX_HAZARD = 0.98

KINDS: dict[str, type["Evidence"]] = {}
# Each name stands for a kind with its arguments.
NAMED: dict[str, dict[str, Any]] = {}


class Evidence(ABC):
    """One task's evidence. A subclass that names a `kind` becomes `evidence={"kind": ...}`.

    It is built from the task and the dict's other entries. A trial's `hidden` state is a whole
    number whose lowest bit is the target. Methods take one trial or an array of them.
    """

    stimulus_count: int | None = None  # None if a stimulus is a real number
    independent = True  # given the hidden state, no sample says anything of another
    # Above 0, a weight is Gaussian with this SD, and a mean of the signed scale x the drift.
    weight_sd_log10 = weight_drift_log10 = 0.0
    picture = "scale"  # how a browser shows it: on a scale, or as shapes, beads or tokens
    presets: ClassVar[Mapping[str, Mapping[str, Any]]] = {}

    def __init_subclass__(cls, kind: str | None = None) -> None:
        if kind is not None:
            KINDS[kind] = cls
            named = vars(cls).get("presets", {})
            NAMED.update({name: {"kind": kind, **each} for name, each in named.items()})

    def __init__(self, task: Setting) -> None:
        self.task = task
        self._target = SwitchingTarget(task) if task.hazard else SteadyTarget()

    def __reduce__(self) -> tuple[Any, ...]:
        return attrgetter("source"), (self.task,)

    @classmethod
    def checked(cls, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments in one spelling that JSON can hold. Raises `InputError` for bad ones."""
        signature = inspect.signature(cls)
        _task, *taken = signature.parameters.values()
        if all(each.kind is not each.VAR_KEYWORD for each in taken):
            known_keys("evidence key", arguments, [each.name for each in taken])
        try:
            signature.bind(None, **arguments)
        except TypeError as error:
            raise InputError(f"evidence: {error}") from None
        return dict(arguments)

    @property
    def deadline(self) -> int | None:
        """How many samples there are, if they run out."""
        return None

    # What a sample shows.

    @abstractmethod
    def observation_space(self) -> Box: ...

    @abstractmethod
    def observe(self, stimulus: Any, shown: Any) -> NDArray[np.float32]:
        """All zeros where nothing is `shown`."""

    @abstractmethod
    def observed_stimulus(self, observation: NDArray[Any]) -> Floats: ...

    @abstractmethod
    def weight_log10(self, stimulus: NDArray[Any]) -> Floats: ...

    @abstractmethod
    def recognises(self, stimulus: Floats) -> NDArray[np.bool_]: ...

    @abstractmethod
    def bins(self, stimulus: Floats) -> tuple[Ints, int]:
        """Which of a few classes each stimulus is in, and how many there are."""

    @abstractmethod
    def described(self) -> dict[str, Floats]:
        """Columns `weight_log10`, `p_a` and `p_b`, for a picture of the task."""

    @property
    @abstractmethod
    def usual_weight_log10(self) -> float: ...

    # How a sample is drawn.

    @abstractmethod
    def outcomes(self, signed_scales: Floats) -> tuple[Floats, Floats]:
        """The weights that a first sample can have, and their chances, a row a scale."""

    @abstractmethod
    def log_normaliser(self, signed_scale: Floats) -> Floats: ...

    @abstractmethod
    def sampler(self, signed_scales: Floats) -> Sampler: ...

    def start(self, rng: np.random.Generator, count: int | None) -> Any:
        """The hidden state of one new trial, or of `count`. It indexes `Task.signed_scales`."""
        position = rng.random(count) * self._levels
        level = whole_part(position)
        return 2 * level + (position - level < self.task.prior_b)

    def start_given(
        self, rng: np.random.Generator, count: int, target: int | None, stimuli: NDArray[Any]
    ) -> Ints:
        """`start`, among the trials that have this target and open with these stimuli."""
        evidence = 0.0
        for step, stimulus in enumerate(stimuli):
            evidence = self.advance(evidence, stimulus, step)
        chances = self.posterior(evidence, len(stimuli)) + np.finfo(float).tiny
        if target is not None:
            chances[1 - target :: 2] = 0
        return rng.choice(len(chances), count, p=chances / chances.sum())

    def draw(self, rng: np.random.Generator, hidden: Any, step: Any) -> tuple[Any, Any]:
        """The stimulus after `step` others, and the hidden state that it leaves."""
        hidden = self._target.moved(rng, hidden, step)
        first_row, sampler = self._samplers
        return sampler(rng, first_row[step] + hidden), hidden

    @cached_property
    def _levels(self) -> int:
        return len(self.task.signed_scales) // 2

    @cached_property
    def _samplers(self) -> tuple[Ints, Sampler]:
        scales = self.task.signed_scales
        strengths, phase = np.unique(np.atleast_1d(self.task.strength), return_inverse=True)
        first_row = phase.take(np.arange(SAMPLE_CAP + 1), mode="clip") * len(scales)
        return first_row, self.sampler(np.outer(strengths, scales).ravel())

    # How the decision variable moves.

    @property
    def is_sum(self) -> bool:
        """Whether `carried` changes nothing."""
        return not self.task.hazard

    def carried(self, evidence_log10: Any, step: Any) -> Any:
        """What the next sample's weight is added to."""
        if self.is_sum:
            return evidence_log10
        lopsided = np.diff(self._normalisers)[:, 0].take(step, mode="clip") / LN10
        return self._target.faded(evidence_log10, step) - lopsided * self.task.shows_at(step)

    def advance(self, evidence_log10: Any, stimulus: Any, step: Any) -> Any:
        """The decision variable after the sample that follows `step` others."""
        added = self.weight_log10(stimulus) * self.task.strength_at(step)
        return self.carried(evidence_log10, step) + added

    # What it says of the target, and of the next sample.

    def log10_odds(self, evidence_log10: ArrayLike, step: ArrayLike) -> Floats:
        """log10 of P(B) / P(A), prior included."""
        log_joint = self._log_joint(evidence_log10, step)
        for_a, for_b = np.logaddexp.reduce(log_joint[0::2]), np.logaddexp.reduce(log_joint[1::2])
        return np.asarray((for_b - for_a) / LN10)

    def posterior(self, evidence_log10: ArrayLike, step: ArrayLike) -> Floats:
        """The chance of each hidden state, along the first axis. Odd ones have target B."""
        joint = self._log_joint(evidence_log10, step)
        joint -= joint.max(axis=0)
        np.exp(joint, out=joint)
        return np.asarray(joint / joint.sum(axis=0))

    def mixture(self, evidence_log10: Floats, step: int) -> Floats:
        """The chance that the next sample comes from each of `components`, along the first axis."""
        return self.posterior(self._target.faded(evidence_log10, step), step)

    def components(self, strength: float) -> tuple[Floats, Floats]:
        """The weights that a sample can have, and their chances, a row a component."""
        return self.outcomes(self.task.signed_scales * strength)

    @property
    def ignores_time(self) -> bool:
        """Whether the same evidence means the same at every step after the strength settles."""
        one_difficulty = np.ptp(np.abs(self.task.signed_scales)) == 0
        return not self.is_sum or bool(one_difficulty and np.ptp(self._normalisers[-1]) < 1e-13)

    @cached_property
    def _normalisers(self) -> Floats:
        """[step, hidden state]; the last row holds for all later steps."""
        return self.log_normaliser(np.outer(self.task.strength, self.task.signed_scales))

    @cached_property
    def _offsets(self) -> tuple[Floats, Floats]:
        """Each hidden state's log chance at no evidence by step, and its fall at later steps."""
        normalisers = self._normalisers * self.is_sum  # otherwise `carried` takes them off
        spent = np.cumsum(normalisers, axis=0) - normalisers
        return (np.log(self.task.hidden_priors) - spent).T, normalisers[-1]

    def _log_joint(self, evidence_log10: ArrayLike, step: ArrayLike) -> Floats:
        """Shape (hidden states, *broadcast shape)."""
        evidence, steps = np.asarray(evidence_log10, dtype=float), np.asarray(step)
        if self.task.deadline is not None:
            steps = np.minimum(steps, self.task.deadline)
        listed, fall = self._offsets
        row = np.minimum(steps, listed.shape[1] - 1)
        offsets = listed[:, row] - np.multiply.outer(fall, steps - row)
        extra = (None,) * max(0, evidence.ndim - steps.ndim)
        slopes = (self.task.signed_scales * LN10 / 2).reshape(
            -1, *[1] * max(evidence.ndim, steps.ndim)
        )
        return np.asarray(slopes * evidence + offsets[:, *extra])


def checked_description(evidence: object) -> str | dict[str, Any]:
    """The `evidence` argument in its one canonical spelling."""
    if not isinstance(evidence, Mapping):
        return one_of("evidence (unless it is a dict)", evidence, NAMED)
    arguments = dict(evidence)
    kind = one_of("evidence kind", arguments.pop("kind", None), KINDS)
    return {"kind": kind, **KINDS[kind].checked(arguments)}


def build_evidence(task: Setting) -> Evidence:
    arguments = dict(NAMED[task.evidence] if isinstance(task.evidence, str) else task.evidence)
    return KINDS[arguments.pop("kind")](task, **arguments)
