"""Which table a figure shows, and which of its rows and targets."""

import logging
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

from dgbench.dataset import find_domains
from dgbench.errors import UserError, unknown
from dgbench.figures import style
from dgbench.figures.evidence import Evidence
from dgbench.metrics import Metric
from dgbench.plumbing.words import count
from dgbench.results.store import Store, StoredRun
from dgbench.tabulation import naming, order
from dgbench.tabulation.render import captions
from dgbench.tabulation.table import Cell, Row, Table, average
from dgbench.workspace import Workspace

log = logging.getLogger(__name__)

K = TypeVar("K", bound=Hashable)


@dataclass(frozen=True)
class Choice:
    """Runs that were made under the same conditions."""

    table: Table
    rows: dict[str, Row]
    """By title, in the order to draw them."""
    targets: list[str]
    workspace: Workspace
    width: float

    @property
    def metric(self) -> Metric:
        return self.table.measure

    @property
    def baseline(self) -> str | None:
        return naming.label(self.table.baseline, self.table) if self.table.baseline else None

    @cached_property
    def runs(self) -> dict[str, StoredRun]:
        return {run.id: run for run in Store(self.workspace.results).runs()}

    @cached_property
    def evidence(self) -> Evidence:
        return Evidence(self.table.select, self.runs)

    @property
    def scope(self) -> str:
        """The targets, in a few words."""
        return self.title(self.targets[0]) if len(self.targets) == 1 else f"mean of {len(self.targets)} targets"

    def title(self, domain: str) -> str:
        return self.table.heading.title_of(domain)

    def pens(self, names: Sequence[str]) -> dict[str, style.Pen]:
        return style.pens(names, self.baseline)

    def require_ours(self, needed: str) -> None:
        if self.table.heading.imported:
            raise UserError(f"An import from DomainBed has no {needed}. Plot its gains or curves instead.")

    def complete_rows(self) -> dict[str, Row]:
        """A mean over other targets would not compare, so a row that lacks one is left out."""
        rows = {name: row for name, row in self.rows.items() if all(row.cells[t].n for t in self.targets)}
        if not rows:
            raise UserError(f"No method has a score on each of {', '.join(self.targets)}. Pick some with --target.")
        if lacking := [name for name in self.rows if name not in rows]:
            log.warning("These rows lack a target and are left out: %s. Pick others with --target.", "; ".join(lacking))
        return rows

    def averaged(self, row: Row, values: Callable[[Cell], Mapping[int, Mapping[K, float]]]) -> dict[K, Cell]:
        """As a table averages scores. `values` gives a cell's by seed, and a key that some target lacks is left out."""
        targets = [values(row.cells[target]) for target in self.targets]
        cells = {
            key: average([Cell.of({n: own[key] for n, own in seeds.items() if key in own}) for seeds in targets])
            for key in dict.fromkeys(key for own in targets[0].values() for key in own)
        }
        return {key: cell for key, cell in cells.items() if cell.mean is not None}

    def seeds(self, marks: str) -> str:
        """A sentence on the errors, which `marks` show."""
        counts = {row.cells[target].n for row in self.rows.values() for target in self.targets} - {0}
        if max(counts) == 1:
            return "There is one seed, so no error is shown."
        return f"{marks} over {count(max(counts), 'seed') if len(counts) == 1 else 'the seeds, whose number varies'}."


def one_table(found: Sequence[Table], methods: Sequence[str], every_variant: bool, number: int | None) -> Table:
    """`number` counts from 1, among all that were found."""
    for name in methods:
        if not any(_named(table, name, every_variant) for table in found):
            naming.require(found, name, "method")
    having = [table for table in found if all(_named(table, name, every_variant) for name in methods)]
    if number is None and len(having) == 1:
        return having[0]
    if number is not None and 1 <= number <= len(found):
        return found[number - 1]
    lines = [
        f"  --table {place}  {', '.join(dict.fromkeys(row.method for row in table.rows))} under "
        f"{table.heading.protocol}: {captions.conditions(table)}"
        for place, table in enumerate(found, 1)
    ]
    problem = "These runs were made under different conditions" if number is None else f"There is no table {number}"
    raise UserError("\n".join([f"{problem}, and a figure shows one table. Add one of these:", *lines]))


def rows_of(table: Table, methods: Sequence[str], every_variant: bool, with_baseline: bool) -> dict[str, Row]:
    """In the table's order, unless `methods` gives another."""
    rows = [] if methods else order.rows(table)
    for name in methods:
        if not (named := _named(table, name, every_variant)):
            naming.require([table], name, "method")
        rows += named
    if with_baseline and table.baseline and not any(row is table.baseline for row in rows):
        rows.insert(0, table.baseline)
    return {naming.label(row, table): row for row in rows}


def _named(table: Table, name: str, every_variant: bool) -> list[Row]:
    """With `every_variant`, a method's bare name stands for it with any options."""
    parsed = naming.parse(name)
    if not (every_variant and parsed and not parsed.options):
        return naming.rows_named(table, name)
    bare = [replace(row, options={}) for row in table.rows]
    methods = {(row.method, row.version) for row in naming.rows_named(replace(table, rows=bare), name)}
    return [row for row in table.rows if (row.method, row.version) in methods]


def targets_of(table: Table, rows: Mapping[str, Row], asked: str | Sequence[str]) -> list[str]:
    """By default, all on which some row has a score."""
    scored = [target for target in table.targets if any(row.cells[target].n for row in rows.values())]
    if not scored:
        raise UserError("None of these runs has a score on a target. `dgbench table` says what they lack.")
    targets = find_domains(table.heading.domains, asked) if asked else ()
    for target in targets:
        if target not in scored:
            raise unknown("scored target", target, scored)
    return list(dict.fromkeys(targets)) or scored
