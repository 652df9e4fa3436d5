"""Messages and progress bars. They go to stderr, so that stdout holds only results."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.progress import Progress

messages = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
_SECONDS_BETWEEN_DRAWS = 0.2


class _NotebookProgress(Progress):
    """Redraws one output of the cell. rich's own bars show nothing there without ipywidgets."""

    def start(self) -> None:
        from IPython.display import display

        self._output, self._drawn = display(self, display_id=True), 0.0

    def update(self, *arguments: Any, **changes: Any) -> None:
        super().update(*arguments, **changes)
        if time.monotonic() > self._drawn + _SECONDS_BETWEEN_DRAWS:
            self.refresh()

    def refresh(self) -> None:
        self._output.update(self)
        self._drawn = time.monotonic()

    def stop(self) -> None:
        self.refresh()


def progress_bars(stay: bool = False) -> Progress:
    """rich's `Progress`, in a terminal or a notebook."""
    kind = _NotebookProgress if messages.is_jupyter else Progress
    return kind(console=messages, transient=not stay, redirect_stdout=False)


@contextmanager
def progress_bar(
    label: str, shown: bool = True, stays: bool = False
) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with the share of the work that is done."""
    if not shown:
        yield lambda _: None
        return
    with progress_bars(stays) as progress:
        bar = progress.add_task(label, total=1)
        yield lambda done: progress.update(bar, completed=done)
