"""How far an accuracy depends on which images happened to be scored."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr, stdtrit

from dgbench.results.records import Interval

_RESAMPLES = 10_000
_FEWEST = 6
"""Even the whole range of fewer values holds their median less than 95% of the time."""


def accuracy_interval(right: np.ndarray, groups: Sequence[str | None]) -> Interval:
    """The 95% bootstrap interval, which draws whole groups. An image without a group is drawn by itself.

    Plain percentiles are too narrow for few groups, so they are expanded as in Hesterberg (2015).
    """
    numbers: dict[str | int, int] = {}
    units = [numbers.setdefault(group or row, len(numbers)) for row, group in enumerate(groups)]
    size, grouped = len(numbers), any(groups)
    if size < _FEWEST:
        return Interval(None, None, size, grouped)
    # Groups with as many images and as many right are alike, so a resample is a count of each kind.
    kinds, counts = np.unique([np.bincount(units), np.bincount(units, right)], axis=1, return_counts=True)
    images, hits = kinds @ np.random.default_rng(0).multinomial(size, counts / size, _RESAMPLES).T
    tail = ndtr(math.sqrt(size / (size - 1)) * stdtrit(size - 1, 0.025))
    low, high = np.quantile(hits / images, [tail, 1 - tail])
    if low == high:  # twenty right out of twenty is no certainty
        low, high = _wilson(low, size)
    return Interval(100 * float(low), 100 * float(high), size, grouped)


def _wilson(share: float, size: int) -> tuple[float, float]:
    """By hand, since scipy.stats takes over a second to import."""
    pull = 1.959964**2 / size
    middle, margin = share + pull / 2, math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return (middle - margin) / (1 + pull) if share > 0 else 0, (middle + margin) / (1 + pull) if share < 1 else 1
