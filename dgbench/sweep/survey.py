"""Which of a sweep's runs are done, whether the rest can be trained, and how much disk they need."""

import logging
import shutil
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from pathlib import Path
from typing import get_args

from rich.filesize import decimal

from dgbench.data.feed.cache import cache_key, cached_images
from dgbench.data.index import DomainIndex, index_domain
from dgbench.engine import model
from dgbench.engine.adapt import Chosen
from dgbench.engine.inputs import Sources, scored_images
from dgbench.engine.plan import Plan, selected_otherwise
from dgbench.engine.provenance import own_plugins
from dgbench.engine.reopen import dataset_of
from dgbench.errors import UserError, first_line, unknown
from dgbench.plugins import Registry
from dgbench.plumbing import progress
from dgbench.plumbing.choices import Keep
from dgbench.plumbing.files import digest
from dgbench.plumbing.words import count
from dgbench.protocols.schema import Protocol
from dgbench.results.records import Model
from dgbench.results.store import DamagedRecord, RunFolder, Store, StoredRun
from dgbench.spec import RunSpec
from dgbench.workspace import Workspace

log = logging.getLogger(__name__)

_RECORD_BYTES = 10_000
_WEIGHTS_IN_A_CHECKPOINT = 4
_BYTES_PER_STEP = 24
_BYTES_PER_IMAGE_ID_AND_LABEL = 48


@dataclass(frozen=True)
class Pending:
    plan: Plan
    keep: Keep
    anew: bool = False
    trains: bool = True
    """False for a finished run that only lacks a score."""


@dataclass
class Survey:
    """What a sweep has left to do. Print it for the text of `--dry-run`, or call `as_dict()` for the counts."""

    plans: Sequence[Plan]
    pending: list[Pending] = field(default_factory=list)
    results_bytes: int = 0
    """An estimate, which supposes that the selected weights are never the last."""
    caches: dict[str, tuple[DomainIndex, Protocol]] = field(default_factory=dict)
    """The decoded images that are needed and not there yet."""
    stopped: int = 0
    """The trials that halving has stopped, which count as done."""
    steps_percent: int = 100
    """How much of the full searches' training halving leaves."""

    @property
    def cache_bytes(self) -> int:
        return sum(len(index) * prod(protocol.cache_size) * 3 for index, protocol in self.caches.values())

    def as_dict(self) -> dict[str, int]:
        return {
            "runs": len(self.plans),
            "helpers": sum(planned.spec.role == "helper" for planned in self.plans),
            "done": len(self.plans) - len(self.pending),
            "to_do": len(self.pending),
            "anew": sum(pending.anew for pending in self.pending),
            "results_bytes": self.results_bytes,
            "cache_bytes": self.cache_bytes,
            "stopped": self.stopped,
            "steps_percent": self.steps_percent,
        }

    def __str__(self) -> str:
        counts = self.as_dict()
        helpers = f" ({counts['helpers']:,} of them leave-one-out helpers)" if counts["helpers"] else ""
        anew = f" ({counts['anew']:,} trained before, and to be trained anew)" if counts["anew"] else ""
        cache = f", and {decimal(self.cache_bytes)} for decoded images" if self.caches else ""
        disk = f"about {decimal(self.results_bytes)} for results{cache}" if self.pending else "none"
        done = f"{counts['done']:,} done" + (f" ({self.stopped:,} of them stopped)" if self.stopped else "")
        runs = f"{count(counts['runs'], 'run')}{helpers}, {done}, {counts['to_do']:,} to do{anew}"
        halving = f" Halving takes about {self.steps_percent}% of the steps." if self.steps_percent < 100 else ""
        return f"Plan: {runs}.{halving}\nDisk needed: {disk}."

    def fill_caches(self, workspace: Workspace) -> None:
        """Decode here and once, rather than in every worker while its GPU waits."""
        for index, protocol in self.caches.values():
            cached_images(index, protocol, workspace.cache, workspace.said)


def survey(
    plans: Sequence[Plan],
    workspace: Workspace,
    *,
    keep: Keep = "all",
    select: str = "source",
    force: bool = False,
    branches: Mapping[str, tuple[str, ...]] | None = None,
) -> Survey:
    """Compare the plans with the results folder, without writing to it. Raises if a method refuses its conditions.

    `branches` names, by a run's id, the sources whose branches must also be scored alone.
    """
    if keep not in get_args(Keep):
        raise unknown("--keep-weights value", keep, get_args(Keep))
    found, store, facts = Survey(plans), Store(workspace.results), _Facts(workspace)
    with progress.task("Checking runs", None) as update:
        for done, planned in enumerate(plans, 1):
            spec, indices = planned.spec, facts.indices(planned)
            folder = store.folder(spec.id)
            planned = replace(planned, branches=(branches or {}).get(spec.id, planned.branches))
            pending = _pending(planned, folder, facts.scores(planned), keep, workspace.registry, select != "source")
            if force and folder.path.exists():
                pending = Pending(planned, keep, anew=True)
            if pending:
                found.pending.append(pending)
                found.results_bytes += _bytes(pending, facts.weights_bytes(planned, indices), indices)
                found.caches |= facts.new_caches(spec.conditions, indices)
            update(done)
    if facts.refusals:
        raise UserError("\n".join([*facts.refusals.values(), "Nothing was trained."]))
    _warn_if_short_of_space(found.results_bytes, workspace.results)
    return found


def _pending(
    planned: Plan,
    folder: RunFolder,
    wanted: list[tuple[str, int | None]],
    keep: Keep,
    registry: Registry,
    needs_last: bool,
) -> Pending | None:
    try:
        record = folder.record()
    except DamagedRecord:
        return Pending(planned, keep, anew=True)
    if not record or record.status == "unfinished":
        return Pending(planned, keep)
    if not (record.selected and record.last):
        return None
    run = StoredRun(folder, record, folder.evaluations())

    def lacks(weights: Model, branch: str | None = None, adaptation: str | None = None) -> bool:
        found = run.target_evaluations(weights, branch, adaptation)
        # 0.1.0 did not examine whether a plugin adapts to the test images, which takes only the weights.
        examined = [e for e in found if e.adapted_itself is not None or adaptation]
        if len(examined) < len(found) and folder.has(weights.file):
            found = examined if any(p.kind == "methods" for p in own_plugins(record.spec, registry)) else found
        return not {(e.domain.fingerprint, size) for e in found for size in (e.scores.images, None)}.issuperset(wanted)

    needed = [record.selected, record.last] if needs_last or folder.has(record.last.file) else [record.selected]
    unscored = [weights for weights in needed for each in (None, *planned.adaptations) if lacks(weights, None, each)]
    unscored += [record.selected for branch in planned.branches if lacks(record.selected, branch)]
    if not unscored and set(selected_otherwise(record, registry)).issubset(record.notes):
        return None
    if not all(folder.has(weights.file) for weights in unscored):
        return Pending(planned, keep, anew=True)
    # Weights that an earlier command chose to keep are not this sweep's to remove.
    return Pending(planned, "all" if run.evaluations else keep, trains=False)


def _bytes(pending: Pending, weights: int, indices: dict[str, DomainIndex]) -> int:
    spec = pending.plan.spec
    images = sum(len(indices[target]) for target in pending.plan.targets)
    predictions = images * (4 * len(spec.classes) + _BYTES_PER_IMAGE_ID_AND_LABEL)
    copies = _WEIGHTS_IN_A_CHECKPOINT if pending.plan.until else {"none": 0, "selected": 1, "all": 2}[pending.keep]
    return (
        copies * weights
        + 2 * (1 + len(pending.plan.adaptations)) * predictions
        + _BYTES_PER_STEP * spec.protocol.steps
        + _RECORD_BYTES
    )


def _warn_if_short_of_space(needed: int, results: Path) -> None:
    free = shutil.disk_usage(next(folder for folder in (results, *results.parents) if folder.exists())).free
    if free < needed:
        log.warning("%s has only %s free. --keep-weights selected or none needs less.", results, decimal(free))


class _Facts:
    """What takes time to find out, and is the same for many runs."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._indices: dict[Hashable, DomainIndex] = {}
        self._scored: dict[Hashable, tuple[str, int | None]] = {}
        self._sizes: dict[Hashable, int] = {}
        self._checked: set[Hashable] = set()
        self._decoded: set[Hashable] = set()
        self.refusals: dict[str, str] = {}

    def indices(self, planned: Plan) -> dict[str, DomainIndex]:
        spec, names = planned.spec, (*planned.spec.source_names, *planned.targets)
        data = _data(spec)
        if missing := [name for name in names if (data, name) not in self._indices]:
            dataset = dataset_of(spec, self._workspace)
            self._indices |= {(data, name): index_domain(dataset, name, self._workspace.cache) for name in missing}
        return {name: self._indices[data, name] for name in names}

    def scores(self, planned: Plan) -> list[tuple[str, int | None]]:
        """Each target's fingerprint, and the number of images that its score must be on."""
        spec, indices = planned.spec, self.indices(planned)
        keys = {(_data(spec), spec.protocol.holdout, name): indices[name] for name in planned.targets}
        self._scored |= {k: (i.fingerprint, scored_images(i, spec)) for k, i in keys.items() if k not in self._scored}
        return [self._scored[key] for key in keys]

    def new_caches(
        self, protocol: Protocol, indices: dict[str, DomainIndex]
    ) -> dict[str, tuple[DomainIndex, Protocol]]:
        found = {}
        for index in indices.values():
            if (
                seen := (index.fingerprint, index.generator, protocol.cache_size, protocol.resize)
            ) not in self._decoded:
                self._decoded.add(seen)
                key = cache_key(index, protocol)
                if not (self._workspace.cache / "images" / f"{key}.rgb").exists():
                    found[key] = index, protocol
        return found

    def weights_bytes(self, planned: Plan, indices: dict[str, DomainIndex]) -> int:
        """Builds the method, as its first run would, and notes a refusal of it or of an adaptation."""
        spec = planned.spec
        if spec.dataset is None and (data := (spec.sources, spec.protocol.holdout)) not in self._checked:
            self._checked.add(data)
            Sources(spec, self._workspace)  # refuses a domain of the user's that is too small to split
        key = (spec.name, digest(spec.variant), spec.protocol, spec.weights, len(spec.sources), spec.classes)
        if key not in self._sizes:
            self._sizes[key] = 0
            try:
                images = [indices[name].splits.count("train") for name in spec.source_names]
                method = model.build(spec, images, self._workspace.registry, data=None)
                self._sizes[key] = len(spec.members) * sum(tensor.nbytes for tensor in method.state_dict().values())
                with model.naming(spec.name):
                    for label in planned.adaptations:
                        Chosen.named(label, self._workspace.registry).on(method.eval(), method.predict)
            except UserError as refusal:
                role = "As a leave-one-out helper, which has one source fewer, " if spec.role == "helper" else ""
                self.refusals.setdefault(spec.name, f"{role}{refusal}")
            except Exception as error:  # a fault in one plugin must not stop the other methods
                log.warning(
                    "%s cannot be built (%s). Its runs' logs will have the details.", spec.name, first_line(error)
                )
        return self._sizes[key]


def _data(spec: RunSpec) -> Hashable:
    return spec.dataset or spec.labels.dataset_path, digest(spec.data_options)
