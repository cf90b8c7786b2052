"""One run of a sweep, as a worker carries it out. It is the same code under every launcher."""

import logging
import os
import socket
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

import torch

from dgbench.engine.device import Runtime
from dgbench.engine.plan import Plan
from dgbench.engine.run import carry_out
from dgbench.errors import DgbenchError, first_line
from dgbench.plumbing import progress
from dgbench.plumbing.choices import Keep
from dgbench.results.records import RunRecord, Source
from dgbench.results.sources import stored_code
from dgbench.results.store import RunFolder, Store
from dgbench.tabulation.naming import row_name
from dgbench.workspace import Workspace, with_code

log = logging.getLogger(__name__)

_STATUS_EVERY_SECONDS = 2
_LOG_LINE_EVERY_SECONDS = 30


@dataclass(frozen=True)
class Job:
    """A plain value, which can be sent to another machine."""

    plan: Plan
    runtime: Runtime
    data: Path
    results: Path
    scratch: Path
    """The sweep's own folder, which lasts as long as the sweep."""
    plugins: tuple[Source, ...] = ()
    """With each file's hash, so a worker runs nothing but what the sweep itself has stored."""
    keep: Keep = "all"
    replaces: RunRecord | None = None
    """Training is forced while this is the run's record, so an attempt after a crash or a pre-emption resumes."""
    threads: int | None = None

    @property
    def id(self) -> str:
        return self.plan.spec.id

    @property
    def log(self) -> Path:
        return self.results / "logs" / f"{self.id}.log"

    @property
    def status(self) -> Path:
        """Holds the steps done at the start, those done now and all. A file reaches the sweep from any launcher."""
        return self.results / "logs" / "running" / self.id

    def __str__(self) -> str:
        spec = self.plan.spec
        row, sources = row_name(spec.name, spec.variant), ", ".join(spec.source_names)
        split = f"without {self.plan.targets[0]}" if len(self.plan.targets) == 1 else f"from {sources}"
        trial, helper = f", trial {spec.trial}" if spec.trial else "", ", helper" if spec.role == "helper" else ""
        return f"{row} on {spec.labels.dataset} {split}, seed {spec.seed}{trial}{helper}"


@dataclass(frozen=True)
class JobResult:
    error: str | None = None
    warnings: tuple[str, ...] = ()


def work(job: Job) -> JobResult:
    """Train and score the run, with all output in its log. Only an interruption is raised."""
    if not job.scratch.is_dir():
        return JobResult(f"{socket.gethostname()} cannot see {job.scratch}. Put --results on a shared file system.")
    job.status.parent.mkdir(parents=True, exist_ok=True)
    with job.log.open("a", buffering=1, encoding="utf-8") as file, _capturing(job, file) as warnings:
        log.info("%s: %s, in process %d on %s.", job.id, job, os.getpid(), socket.gethostname())
        try:
            _carry_out(job)
        except (Exception, SystemExit) as error:  # whatever a plugin does, the other runs go on
            traceback.print_exc()
            kind = "" if isinstance(error, DgbenchError) else f"{type(error).__name__}: "
            return JobResult(kind + first_line(error), tuple(warnings))
    return JobResult(None, tuple(warnings))


def _carry_out(job: Job) -> None:
    if job.threads:
        torch.set_num_threads(job.threads)
    folder, frozen = Store(job.results).folder(job.id), [stored_code(source, [job.results]) for source in job.plugins]
    workspace = with_code(Workspace(job.data, job.results), (), frozen)
    force = job.replaces is not None and job.replaces == folder.intact_record()
    record = carry_out(job.plan, workspace, job.runtime, force=force)[0].record
    if record.status == "diverged":
        log.warning("Run %s (%s) diverged at step %d. Tables count it as diverged.", job.id, job, record.diverged_at)
    _remove_weights(folder, record, job.keep)


def _remove_weights(folder: RunFolder, record: RunRecord, keep: Keep) -> None:
    if record.selected and record.last and keep != "all":
        kept = {record.selected.file} if keep == "selected" else set()
        for stored in {record.selected.file, record.last.file} - kept:
            (folder.path / stored.name).unlink(missing_ok=True)


class _LogHandler(logging.StreamHandler):
    def __init__(self, file: TextIO) -> None:
        super().__init__(file)
        self.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        self.warnings: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        super().emit(record)
        if record.levelno >= logging.WARNING:
            self.warnings.append(record.getMessage())


@contextmanager
def _capturing(job: Job, file: TextIO) -> Iterator[list[str]]:
    """Send messages, progress and whatever a plugin prints to the log. Yields the warnings."""
    handler = _LogHandler(file)

    @contextmanager
    def reporter(work: progress.Work) -> Iterator[progress.Update]:
        shown, logged = 0.0, time.monotonic()

        def update(done: float, detail: str = "") -> None:
            nonlocal shown, logged
            now = time.monotonic()
            if work.is_training and now - shown > _STATUS_EVERY_SECONDS:
                shown = now
                with suppress(OSError):  # a run does not fail for the sake of a progress bar
                    job.status.write_text(f"{work.first} {done} {work.total}")
            if now - logged > _LOG_LINE_EVERY_SECONDS or (done == work.total and detail):
                logged = now
                log.info("%s: %d/%s  %s", work.description, done, work.total or "?", detail)

        yield update

    with progress.messages_to(handler), progress.use(reporter), redirect_stdout(file), redirect_stderr(file):
        yield handler.warnings
