"""Whether confidence can be trusted: the reliability diagram, and the risk-coverage curve."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure

from dgbench.figures import style
from dgbench.metrics import answers, log_probabilities, reliability
from dgbench.results.predictions import Predictions

COVERAGE = np.arange(4, 101, 2)
"""In percent. Below that there are too few images to tell."""
_FEWEST = 5
"""A bin with fewer answers is mostly noise."""


@dataclass(frozen=True)
class Confidence:
    """Of one cell, in percent."""

    shares: np.ndarray
    stated: np.ndarray
    accuracy: np.ndarray
    """These three are for each bin of confidence, with the seeds' answers pooled."""
    risk: np.ndarray
    """The error among the most confident answers at each `COVERAGE`, averaged over the seeds."""

    @classmethod
    def of(cls, seeds: Sequence[Predictions]) -> "Confidence":
        pooled = np.concatenate([answers(seed.logits, seed.labels) for seed in seeds], axis=1)
        counts, stated, accuracy = reliability(*pooled)
        shares, stated, accuracy = (100 * each[counts >= _FEWEST] for each in (counts / counts.sum(), stated, accuracy))
        return cls(shares, stated, accuracy, np.mean([_risk(seed) for seed in seeds], axis=0))


def _risk(seed: Predictions) -> np.ndarray:
    """Answers that are equally confident share their errors, so the order of the images has no say."""
    _, levels = np.unique(-log_probabilities(seed.logits).max(1), return_inverse=True)
    wrong = seed.logits.argmax(1) != seed.labels
    kept, errors = (np.r_[0, np.bincount(levels, weights).cumsum()] for weights in (None, wrong))
    wanted = COVERAGE / 100 * len(wrong)
    return 100 * np.interp(wanted, kept, errors) / wanted


def inline(cells: Sequence[tuple[str, Confidence]]) -> str:
    """As SVG for a page: each cell in its colour, with the reliability diagram above the risk-coverage curve."""
    with style.on_screen():
        figure = Figure(figsize=(2.9, 4.9))
        spacing = {"left": 0.22, "right": 0.95, "bottom": 0.09, "top": 0.98, "hspace": 0.3}
        above, below = figure.subplots(2, gridspec_kw=spacing, height_ratios=[4, 3])
        above.plot([0, 100], [0, 100], color="#aab2bd", linewidth=0.8, linestyle="--")
        for colour, cell in cells:
            above.plot(cell.stated, cell.accuracy, color=colour, linewidth=1.0, alpha=0.85)
            above.scatter(cell.stated, cell.accuracy, 4 + cell.shares, colour, alpha=0.85, linewidths=0, clip_on=False)
            below.plot(COVERAGE, cell.risk, color=colour, alpha=0.85, clip_on=False)
        above.set(xlim=(0, 100), ylim=(0, 100), xlabel="confidence (%)", ylabel="accuracy (%)")
        below.set(xlim=(0, 100), ylim=(0, None), xlabel="coverage (%)", ylabel="error (%)")
        figure.align_ylabels()
        return style.inline_svg(figure)
