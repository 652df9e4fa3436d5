"""Running jobs in local processes, or on Dask. One that fails, or dies, stops no other."""

import gc
import logging
import os
import signal
import threading
import time
import traceback
from asyncio import CancelledError
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import loky
from loky.backend import get_context
from threadpoolctl import threadpool_limits

from hetevidence_gym import __version__
from hetevidence_gym.checks import InputError

MAX_WORKERS = 1_024
_ATTEMPTS = 2
_POLL_SECONDS = 0.25
# At Python's own 700, a third of the time that torch takes to load goes on looking for garbage.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000
# loky would take the loading of torch for a leak, and restart the worker.
_ENVIRONMENT = {
    "LOKY_MAX_MEMORY_LEAK_SIZE": "1e12",
    "OMP_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",  # Apple's Accelerate, which threadpoolctl cannot limit
}
OnProgress = Callable[[float], None]  # hears the share that is done, from 0 to 1
Work = Callable[[Any, OnProgress], Any]
_progress: Any = None  # in a worker: the pipe that takes its progress to the parent
_CONNECT_SECONDS = 10


@dataclass(frozen=True)
class Event:
    """News of the job at `index`: its progress, or that it ended with a result or an error."""

    index: int
    progress: float | None = None
    result: Any = None
    error: str | None = None


def ignore_progress(_done: float) -> None:
    pass


def available_cores() -> int:
    return int(loky.cpu_count())


def describe(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def _start_worker(parent: int, progress: Any) -> None:
    global _progress
    _progress = progress
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def exit_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(_POLL_SECONDS)
        os._exit(1)

    if os.name == "posix":
        threading.Thread(target=exit_with_parent, daemon=True).start()


def _work_on(work: Work, job: Any) -> Any:
    return work(job, _progress.send)


@contextmanager
def _children_ignore_interrupts() -> Iterator[None]:
    """A child inherits the ignoring, so that it prints no traceback while it loads."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


class _Worker:
    """A pool of one, because a death breaks a whole pool and would hide whose job it was."""

    def __init__(self) -> None:
        context = get_context()
        self._progress, self._theirs = context.Pipe(duplex=False)
        self.pool = loky.ProcessPoolExecutor(
            1,
            context=context,
            initializer=_start_worker,
            initargs=(os.getpid(), self._theirs),
            env=_ENVIRONMENT,
        )
        with _children_ignore_interrupts():
            self.pool.submit(int)

    def progress(self) -> Iterator[float]:
        while self._progress.poll():
            yield self._progress.recv()


_kept: list[list[_Worker]] = []


@contextmanager
def workers_kept() -> Iterator[None]:
    """Within this, one lot of jobs hands its processes on to the next, with what they loaded."""
    _kept.append(_kept[-1] if _kept else [])
    try:
        yield
    finally:
        idle = _kept.pop()
        for worker in () if _kept else idle:
            worker.pool.shutdown(kill_workers=True)


def in_processes(work: Work, jobs: Sequence[Any], workers: int) -> Generator[Event, None, None]:
    """Jobs may be appended meanwhile. Closing the iterator ends the processes that are not kept."""
    waiting, attempts, queued = deque[int](), Counter[int](), 0
    idle: list[_Worker] = _kept[-1] if _kept else []
    started = list(idle)
    running: dict[Future, tuple[int, _Worker]] = {}
    try:
        while waiting or running or queued < len(jobs):
            waiting.extend(range(queued, queued := len(jobs)))
            while waiting and len(running) < workers:
                if not idle:
                    started.append(_Worker())
                    idle.append(started[-1])
                index, worker = waiting.popleft(), idle.pop()
                attempts[index] += 1
                try:
                    future = worker.pool.submit(_work_on, work, jobs[index])
                except loky.BrokenProcessPool as error:  # it died between jobs
                    (future := Future()).set_exception(error)
                running[future] = index, worker
            ended = wait(running, _POLL_SECONDS, FIRST_COMPLETED).done
            for index, worker in running.values():
                yield from (Event(index, done) for done in worker.progress())
            for future in ended:
                index, worker = running.pop(future)
                if (failure := future.exception()) is None:
                    idle.append(worker)
                    yield Event(index, result=future.result())
                elif not isinstance(failure, loky.BrokenProcessPool):
                    if isinstance(failure, TimeoutError):  # whatever hung is still running there
                        worker.pool.shutdown(kill_workers=True)
                    else:
                        idle.append(worker)
                    yield Event(index, error=describe(failure))
                elif attempts[index] < _ATTEMPTS:
                    waiting.append(index)
                else:
                    yield Event(index, error="its process died twice; it may need more memory")
    finally:
        for worker in started:
            if not (_kept and worker in idle):
                worker.pool.shutdown(kill_workers=worker not in idle)


def call(job: Callable[[], Any], _on_progress: object = None) -> Any:
    with threadpool_limits(1):
        return job()


def call_all(
    jobs: Sequence[Callable[[], Any]], workers: int, on_progress: OnProgress = ignore_progress
) -> list[Any]:
    """`share_out`, for jobs that do not tell their progress."""
    return share_out([partial(call, job) for job in jobs], workers, on_progress)


def _returning_errors(job: Callable[[OnProgress], Any], on_progress: OnProgress) -> Any:
    try:
        return job(on_progress)
    except Exception as error:
        error.add_note(traceback.format_exc())  # a traceback does not cross between processes
        return error


def share_out(
    jobs: Sequence[Callable[[OnProgress], Any]], workers: int, on_progress: OnProgress
) -> list[Any]:
    """The results in order. One worker means this process. The first error ends them all."""
    done, results = [0.0] * len(jobs), [None] * len(jobs)

    def hear(index: int, share: float) -> None:
        done[index] = share
        on_progress(sum(done) / len(jobs))

    here = (Event(index, result=job(partial(hear, index))) for index, job in enumerate(jobs))
    events = here if workers == 1 else in_processes(_returning_errors, jobs, workers)
    with closing(events):
        for event in events:
            if event.error is not None:
                raise ChildProcessError(event.error)
            if isinstance(event.result, Exception):
                raise event.result
            if event.progress is None:
                results[event.index] = event.result
            hear(event.index, 1 if event.progress is None else event.progress)
    return results


def _execute_remotely(work: Work, run: Any, version: str) -> Any:
    if version != __version__:
        raise InputError(f"the worker has hetevidence-gym {__version__}, but this is {version}")
    return work(run, ignore_progress)


def on_cluster(
    address: str, work: Work, runs: Sequence[Any], say: Callable[[str], None]
) -> Generator[Event, None, None]:
    """The scheduler gives the run of a lost worker to another."""
    try:
        import distributed
    except ImportError:
        raise InputError("--scheduler needs Dask: install the package's [dask] extra") from None
    dask: Any = distributed
    # Dask logs a traceback when it loses the scheduler. Each run that is lost says so anyway.
    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)
    try:
        client = dask.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"--scheduler: cannot reach a Dask scheduler at {address}: {error}"
        ) from None
    with client:
        indices = {
            client.submit(_execute_remotely, work, run, __version__, pure=False): index
            for index, run in enumerate(runs)
        }
        ended, had_workers = dask.as_completed(list(indices), loop=client.loop), True
        while not ended.is_empty():
            if not ended.has_ready():
                with suppress(Exception):  # a lost scheduler fails the runs, which is told below
                    has_workers = bool(client.nthreads())
                    if had_workers and not has_workers:
                        say(f"the scheduler at {address} has no workers; waiting for one to join")
                    had_workers = has_workers
                time.sleep(_POLL_SECONDS)
                continue
            future = next(ended)
            try:
                event = Event(indices[future], result=future.result())
            except (Exception, CancelledError) as error:
                event = Event(indices[future], error=describe(error))
            future.release()
            yield event
