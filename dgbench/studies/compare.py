"""A table's cells in a study's layout, beside the published ones."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from dgbench.data.index.flaws import tell_of_a_miscount
from dgbench.dataset import Domain
from dgbench.results.store import StoredRun
from dgbench.spec import RunSpec
from dgbench.studies.schema import Study, StudyPart, StudyRow
from dgbench.tabulation import titles
from dgbench.tabulation.select import cells, marks
from dgbench.tabulation.select.grouping import Entry
from dgbench.tabulation.select.rules import Selector
from dgbench.tabulation.table import AVERAGE, Cell, Heading, Trial, average, change, column_name

DROP = "drop"
_SEARCHED = (
    "These values use the study's own settings, which are trial 0. The results folder also holds a search for this "
    "method, and dgbench table shows its best trial."
)
_SEARCHED_FURTHER = "These values use only the study's {} trials, although the results folder holds more."


@dataclass(frozen=True)
class Setting:
    """What the runs of one part share."""

    spec: RunSpec
    """Of any one of them."""
    domains: tuple[str, ...]
    fingerprints: Mapping[str, str]
    departures: tuple[str, ...] = ()
    """How it differs from what the study asks for."""
    images: Mapping[str, int | None] = field(default_factory=dict)
    """How many of each target's images are scored, where that is known."""


@dataclass(frozen=True)
class Value:
    """Our `cell`, whose `mean` is None without runs, beside the `published` value. `runs` are those behind it."""

    cell: Cell = field(default_factory=Cell)
    published: float | None = None
    runs: tuple[StoredRun, ...] = ()

    @property
    def difference(self) -> float | None:
        """Ours less theirs, if there are both."""
        return None if self.cell.mean is None or self.published is None else self.cell.mean - self.published


@dataclass(frozen=True)
class Line:
    """The values of one row of the study file. `row.method` and `row.label` name it, and `notes` are its footnotes."""

    row: StudyRow
    values: dict[str, Value]
    """By column. One that cannot exist, such as a branch's score on its own source, is absent."""
    target: str = ""
    """Of shares that are observed on a target, whose columns are the sources."""
    notes: tuple[str, ...] = ()

    @property
    def runs(self) -> list[StoredRun]:
        return list({run.record.id: run for value in self.values.values() for run in value.runs}.values())


@dataclass(frozen=True)
class Comparison:
    """One part of a study: our values beside the published ones.

        for line in comparison.lines:
            print(line.row.method, line.values["sketch"].cell.mean, line.values["sketch"].published)

    `columns` are the domains, then "average" and "drop" if the part has them. `as_published` is false if anything
    departs from what the study asks for, and `setting.departures` then says what.
    """

    study: Study
    part: StudyPart
    setting: Setting
    columns: tuple[str, ...]
    lines: list[Line]
    notes: tuple[str, ...] = ()
    runs: tuple[StoredRun, ...] = ()
    """All that were read, whether or not a value rests on them."""

    @property
    def as_published(self) -> bool:
        return not self.setting.departures


def compare(
    study: Study, part: StudyPart, setting: Setting, runs: Sequence[StoredRun], whole: bool = True
) -> Comparison:
    """`part` spells its methods and domains as the runs do. It is not `whole` if some of its columns were left out."""
    readers = [_Reader(part, row, setting, runs, study.trials_of(row)) for row in part.rows]
    read = [pair for reader in readers for pair in reader.lines()]
    # A study's rows have their own sources and targets, so one that lacks another's seeds is not marked for it.
    peers = replace(marks.Peers.of([cell for _, behind in read for cell in behind.values()]), seeds=())
    heading = titled(setting, runs)
    lines = [replace(line, notes=(*line.notes, *marks.of(behind, peers, heading))) for line, behind in read]
    lines = [_less(line, lines) if line.row.minus else line for line in lines]
    columns = tuple(map(column_of, setting.domains if part.by_target else part.domains))
    if whole and part.has_average:
        columns, lines = (*columns, AVERAGE), [_with_average(line) for line in lines]
    notes = tuple(dict.fromkeys(note for reader in readers for note in reader.notes))
    if tell_of_a_miscount(notes):
        setting = replace(setting, departures=(*setting.departures, "an incomplete or altered copy of the data"))
    return Comparison(study, part, setting, columns, lines, notes, tuple(runs))


def titled(setting: Setting, runs: Sequence[StoredRun]) -> Heading:
    """Just the titles, which are there even if every run failed."""
    labels, domains = setting.spec.labels, [Domain(name) for name in setting.domains]
    _, with_titles = titles.of_dataset(setting.spec.dataset, domains, (run.record for run in runs))
    return Heading(dataset=labels.dataset, domains=with_titles, protocol=labels.protocol, conditions="", selection="")


def column_of(domain: str) -> str:
    return column_name(domain, (AVERAGE, DROP))


def with_drops(comparisons: Sequence[Comparison]) -> list[Comparison]:
    """With each average's change from that of the same row in its part's `drop_from`, where that part is there."""
    titled = {each.part.title: each for each in comparisons if each.part.title}
    return [
        _dropped(each, titled[each.part.drop_from]) if each.part.drop_from in titled else each for each in comparisons
    ]


def _dropped(comparison: Comparison, clean: Comparison) -> Comparison:
    if AVERAGE not in set(comparison.columns) & set(clean.columns):
        return comparison
    lines = []
    for line in comparison.lines:
        before = [other.values[AVERAGE] for other in clean.lines if other.row.is_same(line.row)]
        drop = _change(line.values[AVERAGE], before[0] if before else Value(), line.row.drop)
        lines.append(replace(line, values=line.values | {DROP: drop}))
    return replace(comparison, columns=(*comparison.columns, DROP), lines=lines)


def _with_average(line: Line) -> Line:
    return replace(line, values=line.values | {AVERAGE: _average(line.values.values(), line.row.average)})


def _average(values: Collection[Value], published: float | None = None) -> Value:
    own = [value.cell for value in values]
    return Value(average(own) if len(own) > 1 else own[0], published, tuple(r for v in values for r in v.runs))


def _less(line: Line, lines: list[Line]) -> Line:
    base = next(other for other in lines if other.row.is_like(line.row, line.row.minus) and not other.row.minus)
    return replace(line, values={name: _change(v, base.values[name], v.published) for name, v in line.values.items()})


def _change(value: Value, base: Value, published: float | None) -> Value:
    return Value(change(value.cell, base.cell), published, (*value.runs, *base.runs))


class _Reader:
    """Says which of a table's cells stand in one row, and what they show."""

    def __init__(
        self, part: StudyPart, row: StudyRow, setting: Setting, runs: Sequence[StoredRun], trials: int
    ) -> None:
        self._part, self._row, self._setting, self._trials, name = part, row, setting, trials, row.name
        own = (run for run in runs if name.means(run.record.spec.name, run.record.spec.variant))
        self._runs = sorted(own, key=lambda run: run.record.spec.seed)
        self._cells: dict[str, Cell] = {}
        """Those behind the line that is being read."""
        self.notes: list[str] = []
        """On the data."""

    def lines(self) -> Iterator[tuple[Line, dict[str, Cell]]]:
        """Each with the cells behind it."""
        part, printed = self._part, self._part.printed(self._row)
        splits = {column: part.splits(self._row, column, self._setting.domains) for column in part.domains}
        if part.by_target:
            for ((sources, target),) in splits.values():
                yield self._line({source: self._value(source, sources, target) for source in sources}, target)
        else:
            found = {column: [self._value(column, *split) for split in own] for column, own in splits.items() if own}
            yield self._line({column: _average(values, printed.get(column)) for column, values in found.items()})

    def _line(self, values: dict[str, Value], target: str = "") -> tuple[Line, dict[str, Cell]]:
        values = {column_of(domain): value for domain, value in values.items()}
        line, behind, self._cells = Line(self._row, values, target), self._cells, {}
        notes = [note for run in line.runs for note in run.record.footnotes()]
        held = {run.record.spec.trial for run in self._runs}
        if max(held, default=0) >= self._trials:
            notes.append(_SEARCHED if self._trials == 1 else _SEARCHED_FURTHER.format(self._trials))
        elif len(held) < self._trials and line.runs:
            notes.append(f"The study asks for {self._trials} trials, and this method has had {len(held)}.")
        finished = any(run.record.selected for run in line.runs)
        if self._part.shows != "accuracy" and finished and not any(cell.n for cell in behind.values()):
            notes.append(f"This method does not report {self._part.shows.replace('-', ' ')}.")
        return replace(line, notes=tuple(dict.fromkeys(notes))), behind

    def _value(self, column: str, sources: tuple[str, ...], target: str) -> Value:
        """The cell that `table` has for these sources and this target, had the search ended with the study's trials."""
        selector, setting, runs, trials = Selector(), self._setting, [], []
        for run in self._runs:
            record, spec = run.record, run.record.spec
            # A run that adapts serves only the target that it read.
            adapted_elsewhere = spec.unlabelled and spec.unlabelled.name != target
            if spec.trial >= self._trials or spec.source_names != sources or adapted_elsewhere:
                continue
            evaluations = run.target_evaluations(record.selected, self._row.branch or None)
            entry = Entry(record, evaluations, target, setting.fingerprints.get(target), setting.images.get(target))
            trials.append(self._showing(column, entry, selector.trial(entry)))
            runs += [run] if record.status != "unfinished" else []
            self.notes += entry.notes()
        cell = self._cells[column if self._row.single_source else target] = cells.cell(trials, selector.choose)
        return Value(cell, runs=tuple(runs))

    def _showing(self, column: str, entry: Entry, trial: Trial) -> Trial:
        """With what the column shows in place of the score on the target, if that is something else."""
        model, drawing = entry.run.selected, self._part.drawing
        if model and drawing:
            observed = evaluation.observations if (evaluation := entry.evaluation(model)) else {}
            shares = drawing.read(model.validation.diagnostics | observed, entry.spec.source_names)
            share = 100 * (1 - shares[column] if drawing.rest else shares[column]) if shares else None
            return replace(trial, score=share, scored=bool(shares))
        if model and column in self._row.sources:
            return replace(trial, score=model.validation.sources[column].accuracy)
        return trial
