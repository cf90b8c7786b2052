"""The files that a part is taken from: the user's or a download's, with archives unpacked. They are only read."""

import csv
import gzip
import lzma
import os
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PureWindowsPath
from typing import Any, TypeVar

from dgbench.errors import DgbenchError
from dgbench.plumbing import progress

T = TypeVar("T")
_ARCHIVES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, lzma.LZMAError, zlib.error, EOFError)


class Unusable(Exception):
    """These files cannot give a part. The message is a clause that says why, without a full stop."""


class Supply:
    """The files that `Part.select` chooses from, whether they were fetched or given with `--from`.

    `files` lists them all, with archives unpacked, and `find("train/*.txt")` searches them.

    Args:
        paths: Files and folders. An archive among them is unpacked.
        scratch: A folder for what is unpacked or converted.
        expected: The names of archives to unpack inside the folders too.
    """

    def __init__(self, paths: Sequence[Path], scratch: Path, expected: Collection[str] = ()) -> None:
        self.scratch = scratch
        self.files: list[Path] = []
        self.damage: list[str] = []
        """Why some files could not be opened. The parts that other files hold can still be had."""
        self._paths, self._expected = paths, {name.casefold() for name in expected}
        self._made: dict[str, Any] = {}
        for path in paths:
            for file in walk(path) if path.is_dir() else [path]:
                try:
                    self.files += self._open(file) if self.is_meant(file) else [file]
                except Unusable as error:
                    self.damage.append(str(error))

    def is_meant(self, file: Path) -> bool:
        """Whether the file is worth a costly look: a folder may hold other data sets too."""
        return file.name.casefold() in self._expected or file in self._paths

    def find(self, pattern: str) -> list[Path]:
        """The files whose path ends as the shell pattern does, in any letter case."""
        ending = f"*/{pattern.casefold()}"
        return [file for file in self.files if fnmatchcase(file.as_posix().casefold(), ending)]

    def sheet(self, name: str, columns: Sequence[str]) -> tuple[Path, list[list[str]]]:
        """The CSV file of this name that has these columns, and their values in each row. Or raise `Unusable`."""
        for path in self.find(name):
            with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
                rows = csv.DictReader(file, restval="")
                try:
                    if set(columns) <= set(rows.fieldnames or ()):
                        return path, [[row[column] for column in columns] for row in rows]
                except csv.Error as error:
                    raise Unusable(f"{path.name} is damaged ({error})") from None
        raise Unusable(f"there is no {name} with the columns {', '.join(columns)}")

    def new_folder(self) -> Path:
        """A private place for converted files, which is removed with this supply."""
        return Path(tempfile.mkdtemp(dir=self.scratch))

    def once(self, key: str, make: Callable[[], T]) -> T:
        """What `make` returns, computed for the first of the parts that ask."""
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def _open(self, file: Path) -> Iterable[Path]:
        if file.suffix.casefold() in (".7z", ".rar"):
            raise Unusable(f"{file.name} needs another program to unpack it")
        return walk(_unpack(file, self.new_folder())) if file.name.casefold().endswith(_ARCHIVES) else [file]


def walk(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """The files in a folder, sorted and without hidden ones. Links are followed, unless they lead in a circle."""
    if (real := folder.resolve()) in above:
        return
    with os.scandir(folder) as found:
        entries = sorted(found, key=lambda entry: entry.name)
    for entry in entries:
        if entry.name.startswith(".") or entry.name == "__MACOSX":
            continue
        if entry.is_dir():
            yield from walk(folder / entry.name, above | {real})
        elif entry.is_file():
            yield folder / entry.name


def placeholder(path: Path) -> str | None:
    """What the file is, if it is one of the things that hosts send in place of data."""
    with path.open("rb") as file:
        start = file.read(512).removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if start.startswith((b"<!doctype html", b"<html", b"<head")):
        return "a web page (HTML), not the file: probably a quota, sign-in or error page"
    if start.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer, not the file"
    return None if path.stat().st_size else "empty"


def require_space(size: int, folder: Path, purpose: str) -> None:
    if size > (free := shutil.disk_usage(folder).free):
        raise DgbenchError(
            f"{purpose} needs {size / 1e6:,.0f} MB, but the data folder's disk has {free / 1e6:,.0f} MB free. "
            "Free some space, or pass --data with a folder on another disk."
        )


def _unpack(archive: Path, folder: Path) -> Path:
    if instead := placeholder(archive):
        raise Unusable(f"{archive.name} is {instead}")
    # An archive of one domain's class folders then has that domain's name above them.
    folder = folder / (archive.name.partition(".")[0] or "archive")
    folder.mkdir()
    try:
        (_unzip if archive.suffix.casefold() == ".zip" else _untar)(archive, folder)
    except tarfile.FilterError as error:
        raise _escapes(archive, error.tarinfo.name) from None
    except _DAMAGE as error:
        raise Unusable(f"{archive.name} is cut off or damaged ({str(error).splitlines()[0].rstrip(':')})") from None
    return folder


def _unzip(archive: Path, folder: Path) -> None:
    with zipfile.ZipFile(archive) as opened:
        members = opened.infolist()
        require_space(sum(member.file_size for member in members), folder, f"Unpacking {archive.name}")
        with progress.task(f"Unpacking {archive.name}", len(members)) as update:
            for done, member in enumerate(members, 1):
                _check_name(archive, member.filename)
                member.filename = member.filename.replace("\\", "/")  # as PowerShell's Compress-Archive wrote them
                try:
                    opened.extract(member, folder)
                except RuntimeError as error:  # a password, or a compression that zipfile lacks
                    raise Unusable(f"{archive.name} needs another program to unpack it ({error})") from None
                update(done)


def _untar(archive: Path, folder: Path) -> None:
    with tarfile.open(archive) as opened, progress.task(f"Unpacking {archive.name}", None) as update:
        for done, member in enumerate(opened, 1):
            _check_name(archive, member.name)
            opened.extract(member, folder, filter="data")
            update(done)
        # The compression's own checksum is at the very end, where tarfile does not go.
        while opened.fileobj and opened.fileobj.read(1 << 20):
            pass


def _check_name(archive: Path, name: str) -> None:
    """The libraries would quietly rename some such entries, but an archive that has one is not to be trusted."""
    path = PureWindowsPath(name)  # which splits at either kind of slash
    if path.anchor or ".." in path.parts:
        raise _escapes(archive, name)


def _escapes(archive: Path, name: str) -> Unusable:
    return Unusable(f"{archive.name} is unsafe: its entry {name!r} is not a plain file inside the archive's folder")
