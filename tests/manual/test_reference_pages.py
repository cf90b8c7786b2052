"""The examples of the pages on runs, data, methods and sweeps."""

import os
import re
import shutil
from dataclasses import fields
from pathlib import Path

import pytest

import miniatures
from dgbench import Batch, Method, Task
from dgbench.method import Trainer
from dgbench.nn import backbones
from miniatures import pictures, tarred, write, write_digits, zipped
from support import ROOT, write_images


def images(domains, classes, count):
    return pictures(f"{domain}/{label}/{n}.png" for domain in domains for label in classes for n in range(count))


@pytest.fixture
def own_data_folder(follow, monkeypatch):
    """A copy of the miniatures, for a test that adds to them."""
    folder = shutil.copytree(os.environ["DGBENCH_DATA"], Path("data").absolute())
    monkeypatch.setenv("DGBENCH_DATA", str(folder))
    return folder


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


def test_datasets(follow, own_data_folder, monkeypatch):
    monkeypatch.setitem(backbones._BUILDERS, "densenet121.tv_in1k", backbones._BUILDERS["small"])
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


def test_results(follow, own_data_folder):
    shutil.rmtree(own_data_folder / "rotated-mnist")
    write_digits(own_data_folder / "rotated-mnist/mnist", 0, 1000)
    assert "DSON" in follow("results.md")["--reference"]


def test_methods(follow):
    assert "per_layer" in follow("methods.md")["list methods dson"]


def test_the_methods_page_has_every_method_and_only_its_real_options(workspace):
    page, listed = (ROOT / "docs/methods.md").read_text("utf-8"), set()
    for names, options in re.findall(r"^\| (`[^|]*) \| [A-Z][^|]* \|(.*)\|$", page, re.MULTILINE):
        for name in re.findall(r"`\+?(.+?)`", names):
            plugin = workspace.registry.get("methods", name)
            named = set(re.findall(r"`(?:\w*\.)?(\w+)[=`]", re.sub(r"those of `\w+`", "", options)))
            assert named <= {field.name for field in fields(plugin.cls.Options)}, name
            listed.add(plugin.name)
    assert listed == {plugin.name for plugin in workspace.registry.all("methods")}


def test_sweeps(follow):
    printed = follow("sweeps.md", only_parsed=["pip install", "--launcher"])
    assert "successive halving" in printed["--halving"] and "freeze=statistics" in printed["--grid freeze"]
    assert [row.method for row in follow.names["tables"][0].rows] == ["bn", "dson"]
