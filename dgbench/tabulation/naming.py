"""How a user names a row: METHOD, METHOD[KEY=VALUE,...] and, if it has runs of several versions, METHOD@VERSION."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from dgbench.brackets import BRACKETS as BRACKETS
from dgbench.brackets import Name as Name
from dgbench.brackets import parse as parse
from dgbench.brackets import row_name as row_name
from dgbench.brackets import same_value as same_value
from dgbench.brackets import split as split
from dgbench.errors import unknown
from dgbench.options import show_all
from dgbench.tabulation import titles
from dgbench.tabulation.table import CONDITION, Row, Table

_CELL = re.compile(r"((?:[^:\[]|\[.*\])*)(?::(.*))?", re.DOTALL)


def split_cell(text: str) -> tuple[str, str | None]:
    """The row and the target of ROW or ROW:TARGET. A colon in brackets parts nothing."""
    match = _CELL.fullmatch(text)
    return (match[1], match[2]) if match else (text, None)


def rows_named(table: Table, text: str) -> list[Row]:
    """Those that have it as their name or, if there are none, as their title.

    Under `--across`, a name without a condition means it at every value, and KEY=VALUE or VALUE alone is a name too.
    """
    name = parse(text)

    def means(row: Row, aliases: Mapping[str, str]) -> bool:
        if not name or name.version not in (None, row.version):
            return False
        own = {key: value for key, value in name.options.items() if not _has_condition(row, key, value)}
        return name._replace(options=own).without(aliases).means(row.method, row.own_options)

    def aliases(row: Row) -> dict[str, str]:
        titled = {title.text.lower(): part for part, title in row.titles.items()}
        return titled | {part: part for part in row.method.split("+")} | dict(row.aliases)

    key, _, value = text.rpartition("=")
    return (
        [row for row in table.rows if means(row, row.aliases)]
        or [row for row in table.rows if means(row, aliases(row))]
        or [row for row in table.rows if any(_has_condition(row, key or each, value) for each in row.conditions)]
    )


def baselines(table: Table, text: str) -> list[Row]:
    """Of the rows with this name, those under the protocol's own conditions, if there are any."""
    rows = rows_named(table, text)
    return [row for row in rows if not row.overridden] or rows


def _has_condition(row: Row, key: str, value: Any) -> bool:
    key = key.removeprefix(CONDITION).replace("-", "_")
    return key in row.conditions and any(
        same_value(value, spelt) for spelt in (row.conditions[key], titles.of_condition(key, row.conditions[key]))
    )


def name_of(row: Row, table: Table) -> str:
    return row_name(row.method, row.options) + (f"@{row.version}" if _has_other_versions(row, table) else "")


def title(row: Row) -> str:
    return titles.joined(row.titles) or row.method


def label(row: Row, table: Table, conditions: bool = True) -> str:
    """As a reader sees it. A title that two methods share is followed by the name."""
    shared = any(other.method != row.method and title(other) == title(row) for other in table.rows)
    version = f"version {row.version}" if _has_other_versions(row, table) else ""
    variant = show_all(row.own_options | (row.conditions if conditions else {}))
    details = ", ".join(filter(None, [row.method if shared else "", variant, version]))
    return row.label.text or title(row) + (f" ({details})" if details else "")


def require(tables: Sequence[Table], name: str, kind: str) -> None:
    if tables and not any(rows_named(table, name) for table in tables):
        raise unknown(kind, name, dict.fromkeys(name_of(row, table) for table in tables for row in table.rows))


def _has_other_versions(row: Row, table: Table) -> bool:
    return any(other.method == row.method and other.version != row.version for other in table.rows)
