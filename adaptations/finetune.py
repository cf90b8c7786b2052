"""Fine-tuning trains on a few labelled images of each class, with Adam and the run's own augmentation.

The normalisation layers keep their statistics, which a few images would estimate badly. Adapt with adabn first to
replace them.
"""

from dataclasses import dataclass

import torch
from torch.nn.functional import cross_entropy

from dgbench import Adaptation, Unsupported, option, register


@register("finetune", version=1, title="Fine-tuning")
class Finetune(Adaptation):
    @dataclass(frozen=True)
    class Options:
        shots: int = option(10, min=1)
        """The most images of one class to train on."""
        steps: int = option(50, min=1)
        lr: float = option(5e-5, above=0)
        batch_size: int = option(32, min=1)

    needs_labels = True

    def setup(self) -> None:
        if not list(self.method.parameters()):
            raise Unsupported("has no weights that a gradient could train, which finetune needs. Try training it anew.")

    @torch.enable_grad()
    def adapt(self) -> None:
        optimizer = torch.optim.Adam(self.method.requires_grad_().parameters(), self.options.lr)
        for step in range(self.options.steps):
            batch = self.site.draw(step)
            logits = self.predict(batch.images)
            if not logits.requires_grad:
                raise Unsupported("predicts without a gradient, which finetune needs. Try another adaptation.")
            cross_entropy(logits, batch.labels).backward()
            optimizer.step()
            optimizer.zero_grad()
