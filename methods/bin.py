"""Batch-instance normalisation: each channel learns how much of its style to keep.

A gate ρ in [0, 1] mixes the outputs of BN and IN, where SN and DSON mix their statistics. Nam and Kim, Batch-Instance
Normalization for Adaptively Style-Invariant Neural Networks (NeurIPS 2018).

Departures: it takes the place of every BN layer of a pretrained network, whose function ρ = 1 leaves unchanged at the
start. The running variance is the biased one.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from dgbench import LogUniform, Method, Rate, option, register
from dgbench.nn import Norm, replace_batch_norm

BIBTEX = """@inproceedings{nam2018batch,
  author = {Nam, H. and Kim, H. E.},
  title = {Batch-Instance Normalization for Adaptively Style-Invariant Neural Networks},
  booktitle = {NeurIPS}, year = 2018}"""


class BatchInstanceNorm(Norm):
    def __init__(self, bn: nn.BatchNorm2d) -> None:
        super().__init__(bn)
        self.rho = nn.Parameter(torch.ones(bn.num_features))

    def coefficients(self, mean: Tensor, var: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """γ (ρ x̂_bn + (1 − ρ) x̂_in) + β, with both terms written around the instance mean."""
        bn_mean, bn_var = self.batch_moments(mean, var)
        bn_scale = self.weight * self.rho * (bn_var + self.eps).rsqrt()
        in_scale = self.weight * (1 - self.rho) * (var + self.eps).rsqrt()
        return mean, bn_scale + in_scale, self.bias + bn_scale * (mean - bn_mean)


@register("bin", version=1, title="BIN", bibtex=BIBTEX, family="baseline and normalisation")
class BIN(Method):
    @dataclass(frozen=True)
    class Options:
        gate_rate: float = option(10.0, min=0, search=LogUniform(1, 100))
        """Multiplies the protocol's rate for ρ."""

    options: Options

    def setup(self) -> None:
        self.layers = replace_batch_norm(self.backbone, BatchInstanceNorm)

    def rates(self) -> Iterator[Rate]:
        yield Rate([layer.rho for layer in self.layers], self.options.gate_rate, decay=False)

    def after_step(self) -> None:
        for layer in self.layers:
            layer.rho.clamp_(0, 1)

    def diagnostics(self) -> dict[str, Tensor]:
        return {"mean_rho": torch.stack([layer.rho.mean() for layer in self.layers])}
