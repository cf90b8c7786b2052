"""Tables as a paper prints them, or in long form."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from dgbench.options import show_all
from dgbench.plumbing.choices import Format
from dgbench.tabulation import naming, order, titles
from dgbench.tabulation.render import captions, layout, longform, markup
from dgbench.tabulation.render.layout import Slot, Strip
from dgbench.tabulation.render.markup import Grid, Look, Text
from dgbench.tabulation.select import marks
from dgbench.tabulation.significance import LEVEL, is_significant
from dgbench.tabulation.table import AVERAGE, Cell, Difference, Heading, Label, Published, Row, Table, by, column_name


def render(
    tables: Sequence[Table],
    format: Format = "markdown",
    *,
    worst: bool = False,
    decimals: int | None = None,
    bare: bool = False,
    label: str | None = None,
    cite: bool = False,
) -> str:
    """The text that `dgbench table` prints for these tables.

        print(render(dgbench.tables("pacs"), "latex"))

    `format` is "markdown" or "latex" for a document, "text" for a terminal, or "csv" or "json", with one record for
    each cell. `worst` adds each complete row's worst target, and `decimals` sets how many people see. In LaTeX, `bare`
    gives only the `tabular`, `label` is for `\\ref`, and `cite` has each row cite its method's BibTeX entry.
    """
    shown = grids(tables, worst, decimals, tests=not bare, cite=cite)
    return markup.write(format, shown, longform.records(tables), longform.columns(tables, worst), Look(bare, label))


def grids(
    tables: Sequence[Table], worst: bool = False, decimals: int | None = None, tests: bool = True, cite: bool = False
) -> Iterator[Grid]:
    """The single-source tables of a matrix become one grid, and a table's tests follow it."""
    for parts in by(tables, lambda table: table.heading.matrix or id(table)).values():
        digits = parts[0].measure.decimals if decimals is None else decimals
        yield _scores(parts, worst, digits, cite)
        if tests and _is_tested(parts):
            yield _differences(parts, digits)


def column_title(heading: Heading, target: str, beside: Sequence[str] = ()) -> str:
    """A target's title where it stands beside the average, and beside these other words of ours."""
    return column_name(heading.title_of(target), [word.casefold() for word in (AVERAGE, layout.AVG, *beside)])


def _is_tested(parts: list[Table]) -> bool:
    return any(row.differences for table in parts for row in table.rows)


def _baseline(parts: list[Table]) -> str:
    return next(naming.label(table.baseline, table) for table in parts if table.baseline)


def _scores(parts: list[Table], worst: bool, decimals: int, cite: bool) -> Grid:
    heading, lines, tested = parts[0].heading, order.lines(parts), _is_tested(parts)
    targets = [domain.name for domain in heading.domains] if heading.matrix else parts[0].targets
    further = ["Gain"] * tested + ["Worst"] * worst
    most = max((cell.n for _, row in lines for cell in row.cells.values()), default=0)

    def own(table: Table, row: Row) -> Strip:
        # A slot is blank where a matrix's source meets itself.
        slots = [Slot(cell) for cell in (*map(row.cells.get, targets), row.average)]
        slots += [Slot(text=_gain(row, decimals))] if tested else []
        if worst:
            where = column_title(heading, row.worst or "", further)
            slots.append(Slot(row.cells[row.worst], remark=where) if row.worst else Slot(Cell()))
        counted = any(0 < cell.n < most for cell in row.cells.values())  # the layout gives those a footnote
        notes = [*row.notes, *(mark for mark in row.marks if not (counted and mark.startswith(marks.MISSING)))]
        keys = tuple(title.key for title in row.titles.values() if cite and title.key)
        strip = Strip(naming.label(row, table, False), slots, _places(table, row), notes, rivals=id(table), cites=keys)
        return _labelled(strip, row.label)

    def cited(table: Table, row: Published) -> Strip:
        slots = [Slot(published=row.values.get(column)) for column in (*targets, AVERAGE)] + [Slot()] * len(further)
        named = titles.of_methods(row.method)
        keys = tuple(title.key for title in named.values() if cite and title.key)
        notes, options = (row.citation, *row.notes), show_all(row.options)
        strip = Strip(titles.joined(named), slots, _source(table), notes, options, row.decimals, cites=keys)
        return _labelled(replace(strip, quoted=True), row.label)

    strips, apart = [own(table, row) for table, row in lines], []
    for table, quoted in ((part, row) for part in parts for row in part.published):
        if quoted.place is None:
            apart.append(cited(table, quoted))
        else:
            strips.insert(quoted.place, cited(table, quoted))

    notes = [_gain_note(parts)] if tested else []
    notes += [captions.NOT_OURS] if apart else []
    grid = layout.grid(
        [*(column_title(heading, target, further) for target in targets), AVERAGE, *further],
        strips,
        parts[0].measure,
        captions.caption(parts),
        notes=[*notes, *dict.fromkeys(note for table in parts for note in table.notes)],
        apart=apart,
        filling=[line for _, row in lines for line in row.filling],
        decimals=decimals,
    )
    return replace(grid, comment=captions.details(parts), warnings=captions.warnings(parts[0]))


def _labelled(strip: Strip, label: Label) -> Strip:
    text, cites = label.text or strip.label, label.cites or strip.cites
    return replace(strip, label=text, cites=cites, latex=label.latex, group=label.group)


def _gain(row: Row, decimals: int) -> Text:
    if not row.differences:
        return Text("")
    gain = row.differences[-1]
    return Text("-" if gain.mean is None else f"{gain.mean:+.{decimals}f}", starred=is_significant(gain))


def _gain_note(parts: list[Table]) -> str:
    note = f"The gain is a row's average minus that of {_baseline(parts)}, over the seeds that both rows have."
    if all(row.differences[-1].p is None for table in parts for row in table.rows if row.differences):
        return f"{note} No gain could be tested for significance."
    return f"{note} A star marks p < {1 - LEVEL:.2f} in a paired t-test with Holm's correction."


def _places(table: Table, row: Row) -> dict[str, str]:
    conditions = {titles.of_key(key): titles.of_condition(key, value) for key, value in row.conditions.items()}
    return conditions | _source(table)


def _source(table: Table) -> dict[str, str]:
    heading = table.heading
    return {"Source": ", ".join(map(heading.title_of, heading.sources or ()))} if heading.matrix else {}


def _differences(parts: list[Table], decimals: int) -> Grid:
    rows: list[Sequence[Text | str]] = []
    metric, heading = parts[0].measure, parts[0].heading
    unit = "points" if metric.percent else metric.title
    for table, row in order.lines(parts):
        if row.differences:
            names = [*(column_title(heading, target) for target in row.cells), layout.AVG]
            *cells, average = zip(names, row.differences, strict=True)
            shown = [average] if average[1].n else [pair for pair in (*cells, average) if pair[1].verdict]
            lead = [naming.label(row, table), *_source(table).values()]
            for target, difference in shown or [("-", Difference(0, verdict="no target in common"))]:
                rows.append([*lead, target, *_difference(difference, decimals)])
    header = ["Method", *_source(parts[0]), "Data set" if heading.of_averages else "Target"]
    return Grid(
        header=[*header, "Difference", "95% interval", "Seeds", "p", "Holm p", "Verdict"],
        rows=rows,
        alignment="l" * len(header) + "rrrrrl",
        caption=(
            f"Difference from {_baseline(parts)} on {heading.title or heading.dataset} in {unit}. The test is a "
            "two-sided t-test paired by seed, and needs two seeds or more."
        ),
        notes=[
            "The intervals are not corrected for the number of comparisons, but the verdicts are, by Holm's method. "
            "It corrects the methods' averages as one group, and all their single targets as another."
        ],
    )


def _difference(difference: Difference, decimals: int) -> list[str]:
    mean = "-" if difference.mean is None else f"{difference.mean:+.{decimals}f}"
    interval = " to ".join(f"{end:+.{decimals}f}" for end in difference.interval) if difference.interval else "-"
    p_values = [
        "-" if p is None else f"{p:.3f}" if p >= 0.001 else f"{p:.0e}" for p in (difference.p, difference.p_holm)
    ]
    return [mean, interval, str(difference.n), *p_values, difference.verdict]
