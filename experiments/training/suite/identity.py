"""Telling whether an agent is the very one that a folder of scores was made with."""

import ast
import hashlib
import io
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from hetevidence_gym import __version__
from hetevidence_gym.checks import InputError

_OF_THE_PROCESS = ("__dict__", "__weakref__", "__slotnames__", "_abc_impl")


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Notes the modules whose code it only refers to. What it writes is never loaded."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.modules: set[str] = set()

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, FunctionType | type | ModuleType):
            self.modules.add(obj.__name__ if isinstance(obj, ModuleType) else obj.__module__)
        reduced = super().reducer_override(obj)
        if isinstance(obj, type) and reduced is not NotImplemented:
            # cloudpickle would give a script's class a new random id in each process.
            members = {
                name: each for name, each in vars(obj).items() if name not in _OF_THE_PROCESS
            }
            return tuple, (), (obj.__qualname__, obj.__bases__, members)
        return reduced


def _imported_by(file: Path, folders: list[Path]) -> Iterator[Path]:
    """The files in `folders` that an import anywhere in `file` could load."""
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            names, places = [each.name for each in node.names], folders
        elif isinstance(node, ast.ImportFrom):
            names = [f"{node.module or ''}.{each.name}".lstrip(".") for each in node.names]
            places = [file.parents[node.level - 1]] if node.level else folders
        else:
            continue
        for parts in (name.split(".") for name in names if not name.startswith("hetevidence_gym")):
            for path in (p.joinpath(*parts[: n + 1]) for p in places for n in range(len(parts))):
                yield from filter(Path.is_file, (path.with_suffix(".py"), path / "__init__.py"))


def _source_files(modules: set[str]) -> set[Path]:
    """Of these modules, and of the user's own that they import, however indirectly."""
    installed = [Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")]
    folders = [Path(each).resolve() for each in sys.path]
    folders = [each for each in folders if not any(map(each.is_relative_to, installed))]
    files = {name: getattr(sys.modules.get(name), "__file__", None) or "" for name in modules}
    waiting = {Path(each).resolve() for each in files.values() if each.endswith(".py")}
    found: set[Path] = set()
    while waiting := {each for each in waiting - found if each.is_file()}:
        found |= waiting
        own = [each for each in waiting if not any(map(each.is_relative_to, installed))]
        waiting = {path for each in own for path in _imported_by(each, folders)}
    # A script's own functions are pickled whole, so the rest of it may change.
    return found - {Path(files.get("__main__", "")).resolve()}


def identity_of(*parts: object) -> str:
    """A checksum of functions and classes: their code, and every value that is bound to them."""
    pickler = _Pickler(pickled := io.BytesIO())
    try:
        pickler.dump((__version__, *parts))
    except Exception as error:  # an object's own reducer may raise anything
        raise InputError(f"make_agent and wrappers must be picklable: {error}") from None
    sources = sorted(path.read_bytes() for path in _source_files(pickler.modules))
    return hashlib.sha256(b"\0".join([pickled.getvalue(), *sources])).hexdigest()
