"""MLDG: a step that helps the other sources should also help one that was held out.

With G the summed loss of the others and θ′ = θ − α ∇G(θ), it minimises G(θ) + β L_held(θ′). Li et al., Learning to
Generalize: Meta-Learning for Domain Generalization (AAAI 2018).

Departures: the released code trains a small network on fixed features, with the Hessian and α = 0.5. This trains the
whole backbone, by default to first order and with the learning rate as α. The objective is divided by the number of
sources, to be a mean. The pass at θ′ leaves BN's running statistics alone.
"""

from contextlib import nullcontext
from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from dgbench import Batch, LogUniform, Method, option, register
from dgbench.nn.episodes import (
    call_at,
    gather,
    gradient,
    hold_out,
    require_batch_statistics,
    trainable,
    twice_differentiable,
    with_gradient,
)

BIBTEX = """@inproceedings{li2018learning,
  author = {Li, D. and Yang, Y. and Song, Y.-Z. and Hospedales, T. M.},
  title = {Learning to Generalize: Meta-Learning for Domain Generalization},
  booktitle = {AAAI}, year = 2018}"""


@register("mldg", version=1, title="MLDG", bibtex=BIBTEX, family="meta-learning")
class MLDG(Method):
    @dataclass(frozen=True)
    class Options:
        alpha: float | None = option(None, min=0)
        """The size of the inner step. None is each parameter's current learning rate."""
        beta: float = option(1.0, min=0, search=LogUniform(0.1, 10))
        """The weight of the held-out source's loss."""
        second_order: bool = False
        """Differentiate through the inner gradient."""

    options: Options

    def setup(self) -> None:
        self.task.require_sources(2)
        require_batch_statistics(self.backbone, self.task.batch_size)

    def alpha(self, parameter: Tensor) -> float:
        return self.trainer.rate(parameter) if self.options.alpha is None else self.options.alpha

    def loss(self, batch: Batch) -> Tensor:
        network = nn.Sequential(self.backbone, self.head)
        theta = trainable(network)
        images, labels = batch.per_domain(batch.images), batch.per_domain(batch.labels)
        others, held = hold_out(batch.num_domains)

        with twice_differentiable() if self.options.second_order else nullcontext():
            meta_train = len(others) * cross_entropy(network(gather(images, others)), gather(labels, others))
        slope = gradient(meta_train, theta, create_graph=self.options.second_order)
        ahead = {name: value.sub(slope[name], alpha=self.alpha(value)) for name, value in theta.items()}
        meta_test = cross_entropy(call_at(network, ahead, images[held]), labels[held])
        return (with_gradient(meta_train, theta, slope) + self.options.beta * meta_test) / batch.num_domains
