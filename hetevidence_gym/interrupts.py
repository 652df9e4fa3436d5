"""Ctrl-C while the `hetevidence` command is still loading its libraries.

An import that is interrupted prints a traceback, or turns into another error. The package's own
import is the first code that the command runs, so that is where this has to start.
"""

import os
import signal
import sys
import traceback
from pathlib import Path
from types import FrameType

STATUS = 130


def _on_interrupt(_number: int, frame: FrameType | None) -> None:
    files = (each.f_code.co_filename for each, _ in traceback.walk_stack(frame))
    if any(name.startswith("<frozen importlib") for name in files):
        print("interrupted", file=sys.stderr, flush=True)
        os._exit(STATUS)
    raise KeyboardInterrupt


def exit_quietly_during_imports() -> None:
    """Does nothing in any other program, or if Ctrl-C is being ignored."""
    is_script = Path(sys.argv[0] if sys.argv else "").stem == "hetevidence"
    is_module = sys.argv[:1] == ["-m"] and "hetevidence_gym.experiments.cli" in sys.orig_argv
    if (is_script or is_module) and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, _on_interrupt)


exit_quietly_during_imports()
