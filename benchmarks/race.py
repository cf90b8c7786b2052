"""Timing programs side by side.

A contestant is a process that works for ever, and prints the number of images after each piece of work. They take
turns, and all but one are suspended with their children. So a change in the machine's speed reaches them alike, no
loader works ahead on another's time, and each has its own allocator and its own peak memory. Each piece is asked for
by a line on the contestant's input. One that does not wait for it gets a head start of a few milliseconds.
"""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
from tabulate import tabulate

_WARM_UP_PIECES = 2
_PIECE_SECONDS = 0.5


def steps_as_asked(images: float, wait: Callable[[], object] = lambda: None) -> Iterator[None]:
    """A contestant's side: take one step for each item. `wait` returns when the device has done all its work."""
    for _ in sys.stdin:
        started, done = time.perf_counter(), 0.0
        while time.perf_counter() - started < _PIECE_SECONDS:
            yield
            done += images
        wait()
        print(done, file=sys.__stdout__, flush=True)


def work_for_ever(step: Callable[[], object], images: float, wait: Callable[[], object] = lambda: None) -> None:
    for _ in steps_as_asked(images, wait):
        step()


class Contestant:
    def __init__(self, name: str, command: Sequence[str]) -> None:
        self.name = name
        self.rates: list[float] = []
        self._process = psutil.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def turn(self, pieces: int = 1) -> float:
        """Images per second over its next pieces of work."""
        self._tell_family(psutil.Process.resume)
        started, images = time.perf_counter(), 0.0
        for _ in range(pieces):
            with suppress(BrokenPipeError):
                os.write(self._process.stdin.fileno(), b"\n")
            if not (line := self._process.stdout.readline()):
                sys.exit(f"{self.name} stopped. Its own message is above.")
            images += float(line)
        seconds = time.perf_counter() - started
        self._tell_family(psutil.Process.suspend)
        return images / seconds

    def peak_gigabytes(self) -> float | None:
        """Linux's high-water mark of resident host memory, without that of any loader processes."""
        status = Path(f"/proc/{self._process.pid}/status")
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e9 if status.exists() else None

    def close(self) -> None:
        self._tell_family(psutil.Process.kill)
        self._process.wait()

    def _tell_family(self, act: Callable[[psutil.Process], None]) -> None:
        with suppress(psutil.NoSuchProcess):
            children = self._process.children(recursive=True)
            for process in (self._process, *children):
                with suppress(psutil.NoSuchProcess):
                    act(process)


def race(commands: Mapping[str, Sequence[str]], rounds: int, ratios: Sequence[tuple[str, str]]) -> str:
    """A table of each contestant's rate and memory, and one of the ratios, which are taken within each round."""
    with ExitStack() as stack:
        field = {}
        for name, command in commands.items():
            print(f"Warming up {name}", file=sys.stderr)
            field[name] = Contestant(name, command)
            stack.callback(field[name].close)
            field[name].turn(_WARM_UP_PIECES)
        for _ in range(rounds):
            for contestant in field.values():
                contestant.rates.append(contestant.turn())
        rates = [(name, _spread(c.rates, 1), c.peak_gigabytes()) for name, c in field.items()]
    pairs = [
        (f"{a} / {b}", _spread([x / y for x, y in zip(field[a].rates, field[b].rates, strict=True)], 2))
        for a, b in ratios
    ]
    return "\n\n".join(
        tabulate(rows, headers, "github", floatfmt=".2f")
        for rows, headers in ((rates, ["", "images/s (quartiles)", "peak GB"]), (pairs, ["", "ratio (quartiles)"]))
    )


def _spread(values: Sequence[float], digits: int) -> str:
    low, median, high = (f"{value:.{digits}f}" for value in statistics.quantiles(values, method="inclusive"))
    return f"{median} ({low}-{high})"
