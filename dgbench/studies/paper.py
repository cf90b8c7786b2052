"""A study's part as an ordinary table, with one line for each row, in the file's order."""

from collections.abc import Iterator

from dgbench.results.records import ITSELF
from dgbench.studies.compare import Comparison, Line, column_of
from dgbench.studies.schema import StudyRow
from dgbench.tabulation import significance, titles
from dgbench.tabulation.select import headings
from dgbench.tabulation.select.grouping import Entry, Group
from dgbench.tabulation.select.rules import Selector
from dgbench.tabulation.table import AVERAGE, Heading, Label, Published, Row, Table, by


def tables(comparison: Comparison, notes: list[str], baseline: str | None = None) -> Iterator[Table]:
    """One, unless some of its methods read the target's images. Those are never ranked with the others."""
    places = {id(line): place for place, line in enumerate(comparison.lines)}
    quoted = tuple(_quoted(comparison, line, places[id(line)]) for line in comparison.lines if not line.row.method)
    labelled = {line.row.label.casefold(): line.row.method for line in comparison.lines if line.row.method}
    for (_, adapts_itself), lines in sorted(by([n for n in comparison.lines if n.row.method], _adapts).items()):
        rows = [_row(comparison, line, places[id(line)]) for line in lines]
        table = Table(
            _heading(comparison, lines, adapts_itself), rows, "accuracy", "source", tuple(notes), None, quoted
        )
        yield significance.against(table, labelled.get(baseline.casefold(), baseline)) if baseline else table
        quoted = ()


def label(row: StudyRow) -> Label:
    return Label(row.label, row.latex, tuple(filter(None, map(str.strip, row.cite.split(",")))), row.group)


def _heading(comparison: Comparison, lines: list[Line], adapts_itself: bool) -> Heading:
    setting = comparison.setting
    records = [run.record for line in lines for run in line.runs] or [run.record for run in comparison.runs]
    # The run that names the table is one that was made under the protocol's present name, if any was.
    records.sort(key=lambda record: (record.spec.labels.protocol != setting.spec.labels.protocol, record.id))
    entries = [Entry(record, (), "", None) for record in records]
    group = Group(entries, setting.domains, lines[0].row.sources or None, dict(setting.fingerprints))
    return headings.of(group, entries[0], Selector(), ITSELF if adapts_itself else None)


def _row(comparison: Comparison, line: Line, place: int) -> Row:
    name = line.row.name
    records = [run.record for run in comparison.runs if run.record.spec.name == name.method]
    own = [run.record for run in line.runs] or records
    return Row(
        name.method,
        own[0].spec.version if own else "",
        name.options,
        {domain: line.values[column_of(domain)].cell for domain in comparison.part.domains},
        (*line.row.notes, *line.notes),
        aliases={alias: meant for record in records for alias, meant in record.other_names().items()},
        titles=titles.of_methods(name.method, records),
        place=place,
        label=label(line.row),
    )


def _adapts(line: Line) -> tuple[bool, bool]:
    """In training, and as it predicts."""
    evaluations = [evaluation for run in line.runs for evaluation in run.evaluations]
    return any(run.record.spec.unlabelled for run in line.runs), any(each.adapted_itself for each in evaluations)


def _quoted(comparison: Comparison, line: Line, place: int) -> Published:
    part, row = comparison.part, line.row
    values = part.printed(row) | ({AVERAGE: row.average} if row.average is not None and AVERAGE in line.values else {})
    paper = comparison.study.citation or "its paper"
    citation = f"This row is copied from {paper}, where the conditions may differ, so it is not ranked."
    return Published("", {}, values, part.decimals, citation, row.notes, label(row), place)
