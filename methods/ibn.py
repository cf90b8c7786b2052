"""IBN-Net: instance normalisation in the early layers removes appearance, and batch normalisation keeps content.

Variant a gives half the channels of each block's first normalisation in stages 1-3 to IN; it is the "IBN" of DSON's
tables. Variant b uses IN in the stem and after the last addition of stages 1 and 2. Pan et al., Two at Once: Enhancing
Learning and Generalization Capacities via IBN-Net (ECCV 2018).

Departure: it starts from an ordinary pretrained ResNet, not from the authors' checkpoint. An IN layer that replaces a
BN layer inherits its γ and β, and one that is added starts at (1, 0).
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from dgbench import Method, Rate, register
from dgbench.nn import Norm, normalise, replace_batch_norm

BIBTEX = """@inproceedings{pan2018two,
  author = {Pan, X. and Luo, P. and Shi, J. and Tang, X.},
  title = {Two at Once: Enhancing Learning and Generalization Capacities via {IBN-Net}},
  booktitle = {ECCV}, year = 2018}"""


class InstanceNorm(nn.Module):
    """IN with a learnt γ and β. Unlike PyTorch's, it keeps the channels-last format and accepts 1 × 1 maps."""

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        super().__init__()
        self.weight = nn.Parameter(weight.detach().clone())
        self.bias = nn.Parameter(bias.detach().clone())

    def forward(self, x: Tensor) -> Tensor:
        return normalise(x, lambda mean, var: (mean, self.weight * (var + 1e-5).rsqrt(), self.bias))


class HalfInstanceNorm(Norm):
    """IN on the first half of the channels and BN on the rest, without splitting the map."""

    def moments(self, mean: Tensor, var: Tensor) -> tuple[Tensor, Tensor]:
        bn_mean, bn_var = self.batch_moments(mean, var)
        channels = mean.shape[2]
        instance = torch.arange(channels, device=mean.device) < channels // 2
        return mean.where(instance, bn_mean), var.where(instance, bn_var)


class NormalisedBlock(nn.Module):
    """A residual block with IN between its addition and its last ReLU."""

    def __init__(self, block: Any, channels: int) -> None:
        super().__init__()
        self.block = block
        self.norm = InstanceNorm(torch.ones(channels), torch.zeros(channels))

    def forward(self, x: Tensor) -> Tensor:
        block = self.block
        y = block.bn2(block.conv2(block.bn1(block.conv1(x)).relu()))
        if hasattr(block, "conv3"):
            y = block.bn3(block.conv3(y.relu()))
        return self.norm(y + (x if block.downsample is None else block.downsample(x))).relu()


@register("ibn", version=1, title="IBN-Net", bibtex=BIBTEX, family="baseline and normalisation")
class IBN(Method):
    compiles = True

    @dataclass(frozen=True)
    class Options:
        variant: Literal["a", "b"] = "a"

    options: Options

    def setup(self) -> None:
        resnet = self.backbone.as_resnet()
        self.added: list[InstanceNorm] = []
        if self.options.variant == "a":
            first = [block.bn1 for stage in resnet.stages[:3] for block in stage]
            replace_batch_norm(resnet, lambda bn: HalfInstanceNorm(bn) if bn in first else bn)
            return
        resnet.bn1 = InstanceNorm(resnet.bn1.get_parameter("weight"), resnet.bn1.get_parameter("bias"))
        for stage, width in zip(resnet.stages[:2], resnet.stage_widths, strict=False):
            stage[-1] = block = NormalisedBlock(stage[-1], width)
            self.added.append(block.norm)

    def rates(self) -> Iterator[Rate]:
        return (Rate(layer) for layer in self.added)

    def notes(self) -> Iterator[str]:
        if self.backbone.pretrained:
            yield "Starts from the backbone's BN weights, not from IBN-Net's own ImageNet checkpoint."
