"""MASF: after a step on the other sources, a held-out source should relate the classes as they do.

A global loss aligns the sources' soft confusion matrices, and a local triplet loss gathers each class's features
whatever their domain. Dou et al., Domain Generalization via Model-Agnostic Learning of Semantic Features
(NeurIPS 2019).

Departures: the released code is for AlexNet and three sources, and gives the task loss, the meta loss and the metric
network an Adam each. Here the protocol's optimiser takes one step on the sum of those gradients. An Adam of its own
cancels the local loss's weight, so the metric network learns from the unweighted loss, with its gradient clipped as
the others are. One pass at θ′ serves both meta losses, and leaves BN's running statistics alone. An anchor without a
negative adds 0. The weights are selected on the sources, where the released code selects on the target.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, one_hot

from dgbench import Batch, Choice, LogUniform, Method, option, register
from dgbench.nn import in_float32
from dgbench.nn.episodes import call_at, gather, gradient, hold_out, require_batch_statistics, trainable, with_gradient

BIBTEX = """@inproceedings{dou2019domain,
  author = {Dou, Q. and de Castro, D. C. and Kamnitsas, K. and Glocker, B.},
  title = {Domain Generalization via Model-Agnostic Learning of Semantic Features},
  booktitle = {NeurIPS}, year = 2019}"""


@in_float32
def global_loss(logits: Tensor, labels: Tensor, held: int, temperature: float) -> Tensor:
    """The mean symmetric KL divergence between the held-out source's soft labels and each other source's.

    `logits` is S × B × K. A class that either source's batch lacks adds 0.
    """
    sources, _, classes = logits.shape
    members = one_hot(labels, classes).to(logits.dtype).mT
    counts = members.sum(2, keepdim=True)
    log_s = (members @ logits / counts.clamp_min(1) / temperature).log_softmax(2)
    divergence = (log_s.exp() - log_s[held].exp()) * (log_s - log_s[held]) / 2
    return (divergence * (counts * counts[held] > 0)).sum() / (classes * (sources - 1))


@in_float32
def local_loss(embeddings: Tensor, labels: Tensor, margin: float) -> Tensor:
    """The triplet loss, with the nearest negative beyond each positive, or else the farthest."""
    distances = (embeddings[:, None] - embeddings).square().sum(2)
    same = labels[:, None] == labels
    negatives = distances.masked_fill(same, torch.inf).sort(1).values
    farthest = ((~same).sum(1, keepdim=True) - 1).clamp_min(0)
    beyond = torch.searchsorted(negatives.detach(), distances.detach(), right=True)
    hinges = (distances - negatives.gather(1, beyond.minimum(farthest)) + margin).relu()
    pairs = same.clone().fill_diagonal_(False)
    return (hinges * pairs).sum() / pairs.sum().clamp_min(1)


class Network(nn.Module):
    """The modules whose parameters are θ. It returns the features and the logits."""

    def __init__(self, backbone: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.backbone, self.head = backbone, head

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        features = self.backbone(images)
        return features, self.head(features)


@register("masf", version=2, loads=[1], title="MASF", bibtex=BIBTEX, family="meta-learning")
class MASF(Method):
    @dataclass(frozen=True)
    class Options:
        global_weight: float = option(1.0, min=0, search=LogUniform(0.1, 3))
        local_weight: float = option(0.005, min=0, search=LogUniform(0.0005, 0.05))
        margin: float = option(20.0, min=0, search=Choice((10.0, 20.0)))
        temperature: float = option(2.0, above=0)
        alpha: float | None = option(None, min=0)
        """The size of the inner step. None is each parameter's current learning rate."""
        clip: float = option(2.0, above=0)
        """The largest norm of each tensor of the inner gradient and of the meta loss's."""

    options: Options

    def setup(self) -> None:
        self.task.require_sources(2)
        self.backbone.require_trainable("shapes the features")
        require_batch_statistics(self.backbone, self.task.batch_size * (self.task.num_sources - 1))
        self.metric = nn.Sequential(
            nn.Linear(self.backbone.width, 1024), nn.LeakyReLU(0.2), nn.Linear(1024, 256), nn.LeakyReLU(0.2)
        )

    def alpha(self, parameter: Tensor) -> float:
        return self.trainer.rate(parameter) if self.options.alpha is None else self.options.alpha

    def clipped(self, slope: Tensor) -> Tensor:
        return slope * (self.options.clip / slope.norm().clamp_min(self.options.clip))

    def loss(self, batch: Batch) -> Tensor:
        network = Network(self.backbone, self.head)
        theta = trainable(network)
        others, held = hold_out(batch.num_domains)

        _, logits = network(gather(batch.per_domain(batch.images), others))
        task = cross_entropy(logits, gather(batch.per_domain(batch.labels), others))
        slope = gradient(task, theta)
        ahead = {name: value.sub(self.clipped(slope[name]), alpha=self.alpha(value)) for name, value in theta.items()}

        features, logits = call_at(network, ahead, batch.images)
        meta = self.meta_loss(features, logits, batch, held)
        phi = {f"metric.{name}": value for name, value in trainable(self.metric).items()}
        total = gradient(meta, theta | phi)
        total |= {name: slope[name] + self.clipped(total[name]) for name in theta}
        total |= {name: self.clipped(total[name] / (self.options.local_weight or 1)) for name in phi}
        return with_gradient(task + meta, theta | phi, total)

    def meta_loss(self, features: Tensor, logits: Tensor, batch: Batch, held: int) -> Tensor:
        options = self.options
        features, logits, labels = (t.unflatten(0, (batch.num_domains, -1)) for t in (features, logits, batch.labels))
        embeddings = self.metric(features[:, ::3].flatten(0, 1))  # a third of each source's batch
        aligning = global_loss(logits, labels, held, options.temperature)
        gathering = local_loss(embeddings, labels[:, ::3].flatten(), options.margin)
        return options.global_weight * aligning + options.local_weight * gathering
