"""Starting worker processes. This needs no torch, so that a command can start them before it imports torch itself."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any


@cache
def worker_context() -> Any:
    """On Linux one server imports torch, and every worker is a fork of it. The first call starts it, without waiting.

    A sweep's own process cannot be forked, since planning starts PyTorch's threads and may open a card.
    """
    if sys.platform != "linux":
        return multiprocessing.get_context("spawn")
    from multiprocessing import forkserver

    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["dgbench.sweep.launchers.local", "torchvision"])
    with worker_environment():
        forkserver.ensure_running()
    return context


def prepare_workers() -> None:
    """Have the server import torch while the command does. Any failure is left until a worker is needed."""
    if threading.current_thread() is not threading.main_thread():
        return
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)  # the server inherits this, so Ctrl-C prints no traceback
    try:
        with suppress(OSError):
            worker_context()
    finally:
        signal.signal(signal.SIGINT, handler)


@contextmanager
def worker_environment(**more: str) -> Iterator[None]:
    """A Python process that starts in this block imports what this one does, and nothing from its working directory."""
    path = os.pathsep.join(str(Path(entry).absolute()) for entry in sys.path)
    values, before = {"PYTHONPATH": path, "PYTHONSAFEPATH": "1", **more}, dict(os.environ)
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
        os.environ.update(before)
