"""A small comparison on generated images, which needs no network."""

from statistics import fmean

from dgbench.engine.device import Runtime
from dgbench.sweep import Local, Sweep, sweep
from dgbench.tabulation.find import tables_of
from dgbench.tabulation.table import Table
from dgbench.workspace import Workspace

METHODS = ("bn", "ibn", "dsbn", "sn", "dson", "fusion")
SETTINGS = {"data.shift": "strong"}


def demo(workspace: Workspace, runtime: Runtime, workers: int = 0) -> list[Table]:
    """Train the six core methods with each domain held out in turn, and return the table of just those runs."""
    summary = sweep(Sweep("demo", METHODS, settings=SETTINGS), workspace, runtime, Local(workers=workers))
    summary.raise_for_failures()
    return tables_of(summary.runs, workspace=workspace)


def gap(table: Table) -> tuple[float, float]:
    """The baseline's average accuracy on source validation, and on the targets."""
    (row,) = (row for row in table.rows if row.method == METHODS[0])
    trials = [seed.chosen for cell in row.cells.values() for seed in cell.seeds.values() if seed.chosen]
    return fmean(trial.criterion or 0 for trial in trials), fmean(trial.score or 0 for trial in trials)
