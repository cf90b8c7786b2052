"""Fishr: the variance of the head's gradient over a source's images should be the same in every source.

Ramé et al., Fishr: Invariant Gradient Variances for Out-of-Distribution Generalization (ICML 2022), as its authors
wrote it for DomainBed. An image's gradient for a linear head is (p − y) ⊗ [f; 1], so this needs no BackPACK.

Departures: DomainBed's λ of 1000 diverges under SGD, so it is 1, chosen on the source validation of `demo`. The running
variances are part of a checkpoint, which in DomainBed they are not.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, pad

from dgbench import Batch, LogUniform, Uniform, Unsupported, option, register
from dgbench.nn import in_float32
from dgbench.nn.phased import Phased

BIBTEX = """@inproceedings{rame2022fishr,
  author = {Ram{\\'e}, A. and Dancette, C. and Cord, M.},
  title = {Fishr: Invariant Gradient Variances for Out-of-Distribution Generalization},
  booktitle = {ICML}, year = 2022}"""


@in_float32
def gradient_variances(features: Tensor, logits: Tensor, batch: Batch) -> Tensor:
    """Sources × classes × (width + 1). It is E[g²] − E[g]², so no image's own gradient g is ever stored."""
    truth = batch.labels[:, None] == torch.arange(logits.shape[1], device=logits.device)
    residuals = (logits.softmax(1) - truth.float()).unflatten(0, (batch.num_domains, -1)).mT
    inputs = pad(features, (0, 1), value=1).unflatten(0, (batch.num_domains, -1))
    count = inputs.shape[1]
    return residuals.square() @ inputs.square() / count - (residuals @ inputs / count).square()


@register("fishr", version=1, title="Fishr", bibtex=BIBTEX, family="gradient agreement")
class Fishr(Phased):
    @dataclass(frozen=True)
    class Options:
        weight: float = option(1.0, min=0, search=LogUniform(0.1, 1e4))
        """λ."""
        anneal: float = option(0.3, min=0, below=1, search=Uniform(0, 0.9))
        """The fraction of the run without the penalty."""
        decay: float = option(0.95, min=0, below=1, search=Uniform(0.9, 0.99))
        """γ, the share of the running variances that a step keeps."""

    options: Options
    running: Tensor

    def setup(self) -> None:
        self.task.require_sources(2)
        if self.task.batch_size < 2:
            raise Unsupported("needs two images of each source for a variance. Raise --batch-size.")
        shape = self.task.num_sources, self.task.num_classes, self.backbone.width + 1
        self.register_buffer("running", torch.zeros(shape))

    def loss(self, batch: Batch) -> Tensor:
        features = self.backbone(batch.images)
        logits = self.head(features)
        # The paper's moving average, divided by 1 − γ so that the gradient's size does not depend on γ.
        variances = self.options.decay * self.running + gradient_variances(features, logits, batch)
        self.running.copy_(variances.detach())
        error = cross_entropy(logits, batch.labels)
        if not self.reached(self.options.anneal):
            return error
        return error + self.options.weight * (variances - variances.mean(0)).square().mean()
