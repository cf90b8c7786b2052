"""ADRMX: subtract the features that show an image's domain, and require that what remains still gives its class.

Demirel et al., ADRMX: Additive Disentanglement of Domain Features with Remix Loss (arXiv 2023). Two backbones give the
label and the domain features. Their difference, the invariant features, is trained against a discriminator. The label
and the invariant features each have a head and a supervised contrastive loss. Only the label backbone predicts.

Departures from the authors' code, which is DomainBed's: every image is remixed with a classmate from another source,
where the code takes one pair for each class and mistakes positions within the class for rows of the batch. Every step
trains the network, not every third, and the discriminator's updates reuse that step's features. Both use the
protocol's optimiser. The backbones start alike also without pretrained weights. The contrastive loss is Khosla et
al.'s, without the code's small constants.

Three more departures let it learn under SGD: the gradient is clipped, the heads start as He et al.'s layers do, and the
contrastive loss does not scale up short features. The limit on the gradient grows as the learning rate falls, and is
2,000 at DomainBed's rate.
"""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from dgbench import Batch, Choice, Method, Optimized, option, register
from dgbench.nn import in_float32

BIBTEX = """@article{demirel2023adrmx,
  author = {Demirel, B. and Aptoula, E. and Ozkan, H.},
  title = {{ADRMX}: Additive Disentanglement of Domain Features with Remix Loss},
  journal = {arXiv preprint arXiv:2308.06624}, year = 2023}"""

TEMPERATURE = 0.07
SHORTEST = 1.0
"""Shorter features are not scaled up. The invariant ones start at 0, where an angle's gradient has no bound."""


def perceptron(*widths: int) -> nn.Sequential:
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


def new_head(width: int, outputs: int) -> nn.Sequential:
    head = perceptron(width, width // 2, width // 4, outputs)
    for layer in (head[0], head[2]):  # PyTorch's own start shrinks the signal at each layer, which slows SGD
        nn.init.kaiming_uniform_(layer.get_parameter("weight"), nonlinearity="relu")
    return head


def mean_where(values: Tensor, counted: Tensor) -> Tensor:
    """Along the last axis, and 0 where nothing counts."""
    return values.where(counted, 0).sum(-1) / counted.sum(-1).clamp(min=1)


@in_float32
def contrastive(features: Tensor, labels: Tensor) -> Tensor:
    """Each image that has classmates should pick them from all the others, by the features' angles."""
    itself = torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    unit = normalize(features, eps=SHORTEST)
    log_p = (unit @ unit.T / TEMPERATURE).masked_fill(itself, -torch.inf).log_softmax(1)
    classmates = (labels[:, None] == labels) & ~itself
    return -mean_where(mean_where(log_p, classmates), classmates.any(1))


@register("adrmx", version=1, title="ADRMX", bibtex=BIBTEX, family="feature alignment")
class ADRMX(Method):
    @dataclass(frozen=True)
    class Options:
        adversarial_weight: float = option(0.75, min=0)
        contrastive_weight: float = option(1.0, min=0)
        domain_weight: float = option(1.0, min=0)
        """Of the loss that makes the domain features tell the source."""
        remix_weight: float = option(1.0, min=0)
        clip: float = option(0.1, above=0)
        """The most that the norm of the network's gradient times the head's rate may be."""
        turns: int = option(2, min=1)
        """The discriminator's updates in each step."""
        width: int = option(256, min=1, max=8192)
        depth: int = option(9, min=1, max=100, search=Choice((8, 9, 10)))
        """The discriminator's linear layers."""

    options: Options

    def setup(self) -> None:
        self.task.require_sources(2)
        self.backbone.require_trainable("separates the features")
        width, sources, classes = self.backbone.width, self.task.num_sources, self.task.num_classes
        self.domain_backbone = deepcopy(self.backbone)
        self.head, self.invariant_head, self.domain_head = (new_head(width, n) for n in (classes, classes, sources))
        self.discriminator = perceptron(width, *[self.options.width] * (self.options.depth - 1), sources)

    def optimizers(self) -> dict[str, Optimized]:
        rivals = set(self.discriminator.parameters())
        network = [parameter for parameter in self.parameters() if parameter not in rivals]
        return {"main": Optimized(network), "discriminator": Optimized(self.discriminator)}

    def step(self, batch: Batch) -> Tensor:
        options, labels, domains = self.options, batch.labels, batch.domains
        label, domain = self.backbone(batch.images), self.domain_backbone(batch.images)
        invariant = label - domain
        for _ in range(options.turns):
            guessing = cross_entropy(self.discriminator(invariant.detach()), domains)
            self.trainer.update(guessing, "discriminator")
        self.log("discriminator_loss", guessing)
        loss = (
            cross_entropy(self.head(label), labels)
            + cross_entropy(self.invariant_head(invariant), labels)
            + options.domain_weight * cross_entropy(self.domain_head(domain), domains)
            + options.remix_weight * self.remix_loss(invariant, domain, batch)
            + options.contrastive_weight * (contrastive(label, labels) + contrastive(invariant, labels))
            - options.adversarial_weight * cross_entropy(self.discriminator(invariant), domains)
        )
        self.trainer.backward(loss)
        nn.utils.clip_grad_norm_(self.parameters(), options.clip / self.trainer.rate(next(self.head.parameters())))
        self.trainer.apply()
        return loss

    def remix_loss(self, invariant: Tensor, domain: Tensor, batch: Batch) -> Tensor:
        suitable = (batch.labels[:, None] == batch.labels) & (batch.domains[:, None] != batch.domains)
        partners = (suitable + torch.rand(suitable.shape, device=suitable.device)).argmax(1)
        errors = cross_entropy(self.head(invariant + domain[partners]), batch.labels, reduction="none")
        return mean_where(errors, suitable.any(1))

    def notes(self) -> Iterator[str]:
        yield "Trains two backbones, so a step costs about twice as much. It predicts with one."
