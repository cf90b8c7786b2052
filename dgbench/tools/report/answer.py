"""What the page opens with: the row to use, why, and how the others stand."""

from dataclasses import dataclass

from dgbench.plumbing.words import count
from dgbench.tabulation import naming, ranking, titles
from dgbench.tabulation.ranking import Ranked, Ranking
from dgbench.tabulation.render import captions
from dgbench.tabulation.select.grouping import free
from dgbench.tabulation.significance import is_significant
from dgbench.tabulation.table import Row, Table

ACROSS = ("backbone",)
"""What may differ between the rows that are ranked."""


@dataclass(frozen=True)
class Line:
    name: str
    backbone: str
    mean: str
    worst: str
    worst_target: str
    seeds: str
    to_baseline: str
    to_best: str
    tags: list[str]
    footnotes: list[int]


@dataclass(frozen=True)
class Answer:
    choice: str
    reason: str
    command: str | None
    lines: list[Line]
    caption: str
    footnotes: list[str]
    notes: list[str]


def answer(tables: list[Table], baseline: str | None) -> Answer | None:
    """`tables` are joined `ACROSS`. None if none of them can be chosen from."""
    if not (table := ranking.fullest(tables)):
        return None
    found = ranking.rank(table, baseline)
    footnotes = list(dict.fromkeys(note for each in found.rows for note in (*each.row.notes, *each.row.marks)))
    lines = [_line(each, found, footnotes) for each in found.rows]
    targets, notes = list(found.baseline.row.cells), list(table.notes)
    if len(targets) < len(table.targets):
        shown = ", ".join(map(table.heading.title_of, targets))
        notes.append(f"The ranking is on {shown} alone, since the baseline has no score on the other targets.")
    if found.unranked:
        names = ", ".join(_name(row, table) for row in found.unranked)
        notes.append(f"These rows are not ranked, since they lack a score on some target: {names}.")
    if len(tables) > 1:
        notes.append(
            "The runs were made under several conditions, and only those with the most scores are ranked. Pick others "
            "with --protocol. Rows that read the target are never chosen."
        )
    choice, caption = _name(found.choice.row, table), captions.caption([table])
    return Answer(choice, _reason(found), found.choice.row.final_command(), lines, caption, footnotes, notes)


def _name(row: Row, table: Table) -> str:
    backbone = _backbone(row)
    if backbone == row.conditions.get("backbone"):  # it has no title, and "with small" would not read as a name
        backbone = f"the backbone {backbone}"
    return naming.label(row, table, conditions=False) + (f" with {backbone}" if backbone else "")


def _backbone(row: Row) -> str:
    own = row.conditions
    return ", ".join(
        titles.of_condition(key, own[key]) if key in ACROSS else f"{key} {own[key]}"
        for key in free(ACROSS)
        if key in own
    )


def _reason(found: Ranking) -> str:
    table, baseline, metric = found.table, _name(found.baseline.row, found.table), found.table.measure
    if (gain := found.choice.to_baseline) and gain.mean is not None:
        lead = f"{abs(gain.mean):.{metric.decimals}f}{' points' if metric.percent else ''} of {metric.title}"
        p = "p < 0.001" if (gain.p_holm or 0) < 0.001 else f"p = {gain.p_holm:.3f}"
        return f"It clearly beats the baseline, {baseline}, by {lead} over {count(gain.n, 'seed')} ({p})."
    tests = [each.to_baseline for each in found.rows if each.to_baseline]
    if not tests:
        return "It is the only row that can be ranked, so nothing has been compared with it."
    if any(ranking.is_better(test, table) for test in tests):
        return "It is the baseline. The rows that clearly beat it have runs that diverged."
    if all(test.p is None for test in tests):
        return "It is the baseline, and no other row could be tested against it. Train more seeds with sweep --seeds."
    best, reason = found.rows[0], "It is the baseline, and no other row clearly beats it."
    if best is found.baseline:
        return reason
    return f"{reason} {_name(best.row, table)} is ahead, but that may be chance. More seeds would tell."


def _line(each: Ranked, found: Ranking, footnotes: list[str]) -> Line:
    row, table = each.row, found.table
    digits, average, worst = table.measure.decimals, row.average, row.worst or ""
    error = "" if average.stderr is None else f" ± {average.stderr:.{digits}f}"
    gain, gap = each.to_baseline, each.to_best
    if gap is None:
        standing = "the best"
    elif gap.p is None:
        standing = gap.verdict or "no test"
    else:  # on the seeds that both have, a row may be ahead of the one with the best mean
        standing = (
            "clearly worse" if is_significant(gap) and not ranking.is_better(gap, table) else "not distinguishable"
        )
    return Line(
        name=naming.label(row, table, conditions=False),
        backbone=_backbone(row),
        mean=f"{average.mean:.{digits}f}{error}",
        worst=f"{row.cells[worst].mean:.{digits}f}",
        worst_target=table.heading.title_of(worst),
        seeds="–".join(map(str, dict.fromkeys(pick(cell.n for cell in row.cells.values()) for pick in (min, max)))),
        to_baseline=""
        if not gain
        else "-"
        if gain.mean is None
        else f"{gain.mean:+.{digits}f}" + "*" * is_significant(gain),
        to_best=standing,
        tags=[tag for tag, whose in (("choice", found.choice), ("baseline", found.baseline)) if whose is each],
        footnotes=sorted(footnotes.index(note) + 1 for note in {*row.notes, *row.marks}),
    )
