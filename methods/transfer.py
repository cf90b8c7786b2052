"""Transfer: seek features on which every head near the real one does equally well on all the sources.

The gap of a head is its highest loss on a source less its lowest. A rival head, within δ of the real one, widens its
gap, and the features narrow it. Zhang et al., Quantifying and Improving Transferability in Domain Generalization
(NeurIPS 2021).

As in the authors' code, a step has two updates: of the error, and then of the gap of the last step's rival. The next
rival then starts from the head, and climbs by plain gradient steps.

Departures: DomainBed's search always sets `gda`, whose optimiser holds only the rival, so that no searched trial trains
the network. There is no such option here. The features are computed once for all the rival's steps. The sources share
each pass, and so BN's statistics, as they do in the baseline.

The authors' λ of 1 holds learning back under SGD, so the default here is 0.1, chosen on source validation. For their
form, set weight=1.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, linear
from torch.nn.utils import parameters_to_vector

from dgbench import Batch, Choice, LogUniform, Method, Uniform, option, register
from dgbench.nn import in_float32
from dgbench.nn.episodes import gradient

BIBTEX = """@inproceedings{zhang2021quantifying,
  author = {Zhang, G. and Zhao, H. and Yu, Y. and Poupart, P.},
  title = {Quantifying and Improving Transferability in Domain Generalization},
  booktitle = {NeurIPS}, year = 2021}"""


@register("transfer", version=1, title="Transfer", bibtex=BIBTEX, family="invariant risk")
class Transfer(Method):
    @dataclass(frozen=True)
    class Options:
        weight: float = option(0.1, min=0, search=LogUniform(0.01, 10))
        """λ, which multiplies the gap for both the features and the rival."""
        delta: float = option(2.0, min=0, search=Uniform(0.1, 3))
        """δ, the greatest Euclidean distance between the rival's parameters and the head's."""
        rival_steps: int = option(10, min=0, search=Choice((1, 2, 5)))
        rival_rate: float = option(1e-3, min=0, search=LogUniform(3e-5, 3e-3))
        """The size of the rival's steps. The protocol's schedule does not apply."""

    options: Options
    shift: Tensor
    """The rival less the head, as `flat_head` lays them out."""

    def setup(self) -> None:
        self.task.require_sources(2)
        self.backbone.require_trainable("trains the features against a rival head")
        self.register_buffer("shift", torch.zeros_like(self.flat_head()))

    def flat_head(self) -> Tensor:
        """The head's weights, and then its biases."""
        return parameters_to_vector(self.head.parameters()).detach()

    @in_float32
    def gap(self, head: Tensor, features: Tensor, batch: Batch) -> Tensor:
        classes = self.task.num_classes
        logits = linear(features, head[:-classes].view(classes, -1), head[-classes:])
        risks = cross_entropy(logits, batch.labels, reduction="none").view(batch.num_domains, -1).mean(1)
        return risks.amax() - risks.amin()

    def climb(self, features: Tensor, batch: Batch) -> Tensor:
        """The shift of a rival for these features, by projected gradient ascent from 0."""
        head = self.flat_head()
        shift = torch.zeros_like(head)
        for _ in range(self.options.rival_steps):
            rival = (head + shift).requires_grad_()
            slope = gradient(self.options.weight * self.gap(rival, features, batch), {"rival": rival})["rival"]
            shift += self.options.rival_rate * slope
            shift *= (self.options.delta / shift.norm().clamp_min(1e-12)).clamp_max(1)
        return shift

    def step(self, batch: Batch) -> Tensor:
        rival = self.flat_head() + self.shift
        error = super().step(batch)
        gap = self.gap(rival, self.backbone(batch.images), batch)
        self.trainer.update(self.options.weight * gap)
        with torch.no_grad():
            features = self.backbone(batch.images)
        self.shift.copy_(self.climb(features, batch))
        self.log("gap", gap)
        return error

    def notes(self) -> Iterator[str]:
        yield "A step updates the backbone twice."
