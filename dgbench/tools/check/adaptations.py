"""The checks of an adaptation. It adapts a briefly trained `bn` to the check's unseen domain."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dgbench.data.feed.batches import Pool
from dgbench.engine import model
from dgbench.engine.adapt import Chosen, SiteImages, adapt_weights, predict_adapted
from dgbench.engine.predict import predict_rows
from dgbench.method import Method
from dgbench.plumbing.tensors import tensors_digest
from dgbench.plumbing.words import count
from dgbench.tools.check.bench import Bench, private_workspace
from dgbench.tools.check.checklist import Checklist, Unsound, in_turn
from dgbench.workspace import Workspace

_SHORT = {"protocol.steps": 8, "protocol.batch_size": 4, "data.per_class": 4}


def check_adaptation(
    name: str, workspace: Workspace | None = None, settings: Mapping[str, Any] | None = None
) -> Checklist:
    """Check a registered adaptation. It downloads nothing and leaves nothing behind."""
    workspace = workspace or Workspace()
    own = {key: value for key, value in (settings or {}).items() if not key.startswith("data.")}
    chosen = Chosen.named(name, workspace.registry, own)
    with private_workspace(workspace) as private:
        checks = _AdaptationChecks(chosen, Bench("bn", _SHORT, private))
        steps = (
            ("runs", checks.runs, None),
            ("repeats", checks.repeats, "runs"),
            ("saves and loads", checks.saves_and_loads, "runs"),
            ("can be scored", checks.can_be_scored, "runs"),
        )
        return in_turn(chosen.plugin.name, steps, chosen.plugin.file)


class _AdaptationChecks:
    """Each check returns its evidence, or raises `Unsound`."""

    def __init__(self, chosen: Chosen, bench: Bench) -> None:
        self._chosen, self._bench, stepper = chosen, bench, bench.start()
        for _ in bench.steps(stepper):
            pass
        self._trained = stepper.method
        self._samples, self._labels = bench.unseen_samples()
        self._rows = np.arange(len(self._labels))

    def runs(self) -> str:
        self._adapted = self._adapt()
        before, after = (each.state_dict() for each in (self._trained, self._adapted))
        if {name: value.shape for name, value in before.items()} != {name: v.shape for name, v in after.items()}:
            raise Unsound("It adds, removes or reshapes tensors, so its run could not be loaded. Change only values.")
        if not (changed := [name for name, value in before.items() if not value.equal(after[name])]):
            raise Unsound("It changes none of the model's tensors, which are all that is stored. Change them in place.")
        _require_finite(self._logits(self._adapted))
        return f"it changes {count(len(changed), 'tensor')} of {len(before)}"

    def repeats(self) -> str:
        if tensors_digest(self._adapt().state_dict()) != tensors_digest(self._adapted.state_dict()):
            raise Unsound("A second attempt gives other weights. Draw random numbers from torch, which is seeded.")
        return "a second attempt gives the same weights"

    def saves_and_loads(self) -> str:
        if not torch.allclose(self._logits(self._bench.reload(self._adapted)), self._logits(self._adapted), atol=1e-4):
            raise Unsound(
                "The predictions change once the adapted model is stored. A hook, an attribute or a new layer is not "
                "stored, so put all that it learns into the model's own tensors."
            )
        return "the stored model gives the same logits"

    def can_be_scored(self) -> str:
        if self._chosen.plugin.cls.needs_labels:
            return "it needs labels, so only `dgbench adapt` takes it"
        method, device = self._bench.reload(self._trained), self._bench.device
        logits, _ = predict_adapted(self._chosen, method, method.predict, self._samples, self._rows, device)
        if logits.shape != (len(self._rows), method.task.num_classes):
            raise Unsound("Its step must return a row of logits for each image of its batch.")
        _require_finite(logits)
        return "`eval --adapt` gets logits for every image"

    def _adapt(self) -> Method:
        method, chosen = self._bench.reload(self._trained), self._chosen
        pool = Pool(self._samples, self._rows, self._labels)
        labelled = (pool, self._bench.spec.conditions) if chosen.plugin.cls.needs_labels else None
        site = SiteImages(method, self._samples, self._rows, chosen.batch_size, labelled=labelled)
        with model.naming("bn"):
            adapt_weights(chosen, method, method.predict, site, self._bench.device)
        return method

    def _logits(self, method: Method) -> Tensor:
        return predict_rows(method, method.predict, self._samples, self._rows)[0]


def _require_finite(logits: Tensor) -> None:
    if not logits.isfinite().all():
        raise Unsound("The adapted model's logits are not finite. Look for a division by 0, or a log of it.")
