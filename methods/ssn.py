"""Sparse switchable normalisation: each layer ends by choosing one normaliser for its mean and one for its variance.

It is SN with Sparsestmax in place of softmax: a circle that grows over the run pushes the shares from the middle of
the simplex into a corner. Shao et al., SSN: Learning Sparse Switchable Normalization via SparsestMax (CVPR 2019).

Departures: it starts from the pretrained BN values, not from a network pretrained with SSN; the running statistics
keep 0.9 of their old value, not 0.997, so that they settle in a short run; the instance variance is biased; shares at
the very centre, which have no direction, stay there.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from dgbench import Batch, LogUniform, Method, Rate, option, register
from dgbench.nn import SwitchableNorm, mean_shares, replace_batch_norm

BIBTEX = """@inproceedings{shao2019ssn,
  author = {Shao, W. and Meng, T. and Li, J. and Zhang, R. and Li, Y. and Wang, X. and Luo, P.},
  title = {{SSN}: Learning Sparse Switchable Normalization via {SparsestMax}},
  booktitle = {CVPR}, year = 2019}"""

_ROUNDING = 1e-6


def sparsemax(a: Tensor) -> Tensor:
    """Each row's Euclidean projection onto the simplex."""
    sizes = torch.arange(1, a.shape[1] + 1, device=a.device)
    tau = ((a.sort(1, descending=True).values.cumsum(1) - 1) / sizes).amax(1, keepdim=True)
    q = (a - tau).relu()
    return q / q.sum(1, keepdim=True)  # so that a corner is exactly 1


def sparsestmax(a: Tensor, radius: Tensor) -> Tensor:
    """Each row's projection onto the part of the simplex that is at least `radius` from the centre.

    A round pushes q out to the circle and projects it back, which drops a coordinate if it left the simplex. A row
    that is done passes through later rounds unchanged, so nothing has to wait for the device to say so.
    """
    q, last_centre = sparsemax(a), None
    for _ in range(a.shape[1] - 1):
        support = q > 0
        centre = support.to(q.dtype) / support.sum(1, keepdim=True)
        if last_centre is not None:
            radius = (radius.square() - (centre - last_centre).square().sum(1, keepdim=True)).clamp_min(0).sqrt()
        distance = (q - centre).norm(dim=1, keepdim=True)
        stretch = (radius / distance.clamp_min(_ROUNDING)).clamp_min(1).where(distance > _ROUNDING, 1)
        # At 0, rounding could bring a dropped coordinate back.
        q, last_centre = sparsemax((centre + stretch * (q - centre)).where(support, -1)), centre
    return q


class SparseSwitchableNorm(SwitchableNorm):
    radius: Tensor
    chosen: Tensor
    """A row is 0 until its shares reach a corner, and that corner from then on."""

    def __init__(self, bn: nn.BatchNorm2d) -> None:
        super().__init__(bn)
        self.register_buffer("radius", torch.zeros(()))
        self.register_buffer("chosen", torch.zeros_like(self.gates))

    def shares(self) -> Tensor:
        return self.chosen.where(self.chosen.any(1, keepdim=True), sparsestmax(self.gates, self.radius))

    def grow(self, radius: float) -> None:
        self.radius.fill_(radius)
        self.chosen.copy_(self.shares() == 1)


@register("ssn", version=1, title="SSN", bibtex=BIBTEX, family="baseline and normalisation")
class SSN(Method):
    @dataclass(frozen=True)
    class Options:
        gate_rate: float = option(0.1, above=0, search=LogUniform(0.01, 10))
        """Multiplies the protocol's rate for the gates."""

    descends_loss = True
    options: Options

    def setup(self) -> None:
        self.layers = replace_batch_norm(self.backbone, SparseSwitchableNorm)

    def rates(self) -> Iterator[Rate]:
        yield Rate([layer.gates for layer in self.layers], self.options.gate_rate, decay=False)

    def step(self, batch: Batch) -> Tensor:
        loss = self.loss(batch)
        self.trainer.backward(loss)
        nn.utils.clip_grad_norm_([layer.gates for layer in self.layers], 1.0)
        self.trainer.apply()
        return loss

    def after_step(self) -> None:
        for layer in self.layers:
            layer.grow((self.trainer.step + 1) / self.trainer.steps)

    def diagnostics(self) -> dict[str, dict[str, Tensor]]:
        return {"mean_shares": mean_shares(self.layers)}
