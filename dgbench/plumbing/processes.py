"""What a worker process needs of the process that starts it."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def is_fit_to_fork() -> bool:
    """Once torch is imported, it may have started its threads or opened a card, and neither survives a fork."""
    return sys.platform == "linux" and "torch" not in sys.modules and threading.active_count() == 1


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
