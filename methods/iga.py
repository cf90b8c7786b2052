"""Inter-environmental gradient alignment: penalise the variance of the sources' gradients.

With R_s a source's loss and R their mean, it minimises R + λ Σ_s ‖∇R_s − ∇R‖², over all the parameters. Koyama and
Yamaguchi, Out-of-Distribution Generalization with Maximal Invariant Predictor (arXiv 2020).

As in DomainBed, the penalty is a sum over the sources. Each has a pass of its own, and so its own BN statistics.

Departures: DomainBed's λ of 1000 is meant for Adam, and diverges under SGD. The default here is 0.0001, chosen on
source validation. The search stops at 1000, where DomainBed's runs from 10 to 100,000.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from dgbench import Batch, LogUniform, Method, option, register
from dgbench.nn.episodes import gradient, require_batch_statistics, trainable, twice_differentiable

BIBTEX = """@article{koyama2020out,
  author = {Koyama, M. and Yamaguchi, S.},
  title = {Out-of-Distribution Generalization with Maximal Invariant Predictor},
  journal = {arXiv preprint arXiv:2008.01883}, year = 2020}"""


@register("iga", version=1, title="IGA", bibtex=BIBTEX, family="gradient agreement")
class IGA(Method):
    @dataclass(frozen=True)
    class Options:
        weight: float = option(1e-4, min=0, search=LogUniform(1e-5, 1e3))
        """λ."""

    options: Options

    def setup(self) -> None:
        self.task.require_sources(2)
        require_batch_statistics(self.backbone, self.task.batch_size)

    def loss(self, batch: Batch) -> Tensor:
        network = nn.Sequential(self.backbone, self.head)
        theta = trainable(network)
        blocks = zip(batch.per_domain(batch.images), batch.per_domain(batch.labels), strict=True)
        with twice_differentiable():
            risks = [cross_entropy(network(images), labels) for images, labels in blocks]
        slopes = [gradient(risk, theta, create_graph=True) for risk in risks]

        spreads = []
        for name in theta:
            stacked = torch.stack([slope[name] for slope in slopes])
            # Deviations sum to 0, so nothing is lost by holding the mean constant.
            spreads.append((stacked - stacked.detach().mean(0)).square().sum())
        penalty = torch.stack(spreads).sum()
        self.log("penalty", penalty)
        return torch.stack(risks).mean() + self.options.weight * penalty
