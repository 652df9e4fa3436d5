"""Functions of log odds on a `Row`, within 1e-12. A call of exp or log would not vectorise."""

import math

from hetevidence_gym.experiments.observers.compiled import inlined
from hetevidence_gym.experiments.observers.rows import Row, clipped, filled

_EXP_SERIES = tuple(1 / math.factorial(n) for n in reversed(range(13)))
_ARTANH_SERIES = tuple(1 / (2 * n + 1) for n in reversed(range(13)))


@inlined
def odds_against(logits: Row) -> Row:
    """exp(-logits), as a series to the 512th power."""
    x, series = clipped(logits, -200, 200) * (-1 / 512), filled(0)
    for term in _EXP_SERIES:
        series = series * x + term
    for _ in range(9):
        series *= series
    return series


@inlined
def softplus(logits: Row) -> Row:
    """log(1 + exp(logits)), from log(1 + odds) = 2 artanh(odds / (2 + odds))."""
    positive = clipped(logits, 0, math.inf)
    odds = odds_against(2 * positive - logits)
    x, series = odds / (2 + odds), filled(0)
    for term in _ARTANH_SERIES:
        series = series * (x * x) + term
    return positive + 2 * x * series
