"""The tables of a group of our own runs."""

from collections.abc import Hashable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from dgbench.results.records import ITSELF
from dgbench.tabulation import titles
from dgbench.tabulation.select import across, cells, grouping, headings, lowered, marks
from dgbench.tabulation.select.commands import Commands
from dgbench.tabulation.select.grouping import Entry, Group
from dgbench.tabulation.select.rules import Selector
from dgbench.tabulation.table import Row, Seed, Table, by


def tables(group: Group, selector: Selector) -> Iterator[Table]:
    """The ordinary table, one for the methods that adapt by themselves, and one for each test-time adaptation."""
    # The run that names the table is one made under a built-in protocol, if any was.
    entries = sorted(group.entries, key=lambda e: (e.spec.labels.protocol_path is not None, e.run.id))

    def row_of(entry: Entry) -> Hashable:
        return grouping.method(entry.spec), group.keys and grouping.conditions(entry.spec)

    rows = list(by(entries, row_of).values())
    for adapts, own in by(rows, lambda row: any(entry.adapts_itself() for entry in row)).items():
        yield _table(group, own, selector, ITSELF if adapts else None)
    adapted = [{label for entry in row for label in entry.adaptations()} for row in rows]
    for label in sorted({label for labels in adapted for label in labels}):
        having = [row for row, labels in zip(rows, adapted, strict=True) if label in labels]
        yield _table(group, having, replace(selector, adaptation=label), label)


def _table(group: Group, rows: list[list[Entry]], selector: Selector, adapted_by: str | None) -> Table:
    entries = [entry for row in rows for entry in row]
    seeds = sorted({entry.spec.seed for entry in entries})
    notes = [*group.notes, *(note for entry in entries for note in entry.notes(selector.adaptation))]
    if searched := sorted({key for entry in entries for key in entry.spec.searched if key.startswith("protocol.")}):
        notes.append(f"The search varies {', '.join(searched)}, so the stated conditions are those of trial 0.")
    if not group.host and (official := entries[0].run.dataset.official_metric) not in ("", selector.metric.name):
        notes.append(f"This benchmark officially ranks by another metric. To see it, pass --metric {official}.")
    heading = headings.of(group, entries[0], selector, adapted_by)
    values = across.values([row[0].spec for row in rows], group.keys)
    marked = marks.marked([_row(group, *pair, seeds, selector) for pair in zip(rows, values, strict=True)], heading)
    metric, unique = selector.metric.name, tuple(dict.fromkeys(notes))
    return Table(heading, marked, metric, selector.select, unique, plugin_metric=selector.plugin_metric)


def _latest(entries: list[Entry]) -> list[Entry]:
    """A run that was made again, after `--force` gave its parents new weights, replaces the earlier one."""

    def origin(entry: Entry) -> Hashable:
        return entry.target, *(
            (run.seed, run.trial, run.sources, not run.made and run.id) for run in entry.spec.lineage
        )

    return [max(alike, key=lambda entry: entry.run.written) for alike in by(entries, origin).values()]


def _row(group: Group, entries: list[Entry], conditions: dict[str, Any], seeds: list[int], selector: Selector) -> Row:
    spec = group.relocated(entries[0].spec)
    commands = Commands(spec, group.sources, selector.select, selector.adaptation, group.host and group.host.argument)
    specs, derived = {entry.run.id: entry.spec for entry in entries}, bool(spec.made or spec.site)
    entries = _latest(entries) if spec.made else entries

    def making(seeds: dict[int, Seed]) -> list[str]:
        """Each run has parents of its own."""
        trials = (trial for seed in seeds.values() for trial in seed.trials)
        lines = [replace(commands, spec=group.relocated(specs[each.run])).making([each.target]) for each in trials]
        return lines + commands.scoring(seeds.values())

    repeating = making if derived else commands.repeating
    found = cells.of_row(selector.trials(entries), group.targets, selector.choose, repeating)
    notes = tuple(dict.fromkeys(note for entry in entries for note in entry.run.footnotes()))
    notes += lowered.notes(spec.method) if any(e.spec.labels.protocol == "domainbed" for e in entries) else ()
    filling = () if derived else commands.filling(found, seeds)
    aliases = {alias: name for entry in entries for alias, name in entry.run.other_names().items()}
    searched = {key for entry in entries for key in entry.spec.searched}
    return Row(
        method=spec.name,
        version=spec.version,
        options=spec.variant | conditions,
        cells=found,
        notes=notes,
        filling=filling,
        final_command=partial(commands.final, found, entries[0].run.dataset.domains),
        metric=selector.metric.name,
        plugin_metric=selector.plugin_metric,
        aliases=aliases,
        titles=titles.of_methods(spec.name, (entry.run for entry in entries)),
        resolved={key: value for key, value in spec.resolved.items() if key not in searched},
        overridden=any(key in spec.labels.overrides for key in group.keys),
    )
