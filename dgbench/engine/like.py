"""`--like`: starting from an earlier run's settings.

What a search drew for that run stays a draw of the same trial, and does not become a change to the protocol. So the
same settings give the same run, and an ablation stands in the same table as the search.
"""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from dgbench import options
from dgbench.engine.provenance import own_plugins, with_plugins_of
from dgbench.plugins import Plugin
from dgbench.plumbing.notices import say_once
from dgbench.results.records import RunRecord
from dgbench.results.store import RunFolder, Store
from dgbench.spec import RunSpec
from dgbench.workspace import Workspace

Settings = Mapping[str, Any]


@dataclass(frozen=True)
class Earlier:
    folder: RunFolder
    record: RunRecord

    @classmethod
    def find(cls, run: str | os.PathLike[str], workspace: Workspace) -> "Earlier":
        earlier = cls(*Store(workspace.results).find(run))
        if not earlier.spec.trains:
            notice = (
                f"--like copies only the settings that run {earlier.record.id} was trained with. "
                "It does not repeat any later adapting, averaging or calibrating."
            )
            say_once([notice], workspace.said, logging.INFO)
        return earlier

    @property
    def spec(self) -> RunSpec:
        return self.record.spec

    @property
    def dataset(self) -> str:
        return self.spec.dataset or str(self.spec.labels.dataset_path)

    @property
    def protocol(self) -> str:
        return self.spec.labels.protocol_path or self.spec.labels.protocol

    @property
    def start(self) -> str | None:
        """The run that `--init` gave it."""
        made = self.spec.members[0].made
        return made.parents[0].argument if made else None

    def mention_start(self, init: object, workspace: Workspace) -> None:
        if self.start and init is None:
            notice = (
                f"Run {self.record.id} started from the weights of run {self.start}, and this starts afresh. "
                "To start from a run's weights, use `dgbench train --init RUN`."
            )
            say_once([notice], workspace.said)

    def with_plugins(self, workspace: Workspace) -> Workspace:
        """With the run's own plugins, under the same checks as when it is scored."""
        checked = with_plugins_of(self.spec, workspace, folder=self.folder, recorded=self.record.code)
        files = (plugin.code.entry for plugin in own_plugins(self.spec, checked.registry))
        return workspace.with_plugins(file for file in files if str(file) in self.spec.labels.plugin_paths)

    def settings(
        self, plugins: Sequence[Plugin], dataset: str, protocol: str | None, given: Settings
    ) -> dict[str, Any]:
        """`given`, over what carries on to these methods, this data set and this protocol."""
        spec, labels = self.spec, self.spec.labels
        kept: dict[str, Any] = {}
        parts = {part.name: part for part in (spec.method, *spec.wrappers)}
        for plugin in (plugin for plugin in plugins if plugin.name in parts):
            prefix, now = "" if plugin is plugins[0] else f"{plugin.name}.", options.recorded(plugin.cls.Options())
            then = parts[plugin.name].resolved
            kept |= {prefix + key: then[key] for key in now if then.get(key, now[key]) != now[key]}
        if self._is_its(dataset, self.dataset):
            kept |= {f"data.{key}": value for key, value in spec.data_options.items()}
        if self._is_its(protocol, self.protocol):
            overrides = labels.overrides | ({"weights": labels.weights_path} if labels.weights_path else {})
            if "protocol.backbone" in given:  # the weights were those of the other network
                overrides.pop("weights", None)
            kept |= {f"protocol.{key}": value for key, value in overrides.items()}
        return kept | dict(given)

    def with_draws(self, spec: RunSpec, protocol: str | None, given: Settings) -> RunSpec:
        """`spec` as the earlier run's trial, with each of its draws that applies and was not `given` a value."""
        owners = {part.name for part in spec.wrappers} | ({""} if spec.method.name == self.spec.method.name else set())
        owners |= {"protocol"} if self._is_its(protocol, self.protocol) else set()
        ruled_out = {*given, *(f"protocol.augment.{name}" for name in spec.forbids)}
        drawn = {
            key: value
            for key, value in self.spec.searched.items()
            if (key.partition(".")[0] if "." in key else "") in owners and key not in ruled_out
        }
        if not drawn:
            return spec
        return replace(spec, trial=self.spec.trial, searched=drawn, labels=replace(spec.labels, like=self.spec.id))

    @staticmethod
    def _is_its(given: str | None, own: str) -> bool:
        return given is None or own in (os.fspath(given).lower(), os.path.realpath(given))
