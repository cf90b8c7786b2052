"""What is behind a table's numbers: the chosen settings, and each cell's runs and commands."""

from collections.abc import Iterator, Sequence
from typing import Any

from dgbench.dataset import find_domain
from dgbench.errors import UserError, unknown
from dgbench.options import show_all
from dgbench.plumbing.choices import Format
from dgbench.tabulation import naming
from dgbench.tabulation.render import captions, longform, markup
from dgbench.tabulation.render.markup import Grid
from dgbench.tabulation.table import AVERAGE, Row, Table

_TRIAL = ("target", "seed", "trial", "run", "status", "step", "criterion", "score", "settings", "helpers")
_COLUMNS = (*longform.ROW, *_TRIAL, "dataset", "metric", "select", "command")
_NUMBERS = ("seed", "trial", "step", "criterion", "score")
Places = list[tuple[Row, str]]


def settings(tables: Sequence[Table], format: Format = "markdown") -> str:
    """The chosen trial and checkpoint of every cell and seed."""
    shown = [(table, [(row, target) for row in table.rows for target in row.cells]) for table in _of_runs(tables)]
    return _write(shown, format, every_trial=False)


def explain(tables: Sequence[Table], cell: str, format: Format = "markdown") -> str:
    """Every run behind `cell`, which is METHOD:TARGET or METHOD for the whole row, and the commands to repeat them."""
    method, target = naming.split_cell(cell)
    naming.require(_of_runs(tables), method, "row")
    having = [(table, rows) for table in _of_runs(tables) if (rows := naming.rows_named(table, method))]
    shown = [(table, [(row, name) for row in rows for name in _targets(table, target)]) for table, rows in having]
    if shown and not any(places for _, places in shown):
        raise unknown("target", target or "", dict.fromkeys(name for table, _ in having for name in table.targets))
    return _write([(table, places) for table, places in shown if places], format, every_trial=True)


def _of_runs(tables: Sequence[Table]) -> list[Table]:
    return [table for table in tables if not table.heading.of_averages]


def _targets(table: Table, target: str | None) -> Sequence[str]:
    if target is None or (target == AVERAGE and target not in table.targets):
        return table.targets
    try:
        return [find_domain([domain for domain in table.heading.domains if domain.name in table.targets], target)]
    except UserError:  # it may be a domain of another table
        return []


def _write(shown: list[tuple[Table, Places]], format: Format, every_trial: bool) -> str:
    grids = (_grid(table, places, every_trial) for table, places in shown)
    return markup.write(format, grids, _records(shown, every_trial), _COLUMNS)


def _records(shown: list[tuple[Table, Places]], every_trial: bool) -> Iterator[dict[str, Any]]:
    for table, places in shown:
        for row, target in places:
            shared = longform.describe(table, row) | {"command": "\n".join(row.cells[target].commands())}
            yield from (shared | trial for trial in _trials(row, target, every_trial))


def _trials(row: Row, target: str, every_trial: bool) -> Iterator[dict[str, Any]]:
    for seed in row.cells[target].seeds.values():
        for trial in seed.trials:
            fields = {name: getattr(trial, name) for name in ("target", "seed", "run", "status", "step", "criterion")}
            fields |= {"trial": trial.number, "settings": show_all(trial.settings), "helpers": " ".join(trial.helpers)}
            if trial is seed.chosen:
                yield fields | {"status": "chosen", "score": trial.score}
            elif every_trial:
                # The losers' scores on the target are withheld: to see them is to start choosing by them.
                yield fields | {"score": None}


def _grid(table: Table, places: Places, every_trial: bool) -> Grid:
    records = [
        {"method": naming.label(row, table)} | trial | {"settings": trial["settings"] or "the defaults"}
        for row, target in places
        for trial in _trials(row, target, every_trial)
    ]
    hidden = () if every_trial else ("status", "helpers")
    header = [c for c in ("method", *_TRIAL) if c not in hidden and (c != "helpers" or any(r[c] for r in records))]
    rows = list({row.key: row for row, _ in places}.values())
    commands = [line for row, target in places for line in row.cells[target].commands()] if every_trial else []
    filling = [line for row in rows for line in row.filling]
    return Grid(
        header=header,
        rows=[[_text(record[column]) for column in header] for record in records],
        alignment="".join("r" if column in _NUMBERS else "l" for column in header),
        caption=f"{captions.caption([table])} The criterion is the score by which a trial is chosen.",
        comment=captions.details([table]),
        notes=[f"{naming.label(row, table)}: {mark}" for row in rows for mark in row.marks],
        commands=commands if records else filling,
        commands_title="To repeat these runs" if records else "To make the runs",
        keys=header.index("run"),
    )


def _text(value: object) -> str:
    return "-" if value is None else f"{value:.2f}" if isinstance(value, float) else str(value)
