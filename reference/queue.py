"""Training the runs of queue.toml that do not come with dgbench yet."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

import msgspec
import torch

from dgbench import Runtime, UserError, Workspace
from dgbench.engine.plan import Plan
from dgbench.results.store import Store, StoredRun
from dgbench.sweep import Local, Summary, Sweep, execute, plan_sweep, survey
from reference.waiting import WAITING

log = logging.getLogger("dgbench.reference")

QUEUE = Path(__file__).with_suffix(".toml")
Precision = Literal["fp32", "bf16"]


class QueuedSweep(msgspec.Struct, forbid_unknown_fields=True):
    methods: str
    dataset: str = "pacs"
    protocol: str = "short"
    seeds: int = 1
    set: dict[str, Any] = {}
    branches: tuple[str, ...] = ()

    def plans(self, workspace: Workspace) -> list[Plan]:
        sweep = Sweep(self.dataset, self.methods, seeds=self.seeds, protocol=self.protocol, settings=self.set)
        return [
            replace(plan, branches=plan.spec.source_names) if plan.spec.name in self.branches else plan
            for plan in plan_sweep(sweep, workspace)
        ]


def entries(path: Path = QUEUE, numbers: Sequence[int] = ()) -> list[QueuedSweep]:
    """The whole queue, or the entries with these `numbers`, which count from 1."""
    listed = msgspec.toml.decode(path.read_bytes(), type=dict[str, list[QueuedSweep]])["sweeps"]
    for number in numbers:
        if not 1 <= number <= len(listed):
            raise UserError(f"{path.name} has no entry {number}. Give a number from 1 to {len(listed)}.")
    return [listed[number - 1] for number in numbers] or listed


def train(queue: Sequence[QueuedSweep], shipped: Path, workspace: Workspace, runtime: Runtime) -> None:
    """One run at a time on a card, and on a CPU one single-threaded run on each core."""
    device = runtime.open()
    launcher = Local(workers=torch.get_num_threads() if device.torch_device.type == "cpu" else 1)
    waiting = list(missing(queue, shipped, workspace, "bf16" if device.bf16 else "fp32"))
    total = Summary([], [])
    # Entries are launched together, so that no core idles while the last run of one ends.
    for precision, alike in groupby(waiting, lambda pair: pair[1]):
        surveyed = survey([plan for plan, _ in alike], workspace)
        log.info("%s", surveyed)
        done = execute(surveyed, workspace, replace(runtime, precision=precision), launcher)
        total = Summary(total.runs + done.runs, total.failures + done.failures)
    total.raise_for_failures()


def missing(
    queue: Sequence[QueuedSweep], shipped: Path, workspace: Workspace, fastest: Precision
) -> Iterator[tuple[Plan, Precision]]:
    """The runs that are not shipped, each with its precision. One seed of an entry is paired, so it has just one."""
    have = {run.record.id: run for folder in (shipped, WAITING) for run in Store(folder).runs()}
    begun = {run.record.id: run for run in Store(workspace.results).runs()} | have
    for entry in queue:
        try:
            plans = entry.plans(workspace)
        except UserError as error:
            log.warning("Skipped %s on %s. %s", entry.methods, entry.dataset, error)
            continue
        for seed in range(entry.seeds):
            own = [plan for plan in plans if plan.spec.seed == seed]
            used = {begun[plan.spec.id].record.environment.precision for plan in own if plan.spec.id in begun}
            wanted = [plan for plan in own if not _is_whole(have.get(plan.spec.id), plan)]
            if wanted and "bf16" in used and fastest == "fp32":
                log.warning(
                    "Skipped seed %d of %s on %s, which was begun in bf16. --precision bf16 trains it here too, "
                    "though slowly if the hardware lacks bf16.",
                    *(seed, entry.methods, entry.dataset),
                )
            else:
                yield from ((plan, "fp32" if "fp32" in used else fastest) for plan in wanted)


def _is_whole(run: StoredRun | None, plan: Plan) -> bool:
    if run is None or run.record.status == "diverged":
        return run is not None
    return all(run.target_evaluations(run.record.selected, branch) for branch in (None, *plan.branches))
