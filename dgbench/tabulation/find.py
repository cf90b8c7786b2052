"""From a DATASET argument, or from run ids, to tables. Neither the data nor its plugin has to be there."""

import logging
import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from dgbench import protocols
from dgbench.errors import UserError, unknown
from dgbench.plugins import built_in_dataset, plugin_files
from dgbench.plugins.titles import Title
from dgbench.plumbing.files import legible, user_path
from dgbench.results.defaults import in_common_terms
from dgbench.results.domainbed import datasets
from dgbench.results.domainbed.records import Runs, stored_runs
from dgbench.results.summaries import Run, read_runs
from dgbench.spec import RunSpec
from dgbench.tabulation import naming, significance, titles
from dgbench.tabulation.select import averages, grouping, imported, ours, picking, visits
from dgbench.tabulation.select.across import keys_in
from dgbench.tabulation.select.grouping import Fingerprints, Group, Host, Keys
from dgbench.tabulation.select.rules import Selector
from dgbench.tabulation.table import Row, Table, by
from dgbench.workspace import Paths, Workspace, each_path

log = logging.getLogger(__name__)


class Found(NamedTuple):
    name: str
    groups: list[Group]
    imported: Runs


def tables(
    dataset: Paths,
    protocol: str | None = None,
    *,
    select: str = "source",
    metric: str = "accuracy",
    baseline: str | None = None,
    workspace: Workspace | None = None,
    methods: str | Sequence[str] = (),
    across: str | Sequence[str] = (),
) -> list[Table]:
    """The tables of `dgbench table`: one for each set of conditions that a data set has been run under.

        (table,) = dgbench.tables("pacs", "short", baseline="bn")
        for row in table.rows:
            print(row.method, row.cells["sketch"].mean, row.average.stderr)

    `dataset` is a name, or the path of your own data. A list of several adds the table of their averages.
    `protocol` keeps only that protocol's tables; "imported" is DomainBed's. `select` chooses each seed's trial, by
    "source", "leave-one-out" or "oracle". `metric` is what the cells show. `baseline` names a row, such as "bn" or
    "bn[freeze=all]", to test the others against. `workspace` says where the results are. `methods` picks rows and
    orders them. `across` names protocol keys, such as "backbone", whose values become rows of one table.

    The list is empty if there are no such results. A name that is unknown raises `UserError`.
    """
    workspace = workspace or Workspace()
    runs, theirs = in_common_terms(read_runs(workspace.results)), stored_runs(workspace.results)
    selector = Selector.among(runs, select, workspace.registry.metric(metric))
    names = [os.fspath(name) for name in each_path(dataset)]
    keys = keys_in(across)
    datasets = {found.name: found for found in (_with_visits(name, runs, theirs, workspace, keys) for name in names)}
    wanted = None if protocol is None else _protocol_name(protocol, {run.spec.labels.protocol for run in runs})
    each = [_tables_for(found, wanted, selector) for found in datasets.values()]
    for name, own in zip(datasets, each, strict=True):
        if not own and any(each):
            log.warning("There are no such results for %s.", name)
    each = _retitled(each, workspace)
    if picks := naming.split(methods):
        each = picking.picked(each, picks, baseline)
    result = _together(each, baseline)
    if baseline is not None:
        naming.require(result, baseline, "baseline")
    return result


def tables_of(
    run_ids: Collection[str],
    *,
    select: str = "source",
    metric: str = "accuracy",
    baseline: str | None = None,
    workspace: Workspace,
) -> list[Table]:
    """The tables of just these runs, and their averages if they span several data sets.

        tables_of([outcome.run for outcome in dgbench.run(request)], workspace=Workspace())

    `run_ids` are whole ids, and the other arguments are those of `dgbench.tables`. Leave-one-out finds the runs'
    helpers whether or not they are named. A baseline without runs is a note, not an error.
    """
    order = {run_id: place for place, run_id in enumerate(run_ids)}
    runs = in_common_terms(
        [run for run in read_runs(workspace.results) if run.id in order or run.spec.role == "helper"]
    )
    selector = Selector.among(runs, select, workspace.registry.metric(metric))
    chosen = sorted((run for run in runs if run.id in order), key=lambda run: order[run.id])
    groups = by(grouping.group(chosen), lambda g: g.entries[0].spec.dataset or g.entries[0].spec.labels.dataset_path)
    each = [_tables_for(Found(str(name), own, {}), None, selector) for name, own in groups.items()]
    return _together(_retitled(each, workspace), baseline)


def present_titles(workspace: Workspace) -> dict[str, Title]:
    """A plugin that is at hand may have been given its title or its reference after its runs."""
    present = plugin_files(path for path in workspace.plugins if path.exists())
    return {name: title for name, title in titles.declared(present).items() if title.text or title.bibtex}


def _retitled(datasets: list[list[Table]], workspace: Workspace) -> list[list[Table]]:
    now = present_titles(workspace)

    def of_row(row: Row) -> Row:
        return replace(row, titles=titles.updated(row.titles, now))

    return [[t if t.heading.imported else replace(t, rows=[*map(of_row, t.rows)]) for t in own] for own in datasets]


def _tables_for(found: Found, protocol: str | None, selector: Selector) -> list[Table]:
    own: list[Table] = []
    for group in found.groups:
        if protocol is None or any(entry.spec.labels.protocol == protocol for entry in group.entries):
            own += ours.tables(group, selector)
    if found.imported and protocol in (None, imported.PROTOCOL):
        if selector.metric.name == "accuracy":
            own += imported.tables(found.imported, selector.select)
        else:
            title = selector.metric.title
            reason = f"DomainBed logs only accuracy, so {found.name}'s imported runs have no {title}"
            if not own:
                raise UserError(f"{reason}. Leave out --metric.")
            log.warning("%s and are left out.", reason)
    return sorted(own, key=_order)


def _order(table: Table) -> tuple[object, ...]:
    heading = table.heading
    names = [domain.name for domain in heading.domains]
    sources = [names.index(source) for source in heading.sources or ()]
    kind = heading.imported, heading.protocol, heading.adaptation, len(sources), len(heading.conditions)
    return *kind, heading.conditions, sources


def _together(datasets: list[list[Table]], baseline: str | None) -> list[Table]:
    found = [table for own in datasets for table in own] + averages.of(datasets)
    return found if baseline is None else [significance.against(table, baseline) for table in found]


def find_runs(dataset: str, runs: list[Run], theirs: Runs, workspace: Workspace, keys: Keys = ()) -> Found:
    """As in `train`, a registered name wins over a folder of that name."""
    path, by_name = user_path(dataset), by(runs, lambda run: run.spec.dataset)
    own = by_name.pop(None, [])

    def imported_as(*names: str) -> Runs:
        known = {name for name in {run.dataset for run in theirs.values()} if datasets.is_among(name, names)}
        return {run_id: run for run_id, run in theirs.items() if run.dataset in known}

    def registered(name: str) -> Found:
        aliases = plugin.aliases if theirs and (plugin := built_in_dataset(name)) else ()
        return Found(name, grouping.group(by_name.get(name, []), keys), imported_as(name, dataset, *aliases))

    if dataset.lower() in by_name:
        return registered(dataset.lower())
    plugins = workspace.registry.all("datasets") if path.name == dataset else []
    for plugin in plugins:
        if dataset.lower() in (plugin.name, *plugin.aliases):
            return registered(plugin.name)
    namesakes = imported_as(dataset)
    if namesakes and not path.exists():
        return registered(datasets.name_of(next(iter(namesakes.values())).dataset))
    location = _location(dataset)
    if dataset and path.exists():
        return Found(str(location), _made_from(location, own, workspace, keys), namesakes)
    if gone := [run for run in own if dataset == run.spec.labels.dataset or _was_at(run.spec, location)]:
        return Found(dataset, grouping.group(gone, keys), {})
    titled = {plugin.title.text.lower(): plugin.name for plugin in plugins}
    titled |= {run.dataset.title.lower(): name for name, its in by_name.items() if name for run in its}
    if dataset and dataset.lower() in titled:
        return registered(titled[dataset.lower()])
    known = {run.spec.labels.dataset for run in runs} | {plugin.name for plugin in plugins}
    known |= {each.dataset for run in runs for each in run.elsewhere}
    known |= {datasets.name_of(run.dataset) for run in theirs.values()}
    raise unknown("data set", dataset, sorted(known), more="The path of your own folder or sheet works too.")


def _with_visits(dataset: str, runs: list[Run], theirs: Runs, workspace: Workspace, keys: Keys) -> Found:
    """With the runs of other data sets that have been scored on this one."""
    location = _location(dataset)
    now = cache(partial(_fingerprints, location, {}, workspace))
    host = Host(legible(location.stem if location.is_file() else location.name), str(location))
    try:
        found = find_runs(dataset, runs, theirs, workspace, keys)
    except UserError:
        if not visits.named(runs, dataset, location):
            raise
        found = Found(dataset, [], {})
    shown = {entry.run.id for group in found.groups for entry in group.entries}
    others, present = [run for run in runs if run.id not in shown], found.name == str(location) and location.exists()
    scored = visits.at(others, location, now) if present else visits.named(others, found.name, location)
    if scored and not present:
        if plugin := next((each for each in workspace.registry.all("datasets") if each.name == found.name), None):
            host = Host(plugin.name, plugin.name, plugin.title.text, plugin.cls.synthetic)
            scored = visits.named(others, plugin.name, None)
        else:
            first, *_ = next(iter(scored.values()))
            host = Host(first.dataset, first.dataset_path or first.dataset)
    if not scored:
        return found
    return found._replace(groups=[*found.groups, *visits.groups(others, scored, host, now() if present else {}, keys)])


def _location(dataset: str) -> Path:
    path = user_path(dataset)
    return path.parent.resolve() / path.name if path.is_file() else path.resolve()


def _was_at(spec: RunSpec, location: Path) -> bool:
    """A record that `pack` has written keeps only the end of its path."""
    hint = Path(spec.labels.dataset_path or "").parts
    return bool(hint) and location.parts[-len(hint) :] == hint


def _made_from(location: Path, own: list[Run], workspace: Workspace, keys: Keys) -> list[Group]:
    """The groups whose images are those at `location`, wherever they were then, and those that were made here."""
    groups = []
    for alike in by(own, lambda run: grouping.frozen(run.spec.data_options)).values():
        now = _fingerprints(location, alike[0].spec.data_options, workspace)
        for group in grouping.group(alike, keys):
            if group.fingerprints.items() <= now.items():
                groups.append(replace(group, location=location))
            elif any(_was_at(entry.spec, location) for entry in group.entries):
                changed = [name for name, value in group.fingerprints.items() if now.get(name) != value]
                note = f"These runs were made from other images of {', '.join(changed)} than {location.name} has now."
                groups.append(replace(group, location=location, notes=(note,) if now else ()))
    return groups


def _fingerprints(location: Path, options: dict[str, object], workspace: Workspace) -> Fingerprints:
    from dgbench.data.catalogue import fingerprints

    try:
        return fingerprints(str(location), workspace, options)
    except UserError as error:
        log.warning(
            "%s cannot be read as it was for its runs, so they are found by its path alone: %s", location, error
        )
        return {}


def _protocol_name(protocol: str, used: set[str]) -> str:
    known = {*protocols.names(), imported.PROTOCOL, *used}
    if protocol in known:
        return protocol
    if user_path(protocol).is_file():
        return protocols.load(protocol).name
    raise unknown("protocol", protocol, sorted(known))
