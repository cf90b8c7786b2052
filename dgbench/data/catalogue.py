"""From a DATASET argument to a data set."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dgbench import options
from dgbench.data.index import index_domain
from dgbench.data.own import OwnData
from dgbench.dataset import Dataset
from dgbench.errors import UserError
from dgbench.plumbing.files import user_path
from dgbench.plumbing.notices import say_once
from dgbench.workspace import Workspace


def open_dataset(
    dataset: str,
    workspace: Workspace,
    settings: Mapping[str, Any] | None = None,
    defaults: Mapping[str, Any] | None = None,
) -> Dataset:
    """The data set with this name, or else at this path.

    `settings` are its options, as given after `--set data.`, and `defaults` are those that a run has recorded.
    """
    if path := _own_path(os.fspath(dataset), workspace):
        return OwnData(
            path, options.restore(OwnData.Options(), defaults or {}, settings or {}, "data option"), workspace.cache
        )
    plugin = workspace.registry.get("datasets", dataset)
    chosen = options.restore(plugin.cls.Options(), defaults or {}, settings or {}, f"{plugin.name} data option")
    opened: Dataset = plugin.cls(workspace.data / plugin.name, chosen)
    opened.plugin_version = None if plugin.built_in else plugin.version
    return opened


def shares_files(dataset: Dataset, name: str | None, workspace: Workspace) -> bool:
    """Whether `name` is another registered data set, which parts the same files into domains in its own way."""
    folders = {each.name: each.cls.shared_folder or each.name for each in workspace.registry.all("datasets")}
    return dataset.registered_name not in (None, name) and folders.get(name or "") == dataset.root.name


def fingerprints(dataset: str, workspace: Workspace, settings: Mapping[str, Any] | None = None) -> dict[str, str]:
    """Each domain's fingerprint, by which runs on a moved copy are recognised."""
    opened = open_dataset(dataset, workspace, settings)
    return {domain.name: index_domain(opened, domain.name, workspace.cache).fingerprint for domain in opened.domains}


def _own_path(dataset: str, workspace: Workspace) -> Path | None:
    """A registered name wins over a folder of that name, so that a command means the same in every directory."""
    path = user_path(dataset)
    bare = path.name == dataset and not path.suffix
    if not path.exists():
        if bare:
            return None
        raise UserError(f"There is no folder or sheet at {path.absolute()}. Check the path.")
    if not dataset:
        return None
    if bare and any(dataset.lower() in (plugin.name, *plugin.aliases) for plugin in workspace.registry.all("datasets")):
        if path.resolve().parent != workspace.data.resolve():
            say_once(
                [f"'{dataset}' means the registered data set. For the folder here, write ./{dataset}."], workspace.said
            )
        return None
    # A sheet that is a link, as DVC and git-annex make them, lists paths beside the link.
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name
