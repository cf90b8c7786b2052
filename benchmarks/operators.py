"""Where the time of a step goes on a CPU, by operator, or how many operators it launches on the tests' stand-in card.

python benchmarks/operators.py bn --dataset pacs --target S --protocol dson --batch-size 16
python benchmarks/operators.py dson --count --dataset demo --target ink --protocol dson --batch-size 8 --image-size 16
"""

import argparse
import sys
import time
from pathlib import Path
from unittest.mock import patch

import torch
from ours import prepare
from tabulate import tabulate
from torch.profiler import ProfilerActivity, profile

from dgbench import Request, Runtime
from dgbench.data.feed.batches import Feed


def count(request: Request, task: str, precision: str) -> None:
    """The second step, since an optimiser makes its state in the first."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from standin.card import Cuda, Launches

    whole, feed, batch = Launches(), Launches(), Feed.batch

    def counted(*arguments: object) -> object:
        with feed:
            return batch(*arguments)

    with Cuda().plugged_in():
        step, _ = prepare(request, task, Runtime("cuda", precision=precision, compile="off").open())
        step()
        with whole, patch.object(Feed, "batch", counted):
            step()
    print(f"{whole.counts.total():,} operators a step, of which {feed.counts.total():,} make the training batch")
    print(tabulate(whole.counts.most_common(12), ["operator", "calls a step"], "github"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("method")
    parser.add_argument("--dataset", default="pacs")
    parser.add_argument("--target", default="S")
    parser.add_argument("--protocol")
    parser.add_argument("--batch-size", type=int)
    parser.add_argument("--image-size", type=int)
    parser.add_argument("--count", action="store_true")
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--task", choices=["train", "score"], default="train")
    given = parser.parse_args()

    chosen = {"batch_size": given.batch_size, "image_size": given.image_size, "weights": given.count and "none"}
    settings = {f"protocol.{key}": value for key, value in chosen.items() if value}
    request = Request(given.method, given.dataset, None, given.target, given.protocol, 0, settings)
    if given.count:
        return count(request, given.task, given.precision)
    step, _ = prepare(request, given.task, Runtime("cpu", precision=given.precision).open())
    step()
    # The profiler fragments the heap. Without spare pages, the first touch of new ones is charged to some operator.
    torch.ones(2**30)
    with profile(activities=[ProfilerActivity.CPU]) as profiler:
        started, steps = time.perf_counter(), 0
        while steps < 4 or time.perf_counter() - started < 1:
            step()
            steps += 1
        seconds = time.perf_counter() - started
    events = sorted(profiler.key_averages(), key=lambda event: -event.self_cpu_time_total)
    rows = [(event.key, event.count / steps, event.self_cpu_time_total / seconds / 1e4) for event in events[:12]]
    print(f"{1000 * seconds / steps:.0f} ms a step, profiling included")
    print(tabulate(rows, ["operator", "calls a step", "% of the time"], "github", floatfmt=("", ".0f", ".1f")))


if __name__ == "__main__":
    main()
