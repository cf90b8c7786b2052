"""DSU: in training, redraw each image's feature statistics from a Gaussian as wide as their spread over the batch.

The statistics are each channel's mean and standard deviation, and gradients flow through them and through their
spreads. Li et al., Uncertainty Modeling for Out-of-Distribution Generalization (ICLR 2022).
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from dgbench import Batch, Method, Uniform, Unsupported, option, register
from dgbench.nn import split_style

BIBTEX = """@inproceedings{li2022uncertainty,
  author = {Li, X. and Dai, Y. and Ge, Y. and Liu, J. and Shan, Y. and Duan, L.-Y.},
  title = {Uncertainty Modeling for Out-of-Distribution Generalization},
  booktitle = {ICLR}, year = 2022}"""


def redrawn(statistic: Tensor) -> Tensor:
    return statistic + torch.randn_like(statistic) * (statistic.var(0) + 1e-6).sqrt()


def redraw_style(x: Tensor) -> Tensor:
    centred, mu, var = split_style(x)
    sigma = (var + 1e-6).sqrt()
    beta, gamma = redrawn(mu), redrawn(sigma)
    return torch.addcmul(beta, centred, gamma / sigma).to(x.dtype)


@register("dsu", version=1, title="DSU", family="augmentation and style", bibtex=BIBTEX)
class DSU(Method):
    @dataclass(frozen=True)
    class Options:
        p: float = option(0.5, min=0, max=1, search=Uniform(0.1, 0.9))
        """The chance that a place redraws a batch: after the first convolution, the pooling and each stage."""

    options: Options

    def setup(self) -> None:
        self.backbone.as_resnet()
        if self.task.num_sources * self.task.batch_size < 2:
            raise Unsupported("needs two images for a spread. Raise --batch-size, or add to --source.")

    def uncertain(self, x: Tensor) -> Tensor:
        return redraw_style(x) if torch.rand(()) < self.options.p else x

    def loss(self, batch: Batch) -> Tensor:
        resnet = self.backbone.as_resnet()
        with resnet.conv1.register_forward_hook(lambda layer, images, maps: self.uncertain(maps)):
            x = self.uncertain(resnet.stem(batch.images))
        for stage in resnet.stages:
            x = self.uncertain(stage(x))
        return cross_entropy(self.head(resnet.pool(x)), batch.labels)
