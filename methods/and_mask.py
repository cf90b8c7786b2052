"""AND-mask and SAND-mask: follow the mean gradient only in the coordinates where the sources agree on its sign.

A coordinate's agreement a is the absolute mean of the sources' signs. AND-mask keeps those with a ≥ τ (Parascandolo et
al., Learning Explanations That Are Hard to Vary, ICLR 2021). SAND-mask weighs each by max(0, tanh(k (a − τ) / v)),
where v is its variance over the sources (Shahtalebi et al., SAND-mask, arXiv 2021). Both divide a tensor's gradient by
the mean of its mask. Each source has a pass of its own, and so its own BN statistics.

Departures: SAND-mask's authors put it in DomainBed with τ = 1. No agreement exceeds that, so the mask is 0 and nothing
learns. Here τ must be below 1, and its default is the middle of their search. With three sources, any τ from 1/3 up
asks that no source opposes the others.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from dgbench import Batch, LogUniform, Method, Uniform, option, register
from dgbench.nn.episodes import gradient, require_batch_statistics, trainable, with_gradient

AND_BIBTEX = """@inproceedings{parascandolo2021learning,
  author = {Parascandolo, G. and Neitz, A. and Orvieto, A. and Gresele, L. and Sch{\\"o}lkopf, B.},
  title = {Learning Explanations That Are Hard to Vary},
  booktitle = {ICLR}, year = 2021}"""
SAND_BIBTEX = """@article{shahtalebi2021sand,
  author = {Shahtalebi, S. and Gagnon-Audet, J.-C. and Laleh, T. and Faramarzi, M. and Ahuja, K. and Rish, I.},
  title = {{SAND}-mask: An Enhanced Gradient Masking Strategy for the Discovery of Invariances in Domain
    Generalization},
  journal = {arXiv preprint arXiv:2106.02266}, year = 2021}"""


def margin(slopes: Tensor, tau: float) -> Tensor:
    """a − τ. Votes are compared before they are divided, so that an agreement of exactly τ gives exactly 0."""
    return (slopes.sign().sum(0).abs() - tau * len(slopes)) / len(slopes)


class Masked(Method):
    def setup(self) -> None:
        self.task.require_sources(2)
        require_batch_statistics(self.backbone, self.task.batch_size)

    def mask(self, slopes: Tensor) -> Tensor:
        """A weight from 0 to 1 for each coordinate of a parameter. `slopes` stacks the sources' gradients."""
        raise NotImplementedError

    def loss(self, batch: Batch) -> Tensor:
        network = nn.Sequential(self.backbone, self.head)
        theta, risks, slopes = trainable(network), [], []
        for images, labels in zip(batch.per_domain(batch.images), batch.per_domain(batch.labels), strict=True):
            risks.append(cross_entropy(network(images), labels))
            slopes.append(gradient(risks[-1], theta))

        masked, kept = {}, []
        for name in theta:
            stacked = torch.stack([slope.pop(name) for slope in slopes])
            mask = self.mask(stacked)
            kept.append(mask.sum())
            masked[name] = stacked.mean(0) * mask / (kept[-1] / mask.numel() + 1e-10)
        self.log("kept", torch.stack(kept).sum() / sum(value.numel() for value in theta.values()))
        return with_gradient(torch.stack(risks).mean(), theta, masked)


@register("and-mask", version=1, title="AND-mask", bibtex=AND_BIBTEX, family="gradient agreement")
class ANDMask(Masked):
    """AND-mask: follow the mean gradient only in the coordinates where the sources agree on its sign."""

    @dataclass(frozen=True)
    class Options:
        tau: float = option(1.0, min=0, max=1, search=Uniform(0.5, 1))
        """τ, the least agreement that is kept. At 1 all the sources must agree."""

    options: Options

    def mask(self, slopes: Tensor) -> Tensor:
        return (margin(slopes, self.options.tau) >= 0).to(slopes.dtype)


@register("sand-mask", version=1, title="SAND-mask", bibtex=SAND_BIBTEX, family="gradient agreement")
class SANDMask(Masked):
    """SAND-mask: weigh each coordinate of the mean gradient by how well the sources agree on its sign and size."""

    @dataclass(frozen=True)
    class Options:
        tau: float = option(0.5, min=0, below=1, search=Uniform(0, 0.99))
        """τ, the agreement that a coordinate must exceed."""
        k: float = option(10.0, above=0, search=LogUniform(1e-3, 1e5))
        """The mask's steepness. It is all 0 and 1 once this is far above the gradients' variance."""

    options: Options

    def mask(self, slopes: Tensor) -> Tensor:
        variance = (slopes - slopes.mean(0)).square().sum(0) / (len(slopes) - 1)
        ratio = self.options.k * margin(slopes, self.options.tau) / variance.clamp_min(1e-30)
        return ratio.clamp(0, 20).tanh()  # tanh(20) rounds to 1
