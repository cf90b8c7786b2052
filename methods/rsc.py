"""Representation self-challenging: mute the features that speak most for the true class, so that the rest must learn.

Only the images that lose most confidence by it are muted. Huang et al., Self-Challenging Improves Cross-Domain
Generalization (ECCV 2020).

Departures: this is DomainBed's form, on the pooled features and with a constant share of the batch. The authors' code
mutes positions or channels of the last feature map, in a share of the batch that grows with the epochs. It also
doubles each batch with its mirror images, so one of its steps sees twice as many images as one here.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from dgbench import Batch, Method, Uniform, option, register

BIBTEX = """@inproceedings{huang2020self,
  author = {Huang, Z. and Wang, H. and Xing, E. P. and Huang, D.},
  title = {Self-Challenging Improves Cross-Domain Generalization},
  booktitle = {ECCV}, year = 2020}"""


def largest(values: Tensor, share: float) -> Tensor:
    """A mask of the largest `share` of the values along the last axis, rounded up."""
    count = math.ceil(round(share * values.shape[-1], 6))  # 0.28 × 25 is a little over 7 in floating point
    return torch.zeros_like(values, dtype=torch.bool).scatter(-1, values.topk(count).indices, True)


@register("rsc", version=1, title="RSC", bibtex=BIBTEX, family="regularisation")
class RSC(Method):
    @dataclass(frozen=True)
    class Options:
        feature_share: float = option(1 / 3, min=0, below=1, search=Uniform(0, 0.5))
        """The share of an image's features that is muted."""
        batch_share: float = option(1 / 3, min=0, max=1, search=Uniform(0, 0.5))
        """The share of the images in which they are."""

    options: Options

    def confidence(self, features: Tensor, labels: Tensor) -> Tensor:
        return self.head(features).float().softmax(1).gather(1, labels[:, None])[:, 0]

    def loss(self, batch: Batch) -> Tensor:
        f, y = self.backbone(batch.images), batch.labels
        with torch.no_grad():
            g = self.head.get_parameter("weight")[y]  # ∂z_y/∂f, since the head is linear
            muted = largest(g, self.options.feature_share)
            fall = self.confidence(f, y) - self.confidence(f.masked_fill(muted, 0), y)
            muted &= largest(fall, self.options.batch_share)[:, None]
        return cross_entropy(self.head(f.masked_fill(muted, 0)), y)
