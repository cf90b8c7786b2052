"""How much of a slow disk's time a step hides, by reading the next batches in the background.

    python benchmarks/slow_disk.py

The feed is the real one. The disk is a stand-in that serves one read at a time and sleeps for each image, and the card
is one that sleeps for each step, so the figures depend little on this machine.
"""

import argparse
import statistics
import threading
import time
from contextlib import nullcontext

import numpy as np
import torch
from tabulate import tabulate

from dgbench.data.feed.batches import Feed, Pool
from dgbench.data.feed.samples import Samples
from dgbench.protocols.schema import Protocol

SOURCES, BATCH_SIZE, SIZE, IMAGES = 3, 32, (16, 16), 100_000


class SlowDisk:
    shape, nbytes = (IMAGES, *SIZE, 3), IMAGES * SIZE[0] * SIZE[1] * 3

    def __init__(self, seconds_per_image: float) -> None:
        self._seconds, self._busy = seconds_per_image, threading.Lock()

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        with self._busy:
            time.sleep(self._seconds * len(rows))
        return np.zeros((len(rows), *SIZE, 3), np.uint8)


def milliseconds_a_step(disk_ms: float, card_ms: float, steps: int, ahead: bool) -> float:
    samples = Samples(SlowDisk(disk_ms / 1000 / SOURCES / BATCH_SIZE), torch.device("cpu"))
    pools = [Pool(samples, np.arange(IMAGES), np.zeros(IMAGES, int))] * SOURCES
    feed, ends = Feed(pools, None, Protocol(image_size=SIZE, batch_size=BATCH_SIZE), 0, lambda raw: raw), []
    with feed.reading_ahead() if ahead else nullcontext():
        for step in range(steps + 1):
            feed.batch(step)
            time.sleep(card_ms / 1000)
            ends.append(time.perf_counter())
    return 1000 * statistics.median(np.diff(ends))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--card-ms", type=float, default=100)
    parser.add_argument("--disk-ms", type=float, nargs="+", default=[0, 50, 90, 200], help="for each batch")
    parser.add_argument("--steps", type=int, default=30)
    given = parser.parse_args()
    rows = [
        (disk, *(milliseconds_a_step(disk, given.card_ms, given.steps, ahead) for ahead in (False, True)))
        for disk in given.disk_ms
    ]
    print(f"Median ms a step, of which the card takes {given.card_ms:g}")
    print(tabulate(rows, ["disk, ms a batch", "read in the step", "read ahead"], "github", floatfmt=".0f"))


if __name__ == "__main__":
    main()
