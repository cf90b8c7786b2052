"""Tables as plain records, one for each cell."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from dgbench.options import show, show_all
from dgbench.tabulation import naming
from dgbench.tabulation.render import captions
from dgbench.tabulation.table import PUBLISHED, Cell, Difference, Published, Row, Table, column_name

ROW = ("protocol", "conditions", "method", "version", "variant")
_CELL = ("target", "mean", "stderr", "n", "diverged", "incomplete", "dataset", "metric", "select", "runs", "notes")
_WORST = ("worst_target", "worst_mean")
_BASELINE = ("baseline", "difference", "ci_low", "ci_high", "pairs", "p", "p_holm", "verdict")


def columns(tables: Sequence[Table], worst: bool) -> tuple[str, ...]:
    tested = any(table.baseline for table in tables)
    keys = {key for table in tables for row in table.rows for key in row.options}
    keys |= {key for table in tables for cited in table.published for key in cited.options}
    options = _options(dict.fromkeys(sorted(keys)))
    return ROW + _CELL + (_WORST if worst else ()) + (_BASELINE if tested else ()) + tuple(options)


def _options(values: Mapping[str, Any]) -> dict[str, Any]:
    return {f"option.{key}": show(v) if isinstance(v, list | tuple | dict) else v for key, v in values.items()}


def records(tables: Sequence[Table]) -> Iterator[dict[str, Any]]:
    cited: list[dict[str, Any]] = []
    for table in tables:
        for row in table.rows:
            search = [captions.HALVED] if any(cell.halved for cell in row.cells.values()) else []
            shared = describe(table, row) | {
                "notes": " ".join([*row.notes, *row.marks, *table.notes, *search]) or None,
                "worst_target": row.worst and column_name(row.worst),
                "worst_mean": row.cells[row.worst].mean if row.worst else None,
                "baseline": table.baseline and naming.name_of(table.baseline, table),
            }
            shared |= _options({**row.resolved, **row.options})
            cells = [shared | _cell(target, cell) for target, cell in row.columns]
            for record, difference in zip(cells, row.differences, strict=False):
                record |= _difference(difference)
            # The other cells of a table of averages are already there, as each data set's average.
            yield from cells[-1:] if table.heading.of_averages else cells
        # Several tables may have had the same published rows added.
        for record in (record for row in table.published for record in _published(table, row)):
            if record not in cited:
                cited.append(record)
                yield record


def _published(table: Table, row: Published) -> list[dict[str, Any]]:
    sources = ", ".join(table.heading.sources or ["all but the target"])
    conditions = f"{row.citation.removesuffix('.')}; sources: {sources}"
    shared = {"protocol": PUBLISHED, "conditions": conditions, "method": row.method, "variant": show_all(row.options)}
    shared |= {"dataset": table.heading.dataset, "metric": "accuracy"} | _options(row.options)
    notes = " ".join(row.notes) or None
    return [shared | {"target": target, "mean": value, "notes": notes} for target, value in row.values.items()]


def describe(table: Table, row: Row) -> dict[str, Any]:
    values = (table.heading.protocol, captions.conditions(table), row.method, row.version, row.variant)
    further = {"dataset": table.heading.dataset, "metric": table.metric, "select": table.select}
    return dict(zip(ROW, values, strict=True)) | further


def _cell(target: str, cell: Cell) -> dict[str, Any]:
    chosen = [seed.chosen.run for seed in cell.seeds.values() if seed.chosen and seed.score is not None]
    return numbers(cell) | {"target": target, "runs": " ".join(chosen) or None}


def numbers(cell: Cell) -> dict[str, Any]:
    n = cell.n if cell.n or cell.mean is None else None  # an average of unequal seeds has no n
    lost = {"diverged": len(cell.diverged), "incomplete": len(cell.incomplete)}
    return {"mean": cell.mean, "stderr": cell.stderr, "n": n} | lost


def _difference(difference: Difference) -> dict[str, Any]:
    low, high = difference.interval or (None, None)
    values = (difference.mean, low, high, difference.n, difference.p, difference.p_holm, difference.verdict or None)
    return dict(zip(_BASELINE[1:], values, strict=True))
