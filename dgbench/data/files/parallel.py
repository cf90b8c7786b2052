"""Work on many files, on all cores. Threads will do, since hashing and Pillow's codecs release the GIL."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def cores() -> int:
    """A scheduler such as Slurm gives a job only some of the machine's."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def workers(count: int) -> Iterator[Executor]:
    """Threads that end with the block. What they have not begun by then is dropped."""
    pool = ThreadPoolExecutor(count)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def in_parallel(function: Callable[[T], R], items: Iterable[T]) -> Iterator[Iterator[R]]:
    """Yield the results in order. Only a few are computed ahead of the reader, so memory does not grow with `items`."""
    count = cores()

    def results(pool: Executor) -> Iterator[R]:
        ahead: deque[Future[R]] = deque()
        for item in items:
            ahead.append(pool.submit(function, item))
            if len(ahead) > 4 * count:
                yield ahead.popleft().result()
        while ahead:
            yield ahead.popleft().result()

    with workers(count) as pool:
        yield results(pool)
