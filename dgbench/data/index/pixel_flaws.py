"""Signs that images do not decode to what their owner sees in them."""

from collections.abc import Iterator, Sequence

import numpy as np

from dgbench.data.files.images import ValueRange
from dgbench.data.files.looks import Depth, Look
from dgbench.data.flaw import Flaw
from dgbench.data.index.domain import DomainIndex
from dgbench.options import show
from dgbench.plumbing.words import count

_DARK = 1 / 8
"""Images whose brightest pixel is below this share of the range count as nearly black."""
_FLAT = 1 / 16
"""Images whose values span less than this share of the range count as nearly flat."""


def range_used(index: DomainIndex) -> Iterator[str]:
    if any(look.values for look in index.looks or ()):
        yield f"16-bit images are read with {_black_and_white(index.value_range)}."


def _black_and_white(value_range: ValueRange) -> str:
    return f"{show(value_range[0])} as black and {show(value_range[1])} as white"


def out_of_range(name: str, looks: Sequence[Look], value_range: ValueRange) -> Iterator[Flaw]:
    if not (depth := Depth.of(looks)):
        return
    low, high = value_range
    if depth.low < low or depth.high > high:
        values, effect = f"hold values from {show(depth.low)} to {show(depth.high)}", "clipped"
    elif depth.usual_high - low < _DARK * (high - low):
        values, effect = f"mostly hold values up to {show(depth.usual_high)}", "nearly black"
    else:
        return
    yield Flaw(
        f"The 16-bit images of {name} {values}, so with {_black_and_white(value_range)} they are {effect}",
        advice="To change that, train with --set data.range=LOW,HIGH.",
        brief=f"The 16-bit images of {name} are {effect}",
    )


def misread(name: str, looks: Sequence[Look], value_range: ValueRange, flatness: bool = True) -> Iterator[Flaw]:
    """`flatness` is False where the range is already known to be at fault."""
    if number := sum(look.bands_left_out for look in looks):
        yield Flaw(
            f"Only grey or the first three bands are read in {count(number, 'image')} of {name}",
            advice="Further bands, such as infrared, are left out. To use others, save copies that have them first.",
            brief="Of images with further bands, only grey or the first three are read",
        )
    if number := sum(look.translucent for look in looks):
        yield Flaw(
            f"{name} has {count(number, 'partly transparent image')}, which the white background makes paler",
            advice="If their alpha channel holds a measurement, such as infrared, save copies without it.",
        )
    if flatness and _are_flat([look for look in looks if not look.blank and not look.error], value_range):
        reading, advice = "", "`dgbench inspect` shows them with --contact-sheet."
        if any(look.values for look in looks):
            reading = f"they are read with {_black_and_white(value_range)}"
            stretched = "An outlier or a no-data value may have stretched that range, which --set data.range sets."
            advice = f"{stretched} {advice}"
        yield Flaw(f"Most images of {name} are nearly flat as decoded", reading, advice)


def _are_flat(looks: Sequence[Look], value_range: ValueRange) -> bool:
    if not looks:
        return False
    ranges = np.array([value_range if look.values else (0, 255) for look in looks], np.float64)
    seen = np.array([look.bulk for look in looks], np.float64).clip(ranges[:, :1], ranges[:, 1:])
    return bool(np.median(np.diff(seen) / np.diff(ranges)) < _FLAT)
