"""Worker processes on this machine. A run that crashes, or that the kernel kills for its memory, takes only its own."""

import logging
import signal
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import wait

from dgbench.engine.device import Runtime
from dgbench.errors import UserError
from dgbench.sweep.job import Job, JobResult, work
from dgbench.sweep.launchers import Events, devices, threads_each
from dgbench.sweep.launchers.children import Child, dismiss, new_child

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
                busy = {worker.child.connection: worker for worker in workers if worker.child and worker.job}
                ready = wait(list(busy), timeout=1)
                yield from [worker.collect() for connection, worker in busy.items() if connection in ready]
                yield None
        finally:
            if any(worker.job for worker in workers):
                log.info("Saving checkpoints. Another Ctrl-C stops at once.")
            dismiss([worker.child for worker in workers if worker.child])


class _Worker:
    """It takes one job after another. After a failure a new process takes over, as CUDA may be unusable."""

    def __init__(self, runtime: Runtime, threads: int) -> None:
        self._runtime, self._threads = runtime, threads
        self.job: Job | None = None
        self.child: Child | None = None

    def begin(self, job: Job) -> None:
        if not self.child:
            self.child, self._ready = new_child(), False
        self.job = job
        with suppress(ConnectionError):  # `collect` reports that it has died
            self.child.connection.send(replace(job, runtime=self._runtime, threads=self._threads))

    def collect(self) -> tuple[Job, JobResult] | None:
        """The job that has ended, or None for a new process's word that it has started."""
        assert self.job and self.child
        try:
            if (result := self.child.connection.recv()) is None:
                self._ready = True
                return None
        except (EOFError, ConnectionError):
            self.child.process.join()
            if not self._ready and self.child.process.exitcode >= 0:
                self.job = None
                raise UserError(_UNGUARDED) from None
            result = JobResult(_cause_of_death(self.child.process.exitcode))
        job, self.job = self.job, None
        if result.error:
            dismiss([self.child])
            self.child = None
        return job, result


def _cause_of_death(code: int) -> str:
    if code >= 0:
        return f"Its process ended with exit code {code}."
    name = signal.Signals(-code).name
    advice = ", most often for lack of memory. Lower --workers, --batch-size or --image-size"
    return f"Its process was killed by {name}{advice if name == 'SIGKILL' else ''}."
