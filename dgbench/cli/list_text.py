"""What `dgbench list` prints of anything but methods."""

from collections.abc import Sequence
from typing import Any

from tabulate import tabulate

from dgbench.options import show_all
from dgbench.plumbing import screen
from dgbench.tabulation.render.escape import one_line

_SHOWN = {
    "datasets": ("name", "domains", "classes", "protocol", "downloaded", "tested_on", "description"),
    "adaptations": ("name", "options", "description"),
    "protocols": ("name", "version", "description"),
    "studies": ("name", "datasets", "protocol", "description"),
    "runs": (
        *("name", "status", "method", "variant", "dataset", "protocol", "sources", "seed"),
        *("val_accuracy", "target_accuracy"),
    ),
}
_WRAPPED = {"domains": 24, "tested_on": 18, "options": 16, "description": 48}
_SHARED_BY_RUNS = ("status", "dataset", "protocol", "seed")


def list_text(kind: str, records: Sequence[dict[str, Any]]) -> str:
    names = _SHOWN[kind]
    records = list(map(_with_scores_as_text, records)) if kind == "runs" else records
    rows = [[_text(record[name]) for name in names] for record in records]
    if not (width := screen.columns()):
        return tabulate(rows, names, disable_numparse=True, maxcolwidths=[_WRAPPED.get(name) for name in names])
    columns = {
        name.replace("_", " "): [one_line(cell) for cell in cells]
        for name, *cells in zip(names, *rows, strict=True)
        if any(cells)
    }
    alike = [name for name in _SHARED_BY_RUNS if kind == "runs" and len(set(columns.get(name, ()))) == 1]
    shared = ", ".join(f"{name} {columns.pop(name)[0]}" for name in alike)
    return _fitted(columns, width) + (f"\n\n{screen.filled(f'Every run has {shared}.', width)}" if shared else "")


def _fitted(columns: dict[str, list[str]], width: int) -> str:
    """A table or, where that would be too wide, a short paragraph for each row."""
    header, rows = list(columns), list(zip(*columns.values(), strict=True))
    if screen.fits(header, rows, "l" * len(header), width):
        return screen.table(header, rows, "l" * len(header), width)
    paragraphs = []
    for row in rows:
        facts = {title: cell for title, cell in zip(header, row, strict=True) if cell}
        name, description = facts.pop("name"), facts.pop("description", "")
        # A line does not break at a no-break space, so each title stays with the start of its value.
        stated = "; ".join(f"{title}: ".replace(" ", "\xa0") + cell for title, cell in facts.items())
        texts = filter(None, [description, stated])
        paragraphs.append("\n".join([name, *(screen.filled(text, width, "    ") for text in texts)]))
    return "\n".join(paragraphs).replace("\xa0", " ")


def _with_scores_as_text(run: dict[str, Any]) -> dict[str, Any]:
    adapted = " (adapted)" if run["reads_target"] else ""
    return run | {"target_accuracy": [f"{name} {score:.1f}{adapted}" for name, score in run["target_accuracy"].items()]}


def _text(value: Any) -> str:
    if isinstance(value, dict):
        return show_all(value)
    if isinstance(value, list):
        return ", ".join(value)
    return f"{value:.1f}" if isinstance(value, float) else "" if value is None else str(value)
