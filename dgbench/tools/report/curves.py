"""Which of a table's rows stand in which chart."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from markupsafe import Markup

from dgbench.figures import style
from dgbench.tabulation.table import Table

T = TypeVar("T")


@dataclass(frozen=True)
class Panels:
    legend: dict[str, str]
    """Each row's colour."""
    charts: dict[str, Markup]
    """By target."""


def panels(
    table: Table,
    rows: Mapping[str, Mapping[str, Sequence[T]]],
    baseline: str | None,
    draw: Callable[[list[tuple[str, T]]], str],
) -> Iterator[Panels]:
    """As many rows at a time as there are colours, each time with the baseline. `draw` takes lines with colours."""
    rivals, size = [name for name in rows if name != baseline], len(style.COLOURS)
    for first in range(0, len(rivals) or 1, size):
        legend = {baseline: style.BASELINE_COLOUR} if baseline else {}
        legend |= zip(rivals[first : first + size], style.COLOURS, strict=False)
        drawn = {
            target: Markup(draw(lines))
            for target in table.targets
            if (lines := [(colour, curve) for name, colour in legend.items() for curve in rows[name][target]])
        }
        if drawn:
            yield Panels(legend, drawn)
