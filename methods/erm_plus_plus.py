"""ERM++: train the head alone, then everything, and predict with the mean of the weights.

Teterwak et al., ERM++: An Improved Baseline for Domain Generalization (WACV 2025), as DomainBed's training script
runs it. Where BN is live, the mean takes a pass over each batch, so that its statistics suit its own weights.

Departures: the milestones (steps 500 and 600 of 5,001) are fractions of the run, and each phase has the protocol's
whole schedule. The paper's other parts are conditions, which the protocol owns: AugMix weights, live BN and a longer
run. It does not train a second time with the validation images included.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from dgbench import Batch, LogUniform, Method, Optimized, option, register
from dgbench.nn import live_layers
from dgbench.nn.averaging import WeightAverage

BIBTEX = """@inproceedings{teterwak2025erm,
  author = {Teterwak, P. and Saito, K. and Tsiligkaridis, T. and Saenko, K. and Plummer, B. A.},
  title = {{ERM}++: An Improved Baseline for Domain Generalization},
  booktitle = {WACV}, year = 2025}"""


@register("erm-plus-plus", version=1, title="ERM++", bibtex=BIBTEX, family="weight averaging and flatness")
class ERMPlusPlus(Method):
    @dataclass(frozen=True)
    class Options:
        warmup: float = option(0.1, min=0, below=1)
        """The fraction of the run in which only the head trains."""
        warmup_rate: float = option(1.0, above=0, search=LogUniform(0.2, 6.3))
        """The head's rate meanwhile, as a multiple of the protocol's."""
        start: float = option(0.12, min=0, below=1)
        """The fraction of the run that is left out of the mean."""

    options: Options

    def setup(self) -> None:
        self.average = WeightAverage(self)

    def optimizers(self) -> dict[str, Optimized]:
        warmup, rate = self.options.warmup, self.options.warmup_rate
        return {"head": Optimized(self.head, (0, warmup), factor=rate), "main": Optimized(self, (warmup, 1))}

    def idea_starts(self) -> float:
        return max(self.options.warmup, self.options.start)

    def past(self, fraction: float) -> bool:
        return self.trainer.step >= round(fraction * self.trainer.steps)

    def step(self, batch: Batch) -> Tensor:
        warm = self.past(self.options.warmup)
        with torch.set_grad_enabled(warm):
            features = self.backbone(batch.images)
        loss = cross_entropy(self.head(features), batch.labels)
        self.trainer.update(loss, "main" if warm else "head")
        if self.past(self.options.start):
            self.average.add()
            self.update_statistics(batch.images)
        return loss

    @torch.no_grad()
    def update_statistics(self, images: Tensor) -> None:
        if live_layers(self.backbone):
            self.average.eval()  # the backbone now has the mean's weights, and is still in training mode
            self.backbone(images)
            self.average.train()

    def finish(self) -> None:
        self.average.settle()

    def notes(self) -> Iterator[str]:
        yield (
            "Validates and predicts with the running mean of its weights. Unlike its paper, it keeps the protocol's "
            "pretrained weights, BN and length, and does not train again on all source images."
        )
