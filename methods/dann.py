"""Domain-adversarial training: a discriminator Q learns to tell the source from the features, which learn to fool it.

Ganin et al., Domain-Adversarial Training of Neural Networks (JMLR 2016). In the conditional form, CDANN, Q also knows
the class, so the sources are aligned within each: Li et al., Deep Domain Generalization via Conditional Invariant
Adversarial Networks (ECCV 2018).

Departures: Q tells the sources apart, not a source from a target, and is DomainBed's (three layers of width 256). Both
players use the protocol's optimiser, also with `alternate`, where DomainBed has Adam with β = (0.5, 0.9).

CDANN is DomainBed's too. Its paper has a Q for each class and a further one that is normalised by the classes' priors.
Here one Q reads the features plus a learnt vector for the class, and its loss is a mean over the batch's classes.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from dgbench import Batch, Choice, LogUniform, Method, Optimized, Unsupported, option, register
from dgbench.nn import ramp, reverse_gradient
from dgbench.nn.episodes import gradient

BIBTEX = """@article{ganin2016domain,
  author = {Ganin, Y. and Ustinova, E. and Ajakan, H. and Germain, P. and Larochelle, H. and Laviolette, F. and
    Marchand, M. and Lempitsky, V.},
  title = {Domain-Adversarial Training of Neural Networks},
  journal = {Journal of Machine Learning Research}, year = 2016}"""
CONDITIONAL_BIBTEX = """@inproceedings{li2018deep,
  author = {Li, Y. and Tian, X. and Gong, M. and Liu, Y. and Liu, T. and Zhang, K. and Tao, D.},
  title = {Deep Domain Generalization via Conditional Invariant Adversarial Networks},
  booktitle = {ECCV}, year = 2018}"""


@register("dann", version=1, title="DANN", bibtex=BIBTEX, family="feature alignment")
class DANN(Method):
    @dataclass(frozen=True)
    class Options:
        weight: float = option(1.0, min=0, search=LogUniform(0.01, 10))
        """λ, the strength of the reversed gradient. It rises from 0 to this over the run."""
        width: int = option(256, min=1, max=8192)
        alternate: bool = False
        """DomainBed's form: the network and Q take turns, and λ is constant."""
        turns: int = option(1, min=1)
        """With `alternate`, Q's steps for each of the network's."""
        depth: int = option(3, min=2, max=16)
        """Q's linear layers."""
        dropout: float = option(0.0, min=0, below=1)
        """In Q's hidden layers."""
        gradient_penalty: float = option(0.0, min=0)
        """The weight, in Q's loss, of the squared gradient of an image's loss with respect to what Q reads."""

    options: Options

    def setup(self) -> None:
        self.descends_loss = not self.options.alternate
        self.task.require_sources(2)
        self.backbone.require_trainable("aligns the features")
        if self.options.turns > 1 and not self.options.alternate:
            raise Unsupported("takes turns only with alternate=true. Set that too, or leave out turns.")
        inputs, width = self.backbone.width, self.options.width
        self.discriminator = nn.Sequential()
        for _ in range(self.options.depth - 1):
            activation = nn.Sequential(nn.ReLU(), nn.Dropout(self.options.dropout))
            self.discriminator.extend([nn.Linear(inputs, width), activation])
            inputs = width
        self.discriminator.append(nn.Linear(width, self.task.num_sources))

    def shown(self, features: Tensor, labels: Tensor) -> Tensor:
        """What Q reads."""
        return features

    def average(self, errors: Tensor, labels: Tensor) -> Tensor:
        """Q's loss, from each image's."""
        return errors.mean()

    def domain_loss(self, features: Tensor, batch: Batch) -> Tensor:
        shown = self.shown(features, batch.labels).requires_grad_()
        errors = cross_entropy(self.discriminator(shown), batch.domains, reduction="none")
        loss = self.average(errors, batch.labels)
        if not self.options.gradient_penalty:
            return loss
        slope = gradient(errors.sum(), {"shown": shown}, create_graph=True)["shown"]
        return loss + self.options.gradient_penalty * slope.float().square().sum(1).mean()

    def loss(self, batch: Batch) -> Tensor:
        features = self.backbone(batch.images)
        error = cross_entropy(self.head(features), batch.labels)
        if self.options.alternate:
            return error - self.options.weight * self.domain_loss(features, batch)
        strength = self.options.weight * ramp(self.trainer.progress)
        return error + self.domain_loss(reverse_gradient(features, strength), batch)

    def step(self, batch: Batch) -> Tensor:
        if not self.options.alternate or self.trainer.step % (self.options.turns + 1) == self.options.turns - 1:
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
        others = [value for name, value in self.named_parameters() if not name.startswith(("backbone.", "head."))]
        return {"main": Optimized(network), "discriminator": Optimized(others)}

    def notes(self) -> Iterator[str]:
        if self.options.alternate:
            often = "every other step" if self.options.turns == 1 else f"one step in {self.options.turns + 1}"
            yield f"The classifier trains on {often}."


@register("cdann", version=1, title="CDANN", bibtex=CONDITIONAL_BIBTEX, family="feature alignment")
class CDANN(DANN):
    """Conditional DANN: the discriminator also knows the class, so the sources are aligned within each."""

    @dataclass(frozen=True)
    class Options(DANN.Options):
        width: int = option(256, min=1, max=8192, search=LogUniform(64, 1024))
        depth: int = option(3, min=2, max=16, search=Choice((3, 4, 5)))
        dropout: float = option(0.0, min=0, below=1, search=Choice((0.0, 0.1, 0.5)))
        gradient_penalty: float = option(0.0, min=0, search=LogUniform(0.01, 10))

    options: Options

    def setup(self) -> None:
        super().setup()
        self.class_vectors = nn.Embedding(self.task.num_classes, self.backbone.width)

    def shown(self, features: Tensor, labels: Tensor) -> Tensor:
        return features + self.class_vectors(labels)

    def average(self, errors: Tensor, labels: Tensor) -> Tensor:
        weights = 1 / (labels[:, None] == labels).sum(1)
        return (weights * errors).sum() / weights.sum()
