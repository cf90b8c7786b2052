"""What each domain holds, in an order and with a fingerprint that no path affects."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from dgbench import options
from dgbench.data.files.hashes import hash_files
from dgbench.data.files.images import DECODER_VERSION
from dgbench.data.files.looks import Look, look_at
from dgbench.data.index import flaws, pixel_flaws
from dgbench.data.index.domain import DomainIndex as DomainIndex
from dgbench.data.index.splits import complete_splits, find_units
from dgbench.dataset import Dataset, Generated, ImageFile, Split
from dgbench.errors import UserError
from dgbench.plumbing.files import digest, legible
from dgbench.plumbing.notices import say_once

_NEVER_TIFF = (".jpg", ".jpeg", ".png")


class NotDownloaded(UserError):
    """A registered data set's folder lacks a domain."""


def index_domains(
    dataset: Dataset, sources: Sequence[str], targets: Sequence[str], cache: Path, said: set[str]
) -> dict[str, DomainIndex]:
    """Index the domains of one experiment, by name, and warn of their flaws. No index depends on another domain."""
    dataset.require_usable(sources, targets)
    say_once(dataset.layout_flaws(sources), said)
    indices = {name: index_domain(dataset, name, cache) for name in (*sources, *targets)}
    for index in indices.values():
        say_once(index.flaws, said)
    return indices


def class_list(dataset: Dataset, sources: Sequence[DomainIndex]) -> tuple[str, ...]:
    return tuple(dataset.classes or sorted({label for source in sources for label in source.labels}))


def index_domain(dataset: Dataset, domain: str, cache: Path) -> DomainIndex:
    """One domain, without warnings."""
    if (index := dataset.ready_index(domain)) is not None:
        return index
    try:
        content = dataset.read(domain)
        if isinstance(content, Generated):
            index = _index_generated(dataset, domain, content)
        else:
            index = _index_files(dataset, domain, list(content), cache)
    except FileNotFoundError as error:
        raise _not_downloaded(dataset, f"{error.filename} is missing" if error.filename else str(error)) from None
    if not len(index):
        raise _not_downloaded(dataset, f"{domain} has no images")
    units = find_units(index.hashes, index.hashes, index.groups) if any(index.groups) else None
    index = replace(index, units=units, truncated_ok=dataset.truncated_ok, target_split=dataset.target_split)
    return index.with_flaws(flaws.miscount(index, dataset))


def _not_downloaded(dataset: Dataset, sign: str) -> NotDownloaded:
    return NotDownloaded(
        f"{dataset.name} has not been downloaded, or is incomplete: {sign}. "
        f"Run `dgbench download {dataset.name}`, or point --data at the folder that has it."
    )


def _index_files(dataset: Dataset, domain: str, files: list[ImageFile], cache: Path) -> DomainIndex:
    found = hash_files([file.path for file in files], cache, f"{dataset.root.with_name(dataset.name)}/{domain}")
    for failure in found:
        if isinstance(failure, OSError):
            raise failure
    ordered = sorted(zip(files, map(str, found), strict=True), key=lambda pair: file_order(*pair))
    files, hashes = [pair[0] for pair in ordered], [pair[1] for pair in ordered]
    given, labels, groups = [f.split for f in files], [f.label for f in files], [f.group for f in files]
    # Only a TIFF has a revision, so a benchmark's photographs need not be decoded to be identified.
    odd = {key: file.path for file, key in ordered if file.path.suffix.lower() not in _NEVER_TIFF}
    looks = look_at(domain, list(odd.values()), list(odd), dataset.truncated_ok, cache) if odd else []
    splits = complete_splits(given, hashes, labels, groups)
    index = index_of_files(dataset, domain, files, hashes, splits, zip(odd, looks, strict=True))
    return index.with_flaws(pixel_flaws.misread(domain, looks, index.value_range))


def file_order(file: ImageFile, file_hash: str) -> tuple[str, str, str]:
    return file_hash, file.label, file.split or ""


def file_id(file: ImageFile, dataset: Dataset) -> str:
    return legible(file.path.as_posix().removeprefix(f"{dataset.root.as_posix()}/"))


def index_of_files(
    dataset: Dataset,
    domain: str,
    files: list[ImageFile],
    hashes: list[str],
    splits: list[Split],
    looks: Iterable[tuple[str, Look]],
) -> DomainIndex:
    """`looks` are by hash, and include every TIFF's."""
    labels, groups = [file.label for file in files], [file.group for file in files]
    revisions = {key: look.revision for key, look in looks if look.revision}
    content = sorted(zip(hashes, labels, splits, strict=True))
    subgroups = [file.subgroup or "" for file in files] if any(file.subgroup for file in files) else None
    members = sorted(zip(hashes, subgroups, strict=True)) if subgroups else []
    fingerprint = digest([DECODER_VERSION, content, *filter(None, [revisions, members])])
    ids, paths = [file_id(file, dataset) for file in files], [file.path for file in files]
    return DomainIndex(
        domain, fingerprint, ids, hashes, labels, splits, groups, paths, revisions=revisions, subgroups=subgroups
    )


def _index_generated(dataset: Dataset, domain: str, generated: Generated) -> DomainIndex:
    fingerprint = digest([DECODER_VERSION, dataset.name, domain, generated.recipe])
    arrays = generated.make()
    size = len(arrays.images)
    hashes = [f"{fingerprint[:16]}-{i:07d}" for i in range(size)]
    labels = [(dataset.classes or ())[label] for label in arrays.labels]
    groups: list[str | None] = [None] * size if arrays.groups is None else list(arrays.groups)
    splits = complete_splits([None] * size if arrays.splits is None else arrays.splits, hashes, labels, groups)
    ids = [f"{domain}/{i}" for i in range(size)]
    generator = dataset.plugin_version and digest([dataset.plugin_version, options.recorded(dataset.options)])
    return DomainIndex(domain, fingerprint, ids, hashes, labels, splits, groups, arrays.images, generator=generator)
