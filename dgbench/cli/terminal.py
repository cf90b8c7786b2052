"""Messages and progress, on stderr."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import TYPE_CHECKING

from dgbench.plumbing import screen
from dgbench.plumbing.progress import Update, Work, duration, messages_to

if TYPE_CHECKING:
    from rich.progress import Progress

_QUIET_SECONDS = 0.5
_LINE_EVERY_SECONDS = 10


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = {logging.WARNING: "Warning: ", logging.ERROR: "Error: "}.get(record.levelno, "")
        # Looked up each time: while a bar is shown, Rich replaces sys.stderr to print above it.
        screen.say(prefix + record.getMessage(), sys.stderr)


def messages(level: int = logging.INFO) -> AbstractContextManager[None]:
    return messages_to(_Handler(), level)


def reporter(work: Work) -> AbstractContextManager[Update]:
    """A bar on a terminal, and a line now and then in a log file."""
    return (_bar if sys.stderr.isatty() else _lines)(work.description, work.total, work.first)


class _Clock:
    def __init__(self, total: int | None, done: int) -> None:
        self._total, self._first, self._started = total, done, time.monotonic()

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def status(self, done: float) -> tuple[str, str]:
        """How much is done, and the time left if that is known."""
        count = f"{int(done):,}/{self._total:,}" if self._total else f"{int(done):,}"
        left = ""
        if self._total and self._first < done < self._total:
            left = f"{duration(self.elapsed * (self._total - done) / (done - self._first))} left"
        return count, left


def _spaced(*parts: str) -> str:
    return "  ".join(filter(None, parts))


@contextmanager
def _lines(description: str, total: int | None, first: int) -> Iterator[Update]:
    clock, printed = _Clock(total, first), 0.0
    shown: tuple[float, str] | None = None

    def update(done: float, detail: str = "") -> None:
        nonlocal printed, shown
        due = clock.elapsed - printed > _LINE_EVERY_SECONDS or (done == total and (printed or detail))
        if due and shown != (done, detail):
            printed, shown = clock.elapsed, (done, detail)
            count, left = clock.status(done)
            print(f"{description}: {_spaced(count, detail, left)}", file=sys.stderr, flush=True)

    yield update


@cache
def _bars() -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn
    from rich.table import Column

    # The status takes the room that is left. It ends with the detail, which is what a narrow terminal cuts off.
    name = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, max_width=32))
    status = TextColumn("{task.fields[status]}", markup=False, table_column=Column(no_wrap=True, ratio=1))
    console = Console(stderr=True)
    return Progress(
        name,
        BarColumn(console.width // 5),
        status,
        console=console,
        expand=True,
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
    )


@contextmanager
def _bar(description: str, total: int | None, first: int) -> Iterator[Update]:
    bars, clock = _bars(), _Clock(total, first)
    task = bars.add_task(description, total=total, completed=first, status="", visible=False)

    def update(done: float, detail: str = "") -> None:
        if clock.elapsed > _QUIET_SECONDS:
            bars.update(task, completed=done, status=_spaced(*clock.status(done), detail), visible=True)

    bars.start()
    try:
        yield update
    finally:
        bars.remove_task(task)
        if not bars.tasks:
            bars.stop()
