"""Spectral decoupling: penalise the logits' size, so that one strong feature cannot starve the others of gradient.

Pezeshki et al., Gradient Starvation: A Learning Proclivity in Neural Networks (NeurIPS 2021), in DomainBed's form.

Departure: the paper's penalty replaces weight decay, and here the protocol's decay stays.
"""

from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import cross_entropy

from dgbench import Batch, LogUniform, Method, option, register

BIBTEX = """@inproceedings{pezeshki2021gradient,
  author = {Pezeshki, M. and Kaba, S.-O. and Bengio, Y. and Courville, A. and Precup, D. and Lajoie, G.},
  title = {Gradient Starvation: A Learning Proclivity in Neural Networks},
  booktitle = {NeurIPS}, year = 2021}"""


@register("sd", version=1, title="SD", bibtex=BIBTEX, family="regularisation")
class SpectralDecoupling(Method):
    @dataclass(frozen=True)
    class Options:
        weight: float = option(0.1, min=0, search=LogUniform(1e-5, 0.1))
        """The weight of the mean squared logit."""

    options: Options

    def loss(self, batch: Batch) -> Tensor:
        logits = self.head(self.backbone(batch.images)).float()
        return cross_entropy(logits, batch.labels) + self.options.weight * logits.square().mean()
