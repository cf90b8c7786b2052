"""SelfReg: pull each image's logits and features towards a classmate's, and towards a blend of two classmates'.

The classmates' features pass through a projector, against the features' collapse. Kim et al., SelfReg:
Self-supervised Contrastive Regularization for Domain Generalization (ICCV 2021). The loss and its constants are those
of the authors' code (dnap512/SelfReg).

Departures: as in DomainBed, there is no curriculum over the sources and no weight averaging; `selfreg+swad` averages.
Unlike there, the projector is trained.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.distributions import Beta
from torch.nn.functional import cross_entropy, mse_loss

from dgbench import Batch, LogUniform, Method, Unsupported, option, register
from dgbench.nn import in_float32, to_device

BIBTEX = """@inproceedings{kim2021selfreg,
  author = {Kim, D. and Yoo, Y. and Park, S. and Kim, J. and Lee, J.},
  title = {{SelfReg}: Self-supervised Contrastive Regularization for Domain Generalization},
  booktitle = {ICCV}, year = 2021}"""


def classmates(labels: Tensor) -> Tensor:
    """A random permutation of the rows that keeps every class in its places."""
    shuffled = to_device(torch.randperm(len(labels)), labels.device)
    return shuffled[labels[shuffled].argsort(stable=True)][labels.argsort(stable=True).argsort()]


@in_float32
def pull(own: Tensor, others: Tensor, first: Tensor, second: Tensor, share: float) -> Tensor:
    blend = share * others[first] + (1 - share) * others[second]
    return share * mse_loss(own, others[first]) + (1 - share) * mse_loss(own, blend)


@register("selfreg", version=1, title="SelfReg", bibtex=BIBTEX, family="regularisation")
class SelfReg(Method):
    @dataclass(frozen=True)
    class Options:
        logit_weight: float = option(1.0, min=0, search=LogUniform(0.1, 3))
        """The weight of the pull on the logits."""
        feature_weight: float = option(0.3, min=0, search=LogUniform(0.03, 1))
        """The weight of the pull on the features."""

    options: Options

    def setup(self) -> None:
        self.backbone.require_trainable("moves the features")
        if self.task.num_sources * self.task.batch_size < 2:
            raise Unsupported("needs two images in a batch for its projector's BN. Raise --batch-size.")
        width = self.backbone.width
        hidden = 2 * width if width < 2048 else width
        self.projector = nn.Sequential(
            *(nn.Linear(width, hidden, bias=False), nn.BatchNorm1d(hidden), nn.ReLU()),
            *(nn.Linear(hidden, hidden, bias=False), nn.BatchNorm1d(hidden), nn.ReLU()),
            *(nn.Linear(hidden, width, bias=False), nn.BatchNorm1d(width)),
        )

    def loss(self, batch: Batch) -> Tensor:
        features = self.backbone(batch.images)
        logits = self.head(features)
        draws = classmates(batch.labels), classmates(batch.labels), Beta(0.5, 0.5).sample().item()
        penalty = self.options.logit_weight * pull(logits, logits, *draws)
        penalty += self.options.feature_weight * pull(features, self.projector(features), *draws)
        error = cross_entropy(logits, batch.labels)
        return error + error.detach().clamp(max=1) * penalty
