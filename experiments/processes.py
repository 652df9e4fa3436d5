"""Running jobs in local processes. One that fails, or whose process dies, stops no other."""

import multiprocessing
import os
import signal
import threading
from collections import Counter, deque
from collections.abc import Callable, Generator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any

from threadpoolctl import threadpool_limits

MAX_WORKERS = 1_024
_ATTEMPTS = 2

# Takes one job and a function to tell of its progress, from 0 to 1.
Work = Callable[[Any, Callable[[float], None]], Any]


@dataclass(frozen=True)
class Event:
    """News of the job at `index`: its progress, or that it ended with a result or an error."""

    index: int
    progress: float | None = None
    result: Any = None
    error: str | None = None


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _serve(work: Work, pipe: Connection) -> None:
    threading.Thread(target=_exit_with_parent, daemon=True).start()

    def tell(progress: float) -> None:
        pipe.send(Event(index, progress))

    try:
        while True:
            index, job = pipe.recv()
            try:
                event = Event(index, result=work(job, tell))
            except Exception as error:
                event = Event(index, error=describe(error))
            pipe.send(event)
    except (EOFError, ConnectionError):
        return


def in_processes(work: Work, jobs: Sequence[Any], workers: int) -> Generator[Event, None, None]:
    """Call from the main thread. Closing the iterator ends the processes."""
    context = multiprocessing.get_context("spawn")
    waiting, attempts = deque(range(len(jobs))), Counter[int]()
    processes: dict[Any, Any] = {}
    busy: dict[Any, int] = {}

    def start() -> Any:
        ours, theirs = context.Pipe()
        processes[ours] = context.Process(target=_serve, args=(work, theirs), daemon=True)
        # A child inherits the ignoring, so Ctrl-C is this process's alone to handle.
        handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
        try:
            processes[ours].start()
        finally:
            signal.signal(signal.SIGINT, handler)
        theirs.close()
        return ours

    try:
        while waiting or busy:
            while waiting and len(busy) < workers:
                pipe = next((each for each in processes if each not in busy), None) or start()
                index = busy[pipe] = waiting.popleft()
                attempts[index] += 1
                with suppress(ConnectionError):  # a dead process is noticed below
                    pipe.send((index, jobs[index]))
            ready: list[Any] = wait(list(busy))
            for pipe in ready:
                try:
                    event = pipe.recv()
                except (EOFError, OSError):
                    index, dead = busy.pop(pipe), processes.pop(pipe)
                    dead.join()
                    if attempts[index] < _ATTEMPTS:
                        waiting.append(index)
                    else:
                        yield Event(index, error=f"its process died (exit code {dead.exitcode})")
                    continue
                if event.progress is None:
                    del busy[pipe]
                yield event
    finally:
        for process in processes.values():
            if process.pid is not None:
                process.kill()
                process.join()


def _call(job: Callable[[], Any], _tell: object = None) -> Any:
    with threadpool_limits(1):
        return job()


def call_all(
    jobs: Sequence[Callable[[], Any]], workers: int, tell: Callable[[float], None] = lambda _: None
) -> list[Any]:
    """The results in order. One worker means this process. Any failure ends them all.

    `tell` hears the share of the jobs that are done.
    """
    here = (Event(index, result=_call(job)) for index, job in enumerate(jobs))
    results = {}
    with closing(here if workers == 1 else in_processes(_call, jobs, workers)) as events:
        for event in events:
            if event.error is not None:
                raise ChildProcessError(event.error)
            results[event.index] = event.result
            tell(len(results) / len(jobs))
    return [results[index] for index in range(len(jobs))]
