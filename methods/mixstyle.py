"""MixStyle: in training, give each image's early feature maps a blend of its own style and another image's.

A style is the mean and spread of each channel. Zhou et al., Domain Generalization with MixStyle (ICLR 2021).

EFDMix takes a channel's whole distribution as its style, and blends the values of equal rank. Zhang et al., Exact
Feature Distribution Matching for Arbitrary Style Transfer and Domain Generalization (CVPR 2022).

Departure: the authors' `cross-domain` mixing swaps the halves of a batch of two sources. With more sources, each takes
its partners from the source that lies a random number of places before it.
"""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.distributions import Beta
from torch.nn.functional import cross_entropy

from dgbench import Batch, LogUniform, Method, Uniform, Unsupported, option, register
from dgbench.nn import split_style, to_device

BIBTEX = """@inproceedings{zhou2021domain,
  author = {Zhou, K. and Yang, Y. and Qiao, Y. and Xiang, T.},
  title = {Domain Generalization with {MixStyle}},
  booktitle = {ICLR}, year = 2021}"""
EFDMIX_BIBTEX = """@inproceedings{zhang2022exact,
  author = {Zhang, Y. and Li, M. and Li, R. and Jia, K. and Zhang, L.},
  title = {Exact Feature Distribution Matching for Arbitrary Style Transfer and Domain Generalization},
  booktitle = {CVPR}, year = 2022}"""


def mix_style(x: Tensor, partners: Tensor, shares: Tensor) -> Tensor:
    """Image n keeps the part shares[n] of its style, and takes the rest from image partners[n]."""
    _, mu, var = split_style(x.detach())
    sigma, own = (var + 1e-6).sqrt(), shares.view(-1, 1, 1, 1)
    return torch.addcmul(mu[partners].lerp(mu, own), x - mu, sigma[partners].lerp(sigma, own) / sigma).to(x.dtype)


def mix_ranks(x: Tensor, partners: Tensor, shares: Tensor) -> Tensor:
    """As `mix_style`, for each value and the partner's of the same rank.

    An image's own values get the whole gradient, whatever their share, and the partner's get their share of it too.
    """
    values, places = x.flatten(2).sort(stable=True)
    change = (1 - shares.view(-1, 1, 1).to(x.dtype)) * (values.index_select(0, partners) - values.detach())
    return x + torch.zeros_like(change).scatter(2, places, change).view(x.shape)


@register("mixstyle", version=1, title="MixStyle", bibtex=BIBTEX, family="augmentation and style")
class MixStyle(Method):
    @dataclass(frozen=True)
    class Options:
        p: float = option(0.5, min=0, max=1, search=Uniform(0.2, 0.8))
        """The chance that a layer mixes a batch."""
        alpha: float = option(0.1, min=0.01, search=LogUniform(0.05, 0.5))
        """λ is drawn from Beta(α, α) for each image."""
        stages: tuple[int, ...] = option((1, 2, 3), min=1, max=3)
        """The stages that it follows. The authors take 1,2 for Office-Home. The last stage's means hold the class."""
        mix: Literal["random", "cross-domain"] = "random"

        def __post_init__(self) -> None:
            if not self.stages:
                raise ValueError("stages is empty. Name at least one of 1, 2 and 3.")

    options: Options

    def setup(self) -> None:
        self.backbone.as_resnet()
        if self.options.mix == "cross-domain":
            self.task.require_sources(2)
        if self.task.num_sources * self.task.batch_size < 2:
            raise Unsupported("needs two images to mix. Raise --batch-size, or add to --source.")

    def partners(self) -> Tensor:
        sources, size = self.task.num_sources, self.task.batch_size
        if self.options.mix == "random":
            return torch.randperm(sources * size)
        shuffled = torch.cat([source * size + torch.randperm(size) for source in range(sources)])
        return shuffled.roll(size * int(torch.randint(1, sources, ())))

    def mix(self, x: Tensor, partners: Tensor, shares: Tensor) -> Tensor:
        return mix_style(x, partners, shares)

    def loss(self, batch: Batch) -> Tensor:
        resnet, beta = self.backbone.as_resnet(), Beta(self.options.alpha, self.options.alpha)
        x = resnet.stem(batch.images)
        for number, stage in enumerate(resnet.stages, 1):
            x = stage(x)
            # The draws are made on the CPU, so that the choice does not wait for the device.
            if number in self.options.stages and torch.rand(()) < self.options.p:
                drawn = self.partners(), beta.sample((len(x),))
                x = self.mix(x, *(to_device(values, x.device) for values in drawn))
        return cross_entropy(self.head(resnet.pool(x)), batch.labels)


@register("efdmix", version=1, title="EFDMix", family="augmentation and style", bibtex=EFDMIX_BIBTEX)
class EFDMix(MixStyle):
    """Blend each value of the early feature maps with another image's value of the same rank.

    The authors' PACS script has `mix=cross-domain` for several sources, and `random` for one.
    """

    def mix(self, x: Tensor, partners: Tensor, shares: Tensor) -> Tensor:
        return mix_ranks(x, partners, shares)
