"""Each method's difference from a baseline: a t-test paired by seed, with Holm's correction."""

from collections.abc import Sequence
from dataclasses import replace

from dgbench.errors import UserError
from dgbench.tabulation import naming
from dgbench.tabulation.table import Cell, Difference, Table, change

LEVEL = 0.95
_ROUNDING = 1e-9


def against(table: Table, baseline: str) -> Table:
    """The table with differences. Its averages are one family of tests, and all its other cells are another."""
    matches = naming.baselines(table, baseline)
    if not matches:
        return replace(table, notes=(*table.notes, f"The baseline {baseline} has no runs under these conditions."))
    if len(matches) > 1:
        choices = " or ".join(naming.name_of(row, table) for row in matches)
        fault = "fits several rows" if table.heading.across else "has runs of several versions"
        raise UserError(f"The baseline '{baseline}' {fault}. Write {choices}.")
    (base,) = matches
    rivals, theirs = [row for row in table.rows if row is not base], [cell for _, cell in base.columns]
    grid = [[paired(cell, other) for (_, cell), other in zip(row.columns, theirs, strict=True)] for row in rivals]
    lower_is_better = table.measure.lower_is_better
    cells = iter(corrected([difference for line in grid for difference in line[:-1]], lower_is_better))
    averages = iter(corrected([line[-1] for line in grid], lower_is_better))
    rows = [
        row if row is base else replace(row, differences=(*(next(cells) for _ in row.cells), next(averages)))
        for row in table.rows
    ]
    return replace(table, rows=rows, baseline=base)


def paired(cell: Cell, baseline: Cell) -> Difference:
    if cell.mean is None or baseline.mean is None:
        return Difference(0)
    if not cell.n or not baseline.n:
        return Difference(0, verdict="no test: the targets have unequal seeds")
    gaps = change(cell, baseline)
    mean, error, freedom = gaps.mean, gaps.stderr, gaps.n - 1
    if mean is None or error is None:
        return Difference(gaps.n, mean, verdict="too few seeds to tell")
    # A t-test would be certain, from what is a coincidence of whole images.
    if max(gaps.values.values()) - min(gaps.values.values()) < _ROUNDING:
        return Difference(gaps.n, mean, verdict="no test: the seeds give the same difference")
    # Student's distribution from scipy.special: scipy.stats takes over a second to import.
    from scipy.special import stdtr, stdtrit

    margin = float(stdtrit(freedom, (1 + LEVEL) / 2)) * error
    return Difference(gaps.n, mean, (mean - margin, mean + margin), 2 * float(stdtr(freedom, -abs(mean) / error)))


def is_significant(difference: Difference) -> bool:
    return difference.p_holm is not None and difference.p_holm < 1 - LEVEL


def holm(p_values: Sequence[float]) -> list[float]:
    """Holm's (1979) step-down adjustment, which SciPy does not have."""
    adjusted, floor = list(p_values), 0.0
    for rank, place in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[place] = floor = max(floor, min(1.0, (len(p_values) - rank) * p_values[place]))
    return adjusted


def corrected(family: list[Difference], lower_is_better: bool = False) -> list[Difference]:
    """With the verdicts that follow from Holm's correction over the family."""
    adjusted = iter(holm([difference.p for difference in family if difference.p is not None]))

    above, below = ("higher (worse)", "lower (better)") if lower_is_better else ("higher", "lower")

    def judged(difference: Difference) -> Difference:
        difference = replace(difference, p_holm=next(adjusted))
        direction = above if (difference.mean or 0) > 0 else below
        return replace(difference, verdict=direction if is_significant(difference) else "not significant")

    return [difference if difference.p is None else judged(difference) for difference in family]
