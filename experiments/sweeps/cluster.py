"""Running a sweep's jobs on a Dask cluster. Results come back over the connection."""

import logging
import time
from asyncio import CancelledError
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from typing import Any

from hetevidence_gym import __version__
from hetevidence_gym.checks import InputError
from hetevidence_gym.experiments.processes import Event, Work, describe, ignore_progress

_CONNECT_SECONDS = 10
_POLL_SECONDS = 0.25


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
