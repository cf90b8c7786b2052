"""The contrastive adversarial domain bottleneck: an image's nearest neighbours should come from other sources.

Each image is an anchor, and a softmax of the features' products spreads its mass over the other images. The penalty is
minus the logarithm of the mass on other sources. In the conditional form, the softmax covers only the anchor's class.
Ruan et al., Optimal Representations for Covariate Shift (ICLR 2022), as its authors wrote it for DomainBed.

Departures: CAD's penalty reads no labels, as in the paper, where DomainBed drops the anchors without a classmate in the
batch. There is no projection head, whose option crashes there. DomainBed's λ of 0.1 learns nothing under SGD, so it is
0.001, chosen on the source validation of `demo`.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from dgbench import Batch, Choice, Method, option, register
from dgbench.nn import in_float32

BIBTEX = """@inproceedings{ruan2022optimal,
  author = {Ruan, Y. and Dubois, Y. and Maddison, C. J.},
  title = {Optimal Representations for Covariate Shift},
  booktitle = {ICLR}, year = 2022}"""

BASE_TEMPERATURE = 0.07


def log_mass(scores: Tensor, mask: Tensor) -> Tensor:
    # With −∞ in place of the lowest number, an empty row would have a gradient of NaN.
    return scores.masked_fill(~mask, torch.finfo(scores.dtype).min).logsumexp(1)


@register("cad", version=1, title="CAD", bibtex=BIBTEX, family="feature alignment")
class CAD(Method):
    """Move each image's features closer to other sources' images than to its own source's."""

    @dataclass(frozen=True)
    class Options:
        weight: float = option(0.001, min=0, search=Choice((1e-4, 1e-3, 0.01, 0.1, 1.0, 10.0, 100.0)))
        """λ."""
        temperature: float = option(0.1, above=0, search=Choice((0.05, 0.1)))
        """What divides the features' products before the softmax."""
        unit_length: bool = False
        """Scale the features to length 1 for the products."""

    options: Options

    def setup(self) -> None:
        self.task.require_sources(2)
        self.backbone.require_trainable("aligns the features")

    def candidates(self, batch: Batch) -> Tensor:
        """For each anchor, the images that its softmax covers."""
        return ~torch.eye(len(batch.images), dtype=torch.bool, device=batch.images.device)

    @in_float32
    def penalty(self, features: Tensor, batch: Batch) -> Tensor:
        f = normalize(features) if self.options.unit_length else features
        scores, candidates = f @ f.T / self.options.temperature, self.candidates(batch)
        foreign = candidates & (batch.domains[:, None] != batch.domains)
        anchors = foreign.any(1)
        surprise = (log_mass(scores, candidates) - log_mass(scores, foreign)).masked_fill(~anchors, 0)
        return self.options.temperature / BASE_TEMPERATURE * surprise.sum() / anchors.sum().clamp(min=1)

    def loss(self, batch: Batch) -> Tensor:
        features = self.backbone(batch.images)
        return cross_entropy(self.head(features), batch.labels) + self.options.weight * self.penalty(features, batch)


@register("condcad", version=1, title="CondCAD", bibtex=BIBTEX, family="feature alignment")
class CondCAD(CAD):
    """Move each image's features closer to its classmates in other sources than to those in its own."""

    def candidates(self, batch: Batch) -> Tensor:
        return super().candidates(batch) & (batch.labels[:, None] == batch.labels)
