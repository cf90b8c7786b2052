"""AdaBN replaces the normalisation layers' statistics by those of all the site's images.

Li et al., Revisiting Batch Normalization for Practical Domain Adaptation, ICLR Workshops 2017. A layer with a branch
for each source adapts every branch that the prediction uses.
"""

from dataclasses import dataclass

from dgbench import Adaptation, option, register
from dgbench.nn import batch_average, use_batch_statistics


@register("adabn", version=1, title="AdaBN")
class AdaBN(Adaptation):
    @dataclass(frozen=True)
    class Options:
        batch_size: int = option(64, min=2)

    def setup(self) -> None:
        use_batch_statistics(self.method, "adabn")

    def adapt(self) -> None:
        batch_average(self.method, self.predict, self.site.batches())
