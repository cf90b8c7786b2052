"""Which runs stand behind the tables of a data set or of a study."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from dgbench.errors import UserError
from dgbench.results.defaults import in_common_terms
from dgbench.results.domainbed.records import ImportedRun, stored_runs
from dgbench.results.store import Store, StoredRun
from dgbench.results.summaries import read_runs
from dgbench.studies.loading import is_study, load_study
from dgbench.studies.schema import Study
from dgbench.studies.stored import CHANGED_RUNS, study_tables
from dgbench.tabulation.find import find_runs, present_titles, tables
from dgbench.tabulation.select import grouping
from dgbench.tabulation.titles import retitled
from dgbench.workspace import Workspace

log = logging.getLogger(__name__)


@dataclass
class Subject:
    """What one argument of `dgbench pack` stands for."""

    argument: str
    study: Study | None = None
    runs: dict[str, list[StoredRun]] = field(default_factory=dict)
    """By the data set's name, or by the path of the user's own."""
    imported: list[ImportedRun] = field(default_factory=list)
    ancestors: list[tuple[StoredRun, str]] = field(default_factory=list)
    """The other runs that those were made from, each with its data set."""

    @property
    def all_runs(self) -> Iterable[StoredRun]:
        return (run for runs in self.runs.values() for run in runs)


def subject(argument: str, protocol: str | None, workspace: Workspace) -> Subject:
    found = (_of_study if is_study(argument) else _of_dataset)(argument, protocol, workspace)
    if not (found.imported or any(found.all_runs)):
        hint = f"\n{CHANGED_RUNS}" if found.study else ""
        raise UserError(f"{workspace.results} has no runs for {argument}. Train them first, or pass --results.{hint}")
    known = {run.id for run in found.all_runs}
    for dataset, runs in found.runs.items():
        found.ancestors += (pair for run in runs for pair in _ancestors(run, dataset, known, Store(workspace.results)))
    return found


def _ancestors(run: StoredRun, dataset: str, known: set[str], store: Store) -> Iterator[tuple[StoredRun, str]]:
    """Those that are not `known`, which they then are."""
    spec = run.record.spec
    for parent in (each for each in (spec.made.parents if spec.made else ()) if each.run not in known):
        known.add(parent.run)
        try:
            folder, record = store.find(parent.argument)
        except UserError:
            log.warning("Run %s was made from run %s, which is gone, so no command makes that.", run.id, parent.run)
            continue
        own = dataset if set(record.spec.sources) & set(spec.sources) else record.spec.labels.dataset_path or ""
        yield (stored := StoredRun(folder, record, folder.evaluations())), own
        yield from _ancestors(stored, own, known, store)


def _of_study(argument: str, protocol: str | None, workspace: Workspace) -> Subject:
    study = load_study(argument, workspace)
    found = Subject(argument, study)
    for comparison in study_tables(study, protocol, workspace):
        found.runs.setdefault(comparison.part.dataset, []).extend(comparison.runs)
    return found


def _of_dataset(argument: str, protocol: str | None, workspace: Workspace) -> Subject:
    rows = [row for table in tables(argument, protocol, workspace=workspace) for row in table.rows]
    seeds = [seed for row in rows for cell in row.cells.values() for seed in cell.seeds.values()]
    shown = {trial.run for seed in seeds for trial in seed.trials}
    summaries = in_common_terms(read_runs(workspace.results))
    found = find_runs(argument, summaries, stored_runs(workspace.results), workspace)
    helpers = [run for run in summaries if run.spec.role == "helper"]
    groups: dict[str, grouping.Group] = {}
    for group in found.groups:
        if own := [entry.run for entry in group.entries if entry.run.id in shown]:
            # Leave-one-out selection reads the helpers, which stand in no table themselves.
            methods, conditions = {grouping.method(run.spec) for run in own}, grouping.conditions(own[0].spec)
            own += [
                run
                for run in helpers
                if grouping.method(run.spec) in methods and grouping.conditions(run.spec) == conditions
                if all(group.fingerprints.get(source.name) == source.fingerprint for source in run.spec.sources)
            ]
            groups |= {run.id: group for run in own}
    now = present_titles(workspace)
    runs = [
        replace(run, record=retitled(replace(run.record, spec=groups[run.id].relocated(run.record.spec)), now))
        for run in Store(workspace.results).runs()
        if run.id in groups
    ]
    imported = list(found.imported.values()) if shown & found.imported.keys() else []
    return Subject(argument, runs={found.name: runs}, imported=imported)
