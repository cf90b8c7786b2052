"""The results folder: `runs/<id>/` for each run. Folders can be moved, and merged by copying."""

import hashlib
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, TypeVar

import msgspec

from dgbench.errors import UserError, unknown
from dgbench.plumbing.files import to_json, user_path, write_bytes
from dgbench.results.records import FORMAT, Evaluation, History, Model, RunRecord, StoredFile

log = logging.getLogger(__name__)


class _Versioned(Protocol):
    @property
    def format(self) -> int: ...


class _Identified(Protocol):
    @property
    def id(self) -> str: ...


R = TypeVar("R", bound=_Versioned)
T = TypeVar("T", bound=_Identified)


class DamagedRecord(UserError):
    @classmethod
    def at(cls, path: str | Path, error: Exception) -> "DamagedRecord":
        return cls(f"{path} is damaged ({error}). Restore it, or repeat the command that made it.")


@dataclass(frozen=True)
class _Header:
    format: int


def read_record(path: str | Path, kind: type[R], newest: int = FORMAT) -> R:
    """A versioned JSON record. A large table reads tens of thousands, so this avoids pathlib and decodes once."""
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        content = file.read()
    version = newest
    try:
        record = msgspec.json.decode(content, type=kind)
        if record.format <= newest:
            return record
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        with suppress(msgspec.DecodeError, UnicodeDecodeError):
            version = msgspec.json.decode(content, type=_Header).format
        if version <= newest:
            raise DamagedRecord.at(path, error) from None
    raise UserError(f"{path} was written by a newer dgbench. Upgrade to read it.")


def read_evaluations(folder: str | Path, kind: type[R]) -> list[R]:
    """One that cannot be read is named and skipped."""
    found = []
    for path in json_files(folder):
        try:
            found.append(read_record(path, kind))
        except (UserError, OSError) as error:
            log.warning("Skipped an evaluation: %s", error)
    return found


def json_files(folder: str | Path) -> list[str]:
    return sorted([entry.path for entry in _entries(folder) if entry.name.endswith(".json")])


def _entries(folder: str | Path) -> list[os.DirEntry[str]]:
    """Without the temporary ones."""
    try:
        return [entry for entry in os.scandir(folder) if entry.name[0] != "."]
    except (FileNotFoundError, NotADirectoryError):
        return []


@dataclass(frozen=True)
class RunFolder:
    """`run.json` appears last, and only when the run has ended; until then there is `started.json`."""

    path: Path

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def results(self) -> list[Path]:
        """The results folder that it lies in, if any, and the one that it links into."""
        named = self.path.parent.resolve() / self.path.name
        return list(
            dict.fromkeys(p.parent.parent for p in (self.path, named, self.path.resolve()) if p.parent.name == "runs")
        )

    @property
    def under_way(self) -> bool:
        return (self.path / "started.json").is_file()

    @property
    def has_ended(self) -> bool:
        return (self.path / "run.json").is_file()

    def record(self) -> RunRecord | None:
        for name in ("run.json", "started.json"):
            with suppress(FileNotFoundError, NotADirectoryError):
                return read_record(f"{self.path}{os.sep}{name}", RunRecord)
        return None

    def intact_record(self) -> RunRecord | None:
        """For training, which replaces a damaged record as it would make a missing one."""
        try:
            return self.record()
        except DamagedRecord:
            return None

    def write_record(self, record: RunRecord) -> None:
        write_bytes(self.path / ("started.json" if record.status == "unfinished" else "run.json"), to_json(record))
        if record.status != "unfinished":
            (self.path / "started.json").unlink(missing_ok=True)

    def write_file(self, stem: str, suffix: str, content: bytes) -> StoredFile:
        """Store under a name that holds the content's hash, so that two attempts never overwrite each other."""
        sha256 = hashlib.sha256(content).hexdigest()
        stored = StoredFile(f"{stem}-{sha256[:12]}{suffix}", sha256)
        write_bytes(self.path / stored.name, content)
        return stored

    def has(self, stored: StoredFile) -> bool:
        return (self.path / stored.name).is_file()

    def read_file(self, stored: StoredFile) -> bytes:
        path, remedy = self.path / stored.name, "Copy the whole run folder again, or train it anew with --force."
        if not path.is_file():
            raise UserError(f"{path} is missing. {remedy}")
        content = path.read_bytes()
        if hashlib.sha256(content).hexdigest() != stored.sha256:
            raise UserError(f"{path} is damaged, or from another attempt than its record. {remedy}")
        return content

    def history(self, record: RunRecord) -> History:
        return msgspec.json.decode(self.read_file(record.history), type=History) if record.history else History()

    def evaluation(self, key: str) -> Evaluation | None:
        try:
            return read_record(self.path / "evaluations" / f"{key}.json", Evaluation)
        except (FileNotFoundError, DamagedRecord):
            return None

    def write_evaluation(self, evaluation: Evaluation) -> None:
        write_bytes(self.path / "evaluations" / f"{evaluation.key}.json", to_json(evaluation))

    def evaluations(self) -> list[Evaluation]:
        return read_evaluations(self.path / "evaluations", Evaluation)


@dataclass(frozen=True)
class StoredRun:
    folder: RunFolder
    record: RunRecord
    evaluations: list[Evaluation]

    @property
    def id(self) -> str:
        return self.record.id

    def target_evaluations(
        self, model: Model | None, branch: str | None = None, adaptation: str | None = None
    ) -> list[Evaluation]:
        """The scores of these weights, or of one branch, on the data set's own unseen domains. By default unadapted."""
        return [
            evaluation
            for evaluation in self.evaluations
            if model and evaluation.weights_sha256 == model.weights_sha256
            if evaluation.split == "test"
            and (evaluation.branch, evaluation.adaptation) == (branch, adaptation)
            and not evaluation.foreign
        ]


class Store:
    def __init__(self, root: Path) -> None:
        self.root = root

    def folder(self, run_id: str) -> RunFolder:
        return RunFolder(self.root / "runs" / run_id)

    def ids(self) -> list[str]:
        return sorted(entry.name for entry in _entries(self.root / "runs") if entry.is_dir())

    def runs(self) -> list[StoredRun]:
        def read(name: str) -> StoredRun | None:
            folder = self.folder(name)
            return StoredRun(folder, record, folder.evaluations()) if (record := folder.record()) else None

        return self.read_each(read)

    def read_each(self, read: Callable[[str], T | None]) -> list[T]:
        """Every run, once, given how to read a folder's by its name. One that cannot be read is named and skipped."""
        found: dict[str, T] = {}
        for name in self.ids():
            try:
                if (run := read(name)) and (run.id not in found or name == run.id):
                    found[run.id] = run
            except (UserError, OSError) as error:
                log.warning("Skipped a run: %s", error)
        return list(found.values())

    def find(self, run: str | os.PathLike[str]) -> tuple[RunFolder, RunRecord]:
        """The run with this id, unique prefix or folder."""
        text = os.fspath(run)
        folder = RunFolder(user_path(text).absolute())
        if not (record := folder.record()):
            ids = self.ids()
            matches = [text] if text in ids else [run_id for run_id in ids if text and run_id.startswith(text.lower())]
            if len(matches) > 1:
                raise UserError(f"'{text}' starts {len(matches)} runs' ids: {', '.join(matches[:5])}. Give more of it.")
            folder = self.folder(matches[0] if matches else "")
            if not matches or not (record := folder.record()):
                more = f"`dgbench list runs` shows those in {self.root}; --results names another folder."
                raise unknown("run", text, ids, more=more, listed=False)
        return folder, record


def find_finished(run: str | os.PathLike[str], results: Path) -> tuple[RunFolder, RunRecord]:
    """The run with this id, prefix or folder, which must have weights."""
    folder, record = Store(results).find(run)
    if record.stopped:
        raise UserError(
            f"Halving stopped run {record.id} at step {record.stopped.step}, so it has no weights. Use another trial, "
            "or repeat its sweep without --halving."
        )
    if record.status == "unfinished":
        raise UserError(f"Run {record.id} has not finished. Repeat its `dgbench train` command to resume it.")
    if record.status == "diverged":
        raise UserError(
            f"Run {record.id} diverged at step {record.diverged_at}, so it has no weights. Use another run."
        )
    return folder, record
