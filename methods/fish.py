"""Fish: take a step on each source in turn, and then keep only a share ε of the whole move.

To first order, that raises the inner products of the sources' gradients. Shi et al., Gradient Matching for Domain
Generalization (ICLR 2022).

As in the authors' code, the order is drawn anew at each step, the optimiser keeps its state from one step to the next,
and BN's running statistics are drawn back with the weights.

Departures: ε is DomainBed's, which the authors' code for WILDS would divide by the number of sources. DomainBed takes
the sources in a fixed order; for that, set shuffle=false.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from dgbench import Batch, Choice, Method, option, register
from dgbench.nn.episodes import require_batch_statistics, trainable

BIBTEX = """@inproceedings{shi2022gradient,
  author = {Shi, Y. and Seely, J. and Torr, P. H. S. and Siddharth, N. and Hannun, A. and Usunier, N. and Synnaeve, G.},
  title = {Gradient Matching for Domain Generalization},
  booktitle = {ICLR}, year = 2022}"""


@register("fish", version=1, title="Fish", bibtex=BIBTEX, family="gradient agreement")
class Fish(Method):
    @dataclass(frozen=True)
    class Options:
        epsilon: float = option(0.5, above=0, max=1, search=Choice((0.05, 0.1, 0.5)))
        """ε, the share of the move that is kept."""
        shuffle: bool = True
        """Draw the sources' order at each step."""

    options: Options

    def setup(self) -> None:
        self.task.require_sources(2)
        require_batch_statistics(self.backbone, self.task.batch_size)

    def moving(self) -> list[Tensor]:
        return [*trainable(self).values(), *(buffer for buffer in self.buffers() if buffer.is_floating_point())]

    def step(self, batch: Batch) -> Tensor:
        start = [value.detach().clone() for value in self.moving()]
        images, labels, risks = batch.per_domain(batch.images), batch.per_domain(batch.labels), []
        for source in torch.randperm(len(images)).tolist() if self.options.shuffle else range(len(images)):
            risks.append(cross_entropy(self.head(self.backbone(images[source])), labels[source]))
            self.trainer.update(risks[-1])
        with torch.no_grad():
            for value, before in zip(self.moving(), start, strict=True):
                value.lerp_(before, 1 - self.options.epsilon)
        return torch.stack(risks).mean()

    def notes(self) -> Iterator[str]:
        yield "A step has one update for each source."
