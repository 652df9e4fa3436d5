"""Ctrl-C while the `hetevidence` command is loading a library.

An import that is interrupted prints a traceback, or turns into another error.
"""

import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

STATUS = 130


def _on_interrupt(_number: int, frame: FrameType | None) -> None:
    files = (each.f_code.co_filename for each, _ in traceback.walk_stack(frame))
    if any(name.startswith("<frozen importlib") for name in files):
        print("interrupted", file=sys.stderr, flush=True)
        os._exit(STATUS)
    raise KeyboardInterrupt


@contextmanager
def quiet_during_imports() -> Iterator[None]:
    """Does nothing if Ctrl-C is being ignored, or is handled by a program that calls `main`."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, _on_interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
