"""A simple moving average, as METHOD+sma: validate, select and predict with the mean of the weights so far.

BN's running statistics are averaged as the weights are. Arpit et al., Ensemble of Averages: Improving Model Selection
and Boosting Performance in Domain Generalization (NeurIPS 2022).

Departures: the start (step 100 of 5,000) is a fraction of the run. The mean starts again when the wrapped method's
weights first become selectable, after a preparatory phase.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from dgbench import option, register
from dgbench.nn.averaging import Averaging, WeightAverage

BIBTEX = """@inproceedings{arpit2022ensemble,
  author = {Arpit, D. and Wang, H. and Zhou, Y. and Xiong, C.},
  title = {Ensemble of Averages: Improving Model Selection and Boosting Performance in Domain Generalization},
  booktitle = {NeurIPS}, year = 2022}"""


@register("sma", version=1, title="SMA", bibtex=BIBTEX, family="weight averaging and flatness")
class SMA(Averaging):
    @dataclass(frozen=True)
    class Options:
        start: float = option(0.02, min=0, below=1)
        """The fraction of the run that is left out of the mean. The paper tunes nothing, so it is not searched."""

    options: Options
    prepared: Tensor

    def setup(self) -> None:
        super().setup()
        self.average = WeightAverage(self.inner)
        self.register_buffer("prepared", torch.tensor(False))

    def idea_starts(self) -> float:
        return max(self.options.start, self.inner.idea_starts())

    def after_step(self) -> None:
        self.inner.after_step()
        if self.inner.selectable():
            self.average.count *= self.prepared
            self.prepared.fill_(True)
        if self.trainer.step >= round(self.options.start * self.trainer.steps):
            self.average.add()

    def finish(self) -> None:
        self.average.settle()
        self.inner.finish()

    def diagnostics(self) -> dict[str, Any]:
        return self.inner.diagnostics() | {"steps_in_mean": self.average.count}

    def notes(self) -> Iterator[str]:
        yield from self.inner.notes()
        yield "Validates and predicts with the running mean of its weights."
