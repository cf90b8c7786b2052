"""Cells in rows and columns, as a paper prints them. Tables and studies are both laid out here."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from dgbench.metrics import Metric
from dgbench.plumbing.words import count
from dgbench.tabulation.render import ranks
from dgbench.tabulation.render.markup import Grid, Text
from dgbench.tabulation.table import AVERAGE, Cell, by, column_name

_ALL = "all"
AVG = "Avg."


class Slot(NamedTuple):
    """What stands where a strip meets a column. Without a cell or a published value, it is blank."""

    cell: Cell | None = None
    published: float | None = None
    signed: bool = False
    remark: str = ""
    text: Text | None = None
    """What to print in place of a cell, unranked."""


@dataclass(frozen=True)
class Strip:
    """One row of a table or one line of a study, with a slot for each column."""

    label: str
    slots: Sequence[Slot]
    places: Mapping[str, str]
    """Such as its source. A place is a column if any strip has it."""
    notes: Sequence[str]
    remark: str = ""
    decimals: int = 1
    """Of the published values."""
    rivals: Hashable = None
    """The best of the strips that share this is bold, and the second best underlined."""
    cites: tuple[str, ...] = ()
    latex: str = ""
    group: str = ""
    quoted: bool = False
    """It has only published values, which take one line."""

    @property
    def has_published(self) -> bool:
        return not self.quoted and any(slot.published is not None for slot in self.slots)


def grid(
    columns: Sequence[str],
    strips: Sequence[Strip],
    metric: Metric,
    caption: str,
    notes: Sequence[str],
    apart: Sequence[Strip] = (),
    filling: Sequence[str] = (),
    decimals: int | None = None,
) -> Grid:
    """A strip's published values stand under its own. Those `apart` have only published values."""
    decimals = metric.decimals if decimals is None else decimals
    names = dict.fromkeys(name for strip in (*strips, *apart) for name in strip.places)
    places = [name for name in names if any(strip.places.get(name) for strip in (*strips, *apart))]
    kinds = ["value"] if any(strip.has_published for strip in strips) else []
    most = max((slot.cell.n for strip in strips for slot in strip.slots if slot.cell), default=0)
    ranked = _ranks(strips, metric, decimals)
    footnotes: dict[str, int] = {}

    def marks(*notes: str) -> tuple[int, ...]:
        return tuple(sorted({footnotes.setdefault(note, len(footnotes) + 1) for note in notes if note}))

    def lead(strip: Strip, seeds: str = "") -> list[Text | str]:
        where = (column_name(strip.places.get(place, "-"), [_ALL]) or _ALL for place in places)
        marked = marks(seeds, *strip.notes)
        return [Text(strip.label, remark=strip.remark, footnotes=marked, cites=strip.cites, latex=strip.latex), *where]

    rows: list[Sequence[Text | str]] = []
    rules = []
    for before, strip in zip((*strips[:1], *strips), strips, strict=False):
        rules += [len(rows)] if strip.group != before.group else []
        if strip.quoted:
            rows.append([*lead(strip), *("published" for _ in kinds), *map(Text, _published(strip))])
            continue
        tallies = [_tally(slot.cell, most, bool(strip.rivals)) for slot in strip.slots]
        said = {tally for tally in tallies if tally is not None}
        shared = said.pop() if len(said) == 1 else ""  # what holds for the whole row is marked once
        row = [*lead(strip, shared), *("ours" for _ in kinds)]
        for slot, rank, tally in zip(strip.slots, ranked[id(strip)], tallies, strict=True):
            own = marks(tally) if tally and not shared else ()
            row.append(slot.text or replace(_ours(slot, rank, decimals), footnotes=own))
        rows.append(row)
        if strip.has_published:
            blank, gaps = [""] * (1 + len(places)), (_gap(slot, decimals) for slot in strip.slots)
            rows += [[*blank, "published", *_published(strip)], [*blank, "difference", *gaps]]
    cited = [[*lead(strip), *_published(strip)] for strip in apart]
    titles = [name[0].upper() + name[1:] for name in ("method", *places, *kinds)]
    return Grid(
        header=[*titles, *(AVG if column == AVERAGE else column for column in columns)],
        rows=rows,
        alignment="l" * len(titles) + "r" * len(columns),
        caption=caption,
        footnotes=list(footnotes),
        notes=notes,
        commands=filling,
        commands_title="To fill in what is missing",
        apart=cited,
        rules=rules,
    )


def _ranks(strips: Sequence[Strip], metric: Metric, decimals: int) -> dict[int, Sequence[int | None]]:
    """By the strip's `id`. Means count as they are printed, so that cells which look alike are treated alike."""

    def scores(strip: Strip) -> Iterator[tuple[float, int] | None]:
        cells = [slot.cell for slot in strip.slots]
        fewest = min((cell.n for cell in cells if cell and cell.n), default=0)  # for an average of unequal seeds
        for cell in cells:
            if strip.rivals and cell and cell.mean is not None:
                yield metric.merit(round(cell.mean, decimals)), cell.n or fewest
            else:
                yield None

    found: dict[int, Sequence[int | None]] = {}
    for rivals in by(strips, lambda strip: strip.rivals).values():
        columns = [ranks.of(column) for column in zip(*map(scores, rivals), strict=True)]
        found |= {id(strip): [column[place] for column in columns] for place, strip in enumerate(rivals)}
    return found


def _tally(cell: Cell | None, most: int, ranked: bool) -> str | None:
    """The footnote on a cell's seeds. It is empty if the cell has them all, and None if the cell is blank."""
    if cell is None or (cell.mean is None and not cell.diverged):
        return None
    reasons = (cell.diverged, "diverged"), (cell.incomplete, "incomplete")
    lost = ", ".join(f"{len(seeds)} {why}" for seeds, why in reasons if seeds)
    aside = f" ({lost})" if lost else ""
    if cell.mean is not None and not cell.n:
        return f"This averages cells that have different seeds{aside}."
    if lost:
        return f"This has {cell.n} of {count(cell.n + len(cell.diverged) + len(cell.incomplete), 'seed')}{aside}."
    unranked = ", so it is not ranked against cells with more" if ranked else ""
    return f"This has only {count(cell.n, 'seed')}{unranked}." if cell.n < most else ""


def _ours(slot: Slot, rank: int | None, decimals: int) -> Text:
    if (cell := slot.cell) is None:
        return Text("")
    if cell.mean is None:
        return Text("diverged" if cell.diverged else "-")
    error = "" if cell.stderr is None else f"{cell.stderr:.{decimals}f}"
    return Text(_number(cell.mean, slot.signed, decimals), rank == 1, slot.remark, underlined=rank == 2, error=error)


def _published(strip: Strip) -> list[str]:
    return ["" if s.published is None else _number(s.published, s.signed, strip.decimals) for s in strip.slots]


def _gap(slot: Slot, decimals: int) -> str:
    mean = slot.cell.mean if slot.cell else None
    return "" if mean is None or slot.published is None else _number(mean - slot.published, True, decimals)


def _number(value: float, signed: bool, decimals: int) -> str:
    return f"{value:{'+' if signed else ''}.{decimals}f}"
