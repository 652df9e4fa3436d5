"""Holding torch and BLAS to one thread."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from threadpoolctl import threadpool_limits


@contextmanager
def one_torch_thread() -> Iterator[None]:
    """At this size more threads are slower, and they would make results depend on their number."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def one_thread() -> Iterator[None]:
    """BLAS's too, which takes milliseconds to set."""
    with one_torch_thread(), threadpool_limits(1, user_api="blas"):
        yield
