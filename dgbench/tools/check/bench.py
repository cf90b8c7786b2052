"""One run of a method on the check's data, driven a step at a time through the engine's own stepper."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

from dgbench.data.feed.cache import cached_images
from dgbench.data.feed.samples import Samples
from dgbench.data.index import index_domain
from dgbench.dataset import Generated
from dgbench.engine import model
from dgbench.engine.checkpoint import Checkpoints, Journal
from dgbench.engine.device import Runtime
from dgbench.engine.inputs import Sources
from dgbench.engine.plan import Request, plan
from dgbench.engine.reopen import dataset_of
from dgbench.engine.stepper import Stepper
from dgbench.method import Method
from dgbench.plumbing import progress
from dgbench.plumbing.files import to_json
from dgbench.plumbing.tensors import restore, snapshot
from dgbench.results.records import Validation
from dgbench.tools.check.checklist import Unsound
from dgbench.workspace import Workspace

DATASET_FILE = Path(__file__).with_name("patterns.py")
_PROTOCOL_FILE = DATASET_FILE.with_suffix(".toml")
_TARGET = "grey"
_LONGEST_MULTIPLE = 10


class Diverged(Unsound):
    pass


@contextmanager
def private_workspace(workspace: Workspace) -> Iterator[Workspace]:
    """With the user's plugins and the check's data, in a folder that is removed afterwards."""
    with TemporaryDirectory(prefix="dgbench-check-") as folder, progress.quiet():
        yield Workspace(Path(folder, "data"), Path(folder, "results"), [*workspace.plugins, DATASET_FILE])


class Bench:
    """It computes on the CPU in float32, where a run repeats exactly, and stores no run."""

    def __init__(self, name: str, settings: Mapping[str, Any], workspace: Workspace) -> None:
        request = Request(name, "check-patterns", target=_TARGET, protocol=str(_PROTOCOL_FILE), settings=settings)
        self.spec = plan(request, workspace).spec
        self._workspace, self.device = workspace, Runtime("cpu", precision="fp32").open()
        self._sources = Sources(self.spec, workspace)

    def start(self) -> Stepper:
        """A stepper at step 0, with a method that is built anew."""
        device, steps = self.device.torch_device, self.spec.conditions.steps
        method = model.build(
            self.spec, self._sources.facts.train_images, self._workspace.registry, self._workspace.data
        )
        model.place(method, device)
        if not 1 <= method.length() <= _LONGEST_MULTIPLE * steps:
            raise Unsound(
                f"Its length() is {method.length()} where the protocol has {steps} steps. "
                "Derive it from task.steps, so that --steps scales the run."
            )
        model.notes(method, self.spec)
        return Stepper(method, self.spec, self._sources.load(method, device), self.device)

    def advance(self, stepper: Stepper) -> Validation | None:
        """One step, and a validation half-way and at the end."""
        with model.naming(self.spec.name):
            loss = stepper.advance().item()
            validation = stepper.validate() if stepper.step in (stepper.steps // 2, stepper.steps) else None
        if not math.isfinite(loss):
            raise Diverged(f"Its loss is {loss} at step {stepper.step}. Look for a division by 0, or a log of it.")
        to_json(validation)  # fails on diagnostics that a run could not store
        return validation

    def steps(self, stepper: Stepper) -> Iterator[Validation | None]:
        while stepper.step < stepper.steps:
            yield self.advance(stepper)

    def resume(self, stepper: Stepper) -> Stepper:
        """The stepper that a new process would make from a checkpoint of this one."""
        checkpoints = Checkpoints(self._workspace.results)
        checkpoints.save(stepper.state(), Journal(self.device.environment()))
        saved, resumed = checkpoints.newest(), self.start()
        assert saved
        resumed.restore(saved[0], stepper.step)
        return resumed

    def reload(self, method: Method) -> Method:
        """The method that `dgbench eval` would load from this one's weights."""
        state = safetensors.torch.load(safetensors.torch.save(snapshot(method.state_dict())))
        loaded = model.build(self.spec, self._sources.facts.train_images, self._workspace.registry, data=None)
        restore(loaded, state)
        return model.place(loaded.eval(), self.device.torch_device)

    def unseen_samples(self) -> tuple[Samples, np.ndarray]:
        """The target as scoring reads it, and its labels."""
        index = index_domain(dataset_of(self.spec, self._workspace), _TARGET, self._workspace.cache)
        images = cached_images(index, self.spec.conditions, self._workspace.cache, self._workspace.said)
        return Samples(images, self.device.torch_device), index.label_numbers(self.spec.classes)

    def unseen_images(self, count: int) -> Tensor:
        """Images of the target, in [0, 1]."""
        domain = dataset_of(self.spec, self._workspace).read(_TARGET)
        assert isinstance(domain, Generated)
        images = torch.from_numpy(domain.make().images[:count]).permute(0, 3, 1, 2) / 255
        return torch.nn.functional.interpolate(images, self.spec.conditions.image_size)
