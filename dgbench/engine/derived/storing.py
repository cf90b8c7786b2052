"""Storing a derived run. Nothing is written until it is whole, so a kill costs only the time."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from dgbench.engine import model
from dgbench.engine.derived.parents import Finished
from dgbench.engine.device import explaining_out_of_memory
from dgbench.engine.stored import remove_replaced, stored_model
from dgbench.engine.train import Trained, now
from dgbench.errors import UserError
from dgbench.method import Method
from dgbench.plugins import Plugin
from dgbench.plumbing.files import clear_abandoned, locked
from dgbench.plumbing.tensors import snapshot
from dgbench.results.records import DatasetFacts, RunRecord, Validation
from dgbench.results.sources import carry_over, keep
from dgbench.results.store import Store
from dgbench.spec import RunSpec
from dgbench.workspace import Workspace

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Made:
    """What an operation made. Whatever is None is taken from the first parent."""

    method: Method
    parents: Sequence[Finished]
    notes: tuple[str, ...] = ()
    validation: Validation | None = None
    dataset: DatasetFacts | None = None
    temperature: float | None = None
    plugins: Sequence[Plugin] = ()
    """The user's own, whose source is kept."""


def derive(spec: RunSpec, workspace: Workspace, make: Callable[[], Made], force: bool = False) -> Trained:
    """The stored run, which `make` makes unless it is there already."""
    assert spec.made
    folder = Store(workspace.results).folder(spec.id)
    earlier = folder.intact_record()
    if earlier and earlier.selected and folder.has(earlier.selected.file) and not force:
        log.info("Run %s is already made. --force makes it anew.", spec.id)
        return Trained(folder, earlier, earlier.steps)
    began = time.monotonic()
    with explaining_out_of_memory(), model.naming(spec.made.parents[0].spec.name):
        made = make()
    weights = snapshot(made.method.state_dict())
    if not all(weights[name].isfinite().all() for name, _ in made.method.named_parameters() if name in weights):
        raise UserError(f"The weights of {spec.name} are not finite, so nothing was stored. Try a lower rate.")
    record = _record(spec, made, time.monotonic() - began, workspace)
    with locked(folder.path / ".lock", f"storing run {spec.id}"):
        clear_abandoned(folder.path)
        stored = stored_model(folder, weights, made.validation or made.parents[0].weights.validation)
        record = replace(record, selected=stored, last=stored)
        folder.write_record(record)
        remove_replaced(folder, earlier, record)
    return Trained(folder, record, 0)


def _record(spec: RunSpec, made: Made, seconds: float, workspace: Workspace) -> RunRecord:
    """Its environment is that of the training, which decides whether two runs were computed alike."""
    records = [parent.record for parent in made.parents]
    first = records[0]
    code = [*(source for record in records for source in record.code), *keep(made.plugins, workspace.results)]
    for parent in made.parents:
        carry_over(parent.record.code, parent.folder.results, workspace.results)
    return RunRecord(
        id=spec.id,
        spec=spec,
        status="finished",
        dataset=made.dataset or first.dataset,
        environment=first.environment,
        steps=first.steps,
        notes=tuple(dict.fromkeys([*(note for record in records for note in record.footnotes()), *made.notes])),
        reported_shares=first.reported_shares,
        aliases=first.other_names(),
        titles=first.titles | {plugin.name: plugin.title for plugin in made.plugins},
        seconds=seconds,
        written=now(),
        code=tuple(source for place, source in enumerate(code) if source not in code[:place]),
        inherits_validation=made.validation is None,
        temperature=made.temperature,
    )
