"""Transfer risk minimisation: seek features on which the best head of one source also does well on the others.

Xu and Jaakkola, Learning Representations that Support Robust Transfer of Predictors (arXiv 2021). Each source Q keeps a
head, which is fitted further to every batch. The features minimise that head's risk on the other sources, which are
weighted towards the worst. A second term stands for how the head would follow the features: with g_Q and g_P its
gradients on Q and on the others, and H its Hessian on Q, it is −λ g_Q · H⁻¹ g_P, where H⁻¹ g_P is held constant.

Departures: the plain phase (200 of 5,001 steps) is a fraction of the run, and a checkpoint from it is never selected.
The series for H⁻¹ g_P starts with g_P, which the released code overwrites with the next term. The gradient has the same
weights of the sources as the loss, where that code shifts them between its forward and backward passes.

That code gives the transfer risk a weight of 1, which hardly learns under SGD. The default here is 0.1, chosen on
source validation, and a search varies it.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from dgbench import Batch, LogUniform, Method, option, register
from dgbench.nn import in_float32

BIBTEX = """@article{xu2021learning,
  author = {Xu, Y. and Jaakkola, T.},
  title = {Learning Representations that Support Robust Transfer of Predictors},
  journal = {arXiv preprint arXiv:2110.09940}, year = 2021}"""

FITTING_STEPS, FITTING_RATE = 30, 0.1
SERIES_TERMS, SERIES_LIMIT = 10, 10.0


@torch.no_grad()
def inverse_hessian_times(vectors: Tensor, features: Tensor, p: Tensor) -> Tensor:
    """Σ_k (I − H)^k v for each source's head, whose probabilities are p. A sum stops once it has passed the limit."""
    term = total = vectors
    going = torch.ones_like(vectors[:, :1, :1], dtype=torch.bool)
    for _ in range(SERIES_TERMS):
        moves = p * (features @ term.mT)
        term = term - (moves - p * moves.sum(2, keepdim=True)).mT @ features / features.shape[1]
        total = torch.where(going, total + term, total)
        going = total.abs().amax((1, 2), keepdim=True) <= SERIES_LIMIT
    return total


@register("trm", version=2, loads=[1], title="TRM", bibtex=BIBTEX, family="robust risk")
class TRM(Method):
    @dataclass(frozen=True)
    class Options:
        weight: float = option(0.1, min=0, search=LogUniform(0.01, 1))
        """Of the whole transfer risk, beside the ordinary loss."""
        alignment: float = option(1e-4, min=0, search=LogUniform(1e-5, 1))
        """λ."""
        eta: float = option(0.01, min=0, search=LogUniform(1e-3, 0.1))
        """How fast the other sources' weights shift towards the worst."""
        start: float = option(0.04, min=0, below=1, search=LogUniform(2e-4, 0.9))
        """The fraction of the run that has only the ordinary loss."""

    options: Options
    head_weights: Tensor
    head_biases: Tensor
    log_alpha: Tensor

    def setup(self) -> None:
        self.task.require_sources(2)
        self.backbone.require_trainable("shapes the features for heads that it then discards")
        heads = [self.backbone.new_head(self.task.num_classes) for _ in self.task.sources]
        self.register_buffer("head_weights", torch.stack([head.weight.detach() for head in heads]))
        self.register_buffer("head_biases", torch.stack([head.bias.detach()[None] for head in heads]))
        self.register_buffer("log_alpha", torch.zeros(len(heads), len(heads)))

    def idea_starts(self) -> float:
        return self.options.start

    def plain_steps(self) -> int:
        return round(self.options.start * self.trainer.steps)

    def selectable(self) -> bool:
        return self.trainer.step > self.plain_steps()

    def loss(self, batch: Batch) -> Tensor:
        features = self.backbone(batch.images)
        error = cross_entropy(self.head(features), batch.labels)
        if self.trainer.step < self.plain_steps():
            return error
        blocks = (batch.num_domains, -1)
        risk = self.transfer_risk(features.unflatten(0, blocks), batch.labels.unflatten(0, blocks))
        self.log("transfer_risk", risk)
        return error + self.options.weight * risk

    def logits(self, features: Tensor) -> Tensor:
        """The last three axes are the head, the image and the class."""
        return features @ self.head_weights.mT + self.head_biases

    @torch.no_grad()
    def fit_heads(self, features: Tensor, targets: Tensor) -> None:
        for _ in range(FITTING_STEPS):
            moves = (targets - self.logits(features).softmax(2)) * (FITTING_RATE / features.shape[1])
            self.head_weights += moves.mT @ features
            self.head_biases += moves.sum(1, keepdim=True)

    @in_float32
    def transfer_risk(self, features: Tensor, labels: Tensor) -> Tensor:
        """Both have a block for each source. In the matrices, a row is a source P and a column the head of a Q."""
        sources, size = labels.shape
        targets = one_hot(labels, self.task.num_classes).to(features.dtype)
        self.fit_heads(features, targets)

        log_p = self.logits(features[:, None]).log_softmax(3)
        own = torch.eye(sources, dtype=torch.bool, device=labels.device)
        alpha = self.log_alpha.masked_fill(own, -torch.inf).softmax(0)
        risks = alpha * -(targets[:, None] * log_p).sum(3).mean(2)
        self.log_alpha += self.options.eta * risks.detach()

        gradients = (log_p.exp() - targets[:, None]).mT @ features[:, None] / size
        on_own, on_others = gradients.diagonal().permute(2, 0, 1), (alpha[..., None, None] * gradients.detach()).sum(0)
        direction = inverse_hessian_times(on_others, features, self.logits(features).softmax(2))
        return (risks.sum() - self.options.alignment * (direction * on_own).sum()) / sources
