"""What a table is made of, whether its runs are ours or imported."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from dgbench.dataset import Domain, with_role
from dgbench.metrics import METRICS, Metric
from dgbench.options import show_all
from dgbench.plugins.titles import Title

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")
AVERAGE = "average"
CONDITION = "protocol."
"""What starts the options that are conditions, which a row has only under `--across`."""
PUBLISHED = "published"
"""What stands in place of a protocol's name for values from a paper."""


@dataclass(slots=True)
class Trial:
    """One run, ours or imported, as a selection rule sees it for one target."""

    run: str
    target: str
    seed: int
    number: int
    settings: Mapping[str, Any]
    """What the search drew."""
    status: str
    """finished, unfinished, stopped (by halving), diverged (it or a helper), or for an imported run, lacks helpers."""
    step: int | None = None
    criterion: float | None = None
    """What the rule chooses by."""
    merit: float = 0.0
    """The criterion, with the sign that makes more better."""
    score: float | None = None
    near_chance: bool = False
    helpers: tuple[str, ...] = ()
    problem: str = ""
    """Why the rule cannot be applied to it, and so to its seed."""
    scored: bool = False
    """It has been scored on the target, if perhaps not by the table's metric."""
    unmeasured: str = ""
    """Why it has no score, though it has been scored."""
    evaluation: str | None = None
    """The key of the evaluation that its score is from."""
    stages: tuple[str, ...] = ()
    """The device and precision that it trained in, and any others that it was resumed in. Empty if imported."""
    adapted_itself: bool = False
    lost_among: int = 0
    """The size of the search in which halving stopped it, if it did."""
    spent: int = 1
    """How many trials went into it: all of a search's, if it combines them."""

    @property
    def ended(self) -> bool:
        return self.status in ("finished", "stopped", "diverged")


@dataclass(frozen=True, slots=True)
class Seed:
    """The trials of one seed, and the choice among them."""

    trials: Sequence[Trial]
    chosen: Trial | None = None
    problem: str = ""
    """Why it has no score, if there is more to say than that it diverged or was never scored."""

    @property
    def score(self) -> float | None:
        return self.chosen.score if self.chosen else None

    @property
    def diverged(self) -> bool:
        return not self.problem and all(trial.status == "diverged" for trial in self.trials)


@dataclass(frozen=True)
class Cell:
    """One row's score on one target, in the table's metric, over its seeds.

    `mean` is None if no seed has a score, and `stderr` unless two have. `values` has each seed's score, and `n` counts
    them. The seeds without one are in `diverged` or `incomplete`. `seeds[0].chosen.run` is the id of the run that
    stands for seed 0, and `commands()` lists the commands that repeat the cell.
    """

    values: dict[int, float] = field(default_factory=dict)
    """By seed."""
    mean: float | None = None
    diverged: frozenset[int] = frozenset()
    incomplete: frozenset[int] = frozenset()
    """The seeds that have runs but, for another reason than divergence, no score."""
    seeds: dict[int, Seed] = field(default_factory=dict)
    """Empty for an average."""
    commands: Callable[[], list[str]] = list
    """Gives the commands that repeat its runs."""
    halved: bool = False
    """One of its scores is from a search in which halving stopped some trials."""

    @classmethod
    def of(cls, values: dict[int, float], **fields: Any) -> "Cell":
        return cls(values, statistics.fmean(values.values()) if values else None, **fields)

    @property
    def stderr(self) -> float | None:
        """The sample standard deviation (n − 1) over √n."""
        return statistics.stdev(self.values.values()) / math.sqrt(self.n) if self.n > 1 else None

    @property
    def n(self) -> int:
        return len(self.values)


@dataclass(frozen=True)
class Difference:
    """A cell less the baseline's, over the seeds that both have."""

    n: int
    mean: float | None = None
    interval: tuple[float, float] | None = None
    p: float | None = None
    p_holm: float | None = None
    verdict: str = ""


@dataclass(frozen=True)
class Label:
    """What a study calls a row, in place of its title."""

    text: str = ""
    latex: str = ""
    """Printed as it stands."""
    cites: tuple[str, ...] = ()
    group: str = ""
    """A rule stands wherever this changes."""


@dataclass(frozen=True)
class Row:
    """One method, at one version and with one set of options.

    `cells["sketch"]` is its `Cell` for a target, `average` the one over all targets, and `worst` names its worst
    target. `notes` and `marks` are its footnotes. If the table has a baseline, `differences[-1]` tests the average.
    """

    method: str
    version: str
    options: Mapping[str, Any]
    """Those that differ from the defaults."""
    cells: dict[str, Cell]
    notes: tuple[str, ...] = ()
    """The method's departures from the protocol."""
    marks: tuple[str, ...] = ()
    """Reasons to doubt its numbers."""
    filling: tuple[str, ...] = ()
    """The commands that make what it lacks."""
    differences: tuple[Difference, ...] = ()
    """One for each of `columns`, if there is a baseline and this is not it."""
    metric: str = "accuracy"
    aliases: Mapping[str, str] = field(default_factory=dict)
    """From each other name of the method or of a wrapper to its own."""
    titles: Mapping[str, Title] = field(default_factory=dict)
    """Of the method and of each wrapper, by name."""
    place: int | None = None
    """Where `--methods` or a study puts it."""
    resolved: Mapping[str, Any] = field(default_factory=dict)
    """Every recorded option that no search drew, the defaults included."""
    overridden: bool = False
    """Under `--across`, its conditions are not the protocol's own."""
    label: Label = Label()
    plugin_metric: Metric | None = None
    final_command: Callable[[], str] = field(default=str, compare=False)
    """Gives the command that trains it on all domains, if there is one."""

    @property
    def conditions(self) -> dict[str, Any]:
        """Its values of the keys of `--across`."""
        return {key.removeprefix(CONDITION): value for key, value in self.options.items() if key.startswith(CONDITION)}

    @property
    def own_options(self) -> dict[str, Any]:
        return {key: value for key, value in self.options.items() if not key.startswith(CONDITION)}

    @property
    def variant(self) -> str:
        return show_all(self.options)

    @property
    def key(self) -> tuple[str, str, str]:
        return self.method, self.variant, self.version

    @property
    def average(self) -> Cell:
        """Over the targets. Its `mean` is None unless the row is complete."""
        return average(self.cells.values())

    @property
    def worst(self) -> str | None:
        """The target with the worst mean, if the row is complete."""
        merit = (self.plugin_metric or METRICS[self.metric]).merit
        means = {target: merit(cell.mean) for target, cell in self.cells.items() if cell.mean is not None}
        return min(means, key=means.__getitem__) if len(means) == len(self.cells) else None

    @property
    def columns(self) -> list[tuple[str, Cell]]:
        return [*((column_name(target), cell) for target, cell in self.cells.items()), (AVERAGE, self.average)]


@dataclass(frozen=True)
class Published:
    """A row that is copied from a paper."""

    method: str
    options: Mapping[str, Any]
    values: dict[str, float]
    """By target, and under `AVERAGE` if the paper prints one."""
    decimals: int
    citation: str
    notes: tuple[str, ...] = ()
    label: Label = Label()
    place: int | None = None
    """Where a study puts it among our rows. Without one, it stands below them."""


@dataclass(frozen=True, kw_only=True)
class Heading:
    """What the runs of a table share."""

    dataset: str
    domains: tuple[Domain, ...]
    protocol: str
    conditions: str
    """All that sets the table apart from another of the same protocol."""
    selection: str
    """A sentence on how the checkpoint and the trial were chosen."""
    recipe: Hashable = None
    """The conditions that other data sets can share."""
    sources: tuple[str, ...] | None = None
    """None is all but the target."""
    matrix: Hashable = None
    """The same for the single-source tables that form one source × target matrix."""
    adaptation: str = ""
    """How the target's unlabelled images were used, if they were."""
    imported: bool = False
    synthetic: bool = False
    of_averages: bool = False
    """Its columns are data sets."""
    backbone: str | None = None
    label_noise: float = 0.0
    title: str = ""
    """The data set's, if it has one."""
    changes: Mapping[str, str] = field(default_factory=dict, compare=False)
    """What the user set of the protocol and of the data set's options."""
    datasets: tuple[Domain, ...] = ()
    """The columns of a table of averages."""
    across: tuple[str, ...] = ()
    """The protocol's keys whose values are rows."""
    outdated: bool = False
    """The user's data has other images now."""
    trained_on: str = ""
    """The data set that the sources are from, if it is another."""
    validation: str = ""
    """What selected the checkpoints, unless that was the sources' validation splits."""

    @property
    def has_all_sources(self) -> bool:
        """Whether its runs trained on every domain that they could."""
        return not self.trained_on and self.sources in (None, with_role(self.domains, "source"))

    def title_of(self, domain: str) -> str:
        """Its name if it has no title, or shares one."""
        titles = {each.name: each.title or each.name for each in self.domains or self.datasets}
        return titles[domain] if [*titles.values()].count(titles.get(domain, "")) == 1 else domain


@dataclass(frozen=True)
class Table:
    """The results of one data set under one set of conditions, as `dgbench.tables` gives them.

    `rows` has a `Row` for each method, with a cell for each of `targets`. `heading` says what they share, such as its
    `dataset`, `protocol` and `conditions`. `dgbench.results.render.render([table])` prints it, and
    `dgbench.dataframe(table)` gives it to pandas.
    """

    heading: Heading
    rows: list[Row]
    metric: str
    select: str
    notes: tuple[str, ...] = ()
    baseline: Row | None = None
    published: tuple[Published, ...] = ()
    plugin_metric: Metric | None = None

    @property
    def measure(self) -> Metric:
        """What `metric` names."""
        return self.plugin_metric or METRICS[self.metric]

    @property
    def targets(self) -> tuple[str, ...]:
        return tuple(self.rows[0].cells if self.rows else (domain.name for domain in self.heading.domains))


def column_name(domain: str, reserved: Collection[str] = (AVERAGE,)) -> str:
    """A domain's name where it stands beside words of ours. No two domains get the same one."""
    return f"{domain} (domain)" if domain.replace(" (domain)", "").casefold() in reserved else domain


def average(cells: Collection[Cell]) -> Cell:
    """Empty unless all have a mean. Its error comes from each seed's average, so it needs the same seeds in all."""
    means = [cell.mean for cell in cells if cell.mean is not None]
    if len(means) < len(cells):
        return Cell()
    seeds, *others = (cell.values.keys() for cell in cells)
    shared = seeds if all(other == seeds for other in others) else ()
    values = {seed: statistics.fmean(cell.values[seed] for cell in cells) for seed in shared}
    diverged = frozenset(seed for cell in cells for seed in cell.diverged)
    incomplete = frozenset(seed for cell in cells for seed in cell.incomplete) - diverged
    return Cell(values, statistics.fmean(means), diverged, incomplete, halved=any(cell.halved for cell in cells))


def change(cell: Cell, base: Cell) -> Cell:
    """The cell less `base`, paired by seed."""
    gaps = {seed: value - base.values[seed] for seed, value in cell.values.items() if seed in base.values}
    return Cell.of(gaps, diverged=cell.diverged | base.diverged, halved=cell.halved or base.halved)


def by(items: Iterable[V], key: Callable[[V], K]) -> dict[K, list[V]]:
    groups: dict[K, list[V]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)
