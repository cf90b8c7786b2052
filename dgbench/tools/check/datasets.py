"""The checks of a data set. They read what the adapter itself gives, before the engine has evened anything out."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from itertools import combinations
from typing import Any, get_args

import numpy as np

from dgbench import protocols
from dgbench.data.catalogue import open_dataset
from dgbench.data.download.damage import find_damage
from dgbench.data.index import index_domain
from dgbench.data.index.splits import split_rows
from dgbench.dataset import Arrays, Dataset, Generated, Role, Split, with_role
from dgbench.metrics import METRICS
from dgbench.plumbing.words import some
from dgbench.protocols.schema import Augment
from dgbench.tools.check.checklist import Check, Checklist, Unsound, attempt
from dgbench.workspace import Workspace

_TOLERATED_SHARE = 0.01
"""Collected data holds a few copies of an image under other names. More than this is the adapter's doing."""


@dataclass(frozen=True)
class _Image:
    name: str
    content: str
    label: str
    split: Split
    group: str | None


def check_dataset(
    name: str, workspace: Workspace | None = None, settings: Mapping[str, Any] | None = None
) -> Checklist:
    """Check a registered data set on the files in the data folder. It downloads nothing."""
    workspace = workspace or Workspace()
    plugin = workspace.registry.get("datasets", name)
    own = {key.removeprefix("data."): value for key, value in (settings or {}).items() if key.startswith("data.")}
    checks = _DatasetChecks(plugin.name, own, workspace)
    reads = attempt("reads", checks.reads, plugin.file)
    others = {
        "repeats": checks.repeats,
        "splits are disjoint": checks.splits_are_disjoint,
        "labels agree": checks.labels_agree,
    }
    findings = [
        attempt(check, test, plugin.file) if reads.status == "ok" else Check(check, "skipped", "needs 'reads' to pass")
        for check, test in others.items()
    ]
    return Checklist(plugin.name, (reads, *findings))


class _DatasetChecks:
    """Each check returns its evidence, or raises `Unsound`."""

    def __init__(self, name: str, settings: Mapping[str, Any], workspace: Workspace) -> None:
        self._open = lambda: open_dataset(name, workspace, settings)
        self._cache = workspace.cache

    def reads(self) -> str:
        self._dataset = dataset = self._open()
        _check_declarations(dataset)
        self._domains = {domain.name: self._read(dataset, domain.name) for domain in dataset.domains}
        return f"{sum(map(len, self._domains.values())):,} images in {len(self._domains)} domains"

    def repeats(self) -> str:
        dataset = self._open()
        for name, images in self._domains.items():
            if self._read(dataset, name) != images:
                raise Unsound(
                    f"Reading {name} twice gives other images, labels or splits, so its runs could not be compared. "
                    "Seed every random choice, with np.random.RandomState(seed)."
                )
        return "the same images, labels and splits when read again"

    def splits_are_disjoint(self) -> str:
        copies = 0
        for name, images in self._domains.items():
            for kind, keys in (
                ("file", [image.name for image in images]),
                ("group", [image.group for image in images]),
            ):
                if shared := _in_several_splits(keys, images):
                    key, splits = next(iter(shared.items()))
                    raise Unsound(
                        f"In {name}, the {kind} {key} is in both {' and '.join(splits[:2])} "
                        f"({len(shared)} in all). Give each {kind} one split."
                    )
            shared = _in_several_splits([image.content for image in images], images)
            held_out = [image for image in images if image.split != "train"]
            leaked = [image for image in held_out if image.content in shared]
            if len(leaked) > _TOLERATED_SHARE * len(held_out):
                raise Unsound(
                    f"In {name}, {len(leaked)} of {len(held_out)} held-out images have a copy in another split, "
                    f"such as {leaked[0].name}. Give each image one split."
                )
            copies += len(leaked)
        contents = {name: {image.content for image in images} for name, images in self._domains.items()}
        for (first, these), (second, those) in combinations(contents.items(), 2):
            both = len(these & those)
            if both > _TOLERATED_SHARE * min(len(these), len(those)):
                raise Unsound(
                    f"{first} and {second} have {both} images in common, so a target would be seen in training. "
                    "Check that read() uses its `domain`."
                )
            copies += both
        if copies:
            return f"but for {copies} copies of images under other names, which is at most {_TOLERATED_SHARE:.0%}"
        return "no image is in two splits or two domains"

    def labels_agree(self) -> str:
        declared = self._dataset.classes
        held = {name: {image.label for image in images} for name, images in self._domains.items()}
        for name, labels in held.items():
            if declared and (strays := sorted(labels - set(declared))):
                raise Unsound(f"{name} has labels that `classes` lacks: {some(map(repr, strays))}. Spell them alike.")
        classes = list(declared or sorted(set().union(*held.values())))
        if len(classes) < 2:
            raise Unsound(f"Every image has the label {classes[0]!r}. A classifier needs two classes.")
        for name, labels in held.items():
            if not self._dataset.uneven_classes and (lacking := [label for label in classes if label not in labels]):
                raise Unsound(
                    f"{name} has no images of {some(map(repr, lacking))}. Spell each label alike in every domain, "
                    "and leave out the classes that only some have."
                )
        labels_of = defaultdict(set)
        for images in self._domains.values():
            for image in images:
                labels_of[image.content].add(image.label)
        conflicts = [i for images in self._domains.values() for i in images if len(labels_of[i.content]) > 1]
        if len(conflicts) > _TOLERATED_SHARE * len(labels_of):
            raise Unsound(
                f"{len(conflicts)} images have a copy with another label: {conflicts[0].name} is "
                f"{' and '.join(sorted(labels_of[conflicts[0].content]))}. Check how read() finds a label."
            )
        if self._dataset.uneven_classes:
            return f"every label is one of {len(classes)} classes, of which a domain may lack some"
        return f"every domain has the same {len(classes)} classes"

    def _read(self, dataset: Dataset, domain: str) -> list[_Image]:
        with suppress(FileNotFoundError):  # indexing says what to download
            if isinstance(content := dataset.read(domain), Generated):
                _check_arrays(content.make(), domain, dataset)
        index = index_domain(dataset, domain, self._cache)
        if damage := find_damage([index], self._cache):
            raise Unsound(f"{min(damage)} cannot be decoded: {damage[min(damage)]}. List only images.")
        if strays := set(index.splits) - set(get_args(Split)):
            raise Unsound(f"{domain} has the split {strays.pop()!r}. A split is 'train', 'val', 'test' or None.")
        if numbers := [label for label in index.labels if not isinstance(label, str)]:
            raise Unsound(f"{domain} has the label {numbers[0]!r}. A file's label is its class's name, as text.")
        rows = split_rows(index, 0, 0)
        for split in _needed_splits(dataset, domain):
            if not len(getattr(rows, split)):
                raise Unsound(f"{domain} has no images in the split '{split}'. Give it some.")
        contents = index.hashes
        if isinstance(index.images, np.ndarray):
            contents = [hashlib.sha256(pixels.tobytes()).hexdigest() for pixels in index.images]
        columns = zip(index.ids, contents, index.labels, index.splits, index.groups, strict=True)
        return sorted((_Image(*values) for values in columns), key=lambda image: (image.name, image.split))


def _needed_splits(dataset: Dataset, domain: str) -> Sequence[Split]:
    role = next(each.role for each in dataset.domains if each.name == domain)
    if role == "source":
        return ("train",) if with_role(dataset.domains, "validation") else ("train", "val")
    return ("train", "val", "test") if role is None else ("test",) if role == "target" else ()


def _check_declarations(dataset: Dataset) -> None:
    domains = getattr(dataset, "domains", ())
    if len(domains) < 2:
        raise Unsound("It needs at least two `domains`: one to train on, and one to hold out.")
    for kind, names in (
        ("domain", [domain.name for domain in domains]),
        ("letter", [domain.letter for domain in domains if domain.letter]),
        ("class", dataset.classes or ()),
    ):
        if twice := [name for name, count in Counter(name.casefold() for name in names).items() if count > 1]:
            raise Unsound(f"It declares the {kind} '{twice[0]}' twice. Rename one.")
    roles = {domain.role for domain in domains}
    if roles != {None} and not {"source", "target"} <= roles <= set(get_args(Role)):
        raise Unsound(
            "Give every domain the role 'source', 'validation' or 'target', with at least one source and one target, "
            "or give none a role."
        )
    if dataset.official_metric not in ("", *METRICS):
        raise Unsound(f"`official_metric` is '{dataset.official_metric}'. Choose from: {', '.join(METRICS)}.")
    augmentations = [field.name for field in fields(Augment)]
    if strays := sorted(set(dataset.forbids) - set(augmentations)):
        raise Unsound(f"`forbids` has {some(strays)}. Choose from: {', '.join(augmentations)}.")
    protocols.load(dataset.protocol, dataset.name)


def _check_arrays(arrays: Arrays, domain: str, dataset: Dataset) -> None:
    images, labels = arrays.images, np.asarray(arrays.labels)
    if images.dtype != np.uint8 or images.shape[3:] not in ((), (3,)) or images.ndim < 3:
        raise Unsound(
            f"The images of {domain} are {images.dtype}, shaped {images.shape}. "
            "They must be uint8, shaped N × H × W or N × H × W × 3."
        )
    if not dataset.classes:
        raise Unsound("A data set of arrays must declare its `classes`, since its labels are positions among them.")
    for name in ("labels", "splits", "groups"):
        if (values := getattr(arrays, name)) is not None and len(values) != len(images):
            raise Unsound(f"{domain} has {len(images)} images but {len(values)} {name}. Give one for each image.")
    if strays := sorted(set(labels.tolist()) - set(range(len(dataset.classes)))):
        raise Unsound(f"{domain} has the labels {some(strays)}. They must be positions in `classes`, counted from 0.")


def _in_several_splits(keys: Sequence[str | None], images: Sequence[_Image]) -> dict[str, list[str]]:
    splits = defaultdict(set)
    for key, image in zip(keys, images, strict=True):
        if key:
            splits[key].add(image.split)
    return {key: sorted(found) for key, found in splits.items() if len(found) > 1}
