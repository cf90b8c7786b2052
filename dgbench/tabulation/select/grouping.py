"""Which of our runs may stand in one table."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from dgbench.options import flatten
from dgbench.plumbing.files import legible
from dgbench.protocols.schema import Protocol
from dgbench.results.records import Evaluation, Model, RunRecord
from dgbench.results.summaries import Run
from dgbench.spec import DomainSpec, RunSpec, SiteSpec

Fingerprints = dict[str, str]
Keys = tuple[str, ...]
"""The protocol's keys that `--across` names."""
_RULE = ""
"""A key that is no domain's name."""


class Entry(NamedTuple):
    """A run and a domain that it has not seen, whether or not it has been scored there."""

    run: RunRecord
    evaluations: Sequence[Evaluation]
    target: str
    fingerprint: str | None
    images: int | None = None
    """How many of the target's images a score must be on, where it has been scored on several selections of them."""

    @property
    def spec(self) -> RunSpec:
        return self.run.spec

    def evaluation(self, model: Model | None, adaptation: str | None = None) -> Evaluation | None:
        wanted = model and (model.weights_sha256, adaptation, self.target, self.fingerprint)
        for found in self.evaluations:
            held = found.weights_sha256, found.adaptation, found.domain.name, found.domain.fingerprint
            if held == wanted and self.images in (None, found.scores.images):
                return found
        return None

    def adapts_itself(self) -> bool:
        """Whether any score of the run has shown it, on whichever target."""
        return any(evaluation.adapted_itself for evaluation in self.evaluations)

    def notes(self, adaptation: str | None = None) -> tuple[str, ...]:
        """On the data that it trained on and was scored on."""
        evaluation = self.evaluation(self.run.selected, adaptation)
        return self.run.dataset.notes + (evaluation.notes if evaluation else ())

    def adaptations(self) -> set[str]:
        """The kinds of test-time adaptation that it has been scored with."""
        labels = {e.adaptation for e in self.evaluations if e.adaptation}
        return {label for label in labels if self.evaluation(self.run.selected, label)}


class Host(NamedTuple):
    """Other data than its runs trained on."""

    name: str
    argument: str
    """As `eval --dataset` takes it."""
    title: str = ""
    synthetic: bool = False
    targets: tuple[str, ...] = ()


@dataclass(frozen=True)
class Group:
    """The entries of one table."""

    entries: list[Entry]
    domains: tuple[str, ...]
    sources: tuple[str, ...] | None
    """None is all but the target."""
    fingerprints: Fingerprints
    matrix: Hashable = None
    notes: tuple[str, ...] = ()
    """That the user's data has other images now."""
    location: Path | None = None
    """Where the user's own data is now."""
    images: Mapping[str, int] = field(default_factory=dict)
    """How many of each target's images are scored, if that is what parts it from another group."""
    keys: Keys = ()
    host: Host | None = None

    def relocated(self, spec: RunSpec) -> RunSpec:
        if self.location is None or str(self.location) == spec.labels.dataset_path:
            return spec
        name = legible(self.location.name if self.location.is_dir() else self.location.stem)
        return replace(spec, labels=replace(spec.labels, dataset=name, dataset_path=str(self.location)))

    @cached_property
    def targets(self) -> list[str]:
        """The table's columns. A domain that was added after training is not averaged with the earlier ones."""
        if self.host:
            return list(self.host.targets)
        if all(len(entry.run.dataset.domains) < len(self.domains) for entry in self.entries):
            return [self.domains[-1]]
        barred = _never_targets(self.entries[0].run)
        return [name for name in self.domains if name not in (*barred, *(self.sources or ()))]


def group(runs: Iterable[Run], keys: Keys = ()) -> list[Group]:
    """Runs under the same conditions, with the same images in every domain that two of them both used.

    The protocol's `keys` may differ.
    """
    alike: dict[tuple[Hashable, tuple[str, ...], Hashable], list[tuple[Run, str]]] = defaultdict(list)
    for run in runs:
        spec = run.spec
        if spec.role != "main":
            continue
        shared, sources = (conditions(spec, keys), spec.unlabelled is not None, inheritance(spec)), spec.source_names
        listed = tuple(domain.name for domain in run.dataset.domains)
        scored = [evaluation.domain.name for evaluation in run.evaluations]
        barred = {*spec.seen_in(spec.dataset), *_never_targets(run)}
        # A run that was made for deployment is in a table only where it has been scored.
        expected = scored if spec.sites or not spec.trains else [*listed, *scored]
        for target in [spec.unlabelled.name] if spec.unlabelled else dict.fromkeys(expected):
            if target not in barred:
                # A target that was added after training comes last.
                domains = listed if target in listed else (*listed, target)
                rule = None if len(sources) + 1 == len(domains) else "single" if len(sources) == 1 else sources
                alike[shared, domains, sources if _never_targets(run) else rule].append((run, target))

    groups = []
    for key, pairs in alike.items():
        _, domains, source_rule = key
        for number, known in enumerate(_versions_of_the_data(pairs)):
            entries = [
                Entry(run, run.evaluations, target, known.get(target))
                for run, target in pairs
                if all(known.get(domain.name) == domain.fingerprint for domain in _trained_on(run.spec))
            ]
            for selection, images in enumerate(selections(entries)):
                by_sources: dict[tuple[str, ...] | None, list[Entry]] = defaultdict(list)
                for entry in entries:
                    own = entry._replace(images=images.get(entry.target, 0)) if images else entry
                    by_sources[entry.spec.source_names if source_rule else None].append(own)
                matrix = (key, number, selection) if source_rule == "single" else None
                groups += [Group(e, domains, s, known, matrix, images=images, keys=keys) for s, e in by_sources.items()]
    return groups


def _never_targets(run: RunRecord) -> list[str]:
    return [domain.name for domain in run.dataset.domains if domain.role not in (None, "target")]


def selections(entries: list[Entry]) -> list[dict[str, int]]:
    """For each way in which the targets' images were selected for scoring, their numbers. Just {} if there is one.

    A fingerprint covers a domain's images and splits, but not whether all are scored or only the test split. One is
    part of the other, so their sizes tell them apart. Under `holdout` each seed draws its own.
    """
    if entries[0].spec.protocol.holdout:
        return [{}]
    scored = {
        (entry.target, e.scores.images, e.target_split)
        for entry in entries
        for e in entry.evaluations
        if e.domain.name == entry.target and e.domain.fingerprint == entry.fingerprint
    }
    found = merged({((name, str(size)), *([(_RULE, rule)] if rule else [])) for name, size, rule in scored})
    if len(found) < 2:
        return [{}]
    return [{name: int(size) for name, size in sorted(each.items()) if name != _RULE} for each in found]


def conditions(spec: RunSpec, keys: Keys = ()) -> Hashable:
    """What runs must share to be compared, the domains aside."""
    data = spec.dataset, spec.data_edition, frozen(spec.data_options)
    protocol = _without(spec.protocol, free(keys)) if keys else spec.protocol
    return data, spec.forbids, protocol, spec.protocol_base, None if "weights" in free(keys) else spec.weights


class Inheritance(NamedTuple):
    """What a run has had that its conditions and sources do not say. Only runs that had the same share a table."""

    sites: tuple[SiteSpec, ...] = ()
    unlabelled: tuple[str, ...] = ()
    sources: tuple[str, ...] = ()
    mixed: bool = False
    """It combines runs that were trained under different conditions."""


def inheritance(spec: RunSpec) -> Inheritance:
    if not (spec.made or spec.site):
        return Inheritance()
    read = {run.unlabelled for run in spec.lineage} - {spec.unlabelled}
    others = {
        source.name + ("" if run.dataset == spec.dataset else f" of {run.labels.dataset}")
        for run in spec.lineage
        for source in run.sources
        if source not in spec.sources
    }
    mixed = any(len({conditions(each.spec) for each in run.made.parents}) > 1 for run in spec.lineage if run.made)
    return Inheritance(spec.sites, tuple(sorted(each.name for each in read if each)), tuple(sorted(others)), mixed)


def free(keys: Keys) -> Keys:
    """All that may differ between a table's rows. A backbone brings its own weights."""
    return (*keys, "weights") if "backbone" in keys and "weights" not in keys else keys


@lru_cache(maxsize=1024)
def _without(protocol: Protocol, keys: Keys) -> Hashable:
    """The weights' name is no condition."""
    return tuple(value for key, value in flatten(protocol).items() if key not in (*keys, "weights"))


def method(spec: RunSpec) -> Hashable:
    """What the runs of a row share."""
    return tuple((part.name, part.version, frozen(part.options)) for part in spec.parts)


def frozen(settings: dict[str, object]) -> str:
    return repr(sorted(settings.items())) if settings else ""


def _trained_on(spec: RunSpec) -> tuple[DomainSpec, ...]:
    return (*spec.sources, *spec.validation, *filter(None, [spec.unlabelled]))


def _versions_of_the_data(pairs: list[tuple[Run, str]]) -> list[Fingerprints]:
    """Sets of fingerprints, each as full as it can be, such that every run and score agrees with one of them."""
    used: set[tuple[tuple[str, str], ...]] = set()
    for run, target in pairs:
        trained = tuple((domain.name, domain.fingerprint) for domain in _trained_on(run.spec))
        used.add(trained)
        if not run.spec.unlabelled:
            used.update((*trained, (target, e.domain.fingerprint)) for e in run.evaluations if e.domain.name == target)
    return merged(used)


def merged(used: set[tuple[tuple[str, str], ...]]) -> list[dict[str, str]]:
    """Unions of the mappings that agree, each as full as it can be."""
    versions: list[dict[str, str]] = []
    # Those that know most come first. The second pass completes the versions that the first began late.
    for own in sorted(used, key=lambda own: (-len(own), own)) * 2:
        agreeing = [known for known in versions if all(known.get(name, value) == value for name, value in own)]
        for known in agreeing:
            known.update(own)
        if not agreeing:
            versions.append(dict(own))
    return versions
