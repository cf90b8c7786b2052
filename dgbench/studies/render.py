"""Comparisons as tables, or in long form."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import Any

from dgbench.errors import UserError
from dgbench.metrics import METRICS
from dgbench.options import show_all
from dgbench.plugins.titles import Title
from dgbench.plumbing.choices import Format
from dgbench.studies import loading, paper
from dgbench.studies.compare import DROP, Comparison, Line, Value, column_of, titled
from dgbench.tabulation import naming, titles
from dgbench.tabulation.render import captions, layout, longform, markup, tables
from dgbench.tabulation.render.layout import Slot, Strip
from dgbench.tabulation.render.markup import Grid, Look
from dgbench.tabulation.select import headings
from dgbench.tabulation.table import Heading

_COLUMNS = (
    *("study", "part", "dataset", "protocol", "conditions", "paper_setting", "departures", "quantity", "label"),
    *("method", "version", "variant", "minus", "source", "branch", "target", "mean", "stderr", "n", "diverged"),
    *("published", "difference", "runs", "notes"),
)


def render(
    comparisons: Sequence[Comparison],
    format: Format = "markdown",
    *,
    baseline: str | None = None,
    decimals: int | None = None,
    bare: bool = False,
    label: str | None = None,
    cite: bool = False,
) -> str:
    """The text that `dgbench reproduce` and `dgbench table STUDY` print.

        print(render(dgbench.reproduce(Reproduction("dson-table8")).comparisons, "latex"))

    `format` is "markdown" or "latex", for people, or "csv" or "json", with one record for each value. A study with
    `layout = "paper"` takes a `baseline`. The other arguments are those of `dgbench.results.render.render`.
    """
    ranked = {
        id(each): list(paper.tables(each, _paper_notes(each, each is comparisons[-1]), baseline))
        for each in comparisons
        if each.study.layout == "paper" and not each.part.drawing and each.runs
    }
    if baseline is not None and comparisons:
        if not ranked or format in ("csv", "json"):
            raise UserError('--baseline needs layout = "paper" in the study, and Markdown or LaTeX. Change either.')
        if not any(table.baseline for own in ranked.values() for table in own):
            naming.require([table for own in ranked.values() for table in own], baseline, "baseline")

    def grids(each: Comparison) -> Iterable[Grid]:
        if id(each) in ranked:
            return tables.grids(ranked[id(each)], decimals=decimals, tests=not bare, cite=cite)
        return [_grid(each, each is comparisons[-1], decimals, cite)]

    records = (record for each in comparisons for record in _records(each))
    return markup.write(format, chain.from_iterable(map(grids, comparisons)), records, _COLUMNS, Look(bare, label))


def cited(comparisons: Sequence[Comparison]) -> list[Title]:
    """The titles whose BibTeX entries the rows cite. A row with a `cite` of its own needs none."""
    lines = (line for each in comparisons for line in each.lines if not line.row.cite)
    return [title for line in lines for title in _titles(line).values() if title.key]


def _titles(line: Line) -> dict[str, Title]:
    return titles.of_methods(line.row.name.method, (run.record for run in line.runs))


def title(comparison: Comparison) -> str:
    return ", ".join(filter(None, [comparison.setting.spec.labels.dataset, comparison.part.title]))


def setting_sentence(comparison: Comparison) -> str:
    whose = loading.whose(comparison.study)
    if comparison.as_published:
        return f"This is the {whose} setting{', as far as it states one' if comparison.study.unstated else ''}."
    return f"This is not the {whose} setting: {'; '.join(comparison.setting.departures)}."


def seeds_sentence(comparison: Comparison) -> str:
    return captions.seeds({value.cell.n for line in comparison.lines for value in line.values.values() if value.cell.n})


def _conditions(comparison: Comparison) -> str:
    adapts = any(run.record.spec.unlabelled for line in comparison.lines for run in line.runs)
    return headings.conditions(comparison.setting.spec, comparison.setting.fingerprints, headings.adaptation(adapts))


def _caption(comparison: Comparison) -> str:
    study, spec = comparison.study, comparison.setting.spec
    synthetic = any(run.record.dataset.synthetic for line in comparison.lines for run in line.runs)
    quantity = drawing.caption if (drawing := comparison.part.drawing) else "target accuracy (%)"
    kind = " (synthetic data)" if synthetic else ""
    chosen = "the last one" if spec.protocol.select == "last" else "selected by source validation"
    selecting = f"The checkpoint is {chosen}."
    if (trials := max(map(study.trials_of, comparison.part.trained))) > 1:
        selecting += f" Each seed shows the best of up to {trials} trials, judged on the sources."
    backbone = titles.of_condition("backbone", spec.protocol.backbone)
    sentences = [
        f"{study.name} on {title(comparison)}{kind}: {quantity}.",
        setting_sentence(comparison),
        f"The backbone {backbone} is trained under the protocol {spec.labels.protocol}.",
        selecting,
        seeds_sentence(comparison),
    ]
    if any(value.published is not None for line in comparison.lines for value in line.values.values()):
        sentences.append(
            f"Published values are from {study.citation or 'the study file'}, and the difference is ours minus theirs."
        )
    if DROP in comparison.columns:
        sentences.append(f"The drop is the average minus that in the part '{comparison.part.drop_from}'.")
    return " ".join(filter(None, sentences))


def _line_notes(line: Line) -> list[str]:
    notes = [*line.row.notes, *line.notes]
    if any(column_of(source) in line.values for source in line.row.sources):
        notes.append("A source's own column is scored on its validation split, which also chose the checkpoint.")
    return notes


def _notes(comparison: Comparison, with_study: bool) -> list[str]:
    study, notes = comparison.study, [*comparison.notes, *comparison.part.notes]
    notes += study.notes if with_study else ()
    if with_study and study.unstated:
        taken = f" The brackets say what we take under the protocol {study.protocol}." if study.protocol else ""
        notes.append(f"The paper leaves these settings open: {'; '.join(study.unstated)}.{taken}")
    return notes


def _paper_notes(comparison: Comparison, last: bool) -> list[str]:
    return [*([] if comparison.as_published else [setting_sentence(comparison)]), *_notes(comparison, last)]


def _grid(comparison: Comparison, last: bool, decimals: int | None, cite: bool) -> Grid:
    """What holds for the whole study is said once, under its last part."""
    heading = titled(comparison.setting, comparison.runs)
    strips = [_strip(line, comparison, heading, cite) for line in comparison.lines]
    named = {column_of(domain): tables.column_title(heading, domain, [DROP]) for domain in comparison.setting.domains}
    columns = [named.get(column, "Drop" if column == DROP else column) for column in comparison.columns]
    caption, notes = _caption(comparison), _notes(comparison, last)
    grid = layout.grid(columns, strips, METRICS["accuracy"], caption, notes, decimals=decimals)
    synthetic = any(run.record.dataset.synthetic for run in comparison.runs)
    warnings = {setting_sentence(comparison): not comparison.as_published, "The data is synthetic.": synthetic}
    comment = f"Protocol {heading.protocol}: {_conditions(comparison)}."
    return replace(grid, comment=comment, warnings=[sentence for sentence, holds in warnings.items() if holds])


def _strip(line: Line, comparison: Comparison, heading: Heading, cite: bool) -> Strip:
    row = line.row
    slots = {name: Slot(v.cell, v.published, signed=bool(row.minus) or name == DROP) for name, v in line.values.items()}
    method = f"{row.method} less {row.minus}" if row.minus else row.method
    named = titles.joined(_titles(line)) + (f" ({show_all(row.name.options)})" if row.name.options else "")
    named += f" less {row.minus}" if row.minus else ""
    domains = {"source": row.sources, "branch": [row.branch], "target": [line.target]}
    return Strip(
        label=row.label or named,
        slots=[slots.get(column, Slot()) for column in comparison.columns],
        places={place: ", ".join(map(heading.title_of, filter(None, names))) for place, names in domains.items()},
        notes=_line_notes(line),
        remark=method if row.label else "",
        decimals=comparison.part.decimals,
        cites=paper.label(row).cites or tuple(title.key for title in _titles(line).values() if cite and title.key),
        latex=row.latex,
        group=row.group,
        quoted=not row.method,
    )


def _records(comparison: Comparison) -> Iterator[dict[str, Any]]:
    part, labels = comparison.part, comparison.setting.spec.labels
    shared = {
        "study": comparison.study.name,
        "part": part.title or None,
        "dataset": labels.dataset,
        "protocol": labels.protocol,
        "conditions": _conditions(comparison),
        "paper_setting": comparison.as_published,
        "departures": "; ".join(comparison.setting.departures) or None,
        "quantity": part.shows,
    }
    for line in comparison.lines:
        row, own = line.row, [r.record.spec for r in line.runs if line.row.name.method == r.record.spec.name]
        notes = [*_line_notes(line), *_notes(comparison, with_study=True)]
        described = shared | {
            "label": row.label or None,
            "method": row.name.method or None,
            "version": own[0].version if own else None,
            "variant": show_all(row.name.options),
            "minus": row.minus or None,
            "branch": row.branch or None,
            "notes": " ".join(notes) or None,
        }
        for column, value in line.values.items():
            source, target = (row.source, column) if part.shows == "accuracy" else (column, line.target)
            yield described | {"source": source or None, "target": target or None} | _numbers(value)


def _numbers(value: Value) -> dict[str, Any]:
    runs = " ".join(dict.fromkeys(run.record.id for run in value.runs)) or None
    return longform.numbers(value.cell) | {"published": value.published, "difference": value.difference, "runs": runs}
