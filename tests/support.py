"""Helpers that several test files use."""

import json
import os
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from dgbench import Batch, Request, Task, Workspace
from dgbench.engine import model
from dgbench.engine.inputs import Sources
from dgbench.engine.plan import plan
from dgbench.engine.stepper import Stepper
from dgbench.nn import ResNet, backbones
from dgbench.results.store import Store

ROOT = Path(__file__).parent.parent
DOMAINBED = json.loads((ROOT / "tests" / "from_domainbed.json").read_text("utf-8"))
"""What DomainBed's own code gives. `from_domainbed.py` writes it."""
DGBENCH = [sys.executable, "-m", "dgbench"]
CORE = ["bn", "ibn", "dsbn", "sn", "dson", "fusion"]
TINY = {"protocol.steps": 6, "protocol.batch_size": 4, "protocol.validate_every": 3}
TINY_FLAGS = ["--dataset", "demo", "--steps", "6", "--batch-size", "4", "--set", "protocol.validate_every=3"]
PETS = """
    @register("pets", version=1)
    class Pets(Dataset):
        domains = (Domain("north"), Domain("south"), Domain("west"))

        def read(self, domain):
            return [ImageFile(path, path.parent.name) for path in (self.root / domain).glob("*/*")]
"""
"""A plugin for what `write_images` writes."""


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


def tiny(method="bn", settings=None, **fields):
    """A request that trains in a fraction of a second."""
    return Request(method, **{"dataset": "demo", "target": "ink"} | fields, settings=TINY | (settings or {}))


def history(outcome, workspace):
    return Store(workspace.results).folder(outcome.run).history(outcome.record)


def stepper_of(request, runtime):
    """The engine's stepper, before its first step."""
    workspace, device = Workspace(), runtime.open()
    spec = plan(request, workspace).spec
    sources = Sources(spec, workspace)
    method = model.build(spec, sources.facts.train_images, workspace.registry, workspace.data)
    model.place(method, device.torch_device)
    return Stepper(method, spec, sources.load(method, device.torch_device), device)


def subprocess_environment():
    return os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": str(torch.get_num_threads())}


def make_method(name, sources=3, classes=5, backbone="small", size=32, batch_size=4, steps=100, **options):
    """A registered method outside the engine, with BN layers that are far from their initial state."""
    torch.manual_seed(0)
    cls = Workspace().registry.get("methods", name).cls
    task = Task(tuple("abcdefg"[:sources]), classes, (20,) * sources, (size, size), batch_size, steps)
    return cls(task, cls.Options(**options), make_backbone(backbone, size))


def shallow(size, whole=backbones._BUILDERS["small"]):
    """`small` with only its stem and its third stage, for tests whose cost grows with the number of layers."""
    net = whole(size)
    stages = [torch.nn.Sequential(), torch.nn.Sequential(), net.layer3, torch.nn.Sequential()]
    return ResNet(net.conv1, net.maxpool, stages, net.stage_widths)


def make_backbone(name="small", size=32):
    torch.manual_seed(1)
    backbone = backbones.create(name, (size, size))
    for layer in backbone.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            scramble(layer)
    return backbone


@torch.no_grad()
def scramble(bn):
    bn.weight.uniform_(0.5, 1.5)
    bn.bias.normal_(0, 0.3)
    bn.running_mean.normal_(0, 0.3)
    bn.running_var.uniform_(0.5, 1.5)
    return bn


def make_batch(method, seed=0, dtype=torch.float32):
    task, generator = method.task, torch.Generator().manual_seed(seed)
    count = task.num_sources * task.batch_size
    raw = torch.rand(count, 3, *task.image_size, generator=generator, dtype=dtype)
    images = method.backbone.normalise(raw)
    return Batch(
        images=images,
        labels=torch.randint(task.num_classes, (count,), generator=generator),
        domains=torch.arange(task.num_sources).repeat_interleave(task.batch_size),
        indices=torch.arange(count),
        num_domains=task.num_sources,
        raw=raw,
        view=lambda: images.flip(3),
    )


def write_images(root, domains=("north", "south", "west"), classes=("cat", "dog"), count=10, seed=0):
    """`<domain>/<class>/<n>.png` files of noise, whose brightness tells the class."""
    random = np.random.default_rng(seed)
    for domain in domains:
        for label, name in enumerate(classes):
            (root / domain / name).mkdir(parents=True, exist_ok=True)
            for number in range(count):
                pixels = random.integers(0, 100, (32, 32, 3)) + label * 150 // max(len(classes) - 1, 1)
                Image.fromarray(pixels.astype(np.uint8)).save(root / domain / name / f"{number}.png")
    return root


def write_plugin(folder, body, name="plugin.py"):
    """A plugin file: the usual imports, then `body`."""
    imports = "import os, signal, torch\nfrom dataclasses import dataclass\nfrom dgbench import *\n"
    folder.mkdir(parents=True, exist_ok=True)
    (folder / name).write_text(imports + textwrap.dedent(body))
    return folder / name
