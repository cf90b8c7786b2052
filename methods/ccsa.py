"""Classification and contrastive semantic alignment: across sources, draw a class together and hold classes apart.

Motiian et al., Unified Deep Supervised Domain Adaptation and Generalization (ICCV 2017). The loss and its constants are
those of the authors' code (samotiian/CCSA), which has the adaptation experiment alone.

Departures: it uses every pair in the batch that spans two sources. The code draws three pairs of different classes for
each pair of one class, and here the two means get the weights ¾ and ¼ instead. Except on LeNet, distances are taken
between features of length 1, since a margin of 1 means nothing to a deep network's raw features.
"""

from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from dgbench import Batch, LogUniform, Method, Uniform, option, register
from dgbench.nn import LeNet, in_float32

BIBTEX = """@inproceedings{motiian2017unified,
  author = {Motiian, S. and Piccirilli, M. and Adjeroh, D. A. and Doretto, G.},
  title = {Unified Deep Supervised Domain Adaptation and Generalization},
  booktitle = {ICCV}, year = 2017}"""


def mean_where(values: Tensor, mask: Tensor) -> Tensor:
    """0 if the mask is empty."""
    return (values * mask).sum() / mask.sum().clamp(min=1)


@register("ccsa", version=1, title="CCSA", bibtex=BIBTEX, family="feature alignment")
class CCSA(Method):
    @dataclass(frozen=True)
    class Options:
        alpha: float = option(0.25, min=0, below=1, search=Uniform(0.05, 0.5))
        """The share of the contrastive loss."""
        margin: float = option(1.0, min=0, search=LogUniform(0.5, 1.4))
        unit_length: bool | None = None
        """Whether to scale the features to length 1 for the distances. By default, on all backbones but LeNet."""

    options: Options

    def setup(self) -> None:
        self.task.require_sources(2)
        self.backbone.require_trainable("moves the features")
        chosen = self.options.unit_length
        self.unit_length = not isinstance(self.backbone, LeNet) if chosen is None else chosen

    @in_float32  # small distances would drown in bf16's rounding
    def alignment(self, features: Tensor, labels: Tensor, domains: Tensor) -> Tensor:
        f = normalize(features) if self.unit_length else features
        # The floor keeps the root's gradient finite where two features coincide.
        squared = (f.square().sum(1, keepdim=True) + f.square().sum(1) - 2 * f @ f.T).clamp(min=1e-8)
        across, alike = domains.unsqueeze(1) != domains, labels.unsqueeze(1) == labels
        separation = (self.options.margin - squared.sqrt()).relu().square()
        return 0.25 * mean_where(squared, across & alike) + 0.75 * mean_where(separation, across & ~alike)

    def loss(self, batch: Batch) -> Tensor:
        features, alpha = self.backbone(batch.images), self.options.alpha
        alignment = self.alignment(features, batch.labels, batch.domains)
        return (1 - alpha) * cross_entropy(self.head(features), batch.labels) + alpha * alignment
