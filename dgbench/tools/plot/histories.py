"""The figure of learning curves, from the runs' histories."""

import logging
from collections.abc import Sequence

from matplotlib.figure import Figure

from dgbench.errors import UserError, unknown
from dgbench.figures import curves
from dgbench.results.domainbed.records import stored_runs
from dgbench.tabulation.table import Cell
from dgbench.tools.plot.choice import Choice

log = logging.getLogger(__name__)

_VALIDATION, _LOSS = "validation", "training-loss"
_MOST_PANELS = 6


def of_curves(choice: Choice, asked: Sequence[str]) -> tuple[Figure, str]:
    theirs = stored_runs(choice.workspace.results) if choice.table.heading.imported else None
    rows, evidence = choice.complete_rows(), choice.evidence
    cells = [] if theirs else [row.cells[target] for row in rows.values() for target in choice.targets]
    metric = curves.validated_by(choice.metric, (shown for cell in cells for shown in evidence.shown(cell)))

    def points(cell: Cell) -> dict[int, dict[tuple[str, int], float]]:
        runs = (
            curves.of_imported(cell, theirs) if theirs else curves.of_ours(evidence.shown(cell), evidence, metric.name)
        )
        return {
            run.seed: {
                (name, step): value
                for name, values in (run.logged | {_VALIDATION: run.scores, _LOSS: run.losses}).items()
                for step, value in values.items()
            }
            for run in runs
            if not run.diverged_at
        }

    found: dict[str, dict[str, dict[int, Cell]]] = {}
    for method, row in rows.items():
        for (name, step), cell in sorted(choice.averaged(row, points).items()):
            found.setdefault(name, {}).setdefault(method, {})[step] = cell
    if not found:
        raise UserError("The histories of these runs are missing or damaged, so there are no curves. Train them anew.")
    known = sorted(found, key=lambda name: (name != _VALIDATION, name != _LOSS, name))
    for name in asked:
        if name not in known:
            raise unknown("curve", name, known)
    titles = {_VALIDATION: f"Source val. {metric.label}", _LOSS: "Training loss"}
    shown = {titles.get(name, name): found[name] for name in asked or known[:_MOST_PANELS]}
    if not asked and known[_MOST_PANELS:]:
        log.info("There are more curves, which you can pick with --y: %s.", ", ".join(known[_MOST_PANELS:]))
    pens = choice.pens([method for method in rows if any(method in each for each in shown.values())])
    diverged = any(row.cells[target].diverged for row in rows.values() for target in choice.targets)
    caption = (
        f"Training curves ({choice.scope}). Validation is the mean over the sources. "
        + choice.seeds("Bands are one standard error")
        + (" Runs that diverged are left out." if diverged else "")
    )
    return curves.draw(shown, pens, choice.width), caption
