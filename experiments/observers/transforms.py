"""Smooth maps from the whole real line, where inference works, into a parameter's range."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy.special import expit, logit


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
