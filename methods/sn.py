"""Switchable normalisation: each layer learns a softmax mix of instance, layer and batch statistics.

Nothing is specific to a domain. Luo et al., Differentiable Learning-to-Normalize via Switchable Normalization (ICLR
2019).

Departures: it starts from the pretrained BN values, not from a network pretrained with SN; the mixing logits do not
decay; the instance variance is biased unless `unbiased` asks for the released code's.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor

from dgbench import Method, Rate, option, register
from dgbench.nn import SwitchableNorm, batch_average, mean_shares, replace_batch_norm

BIBTEX = """@inproceedings{luo2019differentiable,
  author = {Luo, P. and Ren, J. and Peng, Z. and Zhang, R. and Li, J.},
  title = {Differentiable Learning-to-Normalize via Switchable Normalization},
  booktitle = {ICLR}, year = 2019}"""


@register("sn", version=1, title="SN", bibtex=BIBTEX, family="baseline and normalisation")
class SN(Method):
    compiles = True

    @dataclass(frozen=True)
    class Options:
        unbiased: bool = False
        batch_average: int = option(0, min=0)
        """Replace the moving averages at the end by the moments of this many source batches; the authors take 200."""

    options: Options

    def setup(self) -> None:
        self.layers = replace_batch_norm(self.backbone, lambda bn: SwitchableNorm(bn, self.options.unbiased))

    def rates(self) -> Iterator[Rate]:
        yield Rate([layer.gates for layer in self.layers], decay=False)

    def finish(self) -> None:
        if count := self.options.batch_average:
            batch_average(self.backbone, self.backbone, (self.trainer.draw().images for _ in range(count)))

    def idea_starts(self) -> float:
        return 1.0 if self.options.batch_average else 0.0

    def selectable(self) -> bool:
        return not self.options.batch_average

    def notes(self) -> Iterator[str]:
        if self.options.batch_average:
            yield "Selects no checkpoint, and ends by averaging its statistics over source batches."

    def diagnostics(self) -> dict[str, dict[str, Tensor]]:
        return {"mean_shares": mean_shares(self.layers)}
