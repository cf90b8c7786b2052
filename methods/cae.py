"""Contractive auto-encoder: reconstruct the input from a code that changes as little as it can when the input does.

The penalty is the squared norm of the encoder's Jacobian. The sources are pooled, and domain labels are not used. Rifai
et al., Contractive Auto-Encoders: Explicit Invariance During Feature Extraction (ICML 2011).

The tied weights, the penalty and λ = 0.1 follow cA.py of Theano's Deep Learning Tutorials, and are not confirmed from
the paper itself. That code measures the reconstruction by cross-entropy, where this takes the squared error.

Departures: the width, the optimiser, the scaling of the input and the classifier are `mtae`'s, so that the two differ
in their loss alone.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from dgbench import Batch, LogUniform, option, register
from dgbench.nn.autoencoder import Autoencoder

BIBTEX = """@inproceedings{rifai2011contractive,
  author = {Rifai, S. and Vincent, P. and Muller, X. and Glorot, X. and Bengio, Y.},
  title = {Contractive Auto-Encoders: Explicit Invariance During Feature Extraction},
  booktitle = {ICML}, year = 2011}"""


@register("cae", version=1, title="CAE", bibtex=BIBTEX, family="fixed features")
class CAE(Autoencoder):
    @dataclass(frozen=True)
    class Options(Autoencoder.Options):
        contraction: float = option(0.1, min=0, search=LogUniform(0.01, 1))
        """λ, the weight of the Jacobian."""

    options: Options
    decoder: nn.ParameterDict

    def setup(self) -> None:
        super().setup()
        self.decoder = nn.ParameterDict({"bias": torch.zeros(self.backbone.width)})  # its weight is the encoder's

    def reconstruction_loss(self, batch: Batch) -> Tensor:
        x, w = batch.images, self.encoder.weight
        h = self.encode(x)
        jacobian = ((h * (1 - h)).square() * w.square().sum(1)).sum(1).mean()
        return self.error(linear(h, w.T, self.decoder["bias"]), x) + self.options.contraction * jacobian
