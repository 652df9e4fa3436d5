"""Stored results appear whole or not at all."""

import os
import shutil
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from hetevidence_gym.checks import InputError

PARTIAL_SUFFIX = ".partial"
Files = dict[str, bytes]
_PAUSES_SECONDS = (0.1, 0.2, 0.5, 1, 2, 4, 8)


def _partial(path: Path) -> Path:
    return path.with_name(f".{path.name[:100]}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")


def _write_to_disk(path: Path, content: bytes) -> None:
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def put_in_place(finished: Path, path: Path) -> None:
    """Rename, patiently: on Windows that fails while a virus scanner has a new file open."""
    for pause in (0, *_PAUSES_SECONDS):
        time.sleep(pause)
        try:
            if path.is_dir() and finished.is_dir():
                path.rmdir()
            finished.replace(path)
            return
        except OSError as error:
            problem = error
            if not isinstance(error, PermissionError):
                break
    raise OSError(
        f"{path} could not be put in place ({problem.strerror}). Nothing is lost: it is whole in "
        f"{finished}, which you can rename"
    ) from problem


def write_file(path: Path, content: bytes) -> None:
    """Create or replace one file in a single step."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = _partial(path)
    try:
        _write_to_disk(partial, content)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise
    put_in_place(partial, path)


def require_unused(folder: Path) -> None:
    """Refuse, before any work is done, a folder that `write_folder` could not create."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already holds other results or files; choose a new folder")
    if folder.resolve() == Path.cwd():
        raise InputError(f"{folder} is the current folder; name a new folder inside it")
    parent = next(parent for parent in folder.resolve().parents if parent.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise InputError(f"{folder} cannot be created: {parent} is not a writable folder")


@contextmanager
def held(lock_file: Path, place: Path) -> Iterator[None]:
    """Keep other commands from `place`. The system drops the lock if the process is killed."""
    lock = FileLock(lock_file, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"another command is using {place}; wait for it to end") from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def reserved(path: Path) -> Iterator[None]:
    """Hold a new file or folder's name during the work, so that two commands never both do it."""
    require_unused(path)
    lock_file = path.resolve().with_name(f".{path.resolve().name[:200]}.lock")
    with held(lock_file, path):
        try:
            require_unused(path)
            yield
        finally:
            with suppress(OSError):  # Windows keeps a file that is open
                lock_file.unlink()


def write_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """Create a folder with all its files in a single step. It must be new or empty."""
    require_unused(folder)
    folder = folder.resolve()
    partial = _partial(folder)
    partial.mkdir(parents=True)
    try:
        for name, content in files.items():
            (partial / name).parent.mkdir(parents=True, exist_ok=True)
            _write_to_disk(partial / name, content)
    except BaseException:
        shutil.rmtree(partial, ignore_errors=True)
        raise
    put_in_place(partial, folder)
