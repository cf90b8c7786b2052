"""Domain-specific optimised normalisation: each source normalises by its own learnt mix of BN and IN statistics.

A source has one mixture weight for all layers, and its own γ, β and running statistics in each. An unseen image gets
the mean of the branches' logits. Seo et al., Learning to Optimize Domain Specific Normalization for Domain
Generalization (ECCV 2020).

Where the paper is silent: w = sigmoid(a) starts at 0.5 and does not decay; every branch starts from the pretrained
layer; a single source validates on its own branch.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import count

import torch
from torch import Tensor, nn

from dgbench import Branched, Rate, Shares, register
from dgbench.nn import MixedNorm, replace_batch_norm

BIBTEX = """@inproceedings{seo2020learning,
  author = {Seo, S. and Suh, Y. and Kim, D. and Kim, G. and Han, J. and Han, B.},
  title = {Learning to Optimize Domain Specific Normalization for Domain Generalization},
  booktitle = {ECCV}, year = 2020}"""


class OptimizedNorm(MixedNorm):
    """Normalises by w · BN's moments + (1 − w) · IN's."""

    def __init__(self, bn: nn.BatchNorm2d, branches: int, mixture: Callable[[], Tensor]) -> None:
        super().__init__(bn, branches)
        self.mixture = mixture  # a function, so that the shared weights are registered once, by the method

    def shares(self) -> Tensor:
        return self.mixture()


@register("dson", version=1, title="DSON", bibtex=BIBTEX, family="baseline and normalisation")
class DSON(Branched):
    compiles = True
    reported_shares = (
        Shares(
            "mixture_weights",
            "Mixture weights",
            "Batch normalisation's share in each source's mix; the rest is instance normalisation's. Where a source "
            "has several weights, this is their mean.",
        ),
    )

    @dataclass(frozen=True)
    class Options:
        shared: bool = False
        """One mixture weight for all sources (the paper's Table 8)."""
        per_layer: bool = False
        """A weight for each layer, as in the layer code that circulates."""
        split: bool = False
        """Separate weights for the mean and the variance, as in that code."""

    options: Options

    def setup(self) -> None:
        sources, number = self.task.num_sources, count()
        layers = replace_batch_norm(
            self.backbone, lambda bn: OptimizedNorm(bn, sources, partial(self.mixture, next(number)))
        )
        rows = len(layers) if self.options.per_layer else 1
        self.logits = nn.Parameter(torch.zeros(rows, 1 if self.options.shared else sources, 1 + self.options.split))

    def mixture(self, layer: int) -> Tensor:
        """BN's share in a layer: a row for each source or one for all, and a column for each moment or one for both."""
        return (self.logits[layer] if self.options.per_layer else self.logits.squeeze(0)).sigmoid()

    def rates(self) -> Iterator[Rate]:
        yield Rate(self.logits, decay=False)

    def diagnostics(self) -> dict[str, dict[str, Tensor]]:
        shares = self.logits.sigmoid().expand(-1, self.task.num_sources, -1).unbind(1)
        return {"mixture_weights": {name: w.squeeze() for name, w in zip(self.task.sources, shares, strict=True)}}
