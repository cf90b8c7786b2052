"""The baseline: one network with ordinary batch normalisation, trained on all sources together.

It is "Baseline" in Seo et al., Learning to Optimize Domain Specific Normalization for Domain Generalization (ECCV
2020), and "Deep All" or ERM elsewhere. Their Table 1 also freezes the BN layers, which is `freeze=all` here.
"""

from dataclasses import dataclass
from typing import Literal

from dgbench import Method, register
from dgbench.nn import freeze_batch_norm

BIBTEX = """@book{vapnik1998statistical,
  author = {Vapnik, V. N.},
  title = {Statistical Learning Theory},
  publisher = {Wiley}, year = 1998}"""


@register("bn", version=1, aliases=["erm"], title="ERM", bibtex=BIBTEX, family="baseline and normalisation")
class BN(Method):
    compiles = True

    @dataclass(frozen=True)
    class Options:
        freeze: Literal["none", "statistics", "all"] = "none"
        """`statistics` keeps the pretrained mean and variance but trains γ and β; `all` keeps those too."""

    options: Options

    def setup(self) -> None:
        if self.options.freeze != "none":
            freeze_batch_norm(self.backbone, affine=self.options.freeze == "all")
