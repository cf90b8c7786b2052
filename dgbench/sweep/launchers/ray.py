"""A Ray task for each run. Ray starts a task again if its worker or node dies, and the run resumes."""

import logging
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, redirect_stdout
from dataclasses import dataclass, replace
from typing import Any

from dgbench.engine.device import Runtime
from dgbench.errors import DgbenchError, UserError, first_line
from dgbench.plumbing import extras
from dgbench.plumbing.processes import worker_environment
from dgbench.sweep.job import Job, JobResult, work
from dgbench.sweep.launchers import Events, devices, threads_each

log = logging.getLogger(__name__)

_RETRIES = 3
_SAVING_SECONDS = 60
_OBJECT_STORE_BYTES = 100_000_000
"""Only specs and results pass through it. Ray's default is 30% of the memory."""
PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_worker_niceness": "0",  # Ray's 15 would let any other process starve the runs
    # Despite its name, this keeps Ray on 127.0.0.1 on every system, where it would otherwise look up its outside IP.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


@dataclass(frozen=True)
class Ray:
    """Train a sweep's runs as Ray tasks, as in `Ray("auto")`. This needs the extra `ray`.

    Without an `address`, a private Ray runs on this machine, on its `gpus`. `workers` runs share each card, or the CPU.
    """

    address: str | None = None
    """The cluster to join. Without one, a private Ray runs on this machine for the length of the sweep."""
    gpus: Sequence[int] = ()
    workers: int = 1
    """The runs that share each GPU, or the CPU threads that one run would use."""

    def check(self, runtime: Runtime) -> None:
        extras.require("ray", "--launcher ray", "ray")
        if self.workers < 1:
            raise UserError("--launcher ray needs --workers of at least 1.")
        if not self.address:
            devices(runtime, self.gpus)
        elif self.gpus or runtime.gpu is not None:
            raise UserError("--gpu names this machine's cards, but a cluster hands out its own. Leave out --gpu.")

    def run(self, jobs: Sequence[Job]) -> Events:
        runtime = jobs[0].runtime
        with _joined(self.address) if self.address else self._started(runtime) as ray:
            threads, needs = self._needs(ray, runtime)
            task = ray.remote(max_retries=_RETRIES, **needs)(work)
            waiting = {}
            try:
                for job in jobs:
                    # Ray shows each task its own card as GPU 0.
                    waiting[task.remote(replace(job, runtime=replace(runtime, gpu=None), threads=threads))] = job
                while waiting:
                    ended, _ = ray.wait(list(waiting), timeout=1)
                    yield (waiting.pop(ended[0]), _result(ray, ended[0])) if ended else None
            finally:
                _cancel(ray, list(waiting))

    @contextmanager
    def _started(self, runtime: Runtime) -> Iterator[Any]:
        chosen = devices(runtime, self.gpus).values()
        cards = [device.index for device in chosen if device.type == "cuda"]
        environment = dict(PRIVATE)
        if cards:
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            names = [visible.split(",")[card] if visible else str(card) for card in cards]
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(names)
        slots = len(chosen) * self.workers
        sizes = {"num_cpus": slots * threads_each(slots), "num_gpus": len(cards)}
        with worker_environment(**environment), without_api_server():
            options = sizes | {"object_store_memory": _OBJECT_STORE_BYTES, "include_dashboard": False}
            with _session("local", "Ray did not start: {}. Try again, or use --launcher local.", **options) as ray:
                yield ray

    def _needs(self, ray: Any, runtime: Runtime) -> tuple[int, dict[str, float]]:
        """Each run's threads, and what Ray reserves for it."""
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        with_gpus = [node for node in nodes if node.get("GPU")] if runtime.device != "cpu" else []
        if runtime.device == "cuda" and not with_gpus:
            log.warning("The Ray cluster has no GPU now, so the runs wait for one.")
        if with_gpus or runtime.device == "cuda":
            shares = [int(node.get("CPU", 0) / node["GPU"] / self.workers) for node in with_gpus]
            return max(1, min(shares, default=1)), {"num_gpus": 1 / self.workers, "num_cpus": 0}
        smallest = min((int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1), default=1)
        threads = min(threads_each(self.workers), smallest)
        return threads, {"num_cpus": threads}


@contextmanager
def without_api_server() -> Iterator[None]:
    """Ray starts this process even with the dashboard and usage statistics off, and it queries clouds' metadata.

    No public setting prevents that, so this replaces a private method, and pyproject.toml bounds Ray's version.
    """
    from ray._private.node import Node

    original, Node.start_api_server = Node.start_api_server, lambda *arguments, **options: None
    try:
        yield
    finally:
        Node.start_api_server = original


def _joined(address: str) -> AbstractContextManager[Any]:
    return _session(address, "Cannot join the Ray cluster: {}. Check --address with `ray status`.")


@contextmanager
def _session(address: str, failure: str, **options: Any) -> Iterator[Any]:
    import ray

    if ray.is_initialized():
        raise UserError("This process is already connected to Ray. Call ray.shutdown(), and pass the address.")
    # Ray prints its news of dead workers to stdout, which is for the table.
    with redirect_stdout(sys.stderr), ExitStack() as stack:
        stack.callback(ray.shutdown)
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
        except Exception as error:  # Ray raises a bare Exception when a node does not come up
            raise DgbenchError(failure.format(first_line(error).rstrip("."))) from error
        yield ray


def _result(ray: Any, task: Any) -> JobResult:
    try:
        return ray.get(task)
    except ray.exceptions.WorkerCrashedError:
        return JobResult(f"Its Ray worker died {_RETRIES + 1} times, most often for lack of memory.")
    except ray.exceptions.RayTaskError as error:
        return JobResult(f"It could not start on its Ray worker: {error.cause!r}")
    except ray.exceptions.RayError as error:
        return JobResult(f"Ray gave it up: {first_line(error)}")


def _cancel(ray: Any, tasks: list[Any]) -> None:
    """A cancelled task gets a Ctrl-C, and so saves a checkpoint. The last go first, so that none starts meanwhile."""
    if tasks:
        log.info("Saving checkpoints. Another Ctrl-C stops at once.")
        for task in reversed(tasks):
            ray.cancel(task)
        ray.wait(tasks, num_returns=len(tasks), timeout=_SAVING_SECONDS)
