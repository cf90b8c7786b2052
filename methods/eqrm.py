"""Empirical quantile risk minimisation: lower the loss that a new domain will stay under with a given probability.

After a plain phase, the loss is a quantile of a Gaussian density estimate over the sources' losses. Eastwood et al.,
Probable Domain Generalization via Quantile Risk Minimization (NeurIPS 2022), as its authors wrote it for DomainBed.

Departures: the gradient is that of the quantile. DomainBed's passes only through the two bounds of its bisection, and
so through the lowest loss, the highest and the bandwidth alone. The sources share one pass, and so BN's statistics, as
in the baseline. The later rate is a multiple of the protocol's.
"""

import math
from dataclasses import dataclass
from statistics import NormalDist

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from dgbench import Batch, LogUniform, Uniform, option, register
from dgbench.nn.phased import Phased

BIBTEX = """@inproceedings{eastwood2022probable,
  author = {Eastwood, C. and Robey, A. and Singh, S. and von K{\\"u}gelgen, J. and Hassani, H. and Pappas, G. J. and
    Sch{\\"o}lkopf, B.},
  title = {Probable Domain Generalization via Quantile Risk Minimization},
  booktitle = {NeurIPS}, year = 2022}"""


def quantile(risks: Tensor, alpha: float) -> Tensor:
    """The α-quantile of an equal mixture of Gaussians, one around each risk."""
    # The floor keeps the root's gradient finite where all risks are equal.
    bandwidth = 1.06 * len(risks) ** -0.2 * risks.var().clamp(min=1e-12).sqrt()
    centres = (risks - risks.mean()) / bandwidth

    def excess(x: Tensor) -> Tensor:
        """The mass above x, less 1 − α. It is 0 at the quantile."""
        return ((x[..., None] - centres) / math.sqrt(2)).erfc().mean(-1) / 2 - (1 - alpha)

    def newton(x: Tensor) -> Tensor:
        density = (-(x - centres).square() / 2).exp().mean() / math.sqrt(2 * math.pi)
        return x + excess(x) / density.detach()

    # A grid finds the root without waiting for the device. A Newton step from the root has the root's own gradient.
    with torch.no_grad():
        low, high = centres.min() + NormalDist().inv_cdf(alpha), centres.max() + NormalDist().inv_cdf(alpha)
        grid = low + (high - low) * torch.linspace(0, 1, 1000, device=risks.device)
        root = newton(low + (high - low) * (excess(grid) > 0).float().mean())
    return risks.mean() + bandwidth * newton(root)


@register("eqrm", version=1, title="EQRM", bibtex=BIBTEX, family="robust risk")
class EQRM(Phased):
    @dataclass(frozen=True)
    class Options:
        quantile: float = option(0.75, min=0.5, below=1, search=Uniform(0.5, 0.99))
        """α, the probability."""
        anneal: float = option(0.5, min=0, below=1, search=LogUniform(0.063, 0.63))
        """The fraction of the run in which the loss is the sources' mean."""
        late_rate: float = option(0.02, above=0, search=LogUniform(0.002, 0.2))
        """What multiplies the protocol's rate after that."""

    options: Options

    def setup(self) -> None:
        self.task.require_sources(2)

    def late_rate(self) -> float:
        return self.options.late_rate

    def loss(self, batch: Batch) -> Tensor:
        errors = cross_entropy(self.head(self.backbone(batch.images)), batch.labels, reduction="none")
        risks = errors.view(batch.num_domains, -1).mean(1)
        return quantile(risks, self.options.quantile) if self.reached(self.options.anneal) else risks.mean()
