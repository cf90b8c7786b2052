"""`--methods`: the rows that the user picks, in their order."""

from collections.abc import Sequence
from dataclasses import replace

from dgbench.tabulation import naming
from dgbench.tabulation.select import marks
from dgbench.tabulation.table import Row, Table


def picked(datasets: list[list[Table]], names: Sequence[str], baseline: str | None) -> list[list[Table]]:
    """Each data set's tables that have any of these rows. A baseline that is not among them comes first."""
    every = [table for own in datasets for table in own]
    for name in names:
        naming.require(every, name, "method")
    having = ([t for t in own if any(naming.rows_named(t, name) for name in names)] for own in datasets)
    return [[_pick(table, names, baseline) for table in own] for own in having]


def _pick(table: Table, names: Sequence[str], baseline: str | None) -> Table:
    rows: dict[object, Row] = {}
    for place, name in enumerate(names):
        for row in naming.rows_named(table, name):
            rows.setdefault(row.key, replace(row, place=place))
    for row in naming.baselines(table, baseline) if baseline else ():
        rows.setdefault(row.key, replace(row, place=-1))
    # A row is marked against those that stand beside it.
    return replace(table, rows=sorted(marks.marked(list(rows.values()), table.heading), key=lambda row: row.place or 0))
