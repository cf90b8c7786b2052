"""Which row to use: the rows of one table in order of merit, and the choice among them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from dgbench.tabulation import naming, order, significance
from dgbench.tabulation.table import Difference, Row, Table


@dataclass(frozen=True)
class Ranked:
    row: Row
    """With only the cells that are ranked."""
    to_best: Difference | None
    to_baseline: Difference | None
    """None for the best row itself, and for the baseline."""


@dataclass(frozen=True)
class Ranking:
    table: Table
    rows: list[Ranked]
    """The best first."""
    baseline: Ranked
    choice: Ranked
    unranked: list[Row]
    """Those that lack a target on which the baseline has a score."""


def fullest(tables: Iterable[Table]) -> Table | None:
    """The table to choose from: of those that never read the target, the one with the most scores. No value counts."""

    def size(table: Table) -> int:
        return sum(cell.n for row in table.rows for cell in row.cells.values())

    fair = [t for t in tables if size(t) and t.select != "oracle" and not (t.heading.adaptation or t.heading.matrix)]
    return min(
        fair,
        key=lambda t: (t.heading.outdated, t.heading.imported, not t.heading.has_all_sources, -size(t)),
        default=None,
    )


def rank(table: Table, baseline: str | None = None) -> Ranking:
    """The choice is the baseline, unless rows that never diverged are significantly better: then the best of those."""
    scored = [row for row in table.rows if any(cell.n for cell in row.cells.values())]
    named = [row for row in naming.baselines(table, baseline) if row in scored] if baseline else []
    base = order.default_baseline(named or scored)
    targets = [target for target, cell in base.cells.items() if cell.n]
    whole = [row for row in scored if all(row.cells[target].n for target in targets)]
    merit, lower = table.measure.merit, table.measure.lower_is_better
    rows = [replace(row, cells={target: row.cells[target] for target in targets}) for row in whole]
    rows.sort(key=lambda row: (-merit(row.average.mean or 0), row.key != base.key))

    def against(other: Row) -> Sequence[Difference | None]:
        family = [significance.paired(row.average, other.average) for row in rows if row.key != other.key]
        tests = iter(significance.corrected(family, lower))
        return [None if row.key == other.key else next(tests) for row in rows]

    place = [row.key for row in rows].index(base.key)
    ranked = [Ranked(*each) for each in zip(rows, against(rows[0]), against(rows[place]), strict=True)]
    # A mean over the seeds that survived flatters a row.
    winners = (each for each in ranked if is_better(each.to_baseline, table) and not each.row.average.diverged)
    unranked = [row for row in table.rows if all(row is not other for other in whole)]
    return Ranking(table, ranked, ranked[place], next(winners, ranked[place]), unranked)


def is_better(difference: Difference | None, table: Table) -> bool:
    return bool(
        difference and significance.is_significant(difference) and table.measure.merit(difference.mean or 0) > 0
    )
