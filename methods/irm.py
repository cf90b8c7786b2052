"""IRM, V-REx and the information bottleneck: seek features on which one classifier suits every source alike.

IRM's penalty is the squared gradient of a source's loss with respect to a scale on the logits. Arjovsky et al.,
Invariant Risk Minimization (arXiv 2019), the variant IRMv1. As in DomainBed, the square is estimated without bias from
a batch's even and odd rows, so it can be negative.

V-REx's penalty is the variance of the sources' losses. Krueger et al., Out-of-Distribution Generalization via Risk
Extrapolation (ICML 2021).

IB-ERM and IB-IRM add the features' variance within a source, which stands for their entropy. Ahuja et al., Invariance
Principle Meets Information Bottleneck for Out-of-Distribution Generalization (NeurIPS 2021).

As in DomainBed, the optimiser's state is reset where an annealing ends.

Departures: DomainBed's weights (100 for IRM, 10 for V-REx and 100 for the features' variance) are meant for Adam, and
stop SGD from learning. The defaults here are 0.1, 1 and 1, chosen on source validation. A λ below 1 holds from the
start, and one above 1 divides the loss, as in the authors' code of IRM and V-REx. For DomainBed's form of IRM, set
weight=100 and rescale=false. A checkpoint from before the variance's penalty starts is never selected.
"""

from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import cross_entropy

from dgbench import Batch, LogUniform, Unsupported, option, register
from dgbench.nn.phased import Phased

BIBTEX = """@article{arjovsky2019invariant,
  author = {Arjovsky, M. and Bottou, L. and Gulrajani, I. and Lopez-Paz, D.},
  title = {Invariant Risk Minimization},
  journal = {arXiv preprint arXiv:1907.02893}, year = 2019}"""
VREX_BIBTEX = """@inproceedings{krueger2021out,
  author = {Krueger, D. and Caballero, E. and Jacobsen, J.-H. and Zhang, A. and Binas, J. and Zhang, D. and
    Le Priol, R. and Courville, A.},
  title = {Out-of-Distribution Generalization via Risk Extrapolation ({REx})},
  booktitle = {ICML}, year = 2021}"""
IB_BIBTEX = """@inproceedings{ahuja2021invariance,
  author = {Ahuja, K. and Caballero, E. and Zhang, D. and Gagnon-Audet, J.-C. and Bengio, Y. and Mitliagkas, I. and
    Rish, I.},
  title = {Invariance Principle Meets Information Bottleneck for Out-of-Distribution Generalization},
  booktitle = {NeurIPS}, year = 2021}"""


@register("irm", version=1, title="IRM", bibtex=BIBTEX, family="invariant risk")
class IRM(Phased):
    """Seek features on which the same classifier is the best one for every source."""

    selects_early = True  # the penalty is there from the first step

    @dataclass(frozen=True)
    class Options:
        weight: float = option(0.1, min=0, search=LogUniform(0.1, 1e5))
        """λ."""
        anneal: float = option(0.1, min=0, below=1, search=LogUniform(0.001, 0.9))
        """The fraction of the run for which λ is at most 1."""
        rescale: bool = True
        """Divide the loss by λ when that is above 1."""

    options: Options

    def setup(self) -> None:
        if self.task.batch_size < 2:
            raise Unsupported("splits each source's batch in two, so it needs a --batch-size of at least 2.")

    def risk(self, features: Tensor, logits: Tensor, batch: Batch) -> Tensor:
        return cross_entropy(logits, batch.labels)

    def penalty(self, logits: Tensor, batch: Batch) -> Tensor:
        # ∂CE(s·z, y)/∂s at s = 1 is Σ_k p_k z_k − z_y, which spares a second backward pass.
        slopes = (logits.softmax(1) * logits).sum(1) - logits.gather(1, batch.labels[:, None])[:, 0]
        slopes = slopes.view(batch.num_domains, -1)
        return (slopes[:, ::2].mean(1) * slopes[:, 1::2].mean(1)).mean()

    def loss(self, batch: Batch) -> Tensor:
        features = self.backbone(batch.images)
        logits = self.head(features).float()
        weight = self.options.weight if self.reached(self.options.anneal) else min(self.options.weight, 1.0)
        loss = self.risk(features, logits, batch) + weight * self.penalty(logits, batch)
        return loss / max(weight, 1.0) if self.options.rescale else loss


@register("vrex", version=1, title="V-REx", bibtex=VREX_BIBTEX, family="invariant risk")
class VREx(IRM):
    """Penalise the variance of the sources' losses."""

    @dataclass(frozen=True)
    class Options(IRM.Options):
        weight: float = option(1.0, min=0, search=LogUniform(0.1, 1e5))
        """λ."""

    def setup(self) -> None:
        self.task.require_sources(2)

    def penalty(self, logits: Tensor, batch: Batch) -> Tensor:
        errors = cross_entropy(logits, batch.labels, reduction="none")
        return errors.view(batch.num_domains, -1).mean(1).var(correction=0)


def require_spread(method: Phased) -> None:
    method.backbone.require_trainable("narrows the features")
    if method.task.batch_size < 2:
        raise Unsupported("needs two images of each source for a variance. Raise --batch-size.")


def spread(features: Tensor, batch: Batch) -> Tensor:
    """The mean, over sources and channels, of the features' variance."""
    return features.float().unflatten(0, (batch.num_domains, -1)).var(1).mean()


@register("ib-erm", version=1, title="IB-ERM", bibtex=IB_BIBTEX, family="invariant risk")
class IBERM(Phased):
    """Penalise the features' variance within each source, as a bottleneck."""

    @dataclass(frozen=True)
    class Options:
        weight: float = option(1.0, min=0, search=LogUniform(0.1, 1e5))
        """γ, the weight of the variance."""
        anneal: float = option(0.1, min=0, below=1, search=LogUniform(0.001, 0.9))
        """The fraction of the run without the penalty."""

    options: Options

    def setup(self) -> None:
        require_spread(self)

    def loss(self, batch: Batch) -> Tensor:
        features = self.backbone(batch.images)
        weight = self.options.weight if self.reached(self.options.anneal) else 0
        return cross_entropy(self.head(features), batch.labels) + weight * spread(features, batch)


@register("ib-irm", version=1, title="IB-IRM", bibtex=IB_BIBTEX, family="invariant risk")
class IBIRM(IRM):
    """Add to IRM a penalty on the features' variance within each source."""

    selects_early = False

    @dataclass(frozen=True)
    class Options(IRM.Options):
        ib_weight: float = option(1.0, min=0, search=LogUniform(0.1, 1e5))
        """γ, the weight of the variance."""
        ib_anneal: float = option(0.1, min=0, below=1, search=LogUniform(0.001, 0.9))
        """The fraction of the run without the variance."""

    options: Options

    def setup(self) -> None:
        require_spread(self)

    def milestones(self) -> tuple[float, ...]:
        return self.options.anneal, self.options.ib_anneal

    def risk(self, features: Tensor, logits: Tensor, batch: Batch) -> Tensor:
        weight = self.options.ib_weight if self.reached(self.options.ib_anneal) else 0
        return super().risk(features, logits, batch) + weight * spread(features, batch)
