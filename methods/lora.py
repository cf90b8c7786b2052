"""LoRA: keep the backbone's weights, and train a low-rank addition to each attention layer's queries and values.

A weight W becomes W + (α/r) B A, where B starts at 0. The head trains as usual. Hu et al., LoRA: Low-Rank Adaptation of
Large Language Models (ICLR 2022).

Departures: where one matrix gives the queries, keys and values, as in most of timm's models, it gets one addition as a
whole. A built-in ResNet has no attention, so each of its convolutions gets one, as a matrix with a row for each filter.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.utils.parametrize import register_parametrization

from dgbench import Choice, LogUniform, Method, Rate, Unsupported, option, register
from dgbench.nn import ResNet

BIBTEX = """@inproceedings{hu2022lora,
  author = {Hu, E. J. and Shen, Y. and Wallis, P. and Allen-Zhu, Z. and Li, Y. and Wang, S. and Wang, L. and Chen, W.},
  title = {{LoRA}: Low-Rank Adaptation of Large Language Models},
  booktitle = {ICLR}, year = 2022}"""

PROJECTIONS = {"query", "value", "q_proj", "v_proj", "q", "v", "kv", "qkv"}
"""What timm and transformers call the layers that give queries or values."""


class LowRank(nn.Module):
    """From a frozen weight to the one that its layer uses. Some attention layers read it without calling that layer."""

    def __init__(self, weight: Tensor, rank: int, alpha: float) -> None:
        super().__init__()
        outputs, inputs = weight.flatten(1).shape
        self.a = nn.Parameter(torch.empty(rank, inputs).uniform_(-1, 1) / inputs**0.5)
        self.b = nn.Parameter(torch.zeros(outputs, rank))
        self.scale = alpha / rank

    def forward(self, weight: Tensor) -> Tensor:
        return weight + self.scale * (self.b @ self.a).view(weight.shape)


@register("lora", version=1, title="LoRA", family="fine-tuning", bibtex=BIBTEX)
class LoRA(Method):
    @dataclass(frozen=True)
    class Options:
        rank: int = option(2, min=1, search=Choice((1, 2, 4, 8, 16)))
        """r, the rank of each addition."""
        alpha: float = option(2.0, above=0)
        """An addition is scaled by α/r."""
        rate: float = option(1.0, above=0, search=LogUniform(0.3, 30))
        """The additions' multiple of the learning rate. The protocol's factor for pretrained layers does not apply."""

    options: Options

    def setup(self) -> None:
        self.backbone.require_trainable("adds to the backbone's weights")
        if not (layers := self.adapted_layers()):
            raise Unsupported(
                f"needs a transformer's attention layers, and finds none in {self.backbone.name}. "
                "Try --backbone facebook/dinov2-small."
            )
        self.backbone.requires_grad_(False)
        for layer in layers:
            register_parametrization(layer, "weight", LowRank(layer.weight, self.options.rank, self.options.alpha))

    def adapted_layers(self) -> list[nn.Linear | nn.Conv2d]:
        layers = dict(self.backbone.named_modules())
        if isinstance(self.backbone, ResNet):
            return [layer for layer in layers.values() if isinstance(layer, nn.Conv2d)]
        named = (layer for name, layer in layers.items() if name.rpartition(".")[2] in PROJECTIONS)
        return [layer for layer in named if isinstance(layer, nn.Linear | nn.Conv2d)]

    def rates(self) -> Iterator[Rate]:
        yield Rate([weight for weight in self.backbone.parameters() if weight.requires_grad], self.options.rate)

    def notes(self) -> Iterator[str]:
        kept = "pretrained" if self.backbone.pretrained else "random"
        where = "convolutions" if isinstance(self.backbone, ResNet) else "attention layers"
        yield f"Keeps the backbone's {kept} weights, and trains only the head and low-rank additions to the {where}."
