"""How figures look, in print and on a screen, and how they are saved."""

import io
import logging
import math
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib import font_manager, rcsetup
from matplotlib.artist import Artist
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.text import Text
from matplotlib.ticker import FuncFormatter

from dgbench.errors import UserError, unknown
from dgbench.plumbing.files import legible, write_bytes
from dgbench.tabulation.render.escape import one_line

log = logging.getLogger(__name__)

Key = Sequence[tuple[str, Artist]]
"""The entries of a legend."""

BASELINE_COLOUR = "#3d4654"
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#8c6d31")
"""Okabe and Ito's, which colour-blind readers can tell apart, with brown for their yellow."""
MARKERS = "o^DvXP<>p*"
SHADE = "#f1f3f6"
_DASHES = ("-", (0, (4, 1.3)), (0, (5, 1.2, 1, 1.2)), (0, (2.2, 1)), (0, (8, 1.5)), (0, (3, 1, 1, 1, 1, 1)))
_MISSING_GLYPH = "Glyph .* missing|Matplotlib currently does not support"
# Without a date, the same results give the same bytes.
_METADATA: dict[str, Any] = {
    "pdf": {"CreationDate": None},
    "svg": dict.fromkeys(("Creator", "Date", "Format", "Type")),
    "png": None,
}
_SHARED = {
    "svg.hashsalt": "dgbench",
    "text.parse_math": False,  # a name may hold dollar signs
    "axes.prop_cycle": rcsetup.cycler(color=COLOURS),
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.grid": True,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
}
_SCREEN = {
    "svg.fonttype": "none",
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.titleweight": "bold",
    "axes.edgecolor": "#aab2bd",
    "axes.labelcolor": "#5b6573",
    "grid.color": "#eceff3",
    "lines.linewidth": 1.4,
    "lines.markersize": 5.5,
    "text.color": "#1c232d",
    "xtick.color": "#aab2bd",
    "ytick.color": "#aab2bd",
    "xtick.labelcolor": "#5b6573",
    "ytick.labelcolor": "#5b6573",
}
_PRINT = {
    "pdf.fonttype": 42,  # TrueType: publishers refuse matplotlib's default, Type 3
    "savefig.dpi": 400,
    "font.size": 8,
    "figure.labelsize": 8,
    "figure.constrained_layout.h_pad": 0.02,
    "figure.constrained_layout.w_pad": 0.02,
    "axes.titlesize": 8,
    "axes.titlepad": 3,
    "axes.labelpad": 2,
    "axes.linewidth": 0.5,
    "grid.color": "#e3e3e3",
    "grid.linewidth": 0.4,
    "lines.linewidth": 1.0,
    "lines.markersize": 3.6,
    "lines.markeredgewidth": 0.7,
    "legend.fontsize": 7.5,
    "legend.borderpad": 0,
    "legend.borderaxespad": 0.3,
    "legend.columnspacing": 1.1,
    "legend.handletextpad": 0.4,
    "legend.labelspacing": 0.25,
    **{
        f"{axis}tick.{key}": value
        for axis in "xy"
        for key, value in {"labelsize": 7, "major.size": 2, "major.width": 0.5, "major.pad": 2}.items()
    },
}


@dataclass(frozen=True)
class Pen:
    """No two have the same dashes and marker, so lines differ without their colours too."""

    colour: str
    dashes: Any
    marker: str

    @property
    def line(self) -> dict[str, Any]:
        return {"color": self.colour, "linestyle": self.dashes, "marker": self.marker}


def pens(names: Iterable[str], baseline: str | None = None) -> dict[str, Pen]:
    others = map(Pen, cycle(COLOURS), cycle(_DASHES), cycle(MARKERS))
    return {name: Pen(BASELINE_COLOUR, (0, (1, 1.2)), "s") if name == baseline else next(others) for name in names}


@contextmanager
def on_screen() -> Iterator[None]:
    """For SVG whose words stay text, which a browser sets in its own fonts."""
    with matplotlib.style.context(["default", _SHARED, _SCREEN]), warnings.catch_warnings():
        # matplotlib only measures the words, so it does not matter which scripts its own font lacks.
        warnings.filterwarnings("ignore", _MISSING_GLYPH)
        yield


@contextmanager
def in_print(font: str | None = None) -> Iterator[None]:
    """For a paper. STIX comes with matplotlib, and matches Times."""
    if font and font not in (known := font_manager.get_font_names()):
        raise unknown("font", font, sorted(known))
    family = {"font.family": [*filter(None, [font]), "STIXGeneral", "DejaVu Sans"]}
    with matplotlib.style.context(["default", _SHARED, _PRINT, family]):
        yield


def file_format(path: Path) -> str:
    if (format := path.suffix.lower()[1:]) not in _METADATA or path.is_dir():
        raise UserError(f"A figure is a PDF, SVG or PNG file, which {path} is not. Give a name such as figure.pdf.")
    return format


def save(figure: Figure, path: Path) -> None:
    """At exactly the figure's size, so that its words keep theirs in a paper."""
    content, format = io.BytesIO(), file_format(path)
    with warnings.catch_warnings(record=True) as lacking:
        warnings.simplefilter("ignore")
        warnings.filterwarnings("always", _MISSING_GLYPH)
        for text in figure.findobj(Text):
            text.set_linespacing(1.05)  # STIX's own leaves room for formulas
        figure.savefig(content, format=format, metadata=_METADATA[format])
    if lacking:
        log.warning("The font lacks some characters of %s, which show as boxes. Pick another with `plot --font`.", path)
    write_bytes(path, content.getvalue())


def inline_svg(figure: Figure, bbox: str | None = None) -> str:
    """The `<svg>` element alone. matplotlib escapes its words."""
    text = io.StringIO()
    figure.savefig(text, format="svg", metadata=_METADATA["svg"], transparent=True, bbox_inches=bbox)
    drawn = text.getvalue()
    return drawn[drawn.index("<svg") :]


def wrapped(name: str, width: int, most_lines: int = 3) -> str:
    """Between words, unless one is much too long."""
    name = legible(one_line(name))
    width = max(width, min(2 * width, max(map(len, name.split()), default=0)))
    return "\n".join(textwrap.wrap(name, width, max_lines=most_lines, placeholder="…"))


def arranged(count: int, most_across: float) -> tuple[int, int]:
    """How many panels stand down and across, with as few gaps as can be."""
    down = math.ceil(count / max(1, int(most_across)))
    return down, math.ceil(count / down)


def sheet(width: float, height: float, key: Key = (), handle: float = 2.6) -> Figure:
    """A figure with `height` inches for its panels, and a legend above them."""
    figure = Figure(figsize=(width, height), layout="constrained")
    figure.set_figheight(height + add_legend(figure, key, width, handle))
    return figure


def add_legend(part: Figure | SubFigure, key: Key, width: float, handle: float) -> float:
    """With as many columns as fit. Returns its height in inches."""
    names, marks = [wrapped(name, int(15 * width)) for name, _ in key], [mark for _, mark in key]
    for columns in sorted({arranged(len(key), most)[1] for most in range(1, len(key) + 1)}, reverse=True):
        # A legend fills its columns first, and people read along its lines.
        order = sorted(range(len(key)), key=lambda place: place % columns)
        ordered = [marks[place] for place in order], [names[place] for place in order]
        legend = part.legend(*ordered, loc="outside upper center", ncols=columns, handlelength=handle)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", _MISSING_GLYPH)  # `save` says so once
            box = legend.get_window_extent()
        if box.width / part.dpi <= width - 0.04 or columns == 1:
            return box.height / part.dpi + 0.07
        legend.remove()
    return 0


def sample(**style: Any) -> Line2D:
    """A mark for a legend."""
    return Line2D([], [], **style)


def _short(value: float) -> str:
    plain = np.format_float_positional(value, 4, fractional=False, trim="-")
    return plain if len(plain) <= 8 else f"{value:.3g}".replace("e-0", "e-").replace("e+0", "e")


def short_numbers() -> FuncFormatter:
    """matplotlib's own labels for a logarithmic axis need mathematics, which is switched off."""
    return FuncFormatter(lambda value, _: _short(value).replace("-", "−"))
