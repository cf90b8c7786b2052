"""Tent normalises each batch by its own statistics, and trains γ and β to make the predictions more confident.

Wang et al., Tent: Fully Test-Time Adaptation by Entropy Minimization, ICLR 2021. Each batch is answered before it is
learnt from. A stored model must answer for one image at a time, so it ends with the statistics of the whole site.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from dgbench import Adaptation, Unsupported, option, register
from dgbench.nn import batch_average, entropy, use_batch_statistics


@register("tent", version=1, title="Tent")
class Tent(Adaptation):
    @dataclass(frozen=True)
    class Options:
        lr: float = option(1e-3, above=0)
        batch_size: int = option(64, min=2)

    def setup(self) -> None:
        layers = use_batch_statistics(self.method, "tent")
        self.method.requires_grad_(False)
        affine = [p.requires_grad_() for layer in layers for p in (layer.weight, layer.bias) if p is not None]
        if not affine:
            raise Unsupported("has BN layers without γ and β, so tent has nothing to train. Try adabn.")
        self.optimizer = torch.optim.Adam(affine, self.options.lr)

    @torch.enable_grad()
    def step(self, images: Tensor) -> Tensor:
        logits = self.predict(images)
        if not logits.requires_grad:
            raise Unsupported("predicts without a gradient, which tent needs. Try adabn.")
        entropy(logits).backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        return logits.detach()

    def adapt(self) -> None:
        super().adapt()
        batch_average(self.method, self.predict, self.site.batches())
