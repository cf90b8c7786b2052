"""Finished runs as the parents of another."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dgbench.engine.provenance import in_present_versions, with_plugins_of
from dgbench.errors import UserError
from dgbench.results.records import Model, RunRecord
from dgbench.results.store import RunFolder, Store, find_finished
from dgbench.spec import Making, MakingKind, MethodSpec, Parent, RunSpec, SiteSpec
from dgbench.workspace import Workspace


@dataclass(frozen=True)
class Finished:
    folder: RunFolder
    record: RunRecord

    @classmethod
    def find(cls, run: str | os.PathLike[str], workspace: Workspace) -> "Finished":
        return cls(*find_finished(run, workspace.results))

    @property
    def spec(self) -> RunSpec:
        return self.record.spec

    @property
    def weights(self) -> Model:
        assert self.record.selected
        return self.record.selected

    def with_plugins(self, workspace: Workspace) -> Workspace:
        """With what it takes to load the weights."""
        return with_plugins_of(self.spec, workspace, ["methods"], self.folder, self.record.code)

    def as_parent(self, workspace: Workspace) -> Parent:
        """Of its paths it keeps only those of its images, which later scores are checked against."""
        record = self.record
        spec = in_present_versions(record, self.with_plugins(workspace).registry)
        paths: dict[str, Any] = dict.fromkeys(("protocol_path", "weights_path"))
        spec = replace(spec, labels=replace(spec.labels, **paths, plugin_paths=()))
        at_home = self.folder.path.resolve() == Store(workspace.results).folder(record.id).path.resolve()
        folder = None if at_home else str(self.folder.path.resolve())
        return Parent(record.id, self.weights.weights_sha256, spec, record.dataset.train_images, folder)


def made_from(
    parents: Sequence[Finished],
    kind: MakingKind,
    operation: MethodSpec,
    workspace: Workspace,
    site: SiteSpec | None = None,
    site_path: Path | None = None,
    plugin_paths: Sequence[str] = (),
) -> RunSpec:
    """The spec of a run that keeps the method and the conditions of its first parent."""
    first = parents[0].spec
    paths = [*(path for parent in parents for path in parent.spec.labels.plugin_paths), *plugin_paths]
    labels = replace(
        first.labels, site_path=str(site_path) if site_path else None, plugin_paths=tuple(dict.fromkeys(paths))
    )
    made = Making(kind, operation, tuple(parent.as_parent(workspace) for parent in parents))
    own = made.parents[0].spec
    return replace(first, method=own.method, wrappers=own.wrappers, made=made, site=site, role="main", labels=labels)


def parents_of(spec: RunSpec, folders: Sequence[str], workspace: Workspace) -> list[Finished]:
    """Those in `folders`, or else in the results folder. Each must still have the weights that the spec names."""
    named = spec.made.parents if spec.made else ()
    places = folders or [str(Store(workspace.results).folder(parent.run).path) for parent in named]
    found = [Finished.find(place, workspace) for place in places]
    for parent, now in zip(named, found, strict=True):
        if now.weights.weights_sha256 != parent.weights_sha256:
            raise UserError(f"Run {parent.run} was trained anew after run {spec.id} was planned. Repeat the command.")
    return found
