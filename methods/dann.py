"""Domain-adversarial training: a discriminator Q learns to tell the source from the features, which learn to fool it.

Ganin et al., Domain-Adversarial Training of Neural Networks (JMLR 2016).

Departures: Q tells the sources apart, not a source from a target, and is DomainBed's (three layers of width 256). Both
players use the protocol's optimiser, also with `alternate`, where DomainBed has Adam with β = (0.5, 0.9).
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from dgbench import Batch, LogUniform, Method, Optimized, option, register
from dgbench.nn import ramp, reverse_gradient

BIBTEX = """@article{ganin2016domain,
  author = {Ganin, Y. and Ustinova, E. and Ajakan, H. and Germain, P. and Larochelle, H. and Laviolette, F. and
    Marchand, M. and Lempitsky, V.},
  title = {Domain-Adversarial Training of Neural Networks},
  journal = {Journal of Machine Learning Research}, year = 2016}"""


@register("dann", version=1, title="DANN", bibtex=BIBTEX, family="feature alignment")
class DANN(Method):
    @dataclass(frozen=True)
    class Options:
        weight: float = option(1.0, min=0, search=LogUniform(0.01, 10))
        """λ, the strength of the reversed gradient. It rises from 0 to this over the run."""
        width: int = option(256, min=1, max=8192)
        alternate: bool = False
        """DomainBed's form: the network and Q take turns, and λ is constant."""

    descends_loss = True
    options: Options

    def setup(self) -> None:
        self.task.require_sources(2)
        self.backbone.require_trainable("aligns the features")
        width = self.options.width
        self.discriminator = nn.Sequential(
            *(nn.Linear(self.backbone.width, width), nn.ReLU()),
            *(nn.Linear(width, width), nn.ReLU()),
            nn.Linear(width, self.task.num_sources),
        )

    def domain_loss(self, features: Tensor, batch: Batch) -> Tensor:
        return cross_entropy(self.discriminator(features), batch.domains)

    def loss(self, batch: Batch) -> Tensor:
        features = self.backbone(batch.images)
        error = cross_entropy(self.head(features), batch.labels)
        if self.options.alternate:
            return error - self.options.weight * self.domain_loss(features, batch)
        strength = self.options.weight * ramp(self.trainer.progress)
        return error + self.domain_loss(reverse_gradient(features, strength), batch)

    def step(self, batch: Batch) -> Tensor:
        if not self.options.alternate or self.trainer.step % 2 == 0:
            return super().step(batch)
        with torch.no_grad():
            features = self.backbone(batch.images)
        loss = self.domain_loss(features, batch)
        self.trainer.update(loss, "discriminator")
        return loss

    def optimizers(self) -> dict[str, Optimized]:
        if not self.options.alternate:
            return super().optimizers()
        network = [*self.backbone.parameters(), *self.head.parameters()]
        return {"main": Optimized(network), "discriminator": Optimized(self.discriminator)}

    def notes(self) -> Iterator[str]:
        if self.options.alternate:
            yield "The classifier trains on every other step."
