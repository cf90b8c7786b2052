"""All that the page shows of one table."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from markupsafe import Markup
from scipy.special import stdtrit

from dgbench.errors import UserError
from dgbench.figures import confidence, curves, gains
from dgbench.figures.confidence import Confidence
from dgbench.figures.curves import Curve, of_imported, of_ours, validated_by
from dgbench.figures.evidence import Evidence, Shown
from dgbench.options import show_all
from dgbench.results.domainbed.records import Runs
from dgbench.results.predictions import Predictions
from dgbench.results.store import StoredRun
from dgbench.tabulation import naming, order
from dgbench.tabulation.render.layout import AVG
from dgbench.tabulation.render.markup import Grid
from dgbench.tabulation.render.tables import column_title, grids
from dgbench.tabulation.significance import LEVEL
from dgbench.tabulation.table import Cell, Table
from dgbench.tools.report import heat
from dgbench.tools.report.curves import Panels, panels
from dgbench.tools.report.predictions import Mistake, confident_mistakes, confusion
from dgbench.tools.report.thumbnails import Thumbnails

MISTAKES = 8
_IMPORTED = "An import from DomainBed has only accuracies, so losses, confidence and classes are left out."


@dataclass
class Details:
    """Of one cell."""

    anchor: str
    target: str
    cell: Cell
    seeds: list[Shown]
    counted: list[int] = field(default_factory=list)
    """The seeds whose logits are there."""
    confusion: heat.Heat | heat.LargeMatrix | None = None
    confidence: Confidence | None = None
    mistakes: list[Mistake] = field(default_factory=list)
    thumbnails: dict[str, str] = field(default_factory=dict)

    @property
    def settings(self) -> dict[int, str]:
        """What the search drew, by seed."""
        return {n: show_all(s.chosen.settings) for n, s in self.cell.seeds.items() if s.chosen and s.chosen.settings}


@dataclass(frozen=True)
class RowDetails:
    name: str
    cells: list[Details]
    columns: list[Cell]
    """The cells, and their average."""
    intervals: list[tuple[float, float] | None]
    """Of the columns' means."""


@dataclass(frozen=True)
class Section:
    number: int
    table: Table
    scores: Grid
    lines: list[RowDetails]
    baseline: str | None
    tests: Grid | None
    differences: Markup | None
    curves: list[Panels]
    confidence: list[Panels]
    recall: list[heat.Heat]
    by_source: list[heat.Heat]
    omissions: list[str]

    @property
    def changed(self) -> bool:
        """Whether the runs depart from the protocol whose name they bear."""
        return any(s.record.spec.labels.overrides for line in self.lines for cell in line.cells for s in cell.seeds)

    @property
    def tested(self) -> bool:
        """Whether any difference from the baseline has the seeds for an interval."""
        return any(difference.n > 1 for row in self.table.rows for difference in row.differences)


def section(
    number: int, table: Table, runs: Mapping[str, StoredRun], theirs: Runs, thumbnails: Thumbnails | None
) -> Section:
    # Each source of a source × target matrix has its own baseline and curves, so here it is an ordinary table.
    table = replace(table, heading=replace(table.heading, matrix=None), rows=order.rows(table))
    title_of = table.heading.title_of
    evidence, imported, lines = Evidence(table.select, runs), table.heading.imported, []
    for down, row in enumerate(table.rows):
        cells = [
            Details(f"t{number}-{down}-{across}", target, cell, [] if imported else evidence.shown(cell))
            for across, (target, cell) in enumerate(row.cells.items())
        ]
        for details in cells:
            _add_mistakes(details, evidence, thumbnails)
        columns = [cell for _, cell in row.columns]
        intervals = [_interval(cell, table.measure.percent) for cell in columns]
        lines.append(RowDetails(naming.label(row, table), cells, columns, intervals))
    scores, *tests = grids([table])
    baseline = naming.label(table.baseline, table) if table.baseline else None
    rivals = [(naming.label(r, table), r.differences) for r in table.rows if any(d.n for d in r.differences)]
    names = [*(column_title(table.heading, target) for target in table.targets), AVG]
    domains = {domain.name: title_of(domain.name) for domain in table.heading.domains}
    shown = {line.name: {details.target: details.seeds for details in line.cells} for line in lines}
    recall = (heat.recall(title_of(t), {name: row[t] for name, row in shown.items()}) for t in table.targets)
    validated = validated_by(table.measure, (seed for row in shown.values() for cell in row.values() for seed in cell))

    def curves_of(details: Details) -> list[Curve]:
        if imported:
            return list(of_imported(details.cell, theirs))
        return list(of_ours(details.seeds, evidence, validated.name))

    learning = {line.name: {details.target: curves_of(details) for details in line.cells} for line in lines}
    trust = {line.name: {d.target: [d.confidence] if d.confidence else [] for d in line.cells} for line in lines}
    return Section(
        number=number,
        table=table,
        scores=scores,
        lines=lines,
        baseline=baseline,
        tests=tests[0] if tests else None,
        differences=Markup(gains.inline(names, rivals, table.measure)) if rivals else None,
        curves=list(panels(table, learning, baseline, lambda drawn: curves.inline(drawn, validated.label))),
        confidence=list(panels(table, trust, baseline, confidence.inline)),
        recall=[found for found in recall if found],
        by_source=[found for name, row in shown.items() for found in heat.by_source(name, row, domains, evidence)],
        omissions=[_IMPORTED] if imported else evidence.omissions(),
    )


def _interval(cell: Cell, percent: bool) -> tuple[float, float] | None:
    """Student's, over the seeds, cut to what a percentage can be."""
    if cell.mean is None or cell.stderr is None:
        return None
    margin = float(stdtrit(cell.n - 1, (1 + LEVEL) / 2)) * cell.stderr
    low, high = cell.mean - margin, cell.mean + margin
    return (max(low, 0), min(high, 100)) if percent else (low, high)


def _predictions(shown: Shown, evidence: Evidence) -> Predictions | None:
    if shown.evaluation is None:
        return None
    if not (found := Predictions.of(shown.stored.folder, shown.evaluation)):
        why = "the file of logits is missing or damaged."
        evidence.leave_out("Confidence, confusion matrices and mistakes", why, shown.record.id)
    return found


def _add_mistakes(details: Details, evidence: Evidence, thumbnails: Thumbnails | None) -> None:
    seeds = {shown.seed: found for shown in details.seeds if (found := _predictions(shown, evidence))}
    if not seeds:
        return
    details.counted, loaded = list(seeds), list(seeds.values())
    details.confusion = heat.confusion(confusion(loaded), loaded[0].classes)
    details.confidence = Confidence.of(loaded)
    details.mistakes = confident_mistakes(seeds, MISTAKES)
    if not (thumbnails and details.mistakes):
        return
    counted = [shown for shown in details.seeds if shown.seed in seeds]
    first, images = counted[0], [mistake.image for mistake in details.mistakes]
    assert first.evaluation
    try:
        details.thumbnails = thumbnails.of(first.record.spec, first.evaluation, images)
        why = "some files have been renamed since, or cannot be read." if len(details.thumbnails) < len(images) else ""
    except UserError as error:
        why = str(error)
    for shown in counted if why else ():
        evidence.leave_out("Thumbnails", why, shown.record.id)
