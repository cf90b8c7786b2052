"""The papers' values as further rows of an ordinary table."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache

from dgbench import protocols
from dgbench.dataset import Domain
from dgbench.errors import UserError
from dgbench.studies import domainbed
from dgbench.studies.loading import load_study, names
from dgbench.studies.schema import Study, StudyPart, StudyRow
from dgbench.tabulation.table import AVERAGE, PUBLISHED, Heading, Published, Table, by

log = logging.getLogger(__name__)


def with_published(tables: Sequence[Table]) -> list[Table]:
    """Each table with the rows that the papers have for its data set, sources, label noise and use of the target.

    Where they have some for its backbone, those of other backbones are left out. DomainBed's go with its protocol.
    """
    _require_accuracy(table.metric for table in tables)
    found = [replace(table, published=_of_domainbed(table) + _rows_for(table.heading)) for table in tables]
    if found and not any(table.published for table in found):
        log.warning(
            "No paper has values for these tables. DomainBed's are for its seven data sets under --protocol domainbed, "
            "and `dgbench list studies` shows the others."
        )
    return found


def published_alone(
    dataset: str, metric: str = "accuracy", protocol: str | None = None, select: str = "source"
) -> list[Table]:
    """For a data set that has no table. DomainBed's rows stand alone under its protocol, or if there are no others."""
    dataset, conditions = dataset.lower(), "with all other domains as sources"
    parts = [part for _, part, _ in _catalogue() if part.dataset == dataset]
    theirs = domainbed.domains_of(dataset) if protocol == domainbed.PROTOCOL or not parts else ()
    if not (theirs or parts):
        return []
    domains = theirs or tuple(map(Domain, parts[0].domains))
    heading = Heading(dataset=dataset, domains=domains, protocol=PUBLISHED, conditions=conditions, selection="")
    _require_accuracy([metric])
    table = Table(heading, [], metric, select if theirs else "source")
    return [replace(table, published=domainbed.rows_for(table))] if theirs else with_published([table])


def _require_accuracy(metrics: Iterable[str]) -> None:
    if set(metrics) - {"accuracy"}:
        raise UserError("The papers publish only accuracy, so --published does not go with --metric. Give one.")


def _of_domainbed(table: Table) -> tuple[Published, ...]:
    return domainbed.rows_for(table) if table.heading.imported or table.heading.protocol == domainbed.PROTOCOL else ()


@cache
def _catalogue() -> list[tuple[Study, StudyPart, StudyRow]]:
    parts = [(study, part) for study in map(load_study, names()) for part in study.parts if part.shows == "accuracy"]
    return [(study, part, row) for study, part in parts for row in part.rows if row.published and not row.branch]


def _rows_for(heading: Heading) -> tuple[Published, ...]:
    if "test-time" in heading.adaptation:
        return ()
    domains = {domain.name for domain in heading.domains}  # the user's own folder may have a data set's name
    found = [
        (_backbone(study, part), _published(study, part, row))
        for study, part, row in _catalogue()
        if (part.dataset, set(part.domains)) == (heading.dataset, domains) and row.sources == (heading.sources or ())
        if part.set.get("protocol.label_noise", 0) == heading.label_noise and part.adapts == bool(heading.adaptation)
    ]
    backbones = by(found, lambda pair: pair[0])
    shown = [backbones[heading.backbone]] if heading.backbone in backbones else backbones.values()
    return tuple(row for pairs in shown for row in _once([row for _, row in pairs], heading.sources or ()))


def _backbone(study: Study, part: StudyPart) -> str:
    return part.set.get("protocol.backbone") or protocols.load(str(study.protocol), part.dataset).protocol.backbone


def _published(study: Study, part: StudyPart, row: StudyRow) -> Published:
    values, notes = part.printed(row), [*row.notes, *part.notes]
    if row.minus:
        base = part.printed(next(other for other in part.rows if other.is_like(row, row.minus)))
        values = {column: round(base[column] + change, part.decimals) for column, change in values.items()}
        notes.append(f"The paper prints these as changes from {row.minus}.")
    values |= {} if row.average is None else {AVERAGE: row.average}
    citation = f"From {study.citation}, with {_backbone(study, part)}."
    return Published(row.name.method, row.name.options, values, part.decimals, citation, tuple(notes))


def _once(rows: list[Published], sources: tuple[str, ...]) -> Iterator[Published]:
    """Several of a paper's tables repeat a row, some without its average."""

    def content(row: Published) -> str:
        return repr((row.method, row.options, {key: value for key, value in row.values.items() if key != AVERAGE}))

    for first, *repeats in by(rows, content).values():
        notes = dict.fromkeys(note for row in (first, *repeats) for note in row.notes)
        values = {target: value for target, value in first.values.items() if target not in sources}
        yield replace(first, values=values, notes=tuple(notes))
