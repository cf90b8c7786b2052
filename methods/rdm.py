"""Risk distribution matching: the worst source's losses, image by image, should be distributed like those of all.

After a plain phase, the penalty is the squared MMD between those two sets of losses, with a little of each set's
variance. Nguyen et al., Domain Generalisation via Risk Distribution Matching (WACV 2024), as its authors wrote it for
DomainBed.

Departures: the batch is the protocol's, where DomainBed gives RDM 88 images of each source and most others 32. The
later rate is a multiple of the protocol's. DomainBed's λ of 5 learns nothing under SGD, so it is 0.1, chosen on the
source validation of `demo`. The defaults are the same for every data set. DomainBed has variance_weight=0 on
Office-Home, TerraIncognita and DomainNet, and on the last also weight=0.5 and anneal=0.48.
"""

from dataclasses import dataclass

from torch import Tensor
from torch.nn.functional import cross_entropy

from dgbench import Batch, Uniform, Unsupported, option, register
from dgbench.nn import squared_mmd
from dgbench.nn.phased import Phased

BIBTEX = """@inproceedings{nguyen2024domain,
  author = {Nguyen, T. and Do, K. and Duong, B. and Nguyen, T.},
  title = {Domain Generalisation via Risk Distribution Matching},
  booktitle = {WACV}, year = 2024}"""

GAMMAS = (0.0001, 0.001, 0.01, 0.1, 1, 10, 100, 1000)


@register("rdm", version=1, title="RDM", bibtex=BIBTEX, family="invariant risk")
class RDM(Phased):
    @dataclass(frozen=True)
    class Options:
        weight: float = option(0.1, min=0, search=Uniform(0.1, 10))
        """λ, the weight of the MMD."""
        variance_weight: float = option(0.004, min=0, search=Uniform(0.001, 0.007))
        """The weight of the two variances."""
        anneal: float = option(0.3, min=0, below=1, search=Uniform(0.16, 0.54))
        """The fraction of the run without either penalty."""
        late_rate: float = option(0.3, above=0, search=Uniform(0.16, 0.4))
        """What multiplies the protocol's rate after that."""

    options: Options

    def setup(self) -> None:
        self.task.require_sources(2)
        if self.task.batch_size < 2:
            raise Unsupported("needs two images of each source for a variance. Raise --batch-size.")

    def late_rate(self) -> float:
        return self.options.late_rate

    def loss(self, batch: Batch) -> Tensor:
        errors = cross_entropy(self.head(self.backbone(batch.images)), batch.labels, reduction="none")
        if not self.reached(self.options.anneal):
            return errors.mean()
        blocks = errors.view(batch.num_domains, -1)
        worst = blocks[blocks.mean(1).argmax(0, keepdim=True)][0]
        matching, variance = squared_mmd(worst[:, None], errors[:, None], GAMMAS), worst.var() + errors.var()
        return errors.mean() + self.options.weight * matching + self.options.variance_weight * variance
