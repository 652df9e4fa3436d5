"""A parameter declares all that a fit needs: its meaning, its prior, and a map into its range."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy.special import expit, logit

from hetevidence_gym.checks import InputError, one_of

LEVEL, CHANGE, CONFOUND, DETAIL, OTHER = ROLES = "level", "change", "confound", "detail", "other"


class Transform(Protocol):
    def value(self, unbounded: Any) -> Any: ...

    def slope(self, unbounded: Any) -> Any: ...

    def unbounded(self, value: Any) -> Any:
        """The inverse of `value`. It is finite at the ends of the range too."""


@dataclass(frozen=True)
class Linear:
    """Leaves a number as it is, but bends away from each limit within about `edge` of it."""

    low: float
    high: float
    edge: float

    def value(self, unbounded: Any) -> Any:
        low, high, edge = float(self.low), float(self.high), float(self.edge)
        found = np.minimum(np.maximum(unbounded, low), high)
        for limit, inwards in ((low, edge), (high, -edge)):
            edges = np.abs(unbounded - limit) / edge
            if np.min(edges) < 20:
                found = found + inwards * np.log(1 + np.exp(-np.minimum(edges, 30)))
        return found

    def slope(self, unbounded: Any) -> Any:
        return expit((unbounded - self.low) / self.edge) - expit(
            (unbounded - self.high) / self.edge
        )

    def unbounded(self, value: Any) -> Any:
        above = np.maximum((value - self.low) / self.edge, 1e-3)
        below = np.maximum((self.high - value) / self.edge, 1e-3)
        return value + self.edge * (np.log(-np.expm1(-above)) - np.log(-np.expm1(-below)))


@dataclass(frozen=True)
class Logarithmic:
    """For a size: about the logarithm of the distance above `low`, levelling off at `high`."""

    low: float
    high: float

    def value(self, unbounded: Any) -> Any:
        return float(self.low) + float(self.high - self.low) / (
            1 + np.exp(np.minimum(-unbounded, 40))
        )

    def slope(self, unbounded: Any) -> Any:
        return (self.high - self.low) * expit(unbounded) * expit(-unbounded)

    def unbounded(self, value: Any) -> Any:
        return logit(np.clip((value - self.low) / (self.high - self.low), 1e-9, 1 - 1e-9))


@dataclass(frozen=True)
class Parameter:
    """A number to be fitted, between `low` and `high`.

    Its *unbounded scale* is the one that `transform` maps into that range. There its prior is a
    Gaussian around `start`, subjects differ by a Gaussian, and effects add.

    Args:
        start: A typical value, and the centre of the prior.
        logarithmic: It is a size, so effects on it are log ratios.
        absent: The value at which it plays no part, if there is one.
        subject_sd: How much subjects might differ in it, on the unbounded scale. The data revise
            this guess. 0 makes all subjects share one value.
        signed: It may also be negative, down to -`high`.
        is_sd: It is a standard deviation, so its unbounded scale is a logarithm.
        meaning: Its name in a sentence, such as "the height of the bound".
        role: "level" says how long the subject waits, and gets the effects on `bound_log10`.
            "confound" could be mistaken for the level, so it may differ wherever that does.
            "change" moves the bound within a trial. "detail" only shapes another parameter.
        flaw: The flaw that it measures. `fit` can then leave it out, and judges its size.
        negligible: A flaw this close to `absent` is too small to matter.
        prior_sd: The width of its prior, on the unbounded scale.
        prior: In place of that Gaussian, a frozen SciPy distribution for a typical subject's value.
        transform: By default it follows from the range, `logarithmic` and `is_sd`.
        subject_sd_spread: How unsure `subject_sd` is, as the prior SD of its logarithm.
    """

    name: str
    start: float
    low: float
    high: float
    logarithmic: bool = False
    absent: float | None = None
    subject_sd: float = np.nan
    signed: bool = False
    is_sd: bool = False
    meaning: str = ""
    role: str = OTHER
    flaw: str | None = None
    negligible: float = np.nan
    prior_sd: float = np.nan
    prior: Any = None
    transform: Transform = None  # type: ignore[assignment]
    subject_sd_spread: float = 0.75

    def __post_init__(self) -> None:
        if not (self.low <= self.start <= self.high and self.low < self.high < np.inf):
            raise InputError(f"parameter {self.name}: start must lie from low to a finite high")
        if not self.low > (0 if self.logarithmic else -np.inf):
            raise InputError(
                f"parameter {self.name}: low must be finite, and positive for a logarithm"
            )
        one_of(f"the role of parameter {self.name}", self.role, ROLES)
        if self.flaw is not None and self.absent is None:
            raise InputError(f"parameter {self.name}: a flaw needs the value at which it is absent")
        if (
            self.prior_sd <= 0
            or self.subject_sd_spread <= 0
            or self.subject_sd < 0
            or self.negligible < 0
        ):
            raise InputError(
                f"parameter {self.name}: prior_sd and subject_sd_spread must be positive, and "
                "subject_sd and negligible cannot be negative"
            )
        for name, default in self._defaults().items():
            given = getattr(self, name)
            if given is None or given == "" or given != given:  # NaN
                object.__setattr__(self, name, default)

    def _defaults(self) -> dict[str, Any]:
        span = self.high - self.low
        usual_size = min(abs(self.start) or span, span / 4)
        transform: Transform
        if self.logarithmic or self.is_sd:
            transform, prior_sd, subject_sd = Logarithmic(self.low, self.high), 1.5, 0.3
        else:
            transform = Linear(self.lowest, self.high, usual_size / 25)
            prior_sd, subject_sd = span / 4, usual_size / 4
        return {
            "meaning": self.name,
            "transform": transform,
            "prior_sd": prior_sd,
            "subject_sd": subject_sd,
            "negligible": usual_size / 10,
        }

    @property
    def lowest(self) -> float:
        return min(self.low, -self.high) if self.signed else self.low

    def to_scale(self, value: Any) -> Any:
        """Onto the scale on which its effects and its variation are reported."""
        return np.log(value) if self.logarithmic else value

    def from_scale(self, scaled: Any) -> Any:
        return np.exp(scaled) if self.logarithmic else scaled
