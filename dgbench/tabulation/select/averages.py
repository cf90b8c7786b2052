"""The table of several data sets' averages."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from dgbench.dataset import Domain
from dgbench.tabulation.table import Cell, Row, Table, by

log = logging.getLogger(__name__)


def of(datasets: Sequence[Sequence[Table]]) -> list[Table]:
    """Given each data set's tables. Imported and adapted results are averaged only with their own kind."""
    numbered = [(number, t) for number, tables in enumerate(datasets) for t in tables if t.heading.has_all_sources]
    found: list[Table] = []
    for kind in by(numbered, lambda pair: (pair[1].heading.imported, pair[1].heading.adaptation)).values():
        # Data sets have their own default protocols, so where each has one table, those belong together.
        matched = [kind] if _one_each(kind) else by(kind, lambda pair: pair[1].heading.recipe).values()
        found += [_combine([table for _, table in pairs]) for pairs in matched if _one_each(pairs)]
    if not found and sum(map(bool, datasets)) > 1:
        log.warning(
            "There is no table of averages. It needs one table for each data set, of runs that trained on all but the "
            "target under matching conditions. If a data set has several such tables, pick one with --protocol."
        )
    return found


def _one_each(pairs: list[tuple[int, Table]]) -> bool:
    return 1 < len(pairs) == len({number for number, _ in pairs})


def _combine(tables: list[Table]) -> Table:
    headings = [table.heading for table in tables]
    names = [heading.dataset for heading in headings]
    uses = Counter(names)
    names = [f"{name} ({place})" if uses[name] > 1 else name for place, name in enumerate(names, 1)]
    named = [(name, row) for name, table in zip(names, tables, strict=True) for row in table.rows]
    shown = {
        name: each.title if each.title and uses[name] == 1 else name for name, each in zip(names, headings, strict=True)
    }
    rows = [_row(dict(parts), shown) for _, parts in sorted(by(named, lambda pair: pair[1].key).items())]
    rows.sort(key=lambda row: row.place or 0)
    heading = replace(
        headings[0],
        dataset=", ".join(names),
        domains=(),
        sources=None,
        protocol=", ".join(dict.fromkeys(heading.protocol for heading in headings)),
        conditions="; ".join(f"{n} under {h.protocol} ({h.conditions})" for n, h in zip(names, headings, strict=True)),
        selection=" ".join(dict.fromkeys(heading.selection for heading in headings)),
        validation="each data set's validation images" if any(heading.validation for heading in headings) else "",
        synthetic=False,
        of_averages=True,
        backbone=headings[0].backbone if len({heading.backbone for heading in headings}) == 1 else None,
        title=", ".join(heading.title or name for name, heading in zip(names, headings, strict=True)),
        changes={k: v for k, v in headings[0].changes.items() if all(h.changes.get(k) == v for h in headings)},
        datasets=tuple(Domain(name, title=heading.title) for name, heading in zip(names, headings, strict=True)),
    )
    notes = [f"{shown[name]} is synthetic data." for name, h in zip(names, headings, strict=True) if h.synthetic]
    notes += [f"{shown[name]}: {note}" for name, table in zip(names, tables, strict=True) for note in table.notes]
    return Table(heading, rows, tables[0].metric, tables[0].select, tuple(notes), plugin_metric=tables[0].plugin_metric)


def _row(parts: dict[str, Row], shown: dict[str, str]) -> Row:
    """`shown` has what the table calls each data set."""
    first = next(iter(parts.values()))
    cells = {name: parts[name].average if name in parts else Cell() for name in shown}
    notes = tuple(dict.fromkeys(note for row in parts.values() for note in row.notes))
    marks = tuple(f"{shown[name]}: {mark}" for name, row in parts.items() for mark in row.marks)
    return replace(first, cells=cells, notes=notes, marks=marks, filling=())
