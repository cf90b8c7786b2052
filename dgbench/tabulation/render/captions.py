"""A table's caption."""

from collections.abc import Sequence

from dgbench.options import show_all
from dgbench.plumbing.words import span
from dgbench.tabulation import titles
from dgbench.tabulation.select import marks
from dgbench.tabulation.table import Cell, Table

NOT_OURS = "Published rows are copied from their papers, where the conditions differ, and are never ranked."
HALVED = "Successive halving ended the search early for the trials that were behind on validation."
_SELECTION = {
    "source": "selected by source validation",
    "leave-one-out": "selected by leave-one-out validation",
    "oracle": "selected by an oracle that looked at the target",
}


def conditions(table: Table, sources: str | None = None) -> str:
    """All that sets this table apart from another of the same protocol."""
    heading = table.heading
    return f"{heading.conditions}; sources: {sources or ', '.join(heading.sources or ['all but the target'])}"


def caption(tables: Sequence[Table]) -> str:
    """One sentence that a paper could print, for one table or for the parts of one matrix."""
    table, heading = tables[0], tables[0].heading
    dataset, metric = heading.title or heading.dataset, table.measure
    if not (cells := _cells(tables)):
        return f"Published target accuracy (%) on {dataset}, {heading.conditions}."
    direction = ", where lower is better," if metric.lower_is_better else ""
    kind = " (imported from DomainBed)" if heading.imported else " (synthetic data)" if heading.synthetic else ""
    backbone = f" with {titles.of_condition('backbone', heading.backbone)}" if heading.backbone else ""
    backbone += f" for each {' and '.join(map(titles.of_key, heading.across))}" if heading.across else ""
    protocol = "" if heading.imported else f" under the protocol {heading.protocol}"
    changes = show_all({key: value for key, value in heading.changes.items() if key != "backbone"})
    sources = "one source" if heading.matrix else ", ".join(map(heading.title_of, heading.sources or ()))
    sources += f" of {heading.trained_on}" if heading.trained_on else ""
    budgets = marks.budgets(cells)
    unseen = table.select == "source" and heading.validation
    selection = f"selected on {heading.validation}" if unseen else _SELECTION[table.select]
    clauses = [
        f"{'Average target' if heading.of_averages else 'Target'} {metric.label}{direction} on {dataset}{kind}"
        + f"{backbone}{protocol}{f' ({changes})' if changes else ''}",
        f"trained on {sources}" if sources else "",
        f"with {heading.adaptation}" if heading.adaptation else "",
        selection
        + (f" from {span(budgets, 'trial')}" if max(budgets, default=0) > 1 else "")
        + (" with successive halving" if any(cell.halved for cell in cells) else ""),
        _spread({cell.n for cell in cells if cell.n}),
    ]
    return ", ".join(filter(None, clauses)) + "."


def details(tables: Sequence[Table]) -> str:
    """All the conditions, hashes included, for a comment."""
    table, heading = tables[0], tables[0].heading
    if not (cells := _cells(tables)):
        return ""
    stated = conditions(table, "one, as each row says" if heading.matrix else None)
    sentences = [
        f"Conditions: {stated}." if heading.of_averages else f"Protocol {heading.protocol}: {stated}.",
        heading.selection,
        _trials(marks.budgets(cells), table),
        HALVED if any(cell.halved for cell in cells) else "",
        seeds({cell.n for cell in cells if cell.n}, heading.imported),
    ]
    return " ".join(filter(None, sentences))


def warnings(table: Table) -> list[str]:
    """What the caption says that a table without one must still say."""
    heading = table.heading
    found = {
        "The data is synthetic.": heading.synthetic,
        "These results are imported from DomainBed.": heading.imported,
        f"These results use {heading.adaptation}.": heading.adaptation,
        "These results use oracle selection, which looked at the target.": table.select == "oracle",
    }
    return [sentence for sentence, holds in found.items() if holds]


def _cells(tables: Sequence[Table]) -> list[Cell]:
    return [cell for table in tables for row in table.rows for cell in row.cells.values()]


def _spread(counts: set[int]) -> str:
    if max(counts, default=0) <= 1:
        return "for one seed" if counts else ""
    return f"as the mean ± standard error over {max(counts)} seeds" + (" unless marked" if len(counts) > 1 else "")


def _trials(budgets: set[int], table: Table) -> str:
    if max(budgets, default=0) > 1:
        return f"Each seed shows the best of {span(budgets, 'trial')}."
    idle = budgets and table.select != "source" and not table.heading.imported
    return "There was only one trial, so there was nothing to choose." if idle else ""


def seeds(counts: set[int], imported: bool = False) -> str:
    if max(counts, default=0) <= 1:
        return "There is one seed, so no error is given." if counts else ""
    seeds = f"{max(counts)} seeds" if len(counts) == 1 else "the seeds, whose number differs between cells"
    divisor = " DomainBed's own ± is smaller, since it divides the variance by n and we by n - 1." if imported else ""
    return f"Each cell is the mean ± standard error over {seeds}.{divisor}"
