"""Group distributionally robust optimisation: minimise a weighted loss whose weights q drift to the worst source.

Sagawa et al., Distributionally Robust Neural Networks for Group Shifts (ICLR 2020), with each source as a group.

Departures: as in DomainBed, every weight is updated at every step, and there is no adjustment for a group's size.
Unlike there, the sources share one pass, and so BN's statistics, as they do in the baseline.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from dgbench import Batch, LogUniform, Method, Shares, option, register

BIBTEX = """@inproceedings{sagawa2020distributionally,
  author = {Sagawa, S. and Koh, P. W. and Hashimoto, T. B. and Liang, P.},
  title = {Distributionally Robust Neural Networks for Group Shifts: On the Importance of Regularization for
    Worst-Case Generalization},
  booktitle = {ICLR}, year = 2020}"""


@register("groupdro", version=1, title="GroupDRO", bibtex=BIBTEX, family="robust risk")
class GroupDRO(Method):
    reported_shares = (Shares("source_weights", "Source weights", "Each source's weight in the loss."),)

    @dataclass(frozen=True)
    class Options:
        eta: float = option(0.01, min=0, search=LogUniform(0.001, 0.1))
        """The step size of q."""

    options: Options
    log_q: Tensor

    def setup(self) -> None:
        self.task.require_sources(2)
        # As logarithms, a weight can neither overflow nor reach 0, from where it would never return.
        self.register_buffer("log_q", torch.zeros(self.task.num_sources).log_softmax(0))

    def loss(self, batch: Batch) -> Tensor:
        errors = cross_entropy(self.head(self.backbone(batch.images)), batch.labels, reduction="none")
        losses = errors.view(batch.num_domains, -1).mean(1)
        self.log_q.copy_((self.log_q + self.options.eta * losses.detach()).log_softmax(0))
        return (self.log_q.exp() * losses).sum()

    def diagnostics(self) -> dict[str, dict[str, Tensor]]:
        return {"source_weights": dict(zip(self.task.sources, self.log_q.exp(), strict=True))}
