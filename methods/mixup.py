"""Mixup between sources: train on blends of two sources' images, with their labels blended alike.

Zhang et al., mixup: Beyond Empirical Risk Minimization (ICLR 2018), in DomainBed's form: the sources are shuffled into
a cycle, and each is blended with the next by one λ.

Departures from DomainBed: the blends share one pass, and so BN's statistics, as the baseline's sources do; and a single
source is blended with its own other images, as in the paper, where DomainBed would leave it unchanged.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.distributions import Beta
from torch.nn.functional import cross_entropy

from dgbench import Batch, LogUniform, Method, Unsupported, option, register

BIBTEX = """@inproceedings{zhang2018mixup,
  author = {Zhang, H. and Cisse, M. and Dauphin, Y. N. and Lopez-Paz, D.},
  title = {{mixup}: Beyond Empirical Risk Minimization},
  booktitle = {ICLR}, year = 2018}"""


@register("mixup", version=1, title="Mixup", bibtex=BIBTEX, family="augmentation and style")
class Mixup(Method):
    @dataclass(frozen=True)
    class Options:
        alpha: float = option(0.2, min=0.01, search=LogUniform(0.1, 10))
        """λ is drawn from Beta(α, α)."""

    options: Options

    def setup(self) -> None:
        if self.task.num_sources * self.task.batch_size < 2:
            raise Unsupported("needs two images to blend. Raise --batch-size, or add to --source.")

    def loss(self, batch: Batch) -> Tensor:
        cycle = torch.randperm(batch.num_domains).tolist()
        shares = Beta(self.options.alpha, self.options.alpha).sample((len(cycle),)).tolist()

        def pairs(tensor: Tensor) -> list[tuple[Tensor, Tensor, float]]:
            blocks = [batch.per_domain(tensor)[source] for source in cycle]
            partners = blocks[1:] + blocks[:1] if len(blocks) > 1 else [tensor.roll(1, 0)]
            return list(zip(blocks, partners, shares, strict=True))

        logits = self.head(self.backbone(torch.cat([b.lerp(a, share) for a, b, share in pairs(batch.images)])))
        losses = [
            share * cross_entropy(z, a) + (1 - share) * cross_entropy(z, b)
            for z, (a, b, share) in zip(batch.per_domain(logits), pairs(batch.labels), strict=True)
        ]
        return torch.stack(losses).mean()
