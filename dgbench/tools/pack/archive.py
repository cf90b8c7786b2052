"""`dgbench pack` as a function."""

import os
import tempfile
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from dgbench import protocols
from dgbench.errors import UserError
from dgbench.plumbing.files import atomic, read_text, user_path, write_bytes
from dgbench.studies.loading import names
from dgbench.tools.pack.anonymity import Identity
from dgbench.tools.pack.choosing import Subject, subject
from dgbench.tools.pack.readme import readme
from dgbench.tools.pack.staging import Stage
from dgbench.workspace import PathLike, Paths, Workspace, each_path

_FOLDER = "supplement"


@dataclass(frozen=True)
class Packed:
    path: Path
    runs: int
    leaks: list[str]
    """What the user's own words in it give away."""


def pack(tables: Paths, output: PathLike, protocol: str | None = None, workspace: Workspace | None = None) -> Packed:
    """Write an anonymous archive of the runs behind some tables, as `dgbench pack` does.

        print(dgbench.pack("paper.toml", "supplement.zip").leaks)

    `tables` is a study or a data set, or a list of them, and `protocol` is as for `dgbench table`. `workspace` says
    where the results are. The result's `leaks` lists what your own text in the archive gives away.
    """
    workspace = workspace or Workspace()
    output = user_path(output)
    if output.suffix.lower() != ".zip" or output.is_dir():
        raise UserError(f"--output takes a file that ends in .zip, such as supplement.zip, not {output}.")
    subjects = [subject(os.fspath(each), protocol, workspace) for each in each_path(tables)]
    identity = _identity(subjects)
    with tempfile.TemporaryDirectory() as folder:
        stage = Stage(Path(folder), workspace.results, identity)
        named = {_staged(each, stage): each for each in subjects}
        if protocol and protocol.lower() not in protocols.names() and user_path(protocol).is_file():
            protocol = stage.add_protocol(user_path(protocol))
        text = readme(stage, named, ["--protocol", protocol] if protocol else [])
        write_bytes(stage.folder / "README.md", text.encode())
        files = sorted(path.relative_to(folder).as_posix() for path in stage.folder.rglob("*") if path.is_file())
        with atomic(output) as temporary, zipfile.ZipFile(temporary, "w") as archive:
            for name in files:
                entry = zipfile.ZipInfo(f"{_FOLDER}/{name}")  # dated 1980, since a local time tells the time zone
                entry.external_attr = 0o100644 << 16
                archive.writestr(entry, (stage.folder / name).read_bytes(), zipfile.ZIP_DEFLATED)
        runs = len(stage.records) + sum(len(each.imported) for each in subjects)
        return Packed(output, runs, list(dict.fromkeys(_leaks(stage, files, identity))))


def _identity(subjects: Sequence[Subject]) -> Identity:
    runs = [run.record for each in subjects for run in (*each.all_runs, *(run for run, _ in each.ancestors))]
    code = [source for record in runs for source in record.code]
    paths = {text for record in runs for text in _texts(msgspec.to_builtins(record.spec.labels))}
    paths |= {str(Path(source.root, file)) for source in code for file in source.manifest.files}
    return Identity(paths, {source.commit for source in code if source.commit})


def _staged(each: Subject, stage: Stage) -> str:
    """What the archive's commands call it."""
    for dataset, runs in each.runs.items():
        for run in runs:
            stage.add_run(run, dataset)
    for run, dataset in each.ancestors:
        stage.add_run(run, dataset)
    for imported in each.imported:
        stage.add_imported(imported)
    own_data = {dataset for dataset, runs in each.runs.items() if any(not run.record.spec.dataset for run in runs)}
    if not each.study:
        (dataset,) = each.runs
        return stage.data_place(dataset) if own_data else Path(dataset).name
    if each.argument.lower() in names():
        return each.argument.lower()
    return stage.add_study(user_path(each.argument), each.study, own_data)


def _leaks(stage: Stage, files: Sequence[str], identity: Identity) -> Iterator[str]:
    """Source cannot be reworded without becoming another version, nor a name without changing the table."""
    for name in files:
        for kind, words in identity.found_in(name):
            yield f"A file's name has {kind}: {words}"
        if name in stage.originals:
            for number, line in enumerate(read_text(stage.folder / name).splitlines(), 1):
                for kind, words in identity.found_in(line):
                    yield f"{stage.originals[name]}, line {number}, has {kind}: {words}"
        elif name.endswith(".json"):
            for text in _texts(msgspec.json.decode((stage.folder / name).read_bytes())):
                for kind, _ in identity.found_in(text):
                    yield f"A name or note in the records has {kind}: {text}"


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner)
