"""Source-specific fusion: one classifier for each source, mixed by a branch that predicts the image's domain.

Mancini et al., Best Sources Forward: Domain Generalization through Source-Specific Nets (ICIP 2018).

Where the paper is silent, these are our choices. The classifiers are the last linear layers, and their logits are
fused. The switch to uniform weights is drawn for each image, and testing uses its expectation. The class loss also
trains the domain branch, which on LeNet has convolutions of its own. Without fine-tuning, the whole trunk is frozen.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from dgbench import Batch, LogUniform, Method, Shares, Uniform, option, register
from dgbench.nn import LeNet, freeze

BIBTEX = r"""@inproceedings{mancini2018best,
  author = {Mancini, M. and Bul{\`o}, S. R. and Caputo, B. and Ricci, E.},
  title = {Best Sources Forward: Domain Generalization through Source-Specific Nets},
  booktitle = {ICIP}, year = 2018}"""


@register("fusion", version=1, title="BSF", bibtex=BIBTEX, family="baseline and normalisation")
class Fusion(Method):
    compiles = True
    reported_shares = (
        Shares(
            "assignments",
            "Assignments",
            "The share of the target's images that the domain branch gives to each source.",
        ),
    )

    @dataclass(frozen=True)
    class Options:
        alpha: float = option(0.25, min=0, max=1, search=Uniform(0, 1))
        """The share of the uniform weights."""
        domain_weight: float = option(0.5, min=0, search=LogUniform(0.05, 2))
        """λ, the weight of the domain loss."""
        switch: bool = True
        """False trains on the switch's expectation."""
        fuse: Literal["logits", "probabilities"] = "logits"
        finetune: bool = True

    options: Options

    def setup(self) -> None:
        sources, backbone = self.task.num_sources, self.backbone
        self.head = backbone.new_head(sources * self.task.num_classes)
        self.domain_trunk = LeNet.new_convolutions() if isinstance(backbone, LeNet) else None
        self.domain_head: nn.Module = backbone.new_head(sources, inputs=backbone.channels)
        if not self.options.finetune:
            freeze(backbone)

    def branches(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Each source's class logits f (N × S × K), and the domain logits g (N × S)."""
        maps = self.backbone.trunk(images)
        f = self.head(self.backbone.pool(maps)).unflatten(1, (self.task.num_sources, -1))
        g = self.domain_head((maps if self.domain_trunk is None else self.domain_trunk(images)).mean((2, 3)))
        return f.float(), g.float()

    def fused(self, f: Tensor, g: Tensor, alpha: Tensor) -> Tensor:
        if self.options.fuse == "logits":
            w = (1 - alpha) * g.softmax(1) + alpha / self.task.num_sources
            return (w.unsqueeze(2) * f).sum(1)
        log_w = torch.logaddexp((1 - alpha).log() + g.log_softmax(1), alpha.log() - math.log(self.task.num_sources))
        return (log_w.unsqueeze(2) + f.log_softmax(2)).logsumexp(1)

    def loss(self, batch: Batch) -> Tensor:
        f, g = self.branches(batch.images)
        alpha = g.new_full((len(g), 1), self.options.alpha)
        z = self.fused(f, g, alpha.bernoulli() if self.options.switch else alpha)
        return cross_entropy(z, batch.labels) + self.options.domain_weight * cross_entropy(g, batch.domains)

    def predict(self, images: Tensor) -> Tensor:
        f, g = self.branches(images)
        self.observe("assignments", torch.zeros_like(g).scatter(1, g.argmax(1, keepdim=True), 1.0))
        return self.fused(f, g, g.new_full((), self.options.alpha))

    def predict_branch(self, images: Tensor, branch: int) -> Tensor:
        return self.branches(images)[0][:, branch]

    def notes(self) -> Iterator[str]:
        if not self.options.finetune:
            yield "The backbone is frozen."
