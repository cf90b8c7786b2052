"""MetaReg: learn a penalty under which a head trained on one source does well on another, then train with it.

The penalty is R_φ(θ) = Σ φ_i |θ_i| on the head's weights. The first phase learns φ, on a shared network with a head for
each source; the second trains a fresh network on all sources with R_φ. Balaji et al., MetaReg: Towards Domain
Generalization using Meta-Regularization (NeurIPS 2018).

The meta-learnt regulariser, the shared features, the heads and the weighted L1 norm are confirmed, from the paper's
opening and a published review. The two phases, the unrolled steps and their sizes are recalled, and are not confirmed.

Our own choices: φ starts at 0 and takes plain gradient steps. It is clipped at 0, because R_φ has no minimum below
that. The paper's update has no clip, and clip=false gives that form. The unrolled steps reuse the features of the
step's own batch. Each phase has the protocol's length and schedule.
"""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, linear

from dgbench import Batch, Choice, LogUniform, Method, Optimized, option, register
from dgbench.nn import in_float32
from dgbench.nn.episodes import draw_pair, gradient, trainable

BIBTEX = """@inproceedings{balaji2018metareg,
  author = {Balaji, Y. and Sankaranarayanan, S. and Chellappa, R.},
  title = {{MetaReg}: Towards Domain Generalization using Meta-Regularization},
  booktitle = {NeurIPS}, year = 2018}"""


@register("metareg", version=1, title="MetaReg", bibtex=BIBTEX, family="meta-learning")
class MetaReg(Method):
    @dataclass(frozen=True)
    class Options:
        unroll: int = option(3, min=1, max=100, search=Choice((1, 3, 5)))
        """m, the number of inner steps."""
        alpha: float = option(1e-3, min=0, search=LogUniform(1e-4, 1e-1))
        """The size of each inner step."""
        meta_rate: float = option(1e-3, min=0, search=LogUniform(1e-4, 1))
        """α₂, the size of φ's step."""
        clip: bool = True
        """Keep φ at 0 or above."""

    from_memory = True
    options: Options
    phi: Tensor

    def setup(self) -> None:
        self.task.require_sources(2)
        self.shared = deepcopy(self.backbone)
        self.source_heads = nn.ModuleList(self.backbone.new_head(self.task.num_classes) for _ in self.task.sources)
        self.register_buffer("phi", torch.zeros_like(self.head.get_parameter("weight")))

    def length(self) -> int:
        return 2 * self.task.steps

    def optimizers(self) -> dict[str, Optimized]:
        return {
            "sources": Optimized([*self.shared.parameters(), *self.source_heads.parameters()], span=(0, 0.5)),
            "main": Optimized([*self.backbone.parameters(), *self.head.parameters()], span=(0.5, 1)),
        }

    def penalty(self, weight: Tensor, phi: Tensor) -> Tensor:
        return (phi * weight.abs()).sum()

    def step(self, batch: Batch) -> Tensor:
        return self.learn_phi(batch) if self.trainer.step < self.task.steps else super().step(batch)

    def learn_phi(self, batch: Batch) -> Tensor:
        features, labels = batch.per_domain(self.shared(batch.images)), batch.per_domain(batch.labels)
        logits = [head(own) for head, own in zip(self.source_heads, features, strict=True)]
        loss = cross_entropy(torch.cat(logits), batch.labels)
        self.trainer.update(loss, "sources")

        a, b = draw_pair(batch.num_domains)
        slope = self.phi_slope(self.source_heads[a], features[a].detach(), labels[a], features[b].detach(), labels[b])
        self.phi.sub_(slope, alpha=self.options.meta_rate)
        if self.options.clip:
            self.phi.clamp_(min=0)
        return loss

    @in_float32  # in bf16 the inner steps would be rounded away
    def phi_slope(self, head: nn.Module, x_a: Tensor, y_a: Tensor, x_b: Tensor, y_b: Tensor) -> Tensor:
        """The gradient for φ of the loss on source b, after a's head has taken regularised steps on its own source."""
        phi, theta = self.phi.clone().requires_grad_(), trainable(head)
        for _ in range(self.options.unroll):
            inner = cross_entropy(linear(x_a, **theta), y_a) + self.penalty(theta["weight"], phi)
            slope = gradient(inner, theta, create_graph=True)
            theta = {name: value - self.options.alpha * slope[name] for name, value in theta.items()}
        return torch.autograd.grad(cross_entropy(linear(x_b, **theta), y_b), phi)[0]

    def loss(self, batch: Batch) -> Tensor:
        return super().loss(batch) + self.penalty(self.head.get_parameter("weight"), self.phi)

    def idea_starts(self) -> float:
        return 0.5

    def selectable(self) -> bool:
        return self.trainer.step > self.task.steps

    def diagnostics(self) -> dict[str, dict[str, Tensor]]:
        return {"phi": {"mean": self.phi.mean(), "max": self.phi.max()}}

    def notes(self) -> Iterator[str]:
        yield "Takes twice the protocol's steps: the first half learns the penalty, and the second trains the model."
