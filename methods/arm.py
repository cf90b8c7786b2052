"""Adaptive risk minimisation: a small network summarises a batch of one domain, as a fourth input channel.

Zhang et al., Adaptive Risk Minimization: Learning to Adapt to Domain Shift (NeurIPS 2021), the variant ARM-CML. The
context network is the authors' (henrikmarklund/arm), and so is the new channel's start as a copy of the red one. A
prediction depends on the other images of its batch, so the scores are labelled as test-time adaptation.

Departures: the batch is the protocol's, and each source's block is cut into groups, where DomainBed shrinks the batch
to one group of 8. The context network trains, as in the authors' code and unlike DomainBed's.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from dgbench import Batch, Method, Unsupported, option, register
from dgbench.nn import Norm

BIBTEX = """@inproceedings{zhang2021adaptive,
  author = {Zhang, M. and Marklund, H. and Dhawan, N. and Gupta, A. and Levine, S. and Finn, C.},
  title = {Adaptive Risk Minimization: Learning to Adapt to Domain Shift},
  booktitle = {NeurIPS}, year = 2021}"""


@register("arm", version=1, title="ARM", bibtex=BIBTEX, family="test-batch context")
class ARM(Method):
    adapts_in_predict = True

    @dataclass(frozen=True)
    class Options:
        support: int = option(8, min=1)
        """The most images that share a context, in training and in scoring. DomainBed does not search it."""
        width: int = option(64, min=1, max=1024)
        """The context network's channels."""

    options: Options

    def setup(self) -> None:
        self.backbone.require_trainable("adds a channel to the images")
        self.test_batch_size = min(self.options.support, self.task.batch_size)
        width = self.options.width
        # A `Norm` stays live under a protocol that freezes BN, and these layers have no statistics to keep.
        self.context = nn.Sequential(
            *(nn.Conv2d(3, width, 5, padding=2), Norm(nn.BatchNorm2d(width)), nn.ReLU()),
            *(nn.Conv2d(width, width, 5, padding=2), Norm(nn.BatchNorm2d(width)), nn.ReLU()),
            nn.Conv2d(width, 1, 5, padding=2),
        )
        first = self.first_convolution()
        first.weight, first.in_channels = nn.Parameter(first.weight.detach()[:, [0, 1, 2, 0]]), 4

    def first_convolution(self) -> nn.Conv2d:
        first = next((layer for layer in self.backbone.modules() if isinstance(layer, nn.Conv2d)), None)
        if first is None or first.weight.shape[1] not in (3, 4):
            raise Unsupported(
                f"widens the convolution that reads the images, and {self.backbone.name} has none. "
                "Try --backbone resnet18."
            )
        return first

    def groups(self, maps: Tensor) -> list[Tensor]:
        """The rows that share a context. A test batch is one group."""
        if not self.training:
            return [maps]
        count = math.ceil(self.task.batch_size / self.options.support)
        return [group for block in maps.chunk(self.task.num_sources) for group in block.tensor_split(count)]

    def predict(self, images: Tensor) -> Tensor:
        context = torch.cat([group.mean(0).expand_as(group) for group in self.groups(self.context(images))])
        # The channel joins at the layer, since some libraries' networks refuse an image with four.
        with self.first_convolution().register_forward_pre_hook(lambda _, given: torch.cat([*given, context], 1)):
            return self.head(self.backbone(images))

    def loss(self, batch: Batch) -> Tensor:
        return cross_entropy(self.predict(batch.images), batch.labels)
