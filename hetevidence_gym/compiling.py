"""Compiling loops with numba, wherever the package is installed."""

from collections.abc import Callable
from typing import Any

import numba

Function = Callable[..., Any]


def compiler(**options: Any) -> Callable[[Function], Function]:
    """`numba.njit`, with its cache if there is a folder that it can write to."""

    def compiled(function: Function) -> Function:
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:  # a read-only install, and no home: each process compiles anew
            return numba.njit(**options)(function)

    return compiled
