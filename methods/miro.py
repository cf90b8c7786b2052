"""MIRO: keep the features informative about those of the pretrained network, which stands in for an oracle.

The bound on their mutual information is a Gaussian likelihood with a learnt variance for each channel, taken after the
stem and each stage. Cha et al., Domain Generalization by Mutual-Information Regularization with Pre-trained Models
(ECCV 2022). The loss can be negative.

The authors train with Adam, which cancels the size of a gradient. Under SGD the loss's own gradient, which is λ/C of a
channel's, would leave the variances where they start. So each follows a fixed share of its own channel's gradient.
That changes nothing under Adam, and under SGD it moves them at about the authors' pace.

Departures: the variances do not decay; BN is frozen only where the protocol freezes it, while the authors always do;
and λ is their choice for PACS with ResNet-50, whatever the data and the ResNet.
"""

import math
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, softplus

from dgbench import Batch, LogUniform, Method, Rate, option, register
from dgbench.nn import ResNet, freeze

BIBTEX = """@inproceedings{cha2022domain,
  author = {Cha, J. and Lee, K. and Park, S. and Chun, S.},
  title = {Domain Generalization by Mutual-Information Regularization with Pre-trained Models},
  booktitle = {ECCV}, year = 2022}"""

EPS = 1e-5
INITIAL_VARIANCE = 0.1
VARIANCE_SHARE = 0.01


def feature_maps(resnet: ResNet, images: Tensor) -> list[Tensor]:
    maps = [resnet.stem(images)]
    for stage in resnet.stages:
        maps.append(stage(maps[-1]))
    return maps


def surprise(squares: Tensor, variances: Tensor) -> Tensor:
    """Each channel's negative Gaussian log-likelihood, less its constant, from its mean squared difference."""
    return (squares / variances + variances.log()) / 2


def constant_copy(resnet: ResNet) -> ResNet:
    """A frozen copy whose weights stay out of checkpoints: a resumed run starts from the same ones."""
    copy = freeze(deepcopy(resnet))
    for module in copy.modules():
        for name, parameter in list(module.named_parameters(recurse=False)):
            delattr(module, name)
            module.register_buffer(name, parameter.detach(), persistent=False)
    return copy


@register("miro", version=2, loads=[1], title="MIRO", bibtex=BIBTEX, family="regularisation")
class MIRO(Method):
    @dataclass(frozen=True)
    class Options:
        weight: float = option(0.01, min=0, search=LogUniform(0.001, 1))
        """λ."""
        variance_rate: float = option(10.0, min=0)
        """The variances' learning rate, as a multiple of the backbone's."""

    options: Options

    def setup(self) -> None:
        resnet = self.backbone.as_resnet()
        self.oracle = constant_copy(resnet)
        b = math.log(math.expm1(INITIAL_VARIANCE - EPS))
        self.b = nn.ParameterList(torch.full((width,), b) for width in (resnet.stem_width, *resnet.stage_widths))

    def variances(self) -> list[Tensor]:
        return [softplus(b) + EPS for b in self.b]

    def loss(self, batch: Batch) -> Tensor:
        maps = feature_maps(self.backbone.as_resnet(), batch.images)
        loss = cross_entropy(self.head(self.backbone.pool(maps[-1])), batch.labels)
        for f, f0, s in zip(maps, feature_maps(self.oracle, batch.images), self.variances(), strict=True):
            squares = (f - f0).float().square().mean((0, 2, 3))
            fit = VARIANCE_SHARE * surprise(squares.detach(), s).sum()
            loss = loss + self.options.weight * surprise(squares, s.detach()).mean() + (fit - fit.detach())
        return loss

    def rates(self) -> Iterator[Rate]:
        yield Rate(self.b, factor=self.options.variance_rate, decay=False, pretrained=self.backbone.pretrained)

    def diagnostics(self) -> dict[str, list[Tensor]]:
        return {"mean_variances": [s.mean() for s in self.variances()]}

    def notes(self) -> Iterator[str]:
        if not self.backbone.pretrained:
            yield "The backbone is not pretrained, so MIRO keeps its features close to a random network's."
