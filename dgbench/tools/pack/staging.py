"""Copying records, sources, protocols and studies into the folder that becomes the archive, with relative paths."""

import json
import posixpath
import re
import tomllib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import TypeVar

import msgspec

from dgbench import protocols
from dgbench.errors import UserError
from dgbench.plumbing.files import read_text, to_json, user_path, write_bytes
from dgbench.plumbing.notices import say_once
from dgbench.protocols.schema import Protocol
from dgbench.results import sources
from dgbench.results.domainbed.records import ImportedRun, folder_in
from dgbench.results.records import RunRecord, Source
from dgbench.results.store import Store, StoredRun
from dgbench.spec import RunSpec
from dgbench.studies.schema import Study
from dgbench.tools.pack.anonymity import Identity, Places

T = TypeVar("T")
RESULTS = "results"
_PATH_VALUE = re.compile(r"""\b(dataset|protocol|extends|weights)(["']?\s*=\s*)("(?:[^"\\\n]|\\.)+"|'[^'\n]+')""")


class Stage:
    def __init__(self, folder: Path, results: Path, identity: Identity) -> None:
        self.folder, self._results, self._identity = folder, results, identity
        self.places = Places()
        self.records: dict[str, RunRecord] = {}
        """As they are packed."""
        self.originals: dict[str, Path] = {}
        """Where each of the user's own texts came from, by its place."""
        self._sources: dict[tuple[Path, str], Source] = {}
        self._checked: set[tuple[Path, Protocol]] = set()
        self._said: set[str] = set()

    def data_place(self, dataset: str) -> str:
        path = user_path(dataset)
        return self.places.of(path.parent.resolve() / path.name if path.is_file() else path.resolve(), "data")

    def add_run(self, run: StoredRun, dataset: str) -> None:
        if run.id in self.records:
            return
        record, spec, labels = run.record, run.record.spec, run.record.spec.labels
        code = {str(sources.entry_of(source)): self._source(source, run) for source in record.code}
        for path in set(labels.plugin_paths) - code.keys():
            self._warn(f"Some runs are older than the keeping of sources, so {path} is not packed. Send it yourself.")
        labels = replace(
            labels,
            dataset_path=labels.dataset_path and self.data_place(dataset),
            protocol_path=labels.protocol_path and self._protocol_of(spec),
            weights_path=labels.weights_path and self._weights_place(Path(labels.weights_path)),
            site_path=labels.site_path and self.data_place(labels.site_path),
            plugin_paths=tuple(
                sources.entry_of(code[path]).as_posix() if path in code else self.places.of(path, "plugins")
                for path in labels.plugin_paths
            ),
        )
        # A compiler's complaint quotes whatever it likes.
        environment = replace(record.environment, compile_failure=record.environment.compile_failure and "not packed")
        spec = _with_bare_parents(replace(spec, labels=labels))
        record = replace(record, spec=spec, code=tuple(code.values()), environment=environment)
        self.records[run.id] = record = self._scrubbed(record)
        folder = Store(self.folder / RESULTS).folder(run.id)
        folder.write_record(record)
        for evaluation in run.evaluations:
            if not evaluation.foreign:
                folder.write_evaluation(self._scrubbed(evaluation))

    def add_imported(self, run: ImportedRun) -> None:
        run = self._scrubbed(replace(run, folder=""))
        write_bytes(folder_in(self.folder / RESULTS) / f"{run.id}.json", to_json(run))

    def add_study(self, path: Path, study: Study, own_data: set[str]) -> str:
        """`study` is the file as loaded, and `own_data` are those of its data sets that are the user's own."""
        written = tomllib.loads(read_text(path))
        datasets = {own["dataset"]: part.dataset for own, part in zip(written["parts"], study.parts, strict=True)}

        def place(key: str, value: str) -> str | None:
            if key == "dataset" and (dataset := datasets.get(value)):
                return self.data_place(dataset) if dataset in own_data or Path(dataset).is_absolute() else None
            if key == "protocol" and value == written.get("protocol") and value.lower() not in protocols.names():
                return self.add_protocol(Path(str(study.protocol)))
            return self._weights(value, path.parent) if key == "weights" else None

        return self._text(path.absolute(), "", place)

    def _scrubbed(self, record: T) -> T:
        plain = self.places.scrubbed(msgspec.json.decode(to_json(record)))
        return msgspec.json.decode(to_json(plain), type=type(record))

    def _warn(self, message: str) -> None:
        say_once([message], self._said)

    def _source(self, source: Source, run: StoredRun) -> Source:
        if (key := (sources.folder_of(source.manifest, self._results), source.root)) not in self._sources:
            code, old, masked = (
                sources.stored_code(source, [self._results, *run.folder.results]),
                source.manifest,
                self._identity.masked,
            )
            manifest = replace(
                old,
                entry=masked(old.entry),
                modules={name: masked(file) for name, file in old.modules.items()},
                files={masked(file): sha256 for file, sha256 in old.files.items()},
            )
            folder = sources.folder_of(manifest, Path(RESULTS))
            write_bytes(self.folder / folder / "source.json", to_json(manifest))
            for file in old.files:
                place, original = folder / "files" / masked(file), Path(source.root, file)
                write_bytes(self.folder / place, code.contents[original])
                self.originals[place.as_posix()] = original
            self._sources[key] = Source(manifest, (folder / "files").as_posix())
        for part in (run.record.spec.method, *run.record.spec.wrappers):
            if source.manifest.versions.get(f"methods/{part.name}", part.version) != part.version:
                self._warn(f"The files that {part.name} names in register's files= are not packed. Send them yourself.")
        return self._sources[key]

    def _protocol_of(self, spec: RunSpec) -> str:
        path = Path(str(spec.labels.protocol_path))
        if (path, spec.protocol) not in self._checked:
            self._checked.add((path, spec.protocol))
            if not _still_gives(path, spec):
                self._warn(
                    f"{path} is gone, or no longer has the values that some runs were trained with. Their records "
                    "have those values, but the commands will not repeat them. Restore the file, and pack again."
                )
        return self.add_protocol(path)

    def add_protocol(self, path: Path) -> str:
        def place(key: str, value: str) -> str | None:
            if key == "extends" and value.lower() not in protocols.names():
                in_force = value == tomllib.loads(read_text(path)).get("extends")  # another may stand in a comment
                return self.add_protocol(path.parent / user_path(value)) if in_force else None
            return self._weights(value, path.parent) if key == "weights" else None

        return self._text(path.resolve(), "protocols", place)

    def _weights(self, value: str, folder: Path) -> str | None:
        path = folder / user_path(value)
        is_file = path.is_file() or user_path(value).is_absolute() or PureWindowsPath(value).is_absolute()
        return self._weights_place(path) if is_file else None

    def _weights_place(self, path: Path) -> str:
        return self.places.of(path.parent.resolve() / path.name, "weights")  # a link's own name is in the table

    def _text(self, path: Path, folder: str, place_of: Callable[[str, str], str | None]) -> str:
        """A TOML file with its comments and layout, and with the paths that it names made relative to its new place."""
        place = self.places.of(path, folder)
        if place in self.originals or not path.is_file():
            return place
        self.originals[place] = path

        def relative(match: re.Match[str]) -> str:
            try:
                other = place_of(match[1], tomllib.loads(f"value = {match[3]}")["value"])
            except tomllib.TOMLDecodeError:  # it stands in a comment
                other = None
            if other is None:
                return match[0]
            other = posixpath.relpath(other, posixpath.dirname(place) or ".")
            return match[1] + match[2] + json.dumps(other, ensure_ascii=False)

        text = self.places.replaced(_PATH_VALUE.sub(relative, read_text(path)))
        write_bytes(self.folder / place, text.encode())
        return place


def _with_bare_parents(spec: RunSpec) -> RunSpec:
    """Without its ancestors' paths. Their own records have those that a command needs."""
    if not spec.made:
        return spec
    parents = []
    for parent in spec.made.parents:
        labels = replace(parent.spec.labels, dataset_path=None, site_path=None)
        parents.append(replace(parent, spec=_with_bare_parents(replace(parent.spec, labels=labels)), folder=None))
    return replace(spec, made=replace(spec.made, parents=tuple(parents)))


def _still_gives(path: Path, spec: RunSpec) -> bool:
    try:
        recipe = protocols.load(path, spec.dataset or protocols.OWN_DATA)
        forbids = frozenset(spec.forbids if spec.dataset else ())
        return protocols.resolve(recipe, spec.labels.overrides, forbids)[0] == spec.protocol
    except UserError:
        return False
