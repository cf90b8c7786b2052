"""CORAL, MMD and CausIRL: add to the loss a distance between two sets of pooled features.

CORAL compares means and covariances. Sun and Saenko, Deep CORAL: Correlation Alignment for Deep Domain Adaptation (ECCV
Workshops 2016). MMD compares kernel means. Li et al., Domain Generalization with Adversarial Feature Learning (CVPR
2018). Both take every two sources, in the form of Gulrajani and Lopez-Paz, In Search of Lost Domain Generalization
(ICLR 2021, "DomainBed"). CausIRL takes either distance between two random mixtures of the sources. Chevalley et al.,
Invariant Causal Mechanisms through Distribution Matching (arXiv 2022).

CORAL's departures, all DomainBed's: the original aligns a source with an unlabelled target, has no term for the means,
and divides the covariances' distance by 4c² where this divides by c². That original form was confirmed in others'
implementations of it, not in the paper's text.

MMD's departure, also DomainBed's: there is no adversarial autoencoder.

CausIRL's departure: a penalty that is not finite ends the run as diverged, where DomainBed counts NaN as 0.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, mse_loss

from dgbench import Batch, LogUniform, Method, Unsupported, option, register
from dgbench.nn import in_float32, squared_mmd

BIBTEX = """@inproceedings{sun2016deep,
  author = {Sun, B. and Saenko, K.},
  title = {Deep {CORAL}: Correlation Alignment for Deep Domain Adaptation},
  booktitle = {ECCV Workshops}, year = 2016}"""
MMD_BIBTEX = """@inproceedings{li2018adversarial,
  author = {Li, H. and Pan, S. J. and Wang, S. and Kot, A. C.},
  title = {Domain Generalization with Adversarial Feature Learning},
  booktitle = {CVPR}, year = 2018}"""
CAUSIRL_BIBTEX = """@article{chevalley2022invariant,
  author = {Chevalley, M. and Bunne, C. and Krause, A. and Bauer, S.},
  title = {Invariant Causal Mechanisms through Distribution Matching},
  journal = {arXiv preprint arXiv:2206.11646}, year = 2022}"""

GAMMAS = (0.001, 0.01, 0.1, 1, 10, 100, 1000)


@in_float32
def moments(f: Tensor) -> tuple[Tensor, Tensor]:
    mean = f.mean(0)
    return mean, (f - mean).T @ (f - mean) / (len(f) - 1)


def coral_penalty(features: Sequence[Tensor]) -> Tensor:
    """The mean, over pairs of sets, of the mean squared differences of their means and of their covariances."""
    pairs = combinations(map(moments, features), 2)
    return torch.stack([mse_loss(a[0], b[0]) + mse_loss(a[1], b[1]) for a, b in pairs]).mean()


@register("coral", version=1, title="CORAL", bibtex=BIBTEX, family="feature alignment")
class CORAL(Method):
    """Bring the mean and covariance of every two sources' pooled features together."""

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
            raise Unsupported("needs two images of each source to compare their distributions. Raise --batch-size.")

    def penalty(self, features: Sequence[Tensor]) -> Tensor:
        return coral_penalty(features)

    def loss(self, batch: Batch) -> Tensor:
        passes = (batch.images,) if self.options.joint else batch.per_domain(batch.images)
        features = torch.cat([self.backbone(images) for images in passes])
        error = cross_entropy(self.head(features), batch.labels)
        return error + self.options.weight * self.penalty(batch.per_domain(features))


@register("mmd", version=1, title="MMD", bibtex=MMD_BIBTEX, family="feature alignment")
class MMD(CORAL):
    """Lower the maximum mean discrepancy between every two sources' pooled features."""

    def penalty(self, features: Sequence[Tensor]) -> Tensor:
        return torch.stack([squared_mmd(a, b, GAMMAS) for a, b in combinations(features, 2)]).mean()


@register("causirl-coral", version=1, title="CausIRL-CORAL", bibtex=CAUSIRL_BIBTEX, family="feature alignment")
class CausIRLCORAL(CORAL):
    """Match the features' means and covariances between two random mixtures of the sources."""

    def penalty(self, features: Sequence[Tensor]) -> Tensor:
        cuts = torch.randint(self.task.batch_size, (len(features),)).tolist()
        parts = [(block[:cut], block[cut:]) for block, cut in zip(features, cuts, strict=True)]
        mixtures = [torch.cat(side) for side in zip(*parts, strict=True)]
        return super().penalty(mixtures) if min(map(len, mixtures)) >= 2 else features[0].new_zeros(())


@register("causirl-mmd", version=1, title="CausIRL-MMD", bibtex=CAUSIRL_BIBTEX, family="feature alignment")
class CausIRLMMD(CausIRLCORAL, MMD):
    """Lower the maximum mean discrepancy between the features of two random mixtures of the sources."""
