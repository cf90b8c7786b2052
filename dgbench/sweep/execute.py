"""Training what a sweep lacks, behind one progress view."""

import logging
import shutil
import uuid
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path

from dgbench.engine.device import Runtime
from dgbench.engine.forecast import warn_if_long
from dgbench.errors import DgbenchError, UserError
from dgbench.plumbing import progress
from dgbench.plumbing.choices import Keep
from dgbench.plumbing.notices import say_once
from dgbench.plumbing.words import count
from dgbench.results import sources
from dgbench.results.records import Source
from dgbench.results.store import Store
from dgbench.sweep.combining import combinations, plan_combined
from dgbench.sweep.halving import Halving
from dgbench.sweep.job import Job
from dgbench.sweep.launchers import Launcher
from dgbench.sweep.launchers.local import Local
from dgbench.sweep.launchers.ray import Ray
from dgbench.sweep.planning import Sweep, plan_sweep
from dgbench.sweep.search import searches
from dgbench.sweep.survey import Pending, Survey, survey
from dgbench.workspace import Workspace

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Failure:
    """A run that failed: its id, a description of it, the cause in one line, and its log file."""

    run: str
    description: str
    cause: str
    log: Path

    def __str__(self) -> str:
        return f"Run {self.run} ({self.description}): {self.cause}\n  Its log: {self.log}"


@dataclass(frozen=True)
class Summary:
    """What a sweep did. `raise_for_failures()` raises an error that lists its `failures`, if there are any."""

    runs: list[str]
    """The ids of all the sweep's runs, for `tables_of`."""
    failures: list[Failure]

    def raise_for_failures(self) -> None:
        if self.failures:
            count = f"{len(self.failures)} of {len(self.runs)} runs failed. The same command tries them again."
            raise DgbenchError("\n".join([count, *map(str, self.failures)]))


def sweep(
    request: Sweep,
    workspace: Workspace | None = None,
    runtime: Runtime | None = None,
    launcher: Launcher | None = None,
    *,
    keep: Keep = "all",
    force: bool = False,
) -> Summary:
    """Train what a `Sweep` lacks, and return its `Summary`. A run that fails does not stop the others.

        summary = sweep(Sweep("demo", "bn,dson", seeds=3), launcher=Local(workers=2))

    `launcher` is `Local`, `Ray` or `Slurm`. `keep` says which of the new weights stay: "all", "selected" or "none".
    `force` trains finished runs anew. This is `plan_sweep`, `survey` and `execute` in turn. Workers import the calling
    script, so call it under `if __name__ == "__main__":`.
    """
    workspace, runtime, launcher = workspace or Workspace(), runtime or Runtime(), launcher or Local()
    launcher.check(runtime)
    if (ways := combinations(request.combine, request.trials)) and keep == "none":
        raise UserError("--combine needs the weights of the trials. Pass --keep-weights selected in place of none.")
    surveyed, halving = prepare(request, workspace, keep, force)
    log.info("%s", surveyed)
    if halving:
        trained = _in_rounds(halving, surveyed, workspace, runtime, launcher, keep)
    else:
        trained = execute(surveyed, workspace, runtime, launcher)
    if not ways:
        return trained
    trials = halving.survivors() if halving else [(search, len(search)) for search in searches(surveyed.plans)]
    if not (combined := plan_combined(trials, ways, workspace)):
        return trained
    surveyed = survey(combined, workspace, keep=keep, select=request.select, force=force)
    log.info("Combining the trials. %s", surveyed)
    made = execute(surveyed, workspace, runtime, launcher)
    return Summary(trained.runs + made.runs, trained.failures + made.failures)


def prepare(request: Sweep, workspace: Workspace, keep: Keep, force: bool) -> tuple[Survey, Halving | None]:
    """What a sweep has left to do, and its rounds if it halves. This writes no results."""
    if request.halving and force:
        raise UserError(
            "--force replaces a run once it is complete, and --halving leaves most trials incomplete. Leave out one of "
            "the two, or pass another --results."
        )
    plans = plan_sweep(request, workspace)
    if not request.halving:
        return survey(plans, workspace, keep=keep, select=request.select, force=force), None
    halving = Halving(plans, workspace)
    left = survey(halving.unsettled(), workspace, keep=keep)
    stopped, percent = len(plans) - len(left.plans), round(100 * halving.share())
    return replace(left, plans=plans, stopped=stopped, steps_percent=percent), halving


def _in_rounds(
    halving: Halving, whole: Survey, workspace: Workspace, runtime: Runtime, launcher: Launcher, keep: Keep
) -> Summary:
    """A search in which a trial fails waits for it: to go on without it would be another search."""
    _forecast(whole, workspace, runtime, launcher)
    every_seed = sorted({planned.spec.seed for planned in whole.plans})
    # A round waits for its slowest trial, so a cluster is kept busy with all seeds at once.
    batches = [[seed] for seed in every_seed] if isinstance(launcher, Local) else [every_seed]
    tried: set[tuple[str, int | None]] = set()
    failures: list[Failure] = []
    for seeds in batches:
        while True:
            halving.record_stops(keep, seeds)
            if not (plans := [each for each in halving.next_plans(seeds) if (each.spec.id, each.until) not in tried]):
                break
            tried |= {(each.spec.id, each.until) for each in plans}
            if pending := (surveyed := survey(plans, workspace, keep=keep)).pending:
                log.info("Halving%s: %s.", f", seed {seeds[0]}" if len(batches) > 1 else "", _destinations(pending))
                failures += _launch(surveyed, workspace, runtime, launcher)
    return Summary([planned.spec.id for planned in whole.plans], failures)


def _destinations(pending: Sequence[Pending]) -> str:
    """Such as '5 trials to step 100, 3 trials to the end'."""
    steps = Counter(run.plan.until for run in pending)
    return ", ".join(f"{count(n, 'trial')} to {f'step {step}' if step else 'the end'}" for step, n in steps.items())


def execute(surveyed: Survey, workspace: Workspace, runtime: Runtime, launcher: Launcher) -> Summary:
    """Train the runs that `survey` found pending. One that fails joins the `Summary`, and the others go on."""
    ids = [planned.spec.id for planned in surveyed.plans]
    if not surveyed.pending:
        return Summary(ids, [])
    _forecast(surveyed, workspace, runtime, launcher)
    return Summary(ids, _launch(surveyed, workspace, runtime, launcher))


def _forecast(surveyed: Survey, workspace: Workspace, runtime: Runtime, launcher: Launcher) -> None:
    if (isinstance(launcher, Local) or (isinstance(launcher, Ray) and not launcher.address)) and not launcher.gpus:
        warn_if_long(
            [run.plan.spec for run in surveyed.pending if run.trains and run.plan.spec.trains],
            runtime,
            workspace.registry,
            surveyed.steps_percent / 100,
        )


def _launch(surveyed: Survey, workspace: Workspace, runtime: Runtime, launcher: Launcher) -> list[Failure]:
    with _scratch(workspace.results) as scratch:
        stored = _stored_plugins(surveyed, workspace)
        surveyed.fill_caches(workspace)
        jobs = []
        for run in surveyed.pending:
            plugins = tuple(stored[path] for path in run.plan.plugin_paths)
            folders = workspace.data, workspace.results, scratch
            replaces = Store(workspace.results).folder(run.plan.spec.id).intact_record() if run.anew else None
            jobs.append(Job(run.plan, runtime, *folders, plugins=plugins, keep=run.keep, replaces=replaces))
        try:
            return _follow(jobs, launcher, workspace.said)
        except KeyboardInterrupt:
            log.info("Stopped. Runs and checkpoints are kept: to go on, repeat the command (without any --force).")
            raise


def _stored_plugins(surveyed: Survey, workspace: Workspace) -> dict[str, Source]:
    """By their paths. Workers run the stored source, so that an edit does not disturb the runs that still wait."""
    paths = {path for run in surveyed.pending for path in run.plan.plugin_paths}
    plugins = {str(plugin.code.entry): plugin for plugin in workspace.registry.from_paths}
    if missing := paths - plugins.keys():
        raise UserError(f"The runs were planned with the plugin {min(missing)}. Give the workspace that has it.")
    return {path: sources.keep([plugins[path]], workspace.results)[0] for path in paths}


@contextmanager
def _scratch(results: Path) -> Iterator[Path]:
    """If this process is killed the folder stays, since jobs on a cluster may outlive it."""
    folder = results / "sweeps" / f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{uuid.uuid4().hex[:6]}"
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _follow(jobs: Sequence[Job], launcher: Launcher, said: set[str]) -> list[Failure]:
    waiting, failures = {job.id: job for job in jobs}, []
    statuses = jobs[0].status.parent
    statuses.mkdir(parents=True, exist_ok=True)
    for job in jobs:
        job.status.unlink(missing_ok=True)
    with progress.task("Runs", len(jobs)) as update, closing(launcher.run(jobs)) as events:
        for event in events:
            if event:
                job, result = event
                del waiting[job.id]
                job.status.unlink(missing_ok=True)
                say_once(result.warnings, said)
                if result.error:
                    # A worker that was killed, or never started, could not say so itself. The disk may be full.
                    with suppress(OSError), job.log.open("a", encoding="utf-8") as file:
                        print(f"Failed: {result.error}", file=file)
                    failures.append(Failure(job.id, str(job), result.error, job.log))
                    log.warning("Run %s (%s) failed; the others go on. Its log: %s", job.id, job, job.log)
            running = {run: (first, now) for run, first, now in _shares(statuses) if run in waiting}
            detail = [f"{waiting[run]}: {int(100 * now)}%" for run, (_, now) in running.items()]
            detail = detail if len(detail) < 2 else [f"{len(detail)} running"]
            detail += [f"{len(failures)} failed"] if failures else []
            # What a resumed run had done before took none of this time, so it says nothing of the time left.
            under_way = sum(min(now - first, 0.99) for first, now in running.values())
            update(len(jobs) - len(waiting) + under_way, "  ".join(detail))
    return failures


def _shares(statuses: Path) -> Iterator[tuple[str, float, float]]:
    """Each running run, with the share of its steps that it had done at its start, and has done now."""
    for path in statuses.glob("*"):
        with suppress(OSError, ValueError):  # it is being written, or its run has just ended
            first, done, total = map(float, path.read_text().split())
            yield path.name, first / total, done / total
