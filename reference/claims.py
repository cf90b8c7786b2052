"""What the two papers claim, and how a study's values decide it."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from dgbench.plumbing.words import count
from dgbench.studies.compare import DROP, Comparison, Line, Value
from dgbench.tabulation.significance import paired
from dgbench.tabulation.table import AVERAGE, Cell

NEAR = 3.0
"""In points, how far from a published value still agrees with it."""


@dataclass(frozen=True)
class Verdict:
    holds: bool | None
    """None if the runs cannot decide it."""
    firm: bool
    evidence: str

    def __str__(self) -> str:
        if self.holds is None:
            return f"undecided, since it is a value at the paper's setting: here {self.evidence}"
        return f"{'' if self.firm else 'weakly '}{'supported' if self.holds else 'contradicted'}: {self.evidence}"


Test = Callable[[Comparison], Verdict | None]


@dataclass(frozen=True)
class Claim:
    says: str
    study: str
    test: Test
    part: int = 1


def _line(comparison: Comparison, method: str) -> Line:
    return next(line for line in comparison.lines if line.row.method == method)


def _lacks_a_value(comparison: Comparison) -> bool:
    return any(value.cell.mean is None for line in comparison.lines for value in line.values.values())


def _ahead(pairs: Sequence[tuple[str, Cell, Cell]]) -> Verdict | None:
    """Whether each first cell is above its second. One that is not refutes it, even while others are missing."""
    gaps = {name: paired(cell, other) for name, cell, other in pairs}
    means = {name: gap.mean for name, gap in gaps.items() if gap.mean is not None}
    if not means or (len(means) < len(gaps) and min(means.values()) > 0):
        return None
    name = min(means, key=means.__getitem__)
    holds, least, intervals = means[name] > 0, gaps[name], [gap.interval for gap in gaps.values()]
    firm = all(i and i[0] > 0 for i in intervals) if holds else bool(least.interval and least.interval[1] < 0)
    interval = ", {:+.1f} to {:+.1f}".format(*least.interval) if least.interval else ""
    return Verdict(holds, firm, f"{means[name]:+.1f} against {name} ({count(least.n, 'seed')}{interval})")


def leads(method: str, *rivals: str, column: str = AVERAGE) -> Test:
    def test(comparison: Comparison) -> Verdict | None:
        own, *theirs = (_line(comparison, name).values.get(column, Value()).cell for name in (method, *rivals))
        return _ahead([(rival, own, cell) for rival, cell in zip(rivals, theirs, strict=True)])

    return test


def reaches(label: str) -> Test:
    def test(comparison: Comparison) -> Verdict | None:
        value = next(line for line in comparison.lines if line.row.label == label).values[AVERAGE]
        if value.difference is None:
            return None
        evidence = f"{value.cell.mean:.1f} ({count(value.cell.n, 'seed')})"
        return Verdict(abs(value.difference) <= NEAR if comparison.as_published else None, value.cell.n > 1, evidence)

    return test


def branches_trail(comparison: Comparison) -> Verdict | None:
    *branches, whole = comparison.lines
    if _lacks_a_value(comparison):
        return None
    return _ahead(
        [
            (f"{line.row.branch}'s branch on {target}", whole.values[target].cell, value.cell)
            for line in branches
            for target, value in line.values.items()
        ]
    )


def several_sources_raise(comparison: Comparison) -> Verdict | None:
    if _lacks_a_value(comparison):
        return None
    one, several = (line.values for line in comparison.lines)
    return _ahead([(f"{source} alone", several[source].cell, one[source].cell) for source in comparison.part.domains])


def most_changes_gain(comparison: Comparison) -> Verdict | None:
    lines = [line for line in comparison.lines if line.row.minus]
    cells = [value.cell for line in lines for target, value in line.values.items() if target != line.row.source]
    if len(means := [cell.mean for cell in cells if cell.mean is not None]) < len(cells):
        return None
    gains = sum(mean > 0 for mean in means)
    evidence = f"a gain in {gains} of {len(means)} pairs, {statistics.fmean(means):+.1f} on average"
    return Verdict(2 * gains > len(means), min(cell.n for cell in cells) > 1, evidence)


def nearest_angles_win(comparison: Comparison) -> Verdict | None:
    if not (seeds := min(value.cell.n for line in comparison.lines for value in line.values.values())):
        return None

    def is_nearest(line: Line) -> bool:
        distance = {source: abs(int(source) - int(line.target)) for source in line.values}
        return distance[max(line.values, key=lambda s: line.values[s].cell.mean or 0)] == min(distance.values())

    hits, targets = sum(map(is_nearest, comparison.lines)), len(comparison.lines)
    return Verdict(2 * hits > targets, seeds > 1, f"for {hits} of {targets} targets ({count(seeds, 'seed')})")


_RIVALS = ("jigen", "d-sam", "epi-fcr", "metareg", "masf", "mmld")
CLAIMS = (
    Claim("DSON averages 85.11 on PACS", "dson-table2", reaches("DSON")),
    Claim("DSON beats BN on PACS", "dson-table4", leads("dson", "bn")),
    Claim("DSON beats BN on Sketch, the hard target", "dson-table4", leads("dson", "bn", column="sketch")),
    Claim("DSON beats IBN, DSBN and SN on PACS", "dson-table4", leads("dson", "ibn", "dsbn", "sn")),
    Claim("DSON beats six earlier methods on PACS", "dson-table2", leads("dson", *_RIVALS)),
    Claim("DSON leads with ResNet-50 too", "dson-table2", leads("dson", "bn", "metareg", "masf"), part=2),
    Claim("DSON leads on Office-Home", "dson-table3", leads("dson", "bn", "jigen", "d-sam")),
    Claim("DSON leads on digits", "dson-table5", leads("dson", "bn", "dsbn", "sn")),
    Claim("Frozen BN beats fine-tuned BN", "dson-table1", leads("bn[freeze=all]", "bn")),
    Claim("DSON loses less than BN to 50% wrong labels", "dson-table6", leads("dson", "bn", column=DROP), part=2),
    Claim("DSON leads in adaptation", "dson-table7", leads("dson+tcl", "bn+tcl", "dsbn+tcl", "sn+tcl")),
    Claim("A mixture weight for each source beats a shared one", "dson-table8", leads("dson", "dson[shared=true]")),
    Claim("With one source, DSON beats BN on most targets", "dson-table9", most_changes_gain),
    Claim("DSON's ensemble beats each of its branches", "dson-table10", branches_trail),
    Claim("IN's share of the mixture is 30% on PACS", "dson-figure3", reaches("several sources")),
    Claim("IN's share is larger with several sources", "dson-figure3", several_sources_raise),
    Claim("Fusion averages 92.0 on rotated MNIST", "bsf-table1", reaches("Fusion")),
    Claim(
        "Fusion beats CAE, MTAE and CCSA there",
        "bsf-table1",
        leads("fusion", "cae", "mtae[aligned=true,corruption=0.3]", "ccsa"),
    ),
    Claim("Fusion beats a domain-agnostic network there", "bsf-table1", leads("fusion", "bn")),
    Claim("Fusion assigns most images to a nearest angle", "bsf-figure3", nearest_angles_win),
    Claim("Fusion beats the plain network on PACS", "bsf-table2", leads("fusion", "bn")),
    Claim(
        "Fusion beats five earlier methods on PACS",
        "bsf-table2",
        leads("fusion", "mtae[corruption=0.3]", "lre-svm", "dica[supervised=false]", "tf-cnn", "mldg"),
    ),
    Claim(
        "Source-specific weights alone beat uniform ones",
        "bsf-table3",
        leads("fusion[alpha=0,finetune=false]", "fusion[alpha=1,finetune=false]"),
    ),
)
