"""Checks of users' arguments, and the error that they raise."""

import difflib
import itertools
import os
import reprlib
import sys
import traceback
import warnings
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import numpy as np

_Number = int | float | np.integer | np.floating
_MOST_ROUNDING = 0.0101  # of a sum of chances: three typed as 0.33 pass


class InputError(ValueError):
    """An argument, file or folder that cannot be used. The message names it and says why."""


class UnknownKeyError(InputError):
    key: object = None


def warn(message: str) -> None:
    """Warn at the line where the user's code called ours."""
    caller = sys._getframe(1)
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(caller))
    ours = itertools.takewhile(lambda name: name.startswith(__package__), modules)
    warnings.warn(message, stacklevel=2 + len(list(ours)))


def real(name: str, value: object, low: float, high: float) -> float:
    """`value` as a float within [low, high]."""
    if isinstance(value, bool) or not isinstance(value, _Number):
        raise InputError(f"{name} must be a number, got {reprlib.repr(value)}")
    if not low <= value <= high:
        raise InputError(f"{name} must be a number from {low:g} to {high:g}, got {value}")
    return float(value)


def whole(name: str, value: Any, low: int, high: int) -> int:
    """`value` as an int within [low, high]; 1e6 counts as whole."""
    is_number = isinstance(value, _Number) and not isinstance(value, bool)
    if is_number and low <= value <= high and value == int(value):
        return int(value)
    raise InputError(f"{name} must be a whole number from {low:,} to {high:,}, got {value!r}")


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{name} must be true or false, got {value!r}")
    return value


def path_value(name: str, value: object) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"{name} must be a path, got {reprlib.repr(value)}")
    return Path(value)


def seed_value(value: object) -> int:
    return whole("seed", value, 0, 2**32 - 1)


def is_list(value: object) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def reals(name: str, values: object, low: float, high: float, most: int) -> tuple[float, ...]:
    """`values` as a tuple of 1 to `most` floats within [low, high]."""
    if not is_list(values):
        raise InputError(f"{name} must be a list of numbers, got {reprlib.repr(values)}")
    assert isinstance(values, Collection)
    if not 1 <= len(values) <= most:
        raise InputError(f"{name} must have 1 to {most:,} entries, got {len(values):,}")
    return tuple(real(f"{name}[{i}]", value, low, high) for i, value in enumerate(values))


def chances(name: str, values: object, most: int) -> tuple[float, ...]:
    """`values` as chances that sum to 1. If they miss it by rounding, they are scaled aloud."""
    checked = reals(name, values, 0, 1, most)
    if abs((total := sum(checked)) - 1) > _MOST_ROUNDING:
        raise InputError(f"{name} must sum to 1, but sums to {total:.6g}")
    if abs(total - 1) <= 1e-5:
        return checked
    warn(f"{name} sums to {total:.6g}; it is scaled to 1")
    return tuple(each / total for each in checked)


def one_of(name: str, value: object, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise InputError(f"{name} must be one of {', '.join(options)}; got {reprlib.repr(value)}")
    return value


def known_keys(what: str, keys: Iterable[object], known: Collection[str]) -> None:
    """Refuse the first key that is not known, and suggest the nearest spelling."""
    for key in keys:
        if key not in known:
            near = difflib.get_close_matches(str(key), known, n=1)
            hint = f"Did you mean {near[0]!r}?" if near else f"Known: {', '.join(known)}."
            error = UnknownKeyError(f"unknown {what} {key!r}. {hint}")
            error.key = key
            raise error
