"""Transferable curriculum learning, as METHOD+tcl: adversarial adaptation to the target's unlabelled images.

After a warm-up, only the source images that are easy to classify and that look like the target take part. Shu et al.,
Transferable Curriculum for Weakly-Supervised Domain Adaptation (AAAI 2019). The loss, the layers and the constants are
those of the authors' code (thuml/TCL) for Office-31; DSON's Table 7 gives no details of its own use.

Departures: the backbone trains. The sources are pooled against one discriminator, and their term and the target's each
weigh a half. A method with branches gets one more for the target, and predicts with it. The warm-up and the reversal's
ramp are fractions of the run, as they would be of 10,000 steps. The last weights are used, where the code reports its
best target accuracy.

Two more departures keep a short run from collapsing onto one class. The new layers have PyTorch's initial weights,
which are far larger than the code's. And the curriculum keeps every image of a class that has not been learnt yet
(`floor`), which it would otherwise drop for good.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot, softplus

from dgbench import Batch, Branched, LogUniform, Task, Uniform, Unsupported, Wrapper, option, register
from dgbench.nn import entropy, ramp, reverse_gradient
from dgbench.wrapper import innermost

BIBTEX = """@inproceedings{shu2019transferable,
  author = {Shu, Y. and Cao, Z. and Long, M. and Wang, J.},
  title = {Transferable Curriculum for Weakly-Supervised Domain Adaptation},
  booktitle = {AAAI}, year = 2019}"""


@register("tcl", version=1, title="TCL", bibtex=BIBTEX, family="feature alignment")
class TCL(Wrapper):
    @dataclass(frozen=True)
    class Options:
        tau_y: float = option(0.3, above=0, max=1, search=Uniform(0.1, 0.5))
        """About the least probability of its label at which a source image is kept."""
        tau_d: float = option(0.5, min=0, below=1)
        lambda_d: float = option(0.1, min=0, search=LogUniform(0.01, 1))
        """How much it counts in the curriculum that an image looks like the target."""
        eta: float = option(0.1, min=0, search=LogUniform(0.01, 1))
        """The weight of the target's entropy."""
        warmup: float = option(0.3, min=0, max=1)
        """The share of the run in which every source image is kept."""
        floor: float = option(0.25, min=0, max=1)
        """A class is kept whole while a smaller share of its recent images than this would pass. The authors' is 0."""

    adapts = True
    options: Options
    seen: Tensor
    passed: Tensor

    @classmethod
    def inner_task(cls, task: Task) -> Task:
        return replace(task, sources=(*task.sources, "(target)"), train_images=(*task.train_images, 0))

    def setup(self) -> None:
        method = innermost(self)
        if self.inner_overrides("loss") or type(method.head) is not nn.Linear:
            raise Unsupported(
                f"brings its own loss and head, and would drop those of {self.inner.name}. Put it around a method "
                "that only changes the backbone, such as its normalisation."
            )
        method.head = nn.Sequential(nn.Linear(method.backbone.width, 256), nn.Linear(256, self.task.num_classes))
        self.discriminator = nn.Sequential(
            *(nn.Linear(256, 1024), nn.ReLU(), nn.Dropout(0.5)),
            *(nn.Linear(1024, 1024), nn.ReLU(), nn.Dropout(0.5)),
            nn.Linear(1024, 1),
        )
        for name in ("seen", "passed"):  # moving counts of each class's source images
            self.register_buffer(name, torch.zeros(self.task.num_classes))

    def loss(self, batch: Batch) -> Tensor:
        assert batch.unlabelled is not None
        method, options, sizes = innermost(self), self.options, [len(batch.images), len(batch.unlabelled)]
        bottleneck, classifier = method.head.children()
        features = bottleneck(method.backbone(torch.cat([batch.images, batch.unlabelled])))
        z_source, z_target = classifier(features).float().split(sizes)
        # With q = P(source) = sigmoid(d), −log q is softplus(−d) and −log(1 − q) is softplus(d).
        d = self.discriminator(reverse_gradient(features, ramp(self.trainer.progress)))
        d_source, d_target = d.float().squeeze(1).split(sizes)

        errors = cross_entropy(z_source, batch.labels, reduction="none")
        v = self.curriculum(errors, d_source, batch.labels)
        domain_loss = ((v * softplus(-d_source)).mean() + softplus(d_target).mean()) / 2
        return (v * errors).mean() + domain_loss + options.eta * entropy(z_target)

    def curriculum(self, errors: Tensor, d: Tensor, labels: Tensor) -> Tensor:
        """v: which source images take part."""
        options = self.options
        threshold = -math.log(options.tau_y) - options.lambda_d * math.log(1 - options.tau_d)
        passes = errors + options.lambda_d * softplus(d) < threshold
        members = one_hot(labels, self.task.num_classes).float()
        self.seen.lerp_(members.sum(0), 0.1)
        self.passed.lerp_((members * passes.unsqueeze(1)).sum(0), 0.1)
        if self.trainer.progress < options.warmup:
            return torch.ones_like(passes)
        return passes | (self.passed < options.floor * self.seen)[labels]

    def predict(self, images: Tensor) -> Tensor:
        if isinstance(innermost(self), Branched):
            return self.inner.predict_branch(images, self.task.num_sources)
        return self.inner.predict(images)

    def validate(self, images: Tensor, source: int) -> Tensor:
        """As without TCL: the target's branch alone has the wrong statistics for a source's images."""
        return self.inner.validate(images, source)

    def predict_branch(self, images: Tensor, branch: int) -> Tensor:
        return self.inner.predict_branch(images, branch)

    def idea_starts(self) -> float:
        return max(self.options.warmup, self.inner.idea_starts())

    def selectable(self) -> bool:
        return False

    def diagnostics(self) -> dict[str, Any]:
        return self.inner.diagnostics() | {"passing_share": self.passed.sum() / self.seen.sum().clamp(min=1e-6)}

    def notes(self) -> Iterator[str]:
        yield from self.inner.notes()
        yield "Selects no checkpoint, since source validation does not show how far it has adapted."
