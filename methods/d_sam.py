"""D-SAM: beside a shared ResNet, each source has a chain of modules that aggregates the outputs of all its blocks.

A chain trains on its own source, and an unseen image gets the mean of the chains' logits. D'Innocente and Caputo,
Domain Generalization with Domain-Specific Aggregation Modules (GCPR 2018).

Departures: the paper's chains are for AlexNet and ResNet-18. Any other ResNet gets a node for each block after the
first, twice as wide as that block's first convolution, which gives the paper's widths on ResNet-18. A single source
validates on its own chain.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from dgbench import Batch, Branched, Uniform, option, register

BIBTEX = """@inproceedings{dinnocente2018domain,
  author = {D'Innocente, A. and Caputo, B.},
  title = {Domain Generalization with Domain-Specific Aggregation Modules},
  booktitle = {GCPR}, year = 2018}"""


class Node(nn.Module):
    """A([R(h); b]), where R brings the chain's map h down to the size of the block's output b."""

    def __init__(self, carried: int, incoming: int, width: int, stride: int, dropout: float) -> None:
        super().__init__()
        self.reduce = nn.Sequential(nn.Conv2d(carried, carried, 1, stride), nn.ReLU()) if stride > 1 else nn.Identity()
        self.aggregate = nn.Sequential(nn.Dropout2d(dropout), nn.Conv2d(carried + incoming, width, 1), nn.ReLU())

    def forward(self, h: Tensor, b: Tensor) -> Tensor:
        return self.aggregate(torch.cat([self.reduce(h), b], 1))


class Chain(nn.Module):
    """From the outputs of a ResNet's blocks to logits."""

    def __init__(self, blocks: Sequence[Any], classes: int, dropout: float) -> None:
        super().__init__()
        carried = blocks[0].conv1.out_channels * blocks[0].expansion
        self.nodes = nn.ModuleList()
        for block in blocks[1:]:
            planes = block.conv1.out_channels
            self.nodes.append(Node(carried, planes * block.expansion, 2 * planes, block.stride, dropout))
            carried = 2 * planes
        self.classifier = nn.Sequential(nn.Dropout(dropout), nn.Linear(carried, classes))

    def forward(self, outputs: Sequence[Tensor]) -> Tensor:
        h = outputs[0]
        for node, b in zip(self.nodes, outputs[1:], strict=True):
            h = node(h, b)
        return self.classifier(h.mean((2, 3)))


@register("d-sam", version=1, title="D-SAM", bibtex=BIBTEX, family="baseline and normalisation")
class DSAM(Branched):
    @dataclass(frozen=True)
    class Options:
        dropout: float = option(0.5, min=0, below=1, search=Uniform(0, 0.6))

    options: Options

    def setup(self) -> None:
        self.blocks = [block for stage in self.backbone.as_resnet().stages for block in stage]
        classes, dropout = self.task.num_classes, self.options.dropout
        self.chains = nn.ModuleList(Chain(self.blocks, classes, dropout) for _ in self.task.sources)
        del self.head  # each chain ends in its own

    def block_outputs(self, images: Tensor) -> list[Tensor]:
        maps = [self.backbone.as_resnet().stem(images)]
        for block in self.blocks:
            maps.append(block(maps[-1]))
        return maps[1:]

    def loss(self, batch: Batch) -> Tensor:
        by_source = zip(*map(batch.per_domain, self.block_outputs(batch.images)), strict=True)
        logits = [chain(outputs) for chain, outputs in zip(self.chains, by_source, strict=True)]
        return cross_entropy(torch.cat(logits), batch.labels)

    def branch_logits(self, images: Tensor, branches: Sequence[int]) -> list[Tensor]:
        outputs = self.block_outputs(images)
        return [self.chains[branch](outputs) for branch in branches]
