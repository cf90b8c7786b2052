"""The examples of the pages on runs, data, methods and sweeps."""

import os
import re
import shutil
from pathlib import Path

import pytest

import miniatures
from dgbench import Batch, Method, Task
from dgbench.method import Trainer
from miniatures import pictures, tarred, write, zipped
from support import ROOT, write_images


def images(domains, classes, count):
    return pictures(f"{domain}/{label}/{n}.png" for domain in domains for label in classes for n in range(count))


def test_runs(follow):
    follow.run("dgbench train dson --target sketch --protocol short")
    run = follow.words["RUN"]
    printed = follow("runs.md", only_parsed=["--gpu"], RUN=run)
    assert run in printed["list runs"] and run not in printed["--like RUN --set"]
    assert "shared=true" in printed["sweep --like"]


def test_plugins(follow):
    printed = follow("plugins.md")
    assert all(re.search(rf"^\| {row}\b.*\d\.\d", printed["table demo"], re.MULTILINE) for row in ("ERM", "my-idea"))
    follow.run("dgbench check mean_teacher.py")


@pytest.mark.parametrize("contract", [Method, Batch, Task, Trainer])
def test_the_plugins_page_names_all_of_the_contract(contract):
    names = {name for name in [*vars(contract), *contract.__annotations__] if not name.startswith("_")}
    quoted = re.findall(r"`([^`\n]+)`|^(\w+) = ", (ROOT / "docs/plugins.md").read_text("utf-8"), re.MULTILINE)
    assert names - {"name", "train"} <= set(re.findall(r"\w+", str(quoted)))


def test_datasets(follow, monkeypatch):
    monkeypatch.setenv("DGBENCH_DATA", str(shutil.copytree(os.environ["DGBENCH_DATA"], Path("data").absolute())))
    for name in ("camelyon17", "fmow"):
        follow.run(f"dgbench download {name} --from {write(Path(name), getattr(miniatures, name)())}")
    vlcs = images(("Caltech101", "LabelMe", "SUN09", "VOC2007"), ("bird", "car", "chair", "dog", "person"), 1)
    Path("vlcs.tar.gz").write_bytes(tarred(vlcs))
    Path("leaves.zip").write_bytes(zipped(images(("hill", "river", "coast"), ("healthy", "rust", "scab"), 2)))
    printed = follow("datasets.md", only_parsed=["download office-home"])
    assert "labels agree" in printed["check leaves.py"] and "worst" in printed["fmow-official"].lower()


def test_your_own_data(follow):
    write_images(Path("sites"))
    write_images(Path(), ["new-site"], seed=1)
    printed = follow("data.md")
    assert Path("sites.png").is_file() and "new-site: " in printed["eval RUN"]
