"""The order in which people read rows. CSV, JSON and Python keep the table's own."""

import statistics
from collections.abc import Sequence

from dgbench.tabulation.table import Row, Table, by

PLAIN_TRAINING = ("bn", "erm")
"""Our name for it, and DomainBed's."""
Line = tuple[Table, Row]


def lines(parts: Sequence[Table]) -> list[Line]:
    """The baseline, or else plain training, then the rest by rising average, and last the rows that have none.

    `--methods` overrules that. `parts` is one table, or those of a matrix, where a method's sources stay together.
    """
    methods = by(((table, row) for table in parts for row in table.rows), lambda line: line[1].key)
    baselines = {table.baseline.key for table in parts if table.baseline}

    def place(own: list[Line]) -> tuple[object, ...]:
        table, row = own[0]
        first = (
            row.key in baselines
            if baselines
            else row.method in PLAIN_TRAINING and not (row.own_options or row.overridden)
        )
        means = [mean for _, each in own if (mean := each.average.mean) is not None]
        merit = table.measure.merit(statistics.fmean(means or [0]))
        return row.place or 0, not first, not means, merit, row.key

    return [line for own in sorted(methods.values(), key=place) for line in own]


def default_baseline(rows: Sequence[Row]) -> Row:
    """Plain training, or else the first row. No score has a say in the choice."""
    return min(rows, key=lambda row: (row.method not in PLAIN_TRAINING, bool(row.own_options), row.overridden))


def rows(table: Table) -> list[Row]:
    return [row for _, row in lines([table])]
