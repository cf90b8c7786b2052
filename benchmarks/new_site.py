"""The example of docs/deploy.md on PACS: what each adaptation does for Sketch, and what it costs.

    OMP_NUM_THREADS=1 python benchmarks/new_site.py ~/.cache/dgbench/pacs/images example

It lays the images out in the second folder as the page has them, and runs the commands there.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil
from tabulate import tabulate

INCOMING = 1000
LABELLED = 30
"""Of each class."""
ADAPTATIONS = {"adabn": "incoming", "tent": "incoming", "t3a": "incoming", "finetune": "labelled"}


def lay_out(pacs: Path, folder: Path) -> None:
    """Sketch is parted at random into `labelled`, `incoming` with its labels hidden, and `audit`."""
    (folder / "sites").mkdir(parents=True)
    for domain in ("art_painting", "cartoon", "photo"):
        (folder / "sites" / domain).symlink_to(pacs / domain)
    files, drawn = sorted((pacs / "sketch").glob("*/*")), random.Random(0)
    files.sort(key=lambda _: drawn.random())
    classes = {file.parent for file in files}
    labelled = {file for label in classes for file in [each for each in files if each.parent == label][:LABELLED]}
    rest = [file for file in files if file not in labelled]
    places = {folder / "labelled" / file.parent.name / file.name: file for file in labelled}
    places |= {folder / "incoming" / f"{number}{file.suffix}": file for number, file in enumerate(rest[:INCOMING])}
    places |= {folder / "audit" / file.parent.name / file.name: file for file in rest[INCOMING:]}
    places |= {folder / "many" / f"{number}{file.suffix}": file for number, file in enumerate(files)}
    for place, file in places.items():
        place.parent.mkdir(parents=True, exist_ok=True)
        place.symlink_to(file)


def measured(folder: Path, *words: str) -> dict:
    """A command's JSON, with its CPU seconds and its peak memory. Mapped files, which cost no memory, are left out."""
    with tempfile.TemporaryFile() as output:
        began, peak = _cpu_seconds(), 0
        process = psutil.Popen([sys.executable, "-m", "dgbench", *words, "--json"], cwd=folder, stdout=output)
        while process.poll() is None:
            with suppress(psutil.Error):
                memory = process.memory_info()
                peak = max(peak, memory.rss - memory.shared)
            time.sleep(0.05)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, words)
        output.seek(0)
        return json.load(output) | {"seconds": _cpu_seconds() - began, "peak": peak / 1e6}


def _cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("pacs", type=Path, help="The folder with PACS's four domains.")
    parser.add_argument("folder", type=Path, help="A new folder to work in.")
    arguments = parser.parse_args()
    folder = arguments.folder
    lay_out(arguments.pacs.resolve(), folder)

    runs = {"as trained": measured(folder, "train", "bn", "--dataset", "sites", "--source", "all")}
    trained = runs["as trained"]["run"]
    for name, images in ADAPTATIONS.items():
        runs[name] = measured(folder, "adapt", trained, images, "--method", name)
    runs["adabn, then finetune"] = measured(folder, "adapt", runs["adabn"]["run"], "labelled", "--method", "finetune")
    on_sources = measured(folder, "calibrate", trained)

    rows = []
    for name, run in [*runs.items(), ("calibrated on the sources", on_sources)]:
        calibrated = measured(folder, "calibrate", run["run"], "labelled")
        before, after = (measured(folder, "eval", each["run"], "--dataset", "audit") for each in (run, calibrated))
        scores = calibrated["before"]["accuracy"], before["target_accuracy"], before["target_ece"], after["target_ece"]
        rows.append([name, run["seconds"], *scores])
    header = [
        "run",
        "CPU seconds",
        "accuracy on labelled",
        "accuracy on audit",
        "ECE",
        "ECE once calibrated on labelled",
    ]
    print(tabulate(rows, header, "github", floatfmt=["", ".0f", *[".1f"] * 4]))
    print(f"ECE on source validation: {on_sources['before']['ece']:.1f}, and {on_sources['after']['ece']:.1f} after")
    many = measured(folder, "adapt", trained, "many", "--method", "tent")
    print(f"Peak memory of tent: {runs['tent']['peak']:,.0f} MB, and {many['peak']:,.0f} MB for all of Sketch")


if __name__ == "__main__":
    main()
