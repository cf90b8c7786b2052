"""Starting and ending the processes of the local launcher.

A sweep's own process cannot be forked once it has planned, since planning starts PyTorch's threads and may open a card.
So a command forks its workers before it plans, and torch is imported once. Any further worker, such as one that
replaces a failed one or one that a script needs, is a fork of a server that imports torch for itself.
"""

import _thread
import atexit
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any

from dgbench.plumbing.processes import worker_environment
from dgbench.sweep.job import work


@dataclass(frozen=True)
class Child:
    """It sends None when it has started, and then answers each job on `connection` with its result."""

    process: Any
    connection: Connection
    lifeline: Connection


_forked: list[Child] = []


def fork_ahead(count: int) -> None:
    """Fork the next `count` children now, while PyTorch has computed nothing in this process."""
    import torchvision  # noqa: F401

    atexit.register(dismiss, _forked)
    with suppress(OSError):  # a sweep with nothing left to train needs none
        for _ in range(min(count, os.cpu_count() or 1)):
            _forked.append(_start(multiprocessing.get_context("fork")))


def new_child() -> Child:
    if _forked:
        return _forked.pop()
    context = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
    if sys.platform == "linux":
        context.set_forkserver_preload([__name__, "torchvision"])
    with worker_environment():
        return _start(context)


def dismiss(children: Sequence[Child]) -> None:
    """Wait for them to end, which one in training does once it has saved a checkpoint. Ctrl-C kills them."""
    try:
        for child in children:
            child.connection.close()
            child.lifeline.close()
        for child in children:
            child.process.join()
    finally:
        for child in children:
            child.process.kill()


def _start(context: Any) -> Child:
    (connection, theirs), (their_lifeline, lifeline) = context.Pipe(), context.Pipe(duplex=False)
    ours = [connection, lifeline, *(end for child in _forked for end in (child.connection, child.lifeline))]
    inherited = ours if context.get_start_method() == "fork" else []
    process = context.Process(target=_serve, args=(theirs, their_lifeline, inherited))
    with theirs, their_lifeline:
        process.start()
    return Child(process, connection, lifeline)


def _serve(connection: Connection, lifeline: Connection, inherited: Sequence[Connection]) -> None:
    # Ctrl-C reaches this process from the terminal and again through the lifeline. With these handlers a signal does
    # nothing, except in the training loop, which saves a checkpoint and stops.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, frame: None)
    for end in inherited:  # while a copy is open, no child would notice that the sweep has gone
        end.close()
    threading.Thread(target=_interrupt_when_closed, args=(lifeline,), daemon=True).start()
    with suppress(EOFError, ConnectionError, KeyboardInterrupt):
        connection.send(None)
        while True:
            connection.send(work(connection.recv()))


def _interrupt_when_closed(lifeline: Connection) -> None:
    """It closes when the sweep stops, however that happens."""
    wait([lifeline])
    while True:
        _thread.interrupt_main()
        time.sleep(0.2)
