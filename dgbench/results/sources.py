"""The user's own code, kept in `sources/<hash>/` of the results folder. Nothing here runs it.

A folder is named after all that it holds, and no machine's paths are in it, so results folders still merge by copying.
"""

import hashlib
import os
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from dgbench.errors import UserError
from dgbench.plugins import Plugin, scan
from dgbench.plugins.code import Code
from dgbench.plumbing.files import digest, to_json, write_bytes
from dgbench.results.records import Manifest, Source
from dgbench.results.store import read_record


def manifest_of(code: Code) -> tuple[Manifest, Path]:
    """With the folder that its paths start from."""
    root = Path(os.path.commonpath([file.parent for file in code.contents]))
    names = {file: file.relative_to(root).as_posix() for file in sorted(code.contents)}
    manifest = Manifest(
        entry=names[code.entry],
        name=code.name,
        modules={name: names[file] for name, file in sorted(code.modules.items())},
        files={name: _sha256(code.contents[file]) for file, name in names.items()},
        versions=dict(sorted(code.versions.items())),
    )
    return manifest, root


def folder_of(manifest: Manifest, results: Path) -> Path:
    return results / "sources" / digest(asdict(manifest))[:16]


def entry_of(source: Source) -> Path:
    return Path(source.root, source.manifest.entry)


def keep(plugins: Iterable[Plugin], results: Path) -> tuple[Source, ...]:
    """Store their code, and mend what is there of it. A notebook's cell has no file to store."""
    sources = []
    for code in dict.fromkeys(plugin.code for plugin in plugins if plugin.code.contents):
        manifest, root = manifest_of(code)
        _write(manifest, {name: code.contents[root / name] for name in manifest.files}, results)
        sources.append(Source(manifest, str(root), code.commit if code.frozen else _commit(code.entry)))
    return tuple(sources)


def carry_over(recorded: Iterable[Source], theirs: Sequence[Path], results: Path) -> None:
    """Copy what other results folders have stored of this code, if it is whole. None of it is run."""
    for source in recorded:
        with suppress(UserError):
            contents, manifest = stored_code(source, [results, *theirs]).contents, source.manifest
            _write(manifest, {name: contents[_first_path(source, name)] for name in manifest.files}, results)


def _write(manifest: Manifest, contents: Mapping[str, bytes], results: Path) -> None:
    folder = folder_of(manifest, results)
    wanted = {folder / "files" / name: content for name, content in contents.items()}
    for path, content in (wanted | {folder / "source.json": to_json(manifest)}).items():
        if not path.is_file() or path.read_bytes() != content:
            write_bytes(path, content)


def stored_code(source: Source, results: Sequence[Path]) -> Code:
    """From the first of these results folders that has it."""
    if any(Path(name).anchor or ".." in Path(name).parts for name in source.manifest.files):
        # A stranger's record must not choose where a file is read, or where its copy is written.
        raise UserError(f"The record of {source.manifest.entry} names a file outside its folder. Pass --plugin FILE.")
    folders = [folder_of(source.manifest, each) for each in results]
    folder = next((each for each in folders if (each / "source.json").is_file()), None)
    if folder is None:
        raise UserError(f"{folders[0]} is missing. Copy `sources` along with `runs`, or pass --plugin FILE.")
    code = (
        code_at(source, folder / "files") if read_record(folder / "source.json", Manifest) == source.manifest else None
    )
    if code is None:
        raise UserError(f"{folder} is damaged or has been edited. Copy it again, or pass --plugin FILE.")
    return code


def code_at(source: Source, folder: Path) -> Code | None:
    """The source as frozen code, if every file under `folder` has its recorded hash. It keeps its first paths."""
    manifest, contents = source.manifest, {}

    for name in {manifest.entry, *manifest.modules.values(), *manifest.files}:
        if not (folder / name).is_file():
            return None
        contents[_first_path(source, name)] = content = (folder / name).read_bytes()
        if _sha256(content) != manifest.files.get(name):
            return None
    modules = {name: _first_path(source, file) for name, file in manifest.modules.items()}
    return Code(_first_path(source, manifest.entry), manifest.name, modules, contents, manifest.versions, source.commit)


def _first_path(source: Source, name: str) -> Path:
    return Path(os.path.normpath(Path(source.root, name)))


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _commit(file: Path) -> str | None:
    if scan.is_own(scan.at(file)):  # an installed package may lie in an environment within some other repository
        with suppress(OSError, subprocess.CalledProcessError):
            command = ["git", "-C", str(file.parent), "rev-parse", "--verify", "HEAD"]
            return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    return None
