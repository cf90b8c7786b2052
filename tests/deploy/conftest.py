import json
import os
import re

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file

from dgbench import Request, run
from dgbench.nn import backbones
from support import ROOT, shallow

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before any test imports ONNX Runtime


@pytest.fixture(autouse=True)
def _working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _shallow_backbone(monkeypatch):
    """An export takes about a second for each layer."""
    monkeypatch.setitem(backbones._BUILDERS, "small", shallow)


@pytest.fixture
def examples():
    """A page's blocks of code in one language."""

    def blocks(page, language):
        text = (ROOT / "docs" / page).read_text(encoding="utf-8")
        return re.findall(rf"^```{language}\n(.*?)^```", text, re.MULTILINE | re.DOTALL)

    return blocks


@pytest.fixture
def sites(tmp_path):
    """Three domains of blotchy pictures. Each class of `west` has one of every kind that decodes in its own way."""
    random = np.random.default_rng(0)

    def picture(tint, size=(50, 37), channels=3):
        blotches = random.integers(0, 160, (5, 7, channels)) + tint
        return Image.fromarray(blotches.astype(np.uint8)).resize(size, Image.Resampling.NEAREST)

    for domain in ("north", "south", "west"):
        for name, tint in (("=cat", 0), ("dög", 90)):
            folder = tmp_path / "sites" / domain / name
            folder.mkdir(parents=True)
            for number in range(5):
                picture(tint).save(folder / f"{number}.png")
            Image.fromarray(np.asarray(picture(tint))[..., 0].astype(np.uint16) * 16).save(folder / "12-bit.png")
            if domain == "west":
                exif = Image.Exif()
                exif[0x0112] = 6
                picture(tint).save(folder / "on-its-side.jpg", exif=exif)
                picture(tint, (1300, 1100)).save(folder / "large.jpg")
                picture(tint, channels=4).save(folder / "transparent.png")
                picture(tint).convert("P").save(folder / "palette.gif")
                picture(tint).convert("CMYK").save(folder / "cmyk.jpg")
                picture(tint, (1, 300)).save(folder / "sliver.png")
    return tmp_path / "sites"


@pytest.fixture
def train(sites):
    """Train on `sites` without `west`, on oblong images that the cache keeps larger."""

    def trained(method="bn", workspace=None, **protocol):
        protocol = {"backbone": "small", "image_size": "24x32", "steps": 8, "batch_size": 4} | protocol
        settings = {f"protocol.{key}": value for key, value in protocol.items()}
        (outcome,) = run(Request(method, str(sites), target="west", settings=settings), workspace)
        return outcome

    return trained


@pytest.fixture
def scored(sites, workspace):
    """The logits that scoring stored for an outcome's target, by file."""

    def logits(outcome):
        tensors = load_file(workspace.results / "runs" / outcome.run / outcome.evaluation.predictions.name)
        return dict(zip((sites / name for name in json.loads(bytes(tensors["ids"]))), tensors["logits"], strict=True))

    return logits
