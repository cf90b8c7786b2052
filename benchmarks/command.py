"""Where the time of a whole `dgbench train` goes, from the shell's prompt to the printed score. Use an idle machine.

    python benchmarks/command.py dson --target S --protocol short

The flags are those of `dgbench train`. It runs the command three times:

cold      with an empty cache of decoded images
warm      with the next seed, and the cache that the first has left
repeated  the same again, which only finds the finished run
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tabulate import tabulate

from dgbench import Workspace

TRAINING, REST = "training steps", "everything else"


def train_timed(report: Path, words: list[str]) -> None:
    """The command's side. A phase within another, such as decoding the target, is counted only as the inner one."""
    started = time.perf_counter()
    import torchvision  # noqa: F401

    from dgbench.cli import main as dgbench
    from dgbench.data.feed import cache
    from dgbench.engine.checkpoint import Checkpoints
    from dgbench.engine.evaluate import Scorer
    from dgbench.engine.stepper import Stepper

    seconds, under_way = defaultdict(float, {"importing": time.perf_counter() - started}), [REST]

    def timed(function: Callable[..., Any], phase: str) -> Callable[..., Any]:
        def call(*arguments: Any, **named: Any) -> Any:
            began = time.perf_counter()
            under_way.append(phase)
            try:
                return function(*arguments, **named)
            finally:
                spent = time.perf_counter() - began
                seconds[under_way.pop()] += spent
                seconds[under_way[-1]] -= spent

        return call

    for owner, name, phase in (
        (cache, "_build", "decoding images"),
        (Stepper, "advance", TRAINING),
        (Stepper, "validate", "validation"),
        (Checkpoints, "save", "checkpoints"),
        (Scorer, "score", "scoring the target"),
    ):
        setattr(owner, name, timed(getattr(owner, name), phase))
        seconds[phase] = 0.0
    sys.argv = ["dgbench", "train", *words]
    try:
        dgbench()
    finally:
        seconds.pop(REST, None)
        report.write_text(json.dumps(seconds))


def phases(words: list[object], scratch: Path) -> dict[str, float]:
    report, started = scratch / "phases.json", time.perf_counter()
    command = [sys.executable, __file__, "--report", report, *words]
    if status := subprocess.run([*map(str, command)], stdout=sys.stderr).returncode:
        sys.exit(status)
    whole, seconds = time.perf_counter() - started, json.loads(report.read_text())
    outside = {"outside training, %": 100 * (1 - seconds[TRAINING] / whole)}
    return seconds | {REST: whole - sum(seconds.values()), "the whole command": whole} | outside


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--seed", type=int, default=0, help="the first of the two")
    parser.add_argument("--results", type=Path, help="a folder that keeps the runs, and has neither of them yet")
    if sys.argv[1:2] == ["--report"]:
        return train_timed(Path(sys.argv[2]), sys.argv[3:])
    given, words = parser.parse_known_args()
    workspace = Workspace()
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        (scratch / "data").mkdir()
        for kept in set(workspace.data.glob("*")) - {workspace.cache}:
            (scratch / "data" / kept.name).symlink_to(kept)
        words += ["--data", scratch / "data", "--results", given.results or scratch / "results"]
        seeds = {"cold": given.seed, "warm": given.seed + 1, "repeated": given.seed + 1}
        found = {name: phases([*words, "--seed", seed], scratch) for name, seed in seeds.items()}
    rows = [[phase, *(each[phase] for each in found.values())] for phase in found["cold"]]
    print(tabulate(rows, ["seconds", *found], "github", floatfmt=".1f"))


if __name__ == "__main__":
    main()
