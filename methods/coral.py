"""Deep CORAL: bring the mean and covariance of every two sources' pooled features together.

Sun and Saenko, Deep CORAL: Correlation Alignment for Deep Domain Adaptation (ECCV Workshops 2016), in the form for
several sources of Gulrajani and Lopez-Paz, In Search of Lost Domain Generalization (ICLR 2021, "DomainBed").

Departures, all DomainBed's: the original aligns a source with an unlabelled target, has no term for the means, and
divides the covariances' distance by 4c² where this divides by c². That original form was confirmed in others'
implementations of it, not in the paper's text.
"""

from dataclasses import dataclass
from itertools import combinations

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, mse_loss

from dgbench import Batch, LogUniform, Method, Unsupported, option, register
from dgbench.nn import in_float32

BIBTEX = """@inproceedings{sun2016deep,
  author = {Sun, B. and Saenko, K.},
  title = {Deep {CORAL}: Correlation Alignment for Deep Domain Adaptation},
  booktitle = {ECCV Workshops}, year = 2016}"""


@in_float32
def moments(f: Tensor) -> tuple[Tensor, Tensor]:
    mean = f.mean(0)
    return mean, (f - mean).T @ (f - mean) / (len(f) - 1)


def coral_penalty(features: tuple[Tensor, ...]) -> Tensor:
    """The mean, over pairs of sources, of the mean squared differences of their means and of their covariances."""
    pairs = combinations(map(moments, features), 2)
    return torch.stack([mse_loss(a[0], b[0]) + mse_loss(a[1], b[1]) for a, b in pairs]).mean()


@register("coral", version=1, title="CORAL", bibtex=BIBTEX, family="feature alignment")
class CORAL(Method):
    @dataclass(frozen=True)
    class Options:
        weight: float = option(1.0, min=0, search=LogUniform(0.1, 10))
        """λ."""
        joint: bool = False
        """One pass for all sources, which then share BN's statistics. DomainBed gives each source a pass."""

    options: Options

    def setup(self) -> None:
        self.task.require_sources(2)
        self.backbone.require_trainable("aligns the features")
        if self.task.batch_size < 2:
            raise Unsupported("needs two images of each source for a covariance. Raise --batch-size.")

    def loss(self, batch: Batch) -> Tensor:
        passes = (batch.images,) if self.options.joint else batch.per_domain(batch.images)
        features = torch.cat([self.backbone(images) for images in passes])
        error = cross_entropy(self.head(features), batch.labels)
        return error + self.options.weight * coral_penalty(batch.per_domain(features))
