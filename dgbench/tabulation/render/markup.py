"""Grids and records as text: Markdown, LaTeX, CSV, JSON, and plain text for a terminal."""

import csv
import io
import json
import re
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from string import ascii_lowercase
from typing import Any, get_args

from dgbench.errors import UserError, unknown
from dgbench.plumbing import screen
from dgbench.plumbing.choices import Format
from dgbench.tabulation.render import escape

_NUMBER = re.compile(r"[-+]?\d[\d.]*")


@dataclass(frozen=True)
class Text:
    """Plain words, with what only a format knows how to write."""

    words: str
    bold: bool = False
    remark: str = ""
    footnotes: tuple[int, ...] = ()
    underlined: bool = False
    error: str = ""
    """What follows the ±."""
    starred: bool = False
    cites: tuple[str, ...] = ()
    """BibTeX keys, which only LaTeX shows."""
    latex: str = ""
    """What LaTeX gets in place of the words, unescaped."""


@dataclass(frozen=True)
class Grid:
    header: Sequence[str]
    rows: Sequence[Sequence[Text | str]]
    alignment: str
    """l or r for each column."""
    caption: str
    footnotes: Sequence[str] = ()
    """Numbered from 1, and printed with `letter`."""
    notes: Sequence[str] = ()
    commands: Sequence[str] = ()
    commands_title: str = ""
    apart: Sequence[Sequence[Text | str]] = ()
    """Published rows, which stand below the others under that title."""
    comment: str = ""
    """The conditions in full, which a paper would not print."""
    warnings: Sequence[str] = ()
    """The notes that take the caption's place where that is left out."""
    rules: Sequence[int] = ()
    """The rows that LaTeX draws a rule above."""
    keys: int = 0
    """How many columns say which row it is. The default is those on the left that hold text."""


@dataclass(frozen=True)
class Look:
    """What the user asks of the LaTeX."""

    bare: bool = False
    label: str | None = None

    def __post_init__(self) -> None:
        if self.label is not None and not re.fullmatch(r"[\w:./-]+", self.label, re.ASCII):
            raise UserError(f"LaTeX cannot take '{self.label}' as a label. Use letters, digits and : . / - _.")
        if self.bare and self.label:
            raise UserError("--bare prints no caption for --label to name. Put \\label after your own caption.")


def letter(number: int) -> str:
    """A footnote's mark: a to z, and then aa. A digit would read as a power or a citation."""
    rounds, place = divmod(number - 1, len(ascii_lowercase))
    return ascii_lowercase[place] * (rounds + 1)


@dataclass(frozen=True)
class _Style:
    escape: Callable[[str], str]
    bold: str
    underlined: str
    italic: str
    error: str
    mark: str
    hanging: str
    """A mark after a number."""
    star: str
    cite: str = ""
    blank: str = ""
    """As much room as its argument would take."""
    raw: bool = False

    def text(self, text: Text | str) -> str:
        if isinstance(text, str):
            return self.escape(text)
        words = f"{{{text.latex}}}" if self.raw and text.latex else self.escape(text.words)
        words += self.error.format(text.error) if text.error else ""
        words = (self.bold if text.bold else self.underlined if text.underlined else "{}").format(words)
        words += self.star if text.starred else ""
        words += f" ({self.escape(text.remark)})" if text.remark else ""
        mark = self.hanging if _NUMBER.fullmatch(text.words) else self.mark
        words += mark.format(",".join(map(letter, text.footnotes))) if text.footnotes else ""
        return words + (self.cite.format(",".join(text.cites)) if text.cites else "")

    def lines(self, grid: Grid) -> list[list[str]]:
        """A number without an error leaves room for one, so that it stands under the others of its column."""
        errors = {n: t.error for row in grid.rows for n, t in enumerate(row) if isinstance(t, Text) and t.error}

        def padded(column: int, text: Text | str) -> str:
            lacks = column in errors and isinstance(text, Text) and not text.error and _NUMBER.fullmatch(text.words)
            return self.text(text) + (self.blank.format(self.error.format(errors[column])) if lacks else "")

        return [[padded(*pair) for pair in enumerate(line)] for line in (grid.header, *grid.rows)]

    def lines_apart(self, grid: Grid) -> list[list[str]]:
        title = [self.italic.format("Published"), *[""] * (len(grid.header) - 1)]
        return [title, *([self.text(text) for text in line] for line in grid.apart)] if grid.apart else []

    def footnotes(self, grid: Grid) -> list[tuple[str, str]]:
        return [(self.mark.format(letter(n)).strip(), note) for n, note in enumerate(grid.footnotes, 1)]


def _latex_words(text: str) -> str:
    """A negative number gets a minus sign."""
    return escape.latex(text.replace("-", "−") if re.fullmatch(r"[-+][\d.]+( to [-+][\d.]+)?", text) else text)


_MARKDOWN = _Style(escape.markdown, "**{}**", "<ins>{}</ins>", "*{}*", " ± {}", " [{}]", " [{}]", r"\*")
_TEXT = _Style(escape.one_line, "\x1b[1m{}\x1b[0m", "\x1b[4m{}\x1b[0m", "{}:", " ± {}", " [{}]", " [{}]", "*")
_LATEX = _Style(
    _latex_words,
    bold=r"\textbf{{{}}}",
    underlined=r"\underline{{{}}}",
    italic=r"\textit{{{}}}",
    error=r"{{\scriptsize\,$\pm$\,{}}}",
    mark=r"\textsuperscript{{{}}}",
    hanging=r"\rlap{{\textsuperscript{{{}}}}}",
    star=r"\rlap{$^*$}",
    cite=r"~\cite{{{}}}",
    blank=r"\hphantom{{{}}}",
    raw=True,
)
_COLUMN = 52
"""About how many characters of a table fit one column of a two-column page."""


def markdown(grid: Grid) -> str:
    from tabulate import tabulate

    header, *rows = _MARKDOWN.lines(grid) + _MARKDOWN.lines_apart(grid)
    alignment = ["left" if side == "l" else "right" for side in grid.alignment] if rows else None
    parts = [tabulate(rows, header, "pipe", disable_numparse=True, colalign=alignment)]
    parts += [escape.markdown_paragraph(grid.caption)]
    parts += [f"{mark} {escape.markdown(note)}" for mark, note in _MARKDOWN.footnotes(grid)]
    parts += [escape.markdown(f"Note: {note}") for note in grid.notes]
    parts += [escape.markdown_comment(grid.comment)] if grid.comment else []
    if grid.commands:
        parts += [f"{grid.commands_title}:", "\n".join(f"    {escape.one_line(line)}" for line in grid.commands)]
    return "\n\n".join(parts)


def plain(grid: Grid) -> str:
    """As wide as the terminal at most. The commands stay on one line each, so that they can be copied."""
    width, (header, *rows) = screen.columns(), _TEXT.lines(grid) + _TEXT.lines_apart(grid)
    keys = grid.keys or len(grid.alignment) - len(grid.alignment.lstrip("l"))
    notes = [("", grid.caption), *((f"{mark} ", note) for mark, note in _TEXT.footnotes(grid))]
    notes += [("Note: ", note) for note in grid.notes]
    parts = [screen.table(header, rows, grid.alignment, width, keys)]
    parts += ["\n".join(screen.filled(escape.one_line(note), width, mark) for mark, note in notes)]
    if grid.commands:
        parts += ["\n  ".join([f"{grid.commands_title}:", *map(escape.one_line, grid.commands)])]
    return "\n\n".join(parts)


def latex(grid: Grid, bare: bool = False, label: str | None = None) -> str:
    """The notes are rows of the `tabular`, so that they go wherever it goes."""
    apart = [" & ".join(cells) + r" \\" for cells in _LATEX.lines_apart(grid)]
    header, *rows = (" & ".join(cells) + r" \\" for cells in _LATEX.lines(grid))
    rows = [line for place, row in enumerate(rows) for line in [r"\midrule"] * (place in grid.rules) + [row]]
    rule, width = [r"\midrule"] if rows and apart else [], _width(grid)
    notes = [*_LATEX.footnotes(grid), *(("", note) for note in (*(grid.warnings if bare else ()), *grid.notes))]
    comments = [
        r"Needs \usepackage{booktabs}.",
        grid.caption if bare else "",
        grid.comment,
        *(f"{grid.commands_title}: {line}" for line in grid.commands),
    ]
    body = [
        rf"\begin{{tabular}}{{{grid.alignment}}}",
        *(r"\toprule", header, r"\midrule", *rows, *rule, *apart, r"\bottomrule"),
        *(
            rf"\multicolumn{{{len(grid.header)}}}{{l}}{{\footnotesize {'' if number else mark}{escape.latex(line)}}} \\"
            for mark, note in notes
            for number, line in enumerate(textwrap.wrap(note, max(width, _COLUMN), break_on_hyphens=False))
        ),
        r"\end{tabular}",
    ]
    if not bare:
        kind = "table*" if width > _COLUMN else "table"
        opening = [rf"\begin{{{kind}}}[htbp]", r"\centering", rf"\caption{{{escape.latex(grid.caption)}}}"]
        opening += [rf"\label{{{label}}}"] if label else []
        body = [*opening, r"\smallskip\small\setlength{\tabcolsep}{4pt}", *body, rf"\end{{{kind}}}"]
    return "\n".join([*(f"% {escape.one_line(line)}" for line in comments if line), *body])


def _width(grid: Grid) -> int:
    """In characters, roughly."""

    def length(text: Text | str) -> int:
        if isinstance(text, str):
            return len(text)
        return len(text.words) + sum(len(part) + 2 for part in (text.error, text.remark) if part) + 4 * len(text.cites)

    return sum(max(map(length, column)) + 2 for column in zip(grid.header, *grid.rows, *grid.apart, strict=False))


def write(
    format: Format,
    grids: Iterable[Grid],
    records: Iterable[Mapping[str, Any]],
    columns: Sequence[str],
    look: Look | None = None,
) -> str:
    """The grids or, in long form, the records. Only those that the format needs are read."""
    if format not in get_args(Format):
        raise unknown("format", format, get_args(Format))
    if look and look != Look() and format != "latex":
        raise UserError(f"{'--bare' if look.bare else '--label'} is for LaTeX, not {format}. Write --format latex.")
    return write_records(records, columns, format) if format in ("csv", "json") else write_grids(grids, format, look)


def write_grids(grids: Iterable[Grid], format: str, look: Look | None = None) -> str:
    """The first table gets the label, and the next ones LABEL-2 and so on."""
    look, shown = look or Look(), list(grids)
    uses = Counter(grid.caption for grid in shown)
    # Tables that differ only in what a caption leaves out, such as their images, print their comments.
    shown = [
        replace(g, notes=[*g.notes, g.comment], comment="") if g.comment and uses[g.caption] > 1 else g for g in shown
    ]
    if format != "latex":
        return "\n\n".join(map(plain if format == "text" else markdown, shown))
    if look.bare and len(shown) > 1:  # only their captions tell them apart
        shown = [replace(grid, warnings=[grid.caption]) for grid in shown]
    labels = [look.label and look.label + (f"-{n + 1}" if n else "") for n in range(len(shown))]
    return "\n\n".join(latex(grid, look.bare, label) for grid, label in zip(shown, labels, strict=True))


def write_records(records: Iterable[Mapping[str, Any]], columns: Sequence[str], format: str) -> str:
    if format == "json":
        return json.dumps([{column: record.get(column) for column in columns} for record in records], indent=1)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows([escape.spreadsheet(record.get(column)) for column in columns] for record in records)
    return text.getvalue().removesuffix("\n")
