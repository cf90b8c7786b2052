"""The data that a spec names, made ready for one method on one device."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from dgbench.data.feed.batches import Feed, Pool, noisy_labels
from dgbench.data.feed.cache import cache_key, cached_images
from dgbench.data.feed.randomness import generator
from dgbench.data.feed.samples import Samples
from dgbench.data.index import DomainIndex, flaws, index_domain, index_domains
from dgbench.data.index.splits import SplitRows, source_rows, split_rows
from dgbench.data.own.site import open_site
from dgbench.dataset import Dataset
from dgbench.engine.device import cuda_settings
from dgbench.engine.reopen import dataset_of
from dgbench.errors import UserError
from dgbench.method import Method
from dgbench.nn import Backbone
from dgbench.plumbing import progress
from dgbench.plumbing.files import atomic, clear_abandoned, digest, locked
from dgbench.plumbing.notices import say_once
from dgbench.results.records import DatasetFacts
from dgbench.spec import DomainSpec, RunSpec
from dgbench.workspace import Workspace
from dgbench.wrapper import innermost


def rows_of(index: DomainIndex, dataset: Dataset, spec: RunSpec, cache: Path) -> SplitRows:
    """The domain's split in this run. A source's is the one that training used, whichever domains the caller reads."""
    if not dataset.curated and DomainSpec(index.name, index.fingerprint) in spec.sources:
        found = _sources_in(dataset, spec, cache)
        unchanged = [source for source in found if DomainSpec(source.name, source.fingerprint) in spec.sources]
        return _rows_of_sources(unchanged, dataset, spec)[index.name]
    return split_rows(index, spec.conditions.holdout, spec.seed)


def scored_images(index: DomainIndex, spec: RunSpec) -> int | None:
    """How many of a target's images a score is now on. None where each seed draws its own."""
    return None if spec.protocol.holdout else len(split_rows(index, 0, spec.seed).test)


def _rows_of_sources(sources: Sequence[DomainIndex], dataset: Dataset, spec: RunSpec) -> dict[str, SplitRows]:
    rows = source_rows(sources, dataset.curated, spec.conditions.holdout, spec.seed)
    return {source.name: own for source, own in zip(sources, rows, strict=True)}


def _sources_in(dataset: Dataset, spec: RunSpec, cache: Path) -> list[DomainIndex]:
    return [index_domain(dataset, domain.name, cache) for domain in dataset.domains if domain.name in spec.source_names]


def _at_hand(runs: Iterable[RunSpec], workspace: Workspace) -> Iterator[tuple[RunSpec, Dataset, list[DomainIndex]]]:
    """Each different split of sources among these runs, with its data. Data that has gone is passed over."""
    alike = {(run.labels.dataset_path, run.sources, run.conditions.holdout and run.seed): run for run in runs}
    for run in alike.values():
        with suppress(UserError):
            dataset = dataset_of(run, workspace)
            if sources := _sources_in(dataset, run, workspace.cache):
                yield run, dataset, sources


def training_images(spec: RunSpec, workspace: Workspace) -> set[str]:
    """The short hashes of the sources' images that the run or an ancestor trained on, if that data is at hand."""
    return {
        source.short_hash(row)
        for run, dataset, sources in _at_hand(spec.lineage, workspace)
        for source, rows in zip(sources, _rows_of_sources(sources, dataset, run).values(), strict=True)
        for row in rows.train
    }


def index_for_scoring(
    spec: RunSpec, dataset: Dataset, seen: Sequence[str], unseen: Sequence[str], workspace: Workspace
) -> dict[str, DomainIndex]:
    """Index the domains to score. An unseen one is checked against the run's classes and sources, and gets notes."""
    cache = workspace.cache
    indices = index_domains(dataset, seen, unseen, cache, workspace.said)
    sources: list[DomainIndex] = []
    if unseen and not dataset.curated and spec.dataset == dataset.registered_name:
        with suppress(UserError):  # a new site can be scored when the sources are no longer at hand
            sources = _sources_in(dataset, spec, cache) or _sources_in(dataset_of(spec, workspace), spec, cache)
    # Another data set may have been made from the same files, and an ancestor's domain may have another name here.
    checked = set(spec.sources if spec.dataset == dataset.registered_name else ())
    others = (run for run in spec.lineage if unseen and not checked.issuperset(run.sources))
    found_elsewhere = (source for _, _, own in _at_hand(others, workspace) for source in own)
    elsewhere = [source for source in found_elsewhere if DomainSpec(source.name, source.fingerprint) not in checked]
    for name in unseen:
        index = indices[name]
        found = flaws.of_target(index, sources, spec.classes, spec.conditions.holdout)
        indices[name] = index.with_flaws([*found, *flaws.files_shared(index, elsewhere)])
        say_once(indices[name].flaws, workspace.said)
    return indices


def load_samples(
    index: DomainIndex, spec: RunSpec, method: Method, device: torch.device, workspace: Workspace
) -> Samples:
    """The domain's decoded images, or its features if the method's backbone is fixed."""
    protocol, backbone, cache = spec.conditions, innermost(method).backbone, workspace.cache
    if not backbone.fixed:
        return Samples(cached_images(index, protocol, cache, workspace.said), device)
    key = digest([cache_key(index, protocol), protocol.image_size, backbone.name, spec.started_from or spec.weights])[
        :24
    ]
    path = cache / "features" / f"{key}.npy"
    with locked(path.with_suffix(".lock"), f"computing the features of {index.name}"):
        clear_abandoned(path.parent)
        if not path.exists():
            images = Samples(cached_images(index, protocol, cache, workspace.said), device)
            _write_features(backbone, images, index, protocol.image_size, path)
    return Samples(np.load(path, mmap_mode="r"), device)


@torch.no_grad()
@cuda_settings()
def _write_features(backbone: Backbone, images: Samples, index: DomainIndex, size: tuple[int, int], path: Path) -> None:
    """Batch by batch, since a large domain's features need not fit in memory."""
    header = {"descr": "<f4", "fortran_order": False, "shape": (len(index), backbone.width)}
    done = 0
    with (
        atomic(path) as temporary,
        temporary.open("wb") as file,
        progress.task(f"Computing the features of {index.name}", len(index)) as update,
    ):
        np.lib.format.write_array_header_1_0(file, header)
        for batch in images.plain(np.arange(len(index)), size, backbone.normalise):
            file.write(backbone(batch).cpu().numpy().astype("<f4").tobytes())
            done += len(batch)
            update(done)


@dataclass(frozen=True)
class Inputs:
    feed: Feed
    validation: dict[str, Pool]


class Sources:
    """The domains that training may read: the spec's sources, and any validation or unlabelled images that it names."""

    def __init__(self, spec: RunSpec, workspace: Workspace, with_site: bool = True) -> None:
        self._spec, self._workspace = spec, workspace
        dataset = dataset_of(spec, workspace)
        unlabelled = [spec.unlabelled] if spec.unlabelled else []
        # The warnings were given when the run was planned, perhaps by another process.
        self._indices: dict[str, DomainIndex] = {}
        for domain in (*spec.sources, *spec.validation, *unlabelled):
            present = any(domain.name == known.name for known in dataset.domains)
            index = index_domain(dataset, domain.name, workspace.cache) if present else None
            if index is None or index.fingerprint != domain.fingerprint:
                raise UserError(f"The images of {domain.name} changed after run {spec.id} was planned. Start it again.")
            self._indices[domain.name] = index
        self._rows = _rows_of_sources([self._indices[name] for name in spec.source_names], dataset, spec)
        self._rows |= {d.name: rows_of(self._indices[d.name], dataset, spec, workspace.cache) for d in unlabelled}
        self._site = None
        if spec.site and spec.trains and with_site:
            self._site = open_site(str(spec.labels.site_path), spec, workspace.cache, workspace.said)
            if self._site.spec() != spec.site:
                raise UserError(f"The images of {spec.site.name} changed after run {spec.id} was planned. Start again.")
        for name in spec.source_names:
            more = "groups" if any(self._indices[name].groups) else "different images"
            for purpose, rows in (("training", self._rows[name].train), ("validation", self._rows[name].val)):
                if not len(rows) and not (spec.validation and purpose == "validation"):
                    raise UserError(f"{name} has no {purpose} images. Add {more} to it, or take it out of --source.")
        if len(spec.classes) < 2:
            raise UserError(f"The sources have only the class {spec.classes[0]}. Add images of another class.")
        sources = [self._indices[name] for name in spec.source_names]
        notes = [note for name in (*spec.source_names, *spec.validation_names) for note in self._indices[name].notes]
        if not dataset.curated:
            splits = [self._rows[name] for name in spec.source_names]
            notes += [flaw.note for flaw in flaws.of_sources(sources, splits, spec.classes, spec.conditions.holdout)]
        self.facts = DatasetFacts(
            domains=tuple(dataset.domains),
            train_images=tuple(len(self._rows[name].train) for name in spec.source_names),
            synthetic=dataset.synthetic,
            notes=tuple(dict.fromkeys(notes)),
            title=workspace.registry.get("datasets", spec.dataset).title.text if spec.dataset else "",
            official_metric=dataset.official_metric,
        )

    def load(self, method: Method, device: torch.device) -> Inputs:
        spec, protocol = self._spec, self._spec.conditions
        loaded = {
            name: load_samples(index, spec, method, device, self._workspace) for name, index in self._indices.items()
        }
        training = []
        for name in spec.source_names:
            rows, labels = self._rows[name], self._indices[name].label_numbers(spec.classes)
            random = generator(spec.seed, "label noise", name)
            noisy = noisy_labels(labels[rows.train], protocol.label_noise, len(spec.classes), random)
            training.append(Pool(loaded[name], rows.train, noisy))
        judged = {name: np.arange(len(self._indices[name])) for name in spec.validation_names}
        validation = {}
        for name, chosen in (judged or {name: self._rows[name].val for name in spec.source_names}).items():
            index = self._indices[name]
            labels = index.label_numbers(spec.classes)[chosen]
            validation[name] = Pool(loaded[name], chosen, labels, index.subgroups_of(chosen))
        unlabelled = None
        if spec.unlabelled:
            target_rows = self._rows[spec.unlabelled.name].test
            unlabelled = Pool(loaded[spec.unlabelled.name], target_rows, np.zeros_like(target_rows))
        if self._site:
            every = np.arange(len(self._site.index))
            unlabelled = Pool(load_samples(self._site.index, spec, method, device, self._workspace), every, 0 * every)
        return Inputs(Feed(training, unlabelled, protocol, spec.seed, innermost(method).backbone.normalise), validation)
