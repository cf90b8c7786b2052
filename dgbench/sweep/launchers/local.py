"""Worker processes on this machine. A run that crashes, or that the kernel kills for its memory, takes only its own."""

import _thread
import logging
import signal
import threading
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection, wait
from typing import Any

from dgbench.engine.device import Runtime
from dgbench.errors import UserError
from dgbench.plumbing.processes import worker_context, worker_environment
from dgbench.sweep.job import Job, JobResult, work
from dgbench.sweep.launchers import Events, devices, threads_each

log = logging.getLogger(__name__)

_UNGUARDED = (
    "A worker process could not start. Each one imports the script that started the sweep, so that must be a file, and "
    'must start the sweep under `if __name__ == "__main__":`. Local(workers=0) trains in this process instead.'
)


@dataclass(frozen=True)
class Local:
    """Train a sweep's runs in processes on this machine, as in `Local(gpus=[0, 1], workers=2)`.

    `workers` runs share each of the `gpus`, or else the CPU. With 0 they train in this process, as a notebook needs.
    """

    gpus: Sequence[int] = ()
    workers: int = 1
    """The runs that share each GPU, or the CPU. 0 trains in this process, where a notebook's classes are."""

    def check(self, runtime: Runtime) -> None:
        devices(runtime, self.gpus)

    def run(self, jobs: Sequence[Job]) -> Events:
        runtimes = list(devices(jobs[0].runtime, self.gpus))
        if not self.workers:
            yield from ((job, work(replace(job, runtime=runtimes[0]))) for job in jobs)
            return
        # The threads do not depend on how many jobs are left, so a resumed sweep computes what a whole one would.
        queue, threads = deque(jobs), threads_each(len(runtimes) * self.workers)
        workers = [_Worker(runtime, threads) for runtime in runtimes * self.workers]
        try:
            while queue or any(worker.job for worker in workers):
                for worker in workers:
                    if queue and not worker.job:
                        worker.begin(queue.popleft())
                busy = {worker.connection: worker for worker in workers if worker.job}
                ready = wait(list(busy), timeout=1)
                yield from [worker.collect() for connection, worker in busy.items() if connection in ready]
                yield None
        finally:
            _stop(workers)


class _Worker:
    """A process that takes one job after another. After a failure a new one takes over, as CUDA may be unusable."""

    connection: Connection

    def __init__(self, runtime: Runtime, threads: int) -> None:
        self._runtime, self._threads = runtime, threads
        self.job: Job | None = None
        self.process: Any = None

    def begin(self, job: Job) -> None:
        if not self.process:
            self.connection, theirs = worker_context().Pipe()
            lifeline, self._lifeline = worker_context().Pipe(duplex=False)
            process = worker_context().Process(target=_serve, args=(theirs, lifeline))
            with worker_environment(), theirs, lifeline:
                process.start()
            self.process, self._ready = process, False
        self.job = job
        with suppress(ConnectionError):  # `collect` reports that it has died
            self.connection.send(replace(job, runtime=self._runtime, threads=self._threads))

    def collect(self) -> tuple[Job, JobResult] | None:
        """The job that has ended, or None for a new process's word that it has started."""
        assert self.job
        try:
            if (result := self.connection.recv()) is None:
                self._ready = True
                return None
        except (EOFError, ConnectionError):
            self.process.join()
            if not self._ready and self.process.exitcode >= 0:
                self.job = None
                raise UserError(_UNGUARDED) from None
            result = JobResult(_cause_of_death(self.process.exitcode))
        job, self.job = self.job, None
        if result.error:
            self.dismiss()
            self.process.join()
            self.process = None
        return job, result

    def dismiss(self) -> None:
        self.connection.close()
        self._lifeline.close()


def _stop(workers: list[_Worker]) -> None:
    alive = [worker for worker in workers if worker.process]
    try:
        for worker in alive:
            worker.dismiss()
        if any(worker.job for worker in alive):
            log.info("Saving checkpoints. Another Ctrl-C stops at once.")
        for worker in alive:
            worker.process.join()
    finally:
        for worker in alive:
            worker.process.kill()


def _cause_of_death(code: int) -> str:
    if code >= 0:
        return f"Its process ended with exit code {code}."
    name = signal.Signals(-code).name
    advice = ", most often for lack of memory. Lower --workers, --batch-size or --image-size"
    return f"Its process was killed by {name}{advice if name == 'SIGKILL' else ''}."


def _serve(connection: Connection, lifeline: Connection) -> None:
    # Ctrl-C reaches this process from the terminal and again through the lifeline. With these handlers a signal does
    # nothing, except in the training loop, which saves a checkpoint and stops.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, frame: None)
    threading.Thread(target=_interrupt_when_closed, args=(lifeline,), daemon=True).start()
    with suppress(EOFError, ConnectionError, KeyboardInterrupt):
        connection.send(None)
        while True:
            connection.send(work(connection.recv()))


def _interrupt_when_closed(lifeline: Connection) -> None:
    """It closes when the sweep stops, however that happens."""
    wait([lifeline])
    while True:
        _thread.interrupt_main()
        time.sleep(0.2)
