"""The flaws of one domain, of a run's sources together, and of a target beside them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from dgbench.data.flaw import Flaw
from dgbench.data.index import pixel_flaws
from dgbench.data.index.domain import DomainIndex
from dgbench.data.index.splits import VALIDATION_SHARE, SplitRows
from dgbench.dataset import Dataset
from dgbench.plumbing.words import count, some

_FEWEST_TO_VALIDATE = 10
_FAR = 2
"""A split is far from its intended size if it is this many times larger or smaller."""
_TOO_HIGH = "which is a source, so its score may be too high"
_MISCOUNT = "This copy of"
"""Stored notes are known by this beginning, so it never changes."""


def miscount(index: DomainIndex, dataset: Dataset) -> Iterator[Flaw]:
    published = next(domain.images for domain in dataset.domains if domain.name == index.name)
    if published not in (None, len(index)):
        yield Flaw(f"{_MISCOUNT} {index.name} has {count(len(index), 'image')}, not the published {published:,}")


def tell_of_a_miscount(notes: Iterable[str]) -> bool:
    """Whether a run's notes say that its copy is not the published data set. The others may hold of any copy."""
    return any(note.startswith(_MISCOUNT) for note in notes)


def of_files(index: DomainIndex) -> Iterator[Flaw]:
    """What decoding a domain's files has shown."""
    looks = index.looks or ()
    if index.unreadable:
        files = count(len(index.unreadable), "unreadable file")
        fact = f"{index.name} has {files}, which no run can use"
        yield Flaw(fact, some(index.unreadable), brief=f"Left out {files} of {index.name}")
    if index.given_val and (moved := index.splits.count("val") - index.given_val):
        fact = f"{index.name} has {count(moved, 'training image')} with a copy in validation"
        yield Flaw(fact, advice="All the copies are used for validation, and none for training.")
    if blank := [index.ids[row] for row, look in enumerate(looks) if look.blank]:
        yield Flaw(f"{index.name} has {count(len(blank), 'blank image')}", some(blank))
    out_of_range = list(pixel_flaws.out_of_range(index.name, looks, index.value_range))
    yield from out_of_range
    yield from pixel_flaws.misread(index.name, looks, index.value_range, flatness=not out_of_range)
    yield from _conflicting_labels([index])


def copies(index: DomainIndex) -> Iterator[Flaw]:
    """The images that repeat another of the same domain."""
    first: dict[str, str] = {}
    named = sorted(zip(index.ids, index.pictures, strict=True))
    if again := [(first[picture], name) for name, picture in named if first.setdefault(picture, name) != name]:
        fact = f"{index.name} has {count(len(again), 'duplicate')} of its own images"
        yield Flaw(f"{fact}, such as {' and '.join(min(again))}", advice="Each copy counts in a score.")


def _conflicting_labels(indices: Sequence[DomainIndex], about: str | None = None) -> Iterator[Flaw]:
    """With `about`, only the conflicts that this domain is in."""
    labels: dict[str, str] = {}
    conflicting = {
        picture
        for index in indices
        for picture, label in zip(index.pictures, index.labels, strict=True)
        if labels.setdefault(picture, label) != label
    }
    if not conflicting:
        return
    found: dict[str, list[tuple[str, str, str]]] = defaultdict(list)
    for index in indices:
        for picture, name, label in zip(index.pictures, index.ids, index.labels, strict=True):
            if picture in conflicting:
                found[picture].append((index.name, name, label))
    # A conflict within one domain is that domain's own flaw.
    sets = [each for each in found.values() if len(indices) == 1 or len({domain for domain, _, _ in each}) > 1]
    if sets := [each for each in sets if about is None or any(domain == about for domain, _, _ in each)]:
        domains = {domain for each in sets for domain, _, _ in each}
        examples = {label: f"{name} ({label})" for _, name, label in sorted(min(map(sorted, sets)), reverse=True)}
        yield Flaw(
            f"Found {count(len(sets), 'set')} of identical images with different labels in {some(domains)}",
            f"one is {' and '.join(sorted(examples.values())[:2])}",
        )


def overlap(one: DomainIndex, others: Sequence[DomainIndex], consequence: str) -> Iterator[Flaw]:
    """The images and the groups of `one` that the others have too."""
    pictures, groups = set(one.pictures), set(one.groups) - {None}
    if shared := {other.name: both for other in others if (both := pictures.intersection(other.pictures))}:
        theirs = set().union(*shared.values())
        images = [name for name, picture in zip(one.ids, one.pictures, strict=True) if picture in theirs]
        yield Flaw(
            f"{one.name} shares {count(len(images), 'image')} with {_or(shared)} ({some(images, 2)}), {consequence}"
        )
    if met := {other.name: common for other in others if (common := groups.intersection(other.groups))}:
        names = set().union(*met.values())
        yield Flaw(f"{one.name} shares {count(len(names), 'group')} with {_or(met)} ({some(names)}), {consequence}")


def files_shared(target: DomainIndex, sources: Sequence[DomainIndex]) -> Iterator[Flaw]:
    """As `overlap`, for sources of another data set, which may have no looks and has other groups."""
    target, *sources = (replace(index, looks=None, groups=[]) for index in (target, *sources))
    return overlap(target, sources, _TOO_HIGH)


def of_sources(
    sources: Sequence[DomainIndex],
    rows: Sequence[SplitRows],
    classes: Sequence[str],
    holdout: float,
    curated: bool = False,
) -> Iterator[Flaw]:
    """What spoils training or the choice of a checkpoint. A benchmark's splits have the sizes that it meant."""
    for source in sources:
        for flaw in _missing_classes(source, classes):
            yield replace(flaw, brief="Not every source has images of every class")
    trained = {source.labels[row] for source, own in zip(sources, rows, strict=True) for row in own.train.tolist()}
    if untrained := set(classes) - trained:
        yield Flaw(f"No source has training images of {_classes(untrained)}")
    if len(sources) > 1:
        yield from _conflicting_labels(sources)
    if not curated:
        yield from _odd_splits(sources, rows, holdout)


def _odd_splits(sources: Sequence[DomainIndex], rows: Sequence[SplitRows], holdout: float) -> Iterator[Flaw]:
    """The notes name no source and no count, which vary with the seed, so that a table gets each only once."""
    far, few = [], []
    for source, own in zip(sources, rows, strict=True):
        val, used = len(own.val), len(own.val) + len(own.train)
        if not used:
            continue
        meant = max(1, holdout * used or source.given_val or VALIDATION_SHARE * used)
        if not meant / _FAR <= val <= meant * _FAR or len(own.train) < (used - meant) / _FAR:
            far.append(f"{source.name} validates on {val:,} of {used:,} in place of {meant:,.0f}")
        if val < _FEWEST_TO_VALIDATE:
            few.append(f"{source.name} has {val}")
    if far:
        yield Flaw(
            "A source's validation split is far from its intended share",
            some(far),
            "A group or a set of copies stays in one split, and every class gets some validation images. So look for "
            "very large groups or very small classes.",
        )
    if few:
        yield Flaw(
            f"A source validates on fewer than {_FEWEST_TO_VALIDATE} images",
            some(few),
            "The choice of a checkpoint is then largely chance. Add images, or pass --set protocol.holdout=0.3.",
        )


def of_target(
    target: DomainIndex, sources: Sequence[DomainIndex], classes: Sequence[str], holdout: float
) -> Iterator[Flaw]:
    """What makes a target's score too high or too low."""
    numbers = target.label_numbers(classes)
    yield from _missing_classes(target, classes)
    if target.target_split == "test" and not holdout:
        unscored = set(numbers.tolist()) - set(numbers[np.array(target.splits) == "test"].tolist())
        if missing := [name for number, name in enumerate(classes) if number in unscored]:
            yield Flaw(f"{target.name} has no test images of {_classes(missing)}")
    names = target.class_names(classes)
    if counts := Counter(names[number] for number in numbers[numbers >= len(classes)]):
        yield Flaw(
            f"{target.name} has {count(counts.total(), 'image')} of {count(len(counts), 'class', 'classes')} "
            f"that no source has ({some(counts, 5)}). They count as errors"
        )
    if sources:
        yield from overlap(target, sources, _TOO_HIGH)
        yield from _conflicting_labels([target, *sources], about=target.name)


def _missing_classes(index: DomainIndex, classes: Sequence[str]) -> Iterator[Flaw]:
    present = set(index.label_numbers(classes).tolist())
    if missing := [name for number, name in enumerate(classes) if number not in present]:
        yield Flaw(f"{index.name} has no images of {_classes(missing)}")


def _or(names: Collection[str]) -> str:
    return " or ".join(sorted(names)) if len(names) <= 3 else f"one of {len(names):,} other domains"


def _classes(names: Collection[str]) -> str:
    return f"{count(len(names), 'class', 'classes')}: {some(names, 5)}"
