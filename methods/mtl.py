"""Marginal transfer learning: the head reads an image's features together with the mean features of its domain.

Blanchard et al., Domain Generalization by Marginal Transfer Learning (JMLR 2021), in DomainBed's form for a network. In
training a source's mean is a running one, and at test time it is the batch's. A prediction thus depends on the other
images of its batch, so the scores are labelled as test-time adaptation.

Departures: the paper's classifier is a kernel machine on the image and its domain's embedding. DomainBed overwrites the
mean with Gaussian noise, and this does not. The sources share one pass, and their losses are averaged, not summed.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from dgbench import Batch, Choice, Method, option, register

BIBTEX = """@article{blanchard2021domain,
  author = {Blanchard, G. and Deshmukh, A. A. and Dogan, {\\"U}. and Lee, G. and Scott, C.},
  title = {Domain Generalization by Marginal Transfer Learning},
  journal = {Journal of Machine Learning Research}, year = 2021}"""


@register("mtl", version=1, title="MTL", bibtex=BIBTEX, family="test-batch context")
class MTL(Method):
    adapts_in_predict = True

    @dataclass(frozen=True)
    class Options:
        batch_weight: float = option(0.99, above=0, max=1, search=Choice((0.5, 0.9, 0.99, 1.0)))
        """The share of the present batch in a source's running mean."""

    options: Options
    means: Tensor

    def setup(self) -> None:
        self.head = self.backbone.new_head(self.task.num_classes, 2 * self.backbone.width)
        self.register_buffer("means", torch.zeros(self.task.num_sources, self.backbone.width))

    def loss(self, batch: Batch) -> Tensor:
        features, share = self.backbone(batch.images), self.options.batch_weight
        means = share * features.unflatten(0, (batch.num_domains, -1)).mean(1) + (1 - share) * self.means
        self.means.copy_(means.detach())
        return cross_entropy(self.head(torch.cat([features, means[batch.domains]], 1)), batch.labels)

    def predict(self, images: Tensor) -> Tensor:
        features = self.backbone(images)
        return self.head(torch.cat([features, features.mean(0).expand_as(features)], 1))
