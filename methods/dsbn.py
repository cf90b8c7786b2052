"""Domain-specific batch normalisation: every BN layer has a copy for each source, and all else is shared.

Chang et al., Domain-Specific Batch Normalization for Unsupervised Domain Adaptation (CVPR 2019).

Departures: as in DSON's comparison, this is the layer alone, without a target branch or pseudo-labels. It predicts
and validates as DSON does. The running variance is the biased one.
"""

from dgbench import Branched, register
from dgbench.nn import Norm, replace_batch_norm

BIBTEX = """@inproceedings{chang2019domain,
  author = {Chang, W. G. and You, T. and Seo, S. and Kwak, S. and Han, B.},
  title = {Domain-Specific Batch Normalization for Unsupervised Domain Adaptation},
  booktitle = {CVPR}, year = 2019}"""


@register("dsbn", version=1, title="DSBN", bibtex=BIBTEX, family="baseline and normalisation")
class DSBN(Branched):
    compiles = True

    def setup(self) -> None:
        replace_batch_norm(self.backbone, lambda bn: Norm(bn, branches=self.task.num_sources))
