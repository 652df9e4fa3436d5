"""Messages and progress bars. They go to stderr, so that stdout holds only results."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console

messages = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


@contextmanager
def progress_bar(
    label: str, shown: bool = True, stays: bool = False
) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with the share of the work that is done."""
    from rich.progress import Progress

    if not shown:
        yield lambda _: None
        return
    with Progress(console=messages, transient=not stays, redirect_stdout=False) as progress:
        bar = progress.add_task(label, total=1)
        yield lambda done: progress.update(bar, completed=done)
