"""Text and tables that fit a terminal's width."""

import shutil
import sys
import textwrap
from collections.abc import Iterator, Sequence
from typing import TextIO

_GAP = 2


def columns(stream: TextIO | None = None) -> int | None:
    """The width of the terminal that this stream, or else stdout, goes to. None for a pipe or a file."""
    return shutil.get_terminal_size().columns if (stream or sys.stdout).isatty() else None


def filled(text: str, width: int | None, first: str = "", rest: str | None = None) -> str:
    """A paragraph that breaks only between words. Its further lines start with `rest`, or else under its first word."""
    if not width:
        return first + text
    rest = " " * len(first) if rest is None else rest
    wrapper = textwrap.TextWrapper(width, first, rest, break_long_words=False, break_on_hyphens=False)
    return wrapper.fill(text) or first.rstrip()


def say(text: object, stream: TextIO | None = None) -> None:
    """Print it with each line filled. One that is indented or ends in a command stays whole, to be copied."""
    width, lines = columns(stream), str(text).split("\n")
    lines = [line if line.startswith(" ") or ": dgbench " in line else filled(line, width) for line in lines]
    print("\n".join(lines), file=stream, flush=True)


def fits(header: Sequence[str], rows: Sequence[Sequence[str]], alignment: str, width: int) -> bool:
    """Whether `table` would print all the columns side by side."""
    return _span([least for least, _ in _limits(header, rows, alignment, width)]) <= width


def table(
    header: Sequence[str], rows: Sequence[Sequence[str]], alignment: str, width: int | None, keys: int = 1
) -> str:
    """Titles and text wrap within their columns, and numbers never do. `alignment` has l or r for each column.

    The columns that still do not fit go on in a further block, which repeats the first `keys` of them. It ends with
    the last row that has something there. A cell may have ANSI styles, which are kept only for a terminal.
    """
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    room = width or sys.maxsize
    limits = _limits(header, rows, alignment, room)
    blocks: list[str] = []
    for chosen in _blocks([least for least, _ in limits], keys, room):
        widths = _shared([limits[n] for n in chosen], [Text(header[n]).cell_len for n in chosen], room)
        heads = (
            Column(Text(header[n]), width=own, justify="left" if alignment[n] == "l" else "right", overflow="fold")
            for n, own in zip(chosen, widths, strict=True)
        )
        block = Table(*heads, box=box.SIMPLE_HEAD, show_edge=False, padding=(0, _GAP - 1, 0, 0), pad_edge=False)
        block.header_style = ""  # bold is for the best score
        last = max((place for place, row in enumerate(rows) if any(row[n] for n in chosen[keys:])), default=-1)
        for row in rows[: last + 1] if blocks else rows:
            block.add_row(*(Text.from_ansi(row[n]) for n in chosen))
        console = Console(width=_span(widths), height=1, force_terminal=sys.stdout.isatty(), force_jupyter=False)
        with console.capture() as printed:
            console.print(block)
        blocks.append("\n".join(line.rstrip() for line in printed.get().splitlines()))
    return "\n\n".join(blocks)


def _limits(header: Sequence[str], rows: Sequence[Sequence[str]], alignment: str, room: int) -> list[tuple[int, int]]:
    """The least width that each column can do with, and the width at which none of its cells wraps."""
    from rich.cells import cell_len
    from rich.text import Text

    limits, share = [], max(1, room // 4)  # text is never squeezed into less than a quarter of the room
    for n, (title, side) in enumerate(zip(header, alignment, strict=True)):
        cells = max((Text.from_ansi(row[n]).cell_len for row in rows), default=0)
        word = min(max(map(cell_len, title.split()), default=1), share)
        limits.append((max(word, min(cells, share) if side == "l" else cells), max(word, cells)))
    return limits


def _span(widths: Sequence[int]) -> int:
    return sum(widths) + _GAP * (len(widths) - 1)


def _blocks(widths: Sequence[int], keys: int, room: int) -> Iterator[list[int]]:
    block = list(range(keys))
    for n in range(keys, len(widths)):
        if len(block) > keys and _span([widths[each] for each in (*block, n)]) > room:
            yield block
            block = list(range(keys))
        block.append(n)
    yield block


def _shared(limits: Sequence[tuple[int, int]], titles: Sequence[int], room: int) -> list[int]:
    """The spare room is shared among the columns whose cells wrap. What is left then puts titles on one line."""
    widths = [least for least, _ in limits]
    waiting = sorted(range(len(limits)), key=lambda n: limits[n][1] - widths[n])
    for place, n in enumerate(waiting):
        widths[n] = min(limits[n][1], widths[n] + max(0, room - _span(widths)) // (len(waiting) - place))
    for n, title in enumerate(titles):
        if 0 < title - widths[n] <= room - _span(widths):
            widths[n] = title
    return widths
