"""Training one `RunSpec` into a run folder. A finished run is reused, and an interrupted one resumes."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from dgbench.engine import model, provenance, tensorboard
from dgbench.engine.checkpoint import Checkpoints
from dgbench.engine.derived.parents import parents_of
from dgbench.engine.derived.start import Start
from dgbench.engine.device import Device, Runtime, explaining_out_of_memory
from dgbench.engine.inputs import Sources
from dgbench.engine.loop import Loop
from dgbench.engine.stepper import Stepper
from dgbench.engine.stored import remove_replaced, stored_beside, stored_model
from dgbench.errors import UserError
from dgbench.plumbing.files import clear_abandoned, locked, to_json
from dgbench.plumbing.tensors import Tensors, snapshot
from dgbench.results.defaults import differences
from dgbench.results.records import RunRecord
from dgbench.results.sources import keep
from dgbench.results.store import RunFolder, Store
from dgbench.spec import RunSpec
from dgbench.workspace import Workspace

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trained:
    folder: RunFolder
    record: RunRecord
    resumed_from: int
    """0 if it started afresh, and the number of steps if it had already ended."""


def train(
    spec: RunSpec,
    workspace: Workspace,
    runtime: Runtime | None = None,
    *,
    force: bool = False,
    parents: Sequence[str] = (),
    until: int | None = None,
) -> Trained:
    """`parents` has the folder of the run that it starts from, unless that is in the results folder.

    At the step `until` it pauses: the run stays unfinished, with a checkpoint and its history so far.
    """
    runtime = runtime or Runtime()
    device = runtime.open()
    folder = Store(workspace.results).folder(spec.id)
    _require_alike(folder, spec)
    if not force and (reused := _reuse(folder, spec, device)):
        if runtime.log:
            tensorboard.write_ended(folder, reused.record, workspace.results)
        return reused

    workspace = provenance.with_plugins_of(spec, workspace)
    plugins = provenance.own_plugins(spec, workspace.registry)
    provenance.require_unchanged(plugins)
    sources = Sources(spec, workspace)
    start = None
    for parent in parents_of(spec, parents, workspace):
        registry = parent.with_plugins(workspace).registry
        start = Start(spec, model.load(parent.folder, parent.record, parent.weights, registry))
    method = model.build(spec, sources.facts.train_images, workspace.registry, workspace.data, start=start)
    record = RunRecord(
        id=spec.id,
        spec=spec,
        status="unfinished",
        dataset=sources.facts,
        environment=device.environment(),
        steps=method.length(),
        notes=model.notes(method, spec),
        reported_shares=model.reported_shares(method),
        aliases=model.aliases(spec, workspace.registry),
        titles={plugin.name: plugin.title for plugin in plugins if plugin.kind == "methods"},
        written=now(),
    )
    with locked(folder.path / ".lock", f"training run {spec.id}"), explaining_out_of_memory(), model.naming(spec.name):
        _require_alike(folder, spec)
        if not force and (reused := _reuse(folder, spec, device)):
            return reused
        _announce(record)
        replaced = _ended(folder) if force else None
        checkpoints = Checkpoints(folder.checkpoints)
        clear_abandoned(folder.path)
        if force and not (replaced and folder.under_way):  # an interrupted replacement resumes like any run
            checkpoints.clear()
        inputs = sources.load(model.place(method, device.torch_device), device.torch_device)
        stepper = Stepper(method, spec, inputs, device)
        record = replace(record, environment=stepper.environment(), code=keep(plugins, workspace.results))
        earlier = folder.intact_record()
        if paused := earlier if earlier and earlier.status == "unfinished" else None:
            record = replace(record, history=paused.history)
        folder.write_record(record)
        loop = Loop(stepper, spec, checkpoints)
        with tensorboard.writing(record, workspace.results) if runtime.log else nullcontext() as watch:
            loop.run(runtime.checkpoint_every, watch, until)

        record = _conclude(record, loop, snapshot(method.state_dict()), folder)
        folder.write_record(record)
        if record.status != "unfinished":
            checkpoints.clear()
        remove_replaced(folder, replaced or paused, record)
    return Trained(folder, record, loop.resumed_from)


def _require_alike(folder: RunFolder, spec: RunSpec) -> None:
    """Another process may have taken the id since this run was planned."""
    if (record := folder.intact_record()) and (found := differences(spec, record.spec)):
        raise UserError(f"{folder.path} holds a run with {'; '.join(found)}. Repeat the command to plan another.")


def _ended(folder: RunFolder) -> RunRecord | None:
    record = folder.intact_record()
    return record if record and record.status != "unfinished" else None


def _reuse(folder: RunFolder, spec: RunSpec, device: Device) -> Trained | None:
    if not (record := _ended(folder)):
        return None
    made, here = record.environment, device.environment()
    how = ""
    if (made.device, made.precision) != (here.device, here.precision):
        how = f" It was made on {made.device} in {made.precision}, not {here.device} in {here.precision}."
    log.info("Run %s is already trained.%s --force trains it anew.", spec.id, how)
    return Trained(folder, record, record.steps)


def _announce(record: RunRecord) -> None:
    spec, environment = record.spec, record.environment
    protocol, sources = spec.conditions, ", ".join(spec.source_names)
    log.info("Run %s: %s on %s (%s), seed %d.", spec.id, spec.name, spec.labels.dataset, sources, spec.seed)
    log.info(
        "Protocol %s: %s (weights: %s), %s, %d steps of %d images per source, on %s in %s.",
        *(spec.labels.protocol, protocol.backbone, protocol.weights, protocol.pixels, record.steps),
        *(protocol.batch_size, environment.device, environment.precision),
    )
    log.info("Augmentation: %s.", protocol.augment)
    for note in record.notes:
        log.info("%s: %s", spec.name, note)


def _conclude(record: RunRecord, loop: Loop, last_weights: Tensors, folder: RunFolder) -> RunRecord:
    journal, spec = loop.journal, record.spec
    images = (len(journal.history.losses) - journal.untimed_steps) * len(spec.sources) * spec.conditions.batch_size
    fitted_at_once = record.steps == 1 < spec.conditions.steps
    record = replace(
        record,
        history=folder.write_file("history", ".json", to_json(journal.history)),
        environment=journal.environment,
        seconds=journal.seconds,
        images_per_second=None if fitted_at_once or not journal.seconds else images / journal.seconds,
        written=now(),
    )
    if loop.diverged_at is not None:
        return replace(record, status="diverged", diverged_at=loop.diverged_at)
    if len(journal.history.losses) < record.steps:
        return record

    assert journal.best
    if journal.best.step == record.steps:
        selected = last = stored_model(folder, last_weights, journal.history.validations[-1])
    else:
        selected = stored_model(folder, loop.best_weights, journal.best)
        last = stored_beside(selected, loop.best_weights, folder, last_weights, journal.history.validations[-1])
    return replace(record, status="finished", selected=selected, last=last)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
