"""Compiling loops with numba, wherever the package is installed."""

import hashlib
import re
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba

Function = Callable[..., Any]


@cache
def _checksum_of_imports(module: str) -> str:
    """Of every module of its package that it imports, however indirectly."""
    imports = re.compile(rf"^from ({module.partition('.')[0]}\b\S*) import (\([^)]*|.*)", re.M)
    sources, waiting = {}, [module]
    while waiting:
        name = waiting.pop()
        if name not in sources and (file := getattr(sys.modules.get(name), "__file__", None)):
            sources[name] = Path(file).read_text("utf-8")
            for parent, members in imports.findall(sources[name]):
                waiting += [parent, *(f"{parent}.{each}" for each in re.findall(r"\w+", members))]
    return hashlib.sha256(repr(sorted(sources.items())).encode()).hexdigest()[:8]


def compiler(**options: Any) -> Callable[[Function], Function]:
    """`numba.njit`, with its cache if there is a folder that it can write to."""

    def compiled(function: Function) -> Function:
        # numba names a cache file by the function, and checks only that function's own module.
        function.__qualname__ += f"_{_checksum_of_imports(function.__module__)}"
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:  # a read-only install, and no home: each process compiles anew
            return numba.njit(**options)(function)

    return compiled
