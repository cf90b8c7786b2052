"""Freeing disk. It touches only the runs that the user names, and spare files under the names that dgbench gives."""

import logging
import re
import shutil
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from dgbench.errors import UserError
from dgbench.plumbing.words import count, inflected
from dgbench.results.records import RunRecord
from dgbench.results.store import RunFolder, Store
from dgbench.results.summaries import read_runs
from dgbench.workspace import Workspace

log = logging.getLogger(__name__)

_DAY = 24 * 3600
_ALIVE_SECONDS = 600
"""Some file systems grant every lock, but a run that trains also saves a checkpoint once a minute."""
_CHECKPOINT = re.compile(r"step-\d+\.safetensors")
_TEMPORARY = re.compile(r"\.[0-9a-f]{8}-\d+-[0-9a-f]{8}\.tmp")
_CACHES = {
    "images": ("decoded images", re.compile(r"[0-9a-f]{24}\.(rgb|\d+\.part)")),
    "features": ("features", re.compile(r"[0-9a-f]{24}\.npy")),
    "hashes": ("file hashes", re.compile(r"[0-9a-f]{24}\.json")),
    "looks": ("image checks", re.compile(r"[0-9a-f]{24}\.json")),
}


@dataclass(frozen=True)
class Leftover:
    path: Path
    kind: str
    size: int
    """In bytes."""
    lock: Path | None = None
    """What a process holds while it works on this file."""


@dataclass
class Leftovers:
    """What `find_leftovers` found. Nothing is deleted until `remove` is called.

    Attributes:
        workspace: The folders that were searched.
        older_than: As given to `find_leftovers`.
        last_weights: As given to `find_leftovers`.
        files: What can be removed, each with its `path`, `kind` and `size` in bytes. Take one out to keep it.
        kept: Sentences on what stays, and why.
    """

    workspace: Workspace
    older_than: float
    last_weights: bool
    files: list[Leftover] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)

    def remove(self) -> list[Leftover]:
        """Delete and return those of the files that can still be spared: a job may have started since the search."""
        now = find_leftovers(self.workspace, older_than=self.older_than, last_weights=self.last_weights)
        listed, removed = set(self.files), []
        for file in now.files:
            if file in listed:
                with _holding(file.lock) as free:
                    if free:
                        file.path.unlink(missing_ok=True)
                        removed.append(file)
        return removed


def find_leftovers(
    workspace: Workspace | None = None, *, older_than: float = 30, last_weights: bool = False
) -> Leftovers:
    """List what ended runs no longer need, and the caches that have fallen out of use. Example:

        leftovers = dgbench.find_leftovers(older_than=7)
        print(sum(file.size for file in leftovers.files), "bytes")
        leftovers.remove()

    Args:
        workspace: The data and results folders to search. The default follows the environment.
        older_than: The days for which a cache must have been unused.
        last_weights: Add a finished run's last weights, where they are not the selected ones and have been scored.
    """
    if not older_than >= 0:
        raise UserError(f"--older-than takes a number of days, 0 or more, not {older_than}.")
    found = Leftovers(workspace or Workspace(), older_than, last_weights)
    store, running, resumable = Store(found.workspace.results), 0, 0
    for folder in map(store.folder, store.ids()):
        if _running(folder):
            running += 1
            continue
        found.files += _abandoned(folder.path, folder.checkpoints, folder.path / "evaluations")
        if _stopped(folder):
            spare = [(path, "checkpoint of a stopped trial") for path in _files(folder.checkpoints, _CHECKPOINT)]
        elif folder.under_way:  # also a finished run whose replacement by --force was interrupted
            spare, resumable = [], resumable + 1
        elif record := _ended(folder):
            spare = [(path, "checkpoint of an ended run") for path in _files(folder.checkpoints, _CHECKPOINT)]
            spare += [(path, "last weights") for path in _last_weights(folder, record)] if last_weights else []
        else:
            spare = []
        found.files += [file for path, kind in spare for file in _leftover(path, kind, folder.path / ".lock")]
    if resumable:
        found.kept.append(f"The checkpoints of {count(resumable, 'unfinished run')}, to resume from.")
    if running:
        # A job on another machine may have a cache mapped, and nothing here would show which.
        found.kept.append(f"Every cache, and the files of {count(running, 'run')} in training now or a moment ago.")
    else:
        _add_caches(found)
    opened = _open_files() if found.files else set()
    if busy := {file for file in found.files if file.path.resolve() in opened or _held(file.lock)}:
        found.files = [file for file in found.files if file not in busy]
        found.kept.append(f"{count(len(busy), 'file')} that a process is using.")
    return found


def find_runs(ids: Sequence[str], results: Path) -> dict[RunFolder, str]:
    """The folders of these runs, each with a description. An id or a prefix is looked up in `results` alone."""
    store, found = Store(results), {}
    for text in ids:
        folder = store.folder(text) if text in store.ids() else store.find(text)[0]
        if folder.path.parent.resolve() != (results / "runs").resolve():
            raise UserError(f"{folder.path} is not in {results}. Pass its results folder as --results.")
        if _running(folder):
            raise UserError(
                f"Run {folder.path.name} is training, or was in the last ten minutes. Stop it, and try again later."
            )
        record = _ended(folder)
        spec = record and record.spec
        described = spec and f"{spec.name} on {spec.labels.dataset} ({', '.join(spec.source_names)}), seed {spec.seed}"
        found[folder] = described or "a run whose record cannot be read"
    doomed = {folder.path.name for folder in found}
    for child in (run for run in read_runs(results) if run.spec.made and run.id not in doomed):
        assert child.spec.made
        for parent in doomed.intersection(parent.run for parent in child.spec.made.parents):
            if child.status == "unfinished":
                raise UserError(
                    f"Run {child.id} starts from run {parent} and has not finished, so it could not resume. "
                    "Let it finish, or name both."
                )
            log.info("Run %s was made from run %s. It has weights of its own, and stays whole.", child.id, parent)
    return found


def remove_run(folder: RunFolder) -> None:
    """With its log. The folder is renamed first, so that an interruption leaves no half of a run in a table."""
    doomed = folder.path.with_name(f".removed-{uuid.uuid4().hex[:8]}")
    with _holding(folder.path / ".lock") as free:
        if not free:
            raise UserError(f"Run {folder.path.name} has begun to train, so it stays. Stop it, and try again.")
        folder.path.rename(doomed)
    if doomed.is_symlink():  # what it leads to is another results folder's
        doomed.unlink()
    else:
        shutil.rmtree(doomed)
    (folder.path.parent.parent / "logs" / f"{folder.path.name}.log").unlink(missing_ok=True)


def _running(folder: RunFolder) -> bool:
    signs = (
        [folder.path / "started.json", *folder.checkpoints.glob("*")]
        if folder.under_way and not _stopped(folder)
        else []
    )
    with suppress(FileNotFoundError):
        return _held(folder.path / ".lock") or any(time.time() - p.stat().st_mtime < _ALIVE_SECONDS for p in signs)
    return True  # a file has just been replaced


def _stopped(folder: RunFolder) -> bool:
    """By halving. Training it again takes that out of its record."""
    return bool(folder.under_way and (record := _ended(folder)) and record.stopped)


def _ended(folder: RunFolder) -> RunRecord | None:
    try:
        return folder.record()
    except UserError:  # what a damaged or newer record needs is unknown
        return None


def _last_weights(folder: RunFolder, record: RunRecord) -> list[Path]:
    selected, last = record.selected, record.last
    if not (selected and last and selected.file.name != last.file.name and folder.has(selected.file)):
        return []
    evaluations = [e for e in folder.evaluations() if not e.branch]  # a branch is scored on the selected weights alone
    wanted, scored = (
        {
            (e.domain, e.split, e.adaptation, e.scores.images)
            for e in evaluations
            if e.weights_sha256 == model.weights_sha256
        }
        for model in (selected, last)
    )
    # Until they have all the scores of the selected weights, a job may be about to read them.
    return [
        path for path in folder.path.glob("weights-*") if path.name == last.file.name and wanted and wanted <= scored
    ]


def _add_caches(found: Leftovers) -> None:
    recent = 0
    for name, (kind, pattern) in _CACHES.items():
        folder = found.workspace.cache / name
        found.files += _abandoned(folder)
        for path in _files(folder, pattern):
            if _idle_seconds(path) >= found.older_than * _DAY:
                found.files += _leftover(path, kind, folder / f"{path.name.partition('.')[0]}.lock")
            else:
                recent += 1
    if recent:
        days = f"{found.older_than:g} {inflected(found.older_than, 'day')}"
        found.kept.append(f"{count(recent, 'cache file')} used in the last {days}; --older-than 0 takes those too.")


def _abandoned(*folders: Path) -> list[Leftover]:
    """The writer may be on another machine, so only a day's silence shows that it is gone."""
    paths = [path for folder in folders for path in _files(folder, _TEMPORARY) if _idle_seconds(path) > _DAY]
    return [file for path in paths for file in _leftover(path, "interrupted write")]


def _files(folder: Path, pattern: re.Pattern[str]) -> list[Path]:
    return sorted(path for path in folder.glob("*") if pattern.fullmatch(path.name))


def _leftover(path: Path, kind: str, lock: Path | None = None) -> list[Leftover]:
    with suppress(FileNotFoundError):
        if path.is_file() and not path.is_symlink():
            return [Leftover(path, kind, path.stat().st_size, lock)]
    return []


def _idle_seconds(path: Path) -> float:
    with suppress(FileNotFoundError):
        status = path.stat()
        return max(0, time.time() - max(status.st_atime, status.st_mtime))
    return 0


def _open_files() -> set[Path]:
    """Those of this machine's processes, as far as they may be seen. A memory map keeps its file open."""
    return {
        Path(file.path) for process in psutil.process_iter(["open_files"]) for file in process.info["open_files"] or ()
    }


@contextmanager
def _holding(lock: Path | None) -> Iterator[bool]:
    """Whether the lock was free. It is held meanwhile. One that has never been taken is not made."""
    with ExitStack() as stack:
        try:
            if lock and lock.exists():
                stack.enter_context(FileLock(lock, blocking=False))
            free = True
        except (Timeout, PermissionError):  # another user's lock cannot be tried
            free = False
        yield free


def _held(lock: Path | None) -> bool:
    with _holding(lock) as free:
        return not free
