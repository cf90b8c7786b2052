"""Images per second with ResNet-18, data loading included. Use an idle machine.

    python benchmarks/speed.py                after `dgbench download pacs`
    python benchmarks/speed.py --synthetic    on JPEG files of PACS's size, made on the spot
    python benchmarks/speed.py --domainbed DomainBed    beside the ERM of that checkout

rivals    bn and dson beside a conventional pipeline and the machine's limit
training  the six core methods, or those of --methods, beside bn
scoring   the same, predicting
cores     one run of bn on all cores, beside a single-threaded run on each
"""

import argparse
import os
import shlex
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from race import race

from dgbench import Runtime, UserError, Workspace
from dgbench.data.catalogue import open_dataset

SOURCES = ("art_painting", "cartoon", "photo")


def write_synthetic(root: Path) -> list[Path]:
    random = np.random.default_rng(0)
    for source in SOURCES:
        for number in range(7 * 50):
            path = root / source / f"class-{number % 7}" / f"{number}.jpg"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(random.integers(0, 256, (28, 28, 3), np.uint8)).resize((227, 227)).save(path, quality=90)
    return [root / source for source in SOURCES]


def pacs_folders() -> list[Path]:
    pacs = open_dataset("pacs", Workspace())
    return [pacs.root / "images" / source for source in SOURCES]


def compare(given: argparse.Namespace, dataset: str, folders: list[Path]) -> None:
    device = Runtime(given.device, precision=given.precision).open()
    about = device.environment()
    print(f"{about.hardware}, {about.threads} threads, {about.precision}, torch {about.versions['torch']}")
    print(f"{given.image_size} px, {given.batch_size} images for each of 3 sources, {given.rounds} rounds", flush=True)

    def command(script: str, *arguments: object) -> list[str]:
        shared = ["--image-size", given.image_size, "--batch-size", given.batch_size, "--device", about.device]
        return [sys.executable, *map(str, (Path(__file__).with_name(script), *arguments, *shared))]

    def ours(*task: str) -> list[str]:
        data = ["--dataset", dataset, "--source", ",".join(SOURCES)]
        return command("ours.py", *task, *data, "--precision", about.precision, "--compile", given.compile)

    def conventional(method: str) -> dict[str, list[str]]:
        return {
            f"conventional {method}, {count} workers": command("conventional.py", method, *folders, "--workers", count)
            for count in given.workers.split(",")
        }

    usual_bn, usual_dson = conventional("bn"), conventional("dson")
    others = {name: shlex.split(line) for name, _, line in (text.partition("=") for text in given.also)}
    if given.domainbed:
        others["DomainBed"] = command("domainbed_erm.py", given.domainbed, *folders)
    rivals = {"limit": ours("limit"), "bn": ours("train", "bn"), "dson": ours("train", "dson")}
    methods = list(dict.fromkeys(["bn", *given.methods.split(",")]))
    against_bn = [(name, "bn") for name in methods[1:]]
    cores = {"a run on each core": ours("train", "bn", "--run-per-core"), "one run": ours("train", "bn")}
    races = {
        "rivals": (
            rivals | usual_bn | usual_dson | others,
            [*(("bn", name) for name in ("limit", *usual_bn, *others)), *(("dson", name) for name in usual_dson)],
        ),
        "training": ({name: ours("train", name) for name in methods}, against_bn),
        "scoring": ({name: ours("score", name) for name in methods}, against_bn),
        "cores": (cores, [("a run on each core", "one run")]),
    }
    for name in given.races:
        commands, ratios = races[name]
        print(f"\n{name}\n\n{race(commands, given.rounds, ratios)}", flush=True)


def main() -> None:
    races = ["rivals", "training", "scoring", "cores"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--races", nargs="+", choices=races, default=races)
    parser.add_argument("--methods", default="ibn,dsbn,sn,dson,fusion")
    parser.add_argument("--synthetic", action="store_true")
    parser.add_argument("--rounds", type=int, choices=range(2, 100), default=7, metavar="N")
    parser.add_argument("--image-size", type=int, default=224)
    parser.add_argument("--batch-size", type=int, default=16, help="for each source")
    parser.add_argument("--workers", default="0,1", help="the counts to try, for each of the conventional loaders")
    for flag in ("--device", "--precision", "--compile"):
        parser.add_argument(flag, default="auto", help="as in `dgbench train`")
    parser.add_argument("--domainbed", type=Path, metavar="CHECKOUT", help="a clone of DomainBed, as a further rival")
    parser.add_argument(
        "--also",
        action="append",
        default=[],
        metavar="NAME=COMMAND",
        help="a further rival, which trains for ever and prints the number of images after each step",
    )
    given = parser.parse_args()
    if given.domainbed and not (given.domainbed / "domainbed" / "scripts" / "train.py").is_file():
        parser.error(f"{given.domainbed} has no domainbed/scripts/train.py. Give --domainbed the top of its clone.")
    if given.domainbed and given.image_size != 224:
        parser.error("DomainBed trains only at 224 px. Leave out --image-size or --domainbed.")
    with tempfile.TemporaryDirectory() as temporary:
        if given.synthetic:
            os.environ["DGBENCH_DATA"] = str(Path(temporary, "data"))
            compare(given, str(Path(temporary, "images")), write_synthetic(Path(temporary, "images")))
        else:
            compare(given, "pacs", pacs_folders())


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        sys.exit(str(error))
