"""A table's learning curves: which lines stand in which chart."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from markupsafe import Markup

from dgbench.figures import curves, style
from dgbench.figures.curves import Curve
from dgbench.tabulation.table import Table


@dataclass(frozen=True)
class Panels:
    legend: dict[str, str]
    """Each row's colour."""
    charts: dict[str, Markup]
    """By target."""


def panels(
    table: Table, rows: Mapping[str, Mapping[str, list[Curve]]], baseline: str | None, label: str
) -> Iterator[Panels]:
    """As many rows at a time as there are colours, each time with the baseline."""
    rivals, size = [name for name in rows if name != baseline], len(style.COLOURS)
    for first in range(0, len(rivals) or 1, size):
        legend = {baseline: style.BASELINE_COLOUR} if baseline else {}
        legend |= zip(rivals[first : first + size], style.COLOURS, strict=False)
        drawn = {
            target: Markup(curves.inline(lines, label))
            for target in table.targets
            if (lines := [(colour, curve) for name, colour in legend.items() for curve in rows[name][target]])
        }
        if drawn:
            yield Panels(legend, drawn)
