"""A Slurm job array, through submitit. A job that is pre-empted or runs out of time is requeued, and resumes."""

import getpass
import json
import logging
import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from math import ceil
from pathlib import Path
from types import FrameType
from typing import Any

from dgbench.engine.device import Runtime
from dgbench.errors import UserError
from dgbench.plumbing import extras
from dgbench.plumbing.files import digest, to_json, write_bytes
from dgbench.plumbing.processes import worker_environment
from dgbench.plumbing.words import count
from dgbench.sweep.job import Job, JobResult, work
from dgbench.sweep.launchers import Events

log = logging.getLogger(__name__)

_DEFAULTS = {"job_name": "dgbench", "time": "240", "requeue": "true"}
_RESERVED = ("array", "error", "nodes", "ntasks", "ntasks_per_node", "open_mode", "output", "signal", "wrap")
_ARRAY_SIZE = 1000
"""Slurm's default MaxArraySize is 1001."""
_TIME_OUTS = 20
_ASK_EVERY_SECONDS = 15
_FILE_DELAY_SECONDS = 60
"""How long NFS may hide a file that another node has written."""


@dataclass(frozen=True)
class Slurm:
    """Train a sweep's runs as a job array, as in `Slurm({"partition": "gpu", "time": "2:00:00"})`.

    `settings` are those of `--slurm`. This needs the extra `slurm`, and a results folder that every node can see.
    """

    settings: Mapping[str, str] = field(default_factory=dict)
    """`sbatch`'s long options, and `array_parallelism`, `signal_delay_s`, `setup` and `executor`."""

    def check(self, runtime: Runtime) -> None:
        extras.require("slurm", "--launcher slurm", "submitit")
        if runtime.gpu is not None:
            raise UserError("Slurm hands out the GPUs. Leave out --gpu, and pass --device cuda or --slurm gres=gpu:1.")
        self._parameters(runtime)
        if not self._local and not shutil.which("sbatch"):
            raise UserError("There is no sbatch here. Run this on a Slurm login node, or use another --launcher.")

    def run(self, jobs: Sequence[Job]) -> Events:
        waiting: dict[Any, Job] = {} if self._local else _still_queued(jobs)
        if waiting:
            log.info("Following %s that an earlier command left in Slurm's queue.", count(len(waiting), "job"))
        try:
            followed = {job.id for job in waiting.values()}
            self._submit([job for job in jobs if job.id not in followed], waiting)
            yield from self._follow(waiting)
        finally:
            if self._local:
                for submitted in waiting:
                    submitted.cancel()
            elif waiting:
                log.info("Cancelling %s. Those that are running save a checkpoint.", count(len(waiting), "job"))
                subprocess.run(["scancel", *(submitted.job_id for submitted in waiting)], check=False)

    @property
    def _local(self) -> bool:
        return self.settings.get("executor") == "local"

    def _parameters(self, runtime: Runtime) -> dict[str, Any]:
        """The arguments of submitit's `update_parameters`."""
        given = _DEFAULTS | {key.strip("-").replace("-", "_"): str(value) for key, value in self.settings.items()}
        for key, value in given.items():
            if not re.fullmatch(r"[a-z_]{2,}", key) or "\n" in value:
                raise UserError(f"--slurm takes sbatch's long options, as in --slurm partition=gpu, not '{key}'.")
            if key in _RESERVED:
                raise UserError(f"dgbench sets Slurm's {key} itself: each run is one task. Leave it out of --slurm.")
        if given.pop("executor", "slurm") not in ("slurm", "local"):
            raise UserError("--slurm executor is slurm or local.")
        own: dict[str, Any] = {"time": minutes(given.pop("time")), "stderr_to_stdout": True}
        for key in given.keys() & {"array_parallelism", "signal_delay_s"}:
            if not (number := given.pop(key)).isdecimal() or not int(number):
                raise UserError(f"--slurm {key} must be a whole number above 0, not '{number}'.")
            own[key] = int(number)
        if "setup" in given:
            own["setup"] = [given.pop("setup")]
        if self._local:
            return {"timeout_min": own.pop("time"), **own}
        if runtime.device == "cuda" and not any(key == "gres" or key.startswith("gpus") for key in given):
            given["gres"] = "gpu:1"
        flags = {key: True if value == "true" else value for key, value in given.items() if value != "false"}
        return own | {"additional_parameters": flags}

    def _submit(self, jobs: Sequence[Job], waiting: dict[Any, Job]) -> None:
        import submitit

        for start in range(0, len(jobs), _ARRAY_SIZE):
            array = jobs[start : start + _ARRAY_SIZE]
            folder = array[0].log.parent / f"slurm-{array[0].scratch.name}"
            executor = (submitit.LocalExecutor if self._local else submitit.SlurmExecutor)(folder, _TIME_OUTS)
            executor.update_parameters(**self._parameters(array[0].runtime))
            try:
                with worker_environment():
                    waiting |= zip(executor.map_array(_Requeueing(), array), array, strict=True)
            except (submitit.core.utils.FailedJobError, submitit.core.utils.FailedSubmissionError) as error:
                cause = str(error).strip().rpartition("\n")[2].removeprefix("sbatch: error: ").rstrip(".")
                raise UserError(f"Slurm refused the jobs: {cause}. Correct --slurm.") from None
            own = {
                _key(job): submitted.job_id for submitted, job in waiting.items() if submitted.paths.folder == folder
            }
            write_bytes(folder / "jobs.json", to_json({"format": 1, "jobs": own}))
            log.info("Submitted %s. Slurm's logs are in %s.", count(len(array), "job"), folder)

    def _follow(self, waiting: dict[Any, Job]) -> Events:
        """submitit learns of a killed job only from `sacct`, which needs accounting, so this asks `squeue`."""
        asked, gone = time.monotonic(), dict[Any, float]()
        while waiting:
            now = time.monotonic()
            if self._local:
                gone = {submitted: -_FILE_DELAY_SECONDS for submitted in waiting if submitted.done()}
            elif now - asked > _ASK_EVERY_SECONDS:
                asked = now
                if (queue := _queue()) is not None:
                    gone = {
                        submitted: gone.get(submitted, now) for submitted in waiting if submitted.job_id not in queue
                    }
            files = {path for folder in {s.paths.folder for s in waiting} for path in folder.glob("*_result.pkl")}
            for submitted in list(waiting):
                if submitted.paths.result_pickle in files:
                    yield waiting.pop(submitted), _result(submitted)
                elif now - gone.get(submitted, now) > _FILE_DELAY_SECONDS:
                    cause = f"Slurm ended job {submitted.job_id} early: it was cancelled, or ran out of memory or time"
                    yield waiting.pop(submitted), JobResult(f"{cause}. See {submitted.paths.stdout}.")
            yield None
            time.sleep(1 if waiting else 0)


class _Requeueing:
    """`work`, with a checkpoint saved before the job gives up its node."""

    def __call__(self, job: Job) -> JobResult:
        import submitit

        # submitit's handler for Slurm's warning would requeue and exit at once. Its handler for SIGTERM does nothing.
        warning = getattr(signal, f"SIG{submitit.JobEnvironment.USR_SIG}")
        requeue: Any = signal.getsignal(warning)
        warned = False

        def stop_soon(number: int, frame: FrameType | None) -> None:
            nonlocal warned
            warned = True
            signal.raise_signal(signal.SIGTERM)
            signal.alarm(1)  # again and again, in case the training loop has not begun

        signal.signal(warning, stop_soon)
        signal.signal(signal.SIGALRM, stop_soon)
        signal.signal(signal.SIGINT, lambda number, frame: os._exit(130))
        while True:
            with suppress(KeyboardInterrupt):
                result = work(job)
                signal.alarm(0)
                return result
            if warned:
                signal.alarm(0)
                requeue(warning, None)
            # After a bare SIGTERM the run goes on until it is killed: Slurm does not requeue a job that ends by itself.

    def checkpoint(self, job: Job) -> Any:
        """submitit requeues a job that runs out of time only if it has this method."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, job)


def minutes(limit: str) -> int:
    """A time limit in any of sbatch's forms: M, M:S, H:M:S, D-H, D-H:M or D-H:M:S."""
    if match := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", limit.strip()):
        days, parts = match[1], [int(part) for part in match[2].split(":")]
        hours, whole, seconds, *_ = [*parts, 0, 0] if days or len(parts) == 3 else [0, *parts, 0]
        if total := 1440 * int(days or 0) + 60 * hours + whole + ceil(seconds / 60):
            return total
    raise UserError(f"--slurm time is minutes, H:MM:SS or D-HH:MM:SS, and above 0, not '{limit}'.")


def _key(job: Job) -> str:
    return digest([job.id, job.plan.targets, *filter(None, [job.plan.until])])[:16]


def _queue() -> set[str] | None:
    """The ids of this user's jobs that have not ended, or None if Slurm does not answer."""
    command = ["squeue", "--noheader", "--all", "--array", "--format=%i", f"--user={getpass.getuser()}"]
    answer = subprocess.run(command, capture_output=True, text=True, check=False)
    return None if answer.returncode else set(answer.stdout.split())


def _still_queued(jobs: Sequence[Job]) -> dict[Any, Job]:
    """The jobs of an earlier command that was cut off, say with its SSH connection."""
    import submitit

    by_key = {_key(job): job for job in jobs}
    found: dict[Any, Job] = {}
    earlier: Iterable[Path] = sorted(jobs[0].log.parent.glob("slurm-*/jobs.json"))
    # A sweep that stopped in order has cancelled its jobs, which may linger, and has removed its folder.
    earlier = [path for path in earlier if jobs[0].scratch.with_name(path.parent.name.removeprefix("slurm-")).is_dir()]
    queue = (_queue() or set()) if earlier else set()
    for path in earlier:
        for key, job_id in json.loads(path.read_bytes())["jobs"].items():
            if job_id in queue and key in by_key:
                found[submitit.SlurmJob(path.parent, job_id)] = by_key.pop(key)
    return found


def _result(submitted: Any) -> JobResult:
    from submitit.core.utils import FailedJobError

    try:
        return submitted.result()
    except FailedJobError:
        return JobResult(f"Slurm job {submitted.job_id} failed outside the run. See {submitted.paths.stdout}.")
