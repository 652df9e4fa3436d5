"""What lets one piece of dynamics take a number, a NumPy array, or a traced JAX number."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


def namespace_of(array: Any) -> Any:
    """`jax.numpy` for a JAX array, and otherwise NumPy."""
    return array.__array_namespace__() if hasattr(array, "__array_namespace__") else np


def whole_part(number: Any) -> Any:
    return np.intp(number) if namespace_of(number) is np else number.astype(int)


def changed_where(condition: Any, change: Callable[[Any], Any], values: Any) -> Any:
    """`change(values)` where `condition` holds. NumPy works it out only there, and in place."""
    if (xp := namespace_of(values)) is not np:
        return xp.where(condition, change(values), values)
    if not np.ndim(values):
        return change(values) if condition else values
    rows = np.flatnonzero(condition)
    values[rows] = change(values[rows])
    return values


def each_by_its_own(which: Any, parts: Sequence[Any], ask: Callable[..., Any], *arrays: Any) -> Any:
    """Returns `ask(parts[which], *arrays)` row by row. It may give an array, a tuple or a dict."""
    if len(parts) == 1 or np.size(which) == 0:
        return ask(parts[0], *arrays)
    if (xp := namespace_of(which)) is not np:
        answers = [ask(part, *arrays) for part in parts]
        return _joined(answers, lambda pieces: xp.stack(pieces)[which])
    if np.ndim(which) == 0:
        return ask(parts[which], *arrays)
    order = np.argsort(which, kind="stable")
    groups = np.split(order, np.flatnonzero(np.diff(which[order])) + 1)
    answers = [
        ask(parts[which[rows[0]]], *(each[rows] if np.ndim(each) else each for each in arrays))
        for rows in groups
    ]
    back = np.argsort(order)
    return _joined(answers, lambda pieces: np.concatenate(pieces)[back])


def _joined(pieces: Sequence[Any], join: Callable[[Sequence[Any]], Any]) -> Any:
    if isinstance(pieces[0], dict):
        return {key: _joined([each[key] for each in pieces], join) for key in pieces[0]}
    if isinstance(pieces[0], tuple):
        return tuple(_joined(each, join) for each in zip(*pieces, strict=True))
    return join(pieces)
