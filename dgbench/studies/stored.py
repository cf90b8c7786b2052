"""A study's values from the stored runs alone. Neither the data nor a plugin has to be there, and nothing trains."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from dgbench import options, protocols
from dgbench.dataset import Dataset, Domain
from dgbench.errors import UserError
from dgbench.protocols import Recipe
from dgbench.protocols.schema import Protocol
from dgbench.results.defaults import in_common_terms
from dgbench.results.records import RunRecord
from dgbench.results.store import Store, StoredRun
from dgbench.results.summaries import read_runs
from dgbench.spec import RunSpec, scoped
from dgbench.studies import spelling
from dgbench.studies.compare import Comparison, Setting, compare, with_drops
from dgbench.studies.loading import load_study
from dgbench.studies.schema import Study, StudyPart, StudyRow
from dgbench.tabulation import naming, titles
from dgbench.tabulation.find import find_runs, present_titles
from dgbench.tabulation.select import grouping
from dgbench.tabulation.select.grouping import Group
from dgbench.tabulation.table import by
from dgbench.workspace import PathLike, Workspace

log = logging.getLogger(__name__)

CHANGED_RUNS = (
    "A study leaves out runs that were changed by a flag such as --steps. To use those, name their data set in place "
    "of the study, or write the change in a study file, as in set = { protocol.steps = 40 }."
)


def study_tables(
    study: PathLike | Study, protocol: str | None = None, workspace: Workspace | None = None
) -> list[Comparison]:
    """What `dgbench table STUDY` prints, from the stored runs alone: each part of the study that has runs.

        for line in dgbench.study_tables("paper.toml")[0].lines:
            print(line.row.method, line.values["average"].cell.mean)

    `study` is a name or a TOML file, `protocol` replaces its own, and `workspace` says where the results are. A warning
    names each row and part that has no runs.
    """
    workspace = workspace or Workspace()
    study = study if isinstance(study, Study) else load_study(study, workspace)
    found = Results(workspace).compared(study, protocol)
    for number, part in enumerate(study.parts, 1):
        if number not in found and found:
            log.warning("Part %d of %s, on %s, has no runs yet and is left out.", number, study.name, part.dataset)
        for line in found[number].lines if number in found else ():
            if line.row.method and not line.runs:
                log.warning("%s has no runs in the setting of part %d of %s.", line.row.method, number, study.name)
    return list(found.values())


class Results:
    """A results folder, read once for any number of studies."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace, self._store = workspace, Store(workspace.results)
        self._runs, self._titles = in_common_terms(read_runs(workspace.results)), present_titles(workspace)

    def compared(
        self, study: Study, protocol: str | None = None, settings: Mapping[str, Any] | None = None
    ) -> dict[int, Comparison]:
        """The parts that have runs, by number. `protocol`, and `settings` of it as in `--set`, replace the study's."""
        found = {}
        for number, part in enumerate(study.parts, 1):
            with spelling.naming_part(study, number):
                if comparison := self._part(study, part, protocol, settings or {}):
                    found[number] = comparison
        for number, comparison in found.items():
            with spelling.naming_part(study, number):
                spelling.check_averages(study, comparison.part, [each.part for each in found.values()])
        return dict(zip(found, with_drops(list(found.values())), strict=True))

    def _part(
        self, study: Study, part: StudyPart, protocol: str | None, settings: Mapping[str, Any]
    ) -> Comparison | None:
        try:
            groups = find_runs(part.dataset, self._runs, {}, self._workspace).groups
        except UserError as error:
            log.warning("%s", error)
            return None
        if not groups:
            return None
        section = _spec(groups[0]).dataset or protocols.OWN_DATA
        own = protocols.load(study.protocol or self._default_protocol(groups), section)
        recipe = protocols.load(protocol, section) if protocol else own
        wanted = part.set | dict(settings)
        groups = _compatible([group for group in groups if _is_under(_spec(group), recipe, wanted)], part)
        texts = dict.fromkeys(text for row in part.rows for text in (row.method, row.minus) if text)
        stored = list(self._stored(groups))
        rows = {text: self._row(StudyRow(text).name, part, stored) for text in texts}
        if not (runs := list({run.id: run for row in rows.values() for run in row}.values())):
            return None
        spec = min(runs, key=lambda run: (run.record.spec.labels.protocol != recipe.name, run.id)).record.spec
        listed = {domain.name: domain for run in runs for domain in run.record.dataset.domains}
        names = max((group.domains for group in groups), key=len)
        spelt = spelling.with_domains(part, [listed.get(name, Domain(name)) for name in names])
        spelt = spelling.with_methods(spelt, {text: _name(row[0]) if row else text for text, row in rows.items()})
        asked, actual = (_resolved(recipe, each, spec) for each in (part.set, wanted))
        fingerprints = {name: value for group in groups for name, value in group.fingerprints.items()}
        images = {name: size for group in groups for name, size in group.images.items()}
        setting = Setting(spec, names, fingerprints, tuple(spelling.departures(own, recipe, asked, actual)), images)
        for note in dict.fromkeys(note for group in groups for note in group.notes):
            log.warning("%s", note)
        return compare(study, msgspec.structs.replace(spelt, set=spelling.conditions(wanted)), setting, runs)

    def _default_protocol(self, groups: Sequence[Group]) -> str:
        if not (name := _spec(groups[0]).dataset):
            return Dataset.protocol
        with suppress(UserError):
            return str(self._workspace.registry.get("datasets", name).cls.protocol)
        used = {_spec(group).labels.protocol_path or _spec(group).labels.protocol for group in groups}
        if len(used) > 1:
            raise UserError(f"{name} has runs of several protocols. Pass its --plugin, or give the study a `protocol`.")
        return used.pop()

    def _stored(self, groups: Sequence[Group]) -> Iterator[tuple[StoredRun, RunSpec]]:
        """Each whole record, with its spec in the terms that all runs share."""
        once = {entry.run.id: (group, entry) for group in groups for entry in group.entries}
        for run_id, (group, entry) in once.items():
            folder = self._store.folder(run_id)
            if record := folder.record():
                record = titles.retitled(replace(record, spec=group.relocated(record.spec)), self._titles)
                yield StoredRun(folder, record, folder.evaluations()), entry.spec

    def _row(self, name: naming.Name, part: StudyPart, stored: list[tuple[StoredRun, RunSpec]]) -> list[StoredRun]:
        """The runs of one version: the one that is loaded, or else the last to be trained."""
        own = [pair for pair in stored if self._is_of(pair[0].record, name, part)]
        versions = [[run for run, _ in pairs] for pairs in by(own, lambda pair: grouping.method(pair[1])).values()]
        if len(versions) < 2:
            return versions[0] if versions else []
        runs = max(
            versions, key=lambda runs: (self._is_loaded(runs[0].record.spec), max(r.record.written for r in runs))
        )
        log.warning(
            "%s has runs of %d versions. The table shows version %s, which is %s.",
            *(_name(runs[0]), len(versions), runs[0].record.spec.version),
            "loaded" if self._is_loaded(runs[0].record.spec) else "the last to be trained; --plugin chooses another",
        )
        return runs

    def _is_loaded(self, spec: RunSpec) -> bool:
        loaded = {(p.name, p.version): p.cls.Options for p in self._workspace.registry.all("methods")}
        return all(
            (part.name, part.version) in loaded
            and part.defaults.items() <= options.recorded(loaded[part.name, part.version]()).items()
            for part in (spec.method, *spec.wrappers)
        )

    def _is_of(self, record: RunRecord, name: naming.Name, part: StudyPart) -> bool:
        spec = replace(record.spec, searched={})
        titled = {title.text.lower(): key for key, title in titles.of_methods(spec.name, [record]).items()}
        if name.without(titled | record.all_names()).method != spec.name:
            return False
        shared = {key: value for key, value in part.set.items() if key not in spelling.conditions(part.set)}
        values = spec.resolved
        if record.is_of_first_release() and {*shared, *name.options} - values.keys():
            values = self._defaults(spec) | values
        wanted = {key: value for key, value in shared.items() if key in values} | dict(name.options)
        return _agree(wanted, values, spec.variant)

    def _defaults(self, spec: RunSpec) -> dict[str, Any]:
        """For a record of 0.1.0, which does not hold them."""
        prefixes = {spec.method.name: ""} | {wrapper.name: f"{wrapper.name}." for wrapper in spec.wrappers}
        plugins = (plugin for plugin in self._workspace.registry.all("methods") if plugin.name in prefixes)
        return {prefixes[p.name] + k: value for p in plugins for k, value in options.recorded(p.cls.Options()).items()}


def _spec(group: Group) -> RunSpec:
    return group.entries[0].spec


def _name(run: StoredRun) -> str:
    return naming.row_name(run.record.spec.name, run.record.spec.variant)


def _agree(wanted: Mapping[str, Any], values: Mapping[str, Any], changed: Mapping[str, Any]) -> bool:
    """Whether a run has the wanted values, and has changed no others."""
    same = all(key in values and naming.same_value(value, values[key]) for key, value in wanted.items())
    return same and changed.keys() <= wanted.keys()


def _resolved(recipe: Recipe, settings: dict[str, Any], spec: RunSpec) -> Protocol:
    # What the user's own data forbids follows from the protocol, and so cannot be held against it.
    return protocols.resolve(recipe, scoped(settings, "protocol"), frozenset(spec.forbids if spec.dataset else ()))[0]


def _is_under(spec: RunSpec, recipe: Recipe, settings: dict[str, Any]) -> bool:
    protocol, data, changed = _resolved(recipe, settings, spec), scoped(settings, "data"), dict(spec.data_options)
    if (spec.protocol, spec.protocol_base) != (protocol, recipe.base):
        return False
    if not spec.dataset and "range" in data:
        from dgbench.data.own import OwnData

        data["range"] = options.apply(OwnData.Options(), data, "data option").range
    elif not spec.dataset:
        changed.pop("range", None)  # it was fitted to the images
    return _agree(data, spec.data_defaults | spec.data_options, changed) and _has_weights(spec, protocol, recipe)


def _has_weights(spec: RunSpec, protocol: Protocol, recipe: Recipe) -> bool:
    if protocol.weights != "default":
        return spec.protocol.weights in (protocol.weights, Path(protocol.weights).name)
    as_asked = spec.labels.protocol == recipe.name and "weights" not in spec.labels.overrides
    if as_asked and recipe.protocol.weights == "default" and not recipe.path:
        return True
    from dgbench.nn.weights import default_name  # needs torch, which most tables can do without

    return not spec.labels.weights_path and spec.protocol.weights == default_name(protocol.backbone)


def _compatible(groups: list[Group], part: StudyPart) -> list[Group]:
    """Those that may share a table with the newest. Runs on the images as they are now come first."""
    kept: list[Group] = []
    for group in sorted(groups, key=lambda g: (not g.notes, max(e.run.written for e in g.entries)), reverse=True):
        if all(_fit(group, other) for other in kept):
            kept.append(group)
    if len(kept) < len(groups):
        log.warning("Some runs on %s used other images or weights than the newest, and are left out.", part.dataset)
    return kept


def _fit(first: Group, second: Group) -> bool:
    pairs: list[tuple[Mapping[str, object], Mapping[str, object]]]
    pairs = [(first.fingerprints, second.fingerprints), (first.images, second.images)]
    same = all(theirs.get(name, value) == value for own, theirs in pairs for name, value in own.items())
    return same and grouping.conditions(_spec(first)) == grouping.conditions(_spec(second))
