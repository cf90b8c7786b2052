"""Which code a run gets. This is the only place where what a results folder says can lead to an import."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from dgbench.errors import UserError
from dgbench.plugins import Kind, Plugin, Registry, scan
from dgbench.plugins.code import Code
from dgbench.results import sources
from dgbench.results.records import RunRecord, Source
from dgbench.results.store import RunFolder, Store
from dgbench.results.summaries import read_runs
from dgbench.spec import MethodSpec, RunSpec
from dgbench.workspace import Workspace, with_code

_KINDS: tuple[Kind, ...] = ("methods", "datasets")
Needs = dict[str, str | None]
"""The version of each plugin, by `kind/name`. None is any, for a data set whose fingerprints say all."""


def _needs(spec: RunSpec, kinds: Sequence[Kind] = _KINDS) -> Needs:
    needs: Needs = {
        f"methods/{part.name}": part.version for run in spec.members for part in (run.method, *run.wrappers)
    }
    needs |= {f"datasets/{spec.dataset}": spec.data_version} if spec.dataset else {}
    return {key: version for key, version in needs.items() if key.partition("/")[0] in kinds}


def own_plugins(spec: RunSpec, registry: Registry) -> list[Plugin]:
    """The run's plugins that are not built in."""
    needs = _needs(spec)
    return [plugin for kind in _KINDS for plugin in registry.all(kind) if plugin.key in needs and not plugin.built_in]


def with_plugins_of(
    spec: RunSpec,
    workspace: Workspace,
    kinds: Sequence[Kind] = _KINDS,
    folder: RunFolder | None = None,
    recorded: Sequence[Source] = (),
) -> Workspace:
    """The workspace with those of the run's plugins that it lacks, from where the run says that they were.

    The run may be a stranger's. So a file is imported only if it cannot have come with the results, and has been
    read and found to be the run's. The stored source is used if the workspace asks for it, and never otherwise.
    """
    folder, needs = folder or Store(workspace.results).folder(spec.id), _needs(spec, kinds)
    results = [*folder.results, workspace.results]
    if workspace.stored_source:
        wanted = [source for source in recorded if needs.keys() & source.manifest.versions]
        if wanted:
            workspace = with_code(workspace, workspace.plugins, [sources.stored_code(each, results) for each in wanted])
    not_built_in = {key for source in recorded for key in source.manifest.versions}
    for plugin in (plugin for kind in kinds for plugin in workspace.registry.all(kind)):
        if not (plugin.built_in and plugin.key in not_built_in):
            needs.pop(plugin.key, None)
    hints = [Path(path) for path in spec.labels.plugin_paths]
    if not needs or workspace.registry.failures.keys() & {*hints, *map(sources.entry_of, recorded)}:
        return workspace  # the registry says why a plugin failed to import

    theirs = [path.resolve() for path in (folder.path, *results, *(each / "runs" for each in results))]
    found, problems = [], []
    for hint in hints:
        source = next((each for each in recorded if sources.entry_of(each) == hint), None)
        if source and needs.keys().isdisjoint(source.manifest.versions):
            continue
        try:
            code, provided = _checked(hint, source, needs, theirs)
        except _Refused as problem:
            problems.append(f"{hint}, which {problem}")
        else:
            found.append(code)
            needs = {key: version for key, version in needs.items() if key not in provided}
    if needs and (problems or recorded):
        made = f"the plugin {', and '.join(problems)}" if problems else f"{', '.join(needs)}, which is not loaded"
        stored = ", or --stored-source to run the copy in the results folder, if you trust it" if recorded else ""
        raise UserError(f"Run {spec.id} was made with {made}. Its stored scores stand. Pass --plugin FILE{stored}.")
    paths = [code.entry for code in found if not code.frozen]
    return with_code(workspace, [*workspace.plugins, *paths], [code for code in found if code.frozen])


class _Refused(Exception):
    """Why a hint is not followed."""


def _checked(hint: Path, source: Source | None, needs: Needs, theirs: Sequence[Path]) -> tuple[Code, set[str]]:
    """The code at a hint, not yet run, and the needs that it meets."""
    _require_apart([hint], theirs)
    if not hint.is_file():
        raise _Refused("is not there now")
    if source:
        manifest = source.manifest
        provided = needs.keys() & manifest.versions
        if manifest.name or not all(_is_version(needs[key], manifest.versions[key]) for key in provided):
            raise _Refused("is not run unasked, since the run's record of it contradicts itself")
        files = {*manifest.files, *manifest.modules.values()}
        _require_apart([Path(source.root, name) for name in files], theirs)
        # Anyone knows the hash of a library's file, so that alone does not make it a plugin.
        plausible = scan.is_own(scan.at(hint)) or any(scan.registrations(hint.read_bytes()))
        if plausible and (code := sources.code_at(source, Path(source.root))):
            return code, provided
        needs = {key: manifest.versions[key] for key in provided}
    # An edit keeps the runs of a plugin that declares its version, and a run of 0.1.0 records nothing but that.
    code = Code(hint).survey()
    _require_apart(code.contents, theirs)
    provided = {key for key, version in needs.items() if _registers(code, key.partition("/")[2], version, not source)}
    if not provided:
        calls = [each for content in code.contents.values() for each in scan.registrations(content)]
        own = [each for each in calls if any(each.name in (key.partition("/")[2], ...) for key in needs)]
        raise _Refused(f"is now version {own[0].version or code.hash_of(hint)}" if own else "does not register it now")
    return code, provided


def _require_apart(files: Iterable[Path], theirs: Sequence[Path]) -> None:
    for file in files:
        # dgbench records no other kind. A link such as /proc/self/cwd leads to wherever the results were unpacked.
        if not file.is_absolute() or "\0" in str(file) or scan.canonical(file) != file or file.suffix != ".py":
            raise _Refused(f"is not run unasked, since {file} is not the full path of a Python file, without links")
        if any(each.is_relative_to(folder) for each in (file, file.resolve()) for folder in theirs):
            raise _Refused(f"is not run unasked, since {file.name} lies within the results")


def _is_version(needed: str | None, own: str) -> bool:
    """A version may go on with the hash of data files, which are only known once the plugin has run."""
    return needed is None or own in (needed, needed.rpartition("-")[0])


def _registers(code: Code, name: str, version: str | None, from_0_1_0: bool) -> bool:
    for file, content in list(code.contents.items()):
        for each in scan.registrations(content):
            if each.name not in (name, ...):
                continue
            if each.version is ...:
                return True
            hashes = [code.hash_of(file), *([code.near_hash_of(file)] if from_0_1_0 else [])]
            if any(_is_version(version, own) for own in ([each.version] if each.version else hashes)):
                return True
    return False


def in_present_versions(record: RunRecord, registry: Registry) -> RunSpec:
    """The run's spec, with the versions that load its weights now.

    A method may declare that it loads an earlier version's. And the hashes of 0.1.0 covered less code.
    """
    spec, plugins = record.spec, registry.all("methods")
    now = {(plugin.name, earlier): plugin.version for plugin in plugins for earlier in plugin.loads}
    if not record.code:
        hashed = (plugin for plugin in plugins if not (plugin.declared or plugin.code.frozen))
        now |= {(plugin.name, plugin.code.near_hash_of(plugin.file)): plugin.version for plugin in hashed}

    def restated(part: MethodSpec) -> MethodSpec:
        return replace(part, version=now.get((part.name, part.version), part.version))

    return replace(spec, method=restated(spec.method), wrappers=tuple(map(restated, spec.wrappers)))


def require_version(plugin: Plugin, version: str | None, spec: RunSpec) -> None:
    if version not in (None, plugin.version):
        remedy = "use the earlier release" if plugin.built_in else "pass --stored-source or the earlier file"
        raise UserError(
            f"Run {spec.id} needs version {version} of {plugin.name}, but {plugin.file} is now version "
            f"{plugin.version}. Its stored scores still stand. For new ones, {remedy}, or train again."
        )


def require_unchanged(plugins: Iterable[Plugin]) -> None:
    for plugin in plugins:
        for file in plugin.changed_files():
            raise UserError(f"{file} has changed since {plugin.name} was loaded. Repeat the command.")


def cost_of_edits(specs: Iterable[RunSpec], registry: Registry, results: Path) -> Iterator[str]:
    """For each plugin whose version is new to the results folder, what becomes of the runs of the one before."""
    needs = {key: version for spec in specs for key, version in _needs(spec).items() if version}
    own = (plugin for kind in _KINDS for plugin in registry.all(kind) if plugin.key in needs)
    plugins = [plugin for plugin in own if plugin.data_files or not (plugin.declared or _is_kept(plugin, results))]
    runs = sorted(read_runs(results), key=lambda run: run.written) if plugins else []
    for plugin in plugins:
        versions = [version for run in runs if (version := _needs(run.spec).get(plugin.key))]
        if versions and plugin.version not in versions:
            last, data = versions[-1], plugin.version.removeprefix(plugin.code.versions[plugin.key])
            same_data = last.endswith(data) if data else not re.search(r"-[0-9a-f]{8}$", last)
            keeping = (
                f'If the edit cannot change a result, give register version="{last.removesuffix(data)}" to keep them.'
            )
            yield (
                f"{plugin.name} has changed, from version {last} to {plugin.version}, so earlier runs "
                f"({versions.count(last)} of that version) are not reused or averaged with new ones. "
                + (keeping if same_data else "To keep them, restore the data files that it names.")
            )


def _is_kept(plugin: Plugin, results: Path) -> bool:
    return sources.folder_of(sources.manifest_of(plugin.code)[0], results).exists()
