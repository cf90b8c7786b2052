"""`dgbench train` as a function: plan a run, train it, and score it on its targets."""

import logging
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import partial

from dgbench.engine.derived.combining import combine
from dgbench.engine.device import Runtime
from dgbench.engine.evaluate import Scorer
from dgbench.engine.forecast import warn_if_long
from dgbench.engine.plan import Plan, Request, plan, selected_otherwise
from dgbench.engine.provenance import with_plugins_of
from dgbench.engine.reopen import dataset_of
from dgbench.engine.train import train
from dgbench.errors import UserError
from dgbench.results.outcome import Outcome
from dgbench.results.records import RunRecord
from dgbench.results.store import RunFolder, Store
from dgbench.workspace import Workspace

log = logging.getLogger(__name__)


def run(
    request: Request, workspace: Workspace | None = None, runtime: Runtime | None = None, *, force: bool = False
) -> list[Outcome]:
    """Train a run, score it, and return an `Outcome` for each target, or a single one if there is no target.

        (outcome,) = dgbench.run(Request("bn", "demo", target="ink"))
        print(outcome.run, outcome.target_accuracy)

    `workspace` says where the data, results and plugins are, and `runtime` chooses the device. A finished run is
    reused, and an interrupted one resumes. `force` trains it anew, and keeps the old result until that is done.
    """
    workspace, runtime = workspace or Workspace(), runtime or Runtime()
    runtime.open()  # a missing GPU is reported before the data is read
    planned = plan(request, workspace)
    earlier = Store(workspace.results).folder(planned.spec.id).intact_record()
    if force or not earlier or earlier.status == "unfinished":
        warn_if_long([planned.spec], runtime, workspace.registry)
    return carry_out(planned, workspace, runtime, force=force)


def carry_out(planned: Plan, workspace: Workspace, runtime: Runtime, *, force: bool = False) -> list[Outcome]:
    make = partial(train, until=planned.until) if planned.spec.trains else combine
    trained = make(planned.spec, workspace, runtime, force=force, parents=planned.parents)
    # A table loads no plugin, so the record must say this. A new attempt has a new record.
    if notes := [n for n in selected_otherwise(trained.record, workspace.registry) if n not in trained.record.notes]:
        with suppress(OSError):  # the folder may be read-only
            trained.folder.write_record(replace(trained.record, notes=(*trained.record.notes, *notes)))
    # A reused run may have been made from another copy of the data, or under another protocol's name.
    record = replace(trained.record, spec=planned.spec)
    outcome = Outcome(record, resumed_from=trained.resumed_from)
    lost = _lost_cells(trained.folder, record)
    if record.status != "finished" or not (planned.targets or lost):
        return [replace(outcome, target=target) for target in planned.targets] or [outcome]
    workspace = with_plugins_of(record.spec, workspace)
    dataset = dataset_of(record.spec, workspace)
    scorer = Scorer(trained.folder, record, dataset, workspace, runtime)
    evaluations = scorer.score(planned.targets)
    for source in planned.branches:
        scorer.score(planned.targets, branch=source)
    refusals = []
    for label in planned.adaptations:
        try:
            scorer.score(planned.targets, adapt=label)
        except UserError as refusal:  # the other adaptations may suit the method
            refusals.append(refusal)
    for domain, branch, adaptation in lost:
        try:
            if all(domain != known.name for known in dataset.domains):
                raise UserError(f"{dataset.name} no longer has that domain.")
            scorer.score([domain], branch=branch, adapt=adaptation)
        except UserError as error:
            log.warning("Run %s has new weights, so it has lost its score on %s. %s", record.id, domain, error)
    if refusals:
        raise refusals[0]
    return [replace(outcome, evaluation=evaluation) for evaluation in evaluations] or [outcome]


def _lost_cells(folder: RunFolder, record: RunRecord) -> list[tuple[str, str | None, str | None]]:
    """Each domain, branch and adaptation that only the weights of a replaced attempt were scored with."""
    current = [model.weights_sha256 for model in (record.selected, record.last) if model]
    scored: dict[tuple[str, str | None, str | None], set[str]] = defaultdict(set)
    for each in folder.evaluations():
        if each.split == "test" and not each.foreign:
            scored[each.domain.name, each.branch, each.adaptation].add(each.weights_sha256)
    return [cell for cell, weights in scored.items() if weights.isdisjoint(current)]
