"""Uniform risk minimisation: squash the features, and train them to pass for uniform noise before a discriminator.

Krishnamachari et al., Uniformly Distributed Feature Representations for Fair and Robust Learning (TMLR 2024). It does
not read the sources' labels, so one source is enough.

This follows the authors' code in DomainBed, in which λ also weighs the discriminator's loss on the features. The
built-in backbones end in a ReLU, so under tanh their features fill only the upper half of the noise's range.

Departures: the discriminator uses the protocol's optimiser, at a multiple of its rate, where DomainBed gives it Adam.
Under the protocol `domainbed`, the defaults are the same.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, softplus

from dgbench import Batch, Choice, LogUniform, Method, Optimized, Rate, Uniform, option, register
from dgbench.nn import in_float32

BIBTEX = """@article{krishnamachari2024uniformly,
  author = {Krishnamachari, K. and Ng, S.-K. and Foo, C.-S.},
  title = {Uniformly Distributed Feature Representations for Fair and Robust Learning},
  journal = {Transactions on Machine Learning Research}, year = 2024}"""
WIDTH = 100
SQUASHES = {"tanh": (torch.tanh, -1), "relu": (torch.relu, 0), "sigmoid": (torch.sigmoid, 0)}
"""Each function, and the least value of its noise. The greatest is 1."""


@in_float32
def surprise(logits: Tensor) -> Tensor:
    """The mean of −log sigmoid."""
    return softplus(-logits).mean()


@register("urm", version=1, title="URM", bibtex=BIBTEX, family="robust risk")
class URM(Method):
    @dataclass(frozen=True)
    class Options:
        weight: float = option(0.1, min=0, search=Uniform(0, 0.2))
        """λ."""
        squash: Literal["tanh", "relu", "sigmoid"] = option("tanh", search=Choice(("tanh", "relu")))
        """What the features pass through, before both the head and the discriminator."""
        layers: int = option(1, min=0, max=16, search=Choice((1, 2, 3)))
        """The discriminator's hidden layers after its first."""
        discriminator_rate: float = option(1.0, above=0, search=LogUniform(0.02, 1))
        """A multiple of the protocol's rate."""

    options: Options

    def setup(self) -> None:
        self.backbone.require_trainable("spreads the features evenly")
        self.squash, self.least = SQUASHES[self.options.squash]
        self.discriminator = nn.Sequential()
        for inputs in [self.backbone.width] + [WIDTH] * self.options.layers:
            self.discriminator.extend([nn.Linear(inputs, WIDTH), nn.LeakyReLU()])
        self.discriminator.append(nn.Linear(WIDTH, 1))

    def step(self, batch: Batch) -> Tensor:
        features = self.squash(self.backbone(batch.images))
        uneven = surprise(self.discriminator(features))  # a high logit says "noise"
        loss = cross_entropy(self.head(features), batch.labels) + self.options.weight * uneven
        self.trainer.update(loss)

        noise = self.least + (1 - self.least) * torch.rand(features.shape, device=features.device)
        fooled = surprise(-self.discriminator(features.detach()))
        self.trainer.update(surprise(self.discriminator(noise)) + self.options.weight * fooled, "discriminator")
        self.log("unevenness", uneven)
        return loss

    def optimizers(self) -> dict[str, Optimized]:
        network = [*self.backbone.parameters(), *self.head.parameters()]
        return {"main": Optimized(network), "discriminator": Optimized(self.discriminator)}

    def rates(self) -> Iterator[Rate]:
        yield Rate(self.discriminator, self.options.discriminator_rate)

    def predict(self, images: Tensor) -> Tensor:
        return self.head(self.squash(self.backbone(images)))
