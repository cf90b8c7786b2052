"""Invariant risk minimisation: seek features on which the same classifier is the best one for every source.

The penalty is the squared gradient of a source's loss with respect to a scale on the logits. Arjovsky et al., Invariant
Risk Minimization (arXiv 2019), the variant IRMv1.

As in DomainBed, the square is estimated without bias from a batch's even and odd rows, so it can be negative, and the
optimiser's state is reset where the annealing ends.

Departures: DomainBed's λ of 100 is meant for Adam. With the SGD of `quick` the penalty grew instead of falling, and
source validation on PACS stayed at 24% (64 px, 8 images per source, 50 steps, one seed), against 52% for the default
here, 0.1, which is the low end of DomainBed's search. A λ below 1 holds from the start, and one above 1 divides the
loss. For DomainBed's form, set weight=100 and rescale=false.
"""

from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import cross_entropy

from dgbench import Batch, LogUniform, Method, Unsupported, option, register

BIBTEX = """@article{arjovsky2019invariant,
  author = {Arjovsky, M. and Bottou, L. and Gulrajani, I. and Lopez-Paz, D.},
  title = {Invariant Risk Minimization},
  journal = {arXiv preprint arXiv:1907.02893}, year = 2019}"""


def irm_penalty(logits: Tensor, labels: Tensor, sources: int) -> Tensor:
    # ∂CE(s·z, y)/∂s at s = 1 is Σ_k p_k z_k − z_y, which spares a second backward pass.
    slopes = ((logits.softmax(1) * logits).sum(1) - logits.gather(1, labels[:, None])[:, 0]).view(sources, -1)
    return (slopes[:, ::2].mean(1) * slopes[:, 1::2].mean(1)).mean()


@register("irm", version=1, title="IRM", bibtex=BIBTEX, family="invariant risk")
class IRM(Method):
    @dataclass(frozen=True)
    class Options:
        weight: float = option(0.1, min=0, search=LogUniform(0.1, 1e5))
        """λ."""
        anneal: float = option(0.1, min=0, below=1, search=LogUniform(0.001, 0.9))
        """The fraction of the run for which λ is at most 1."""
        rescale: bool = True
        """Divide the loss by λ when that is above 1."""

    descends_loss = True
    options: Options

    def setup(self) -> None:
        if self.task.batch_size < 2:
            raise Unsupported("splits each source's batch in two, so it needs a --batch-size of at least 2.")
        self.switch_step = round(self.options.anneal * self.task.steps)

    def loss(self, batch: Batch) -> Tensor:
        logits = self.head(self.backbone(batch.images)).float()
        weight = self.options.weight if self.trainer.step >= self.switch_step else min(self.options.weight, 1.0)
        loss = cross_entropy(logits, batch.labels) + weight * irm_penalty(logits, batch.labels, batch.num_domains)
        return loss / max(weight, 1.0) if self.options.rescale else loss

    def step(self, batch: Batch) -> Tensor:
        if self.trainer.step == self.switch_step:
            self.trainer.reset()
        return super().step(batch)
