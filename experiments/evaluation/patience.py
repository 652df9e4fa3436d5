"""Giving up on an agent that does not answer."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

_T = TypeVar("_T")


class Patience:
    """`seconds` is how long one step may take. None is for ever."""

    def __init__(self, seconds: float | None = None) -> None:
        self._seconds, self._last_step = seconds, 0.0

    def stepped(self) -> None:
        self._last_step = time.monotonic()

    def run(self, play: Callable[[], _T]) -> _T:
        """Python cannot stop a thread, so one that hangs is left behind until the process ends."""
        if self._seconds is None:
            return play()
        outcome: Future[_T] = Future()

        def in_the_thread() -> None:
            try:
                outcome.set_result(play())
            except BaseException as error:
                outcome.set_exception(error)

        self.stepped()
        (thread := threading.Thread(target=in_the_thread, daemon=True)).start()
        while thread.is_alive():
            if (left := self._last_step + self._seconds - time.monotonic()) < 0:
                raise TimeoutError(
                    f"the agent hung: it gave no action for {self._seconds:g} seconds"
                )
            thread.join(left)
        return outcome.result()
