"""`dgbench download`: which parts are missing, where each comes from, and what the folder holds afterwards."""

import logging
import shutil
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from dgbench.data.download import transfer
from dgbench.data.download.damage import damage_error, find_damage, folders_with, our_folders
from dgbench.data.download.install import install, scratch_folder
from dgbench.data.download.parts import Files, ImageFolder, Part
from dgbench.data.download.remote import Source
from dgbench.data.download.supply import Supply, Unusable, walk
from dgbench.data.files.hashes import hash_files
from dgbench.data.files.looks import look_at
from dgbench.data.index import DomainIndex, NotDownloaded, index_domain
from dgbench.dataset import Dataset, Domain
from dgbench.errors import DgbenchError, UserError
from dgbench.plumbing.files import digest, locked, user_path
from dgbench.plumbing.words import count, some
from dgbench.workspace import PathLike, Paths, Workspace, each_path

log = logging.getLogger(__name__)

_Faults = dict[str, list[str]]
"""Why each part is missing, by the part's name."""


@dataclass(frozen=True)
class Downloaded:
    """What `download` left in place: the data set's name, its folder, and each domain's number of images."""

    dataset: str
    folder: Path
    images: dict[str, int]


def download(dataset: str, given: Paths = (), workspace: Workspace | None = None) -> Downloaded:
    """Complete a data set's folder, check that every image decodes, and replace a domain that has a damaged one.

    Example:
        dgbench.download("pacs", ["~/data/PACS", "~/data/pacs_splits"]).images  # {"art_painting": 2048, ...}

    Args:
        dataset: A registered name.
        given: Folders, archives or Parquet files to copy from. Without any, the data set's sources are fetched.
        workspace: Where the data folder and the plugins are.

    Raises:
        DgbenchError: Some parts could not be had, or an image is still damaged. The other parts stay in place.
    """
    workspace = workspace or Workspace()
    paths = [_existing(path) for path in each_path(given)]
    plugin = workspace.registry.get("datasets", dataset)
    opened: Dataset = plugin.cls(workspace.data / plugin.name, plugin.cls.Options())
    if paths and not opened.parts():
        raise UserError(f"{opened.name} declares no files to download, so it cannot use --from. Leave that out.")
    cache = workspace.cache
    # Asked before the images are listed, since another process may complete the folder in between.
    was_incomplete = _Download(opened, (), cache).needed(replace=bool(paths))
    indices, faults = _index(opened, cache), {}
    damage = find_damage(indices, cache)
    job = _Download(opened, folders_with(damage, opened), cache)
    if was_incomplete or job.damaged:
        with locked(cache / "locks" / f"download-{opened.root.name}.lock", f"downloading {opened.name}"):
            faults = job.run(paths)
        indices = _index(opened, cache)
        damage = find_damage(indices, cache)
    elif opened.parts() and not damage:
        log.info("%s is already downloaded.", opened.name)
    for warning in _miscounts(opened, indices):
        log.warning("%s", warning)
    images = {index.name: len(index) for index in indices}
    if faults:
        raise _failure(opened, faults, [] if damage else list(images), paths)
    if damage:
        raise damage_error(opened, damage, fetch_failed=bool(job.damaged) and not paths)
    if lacking := [domain.name for domain in opened.domains if domain.name not in images]:
        remedy = "Delete what is there, and download it again" if opened.parts() else "Put its files there"
        raise UserError(f"{opened.root} has no images of {', '.join(lacking)}. {remedy}.")
    return Downloaded(opened.name, opened.root, images)


class _Download:
    def __init__(self, dataset: Dataset, damaged: Sequence[Part], cache: Path) -> None:
        self._dataset, self._cache = dataset, cache
        self._work = dataset.root / ".download"
        self._faults: _Faults = defaultdict(list)
        self.damaged = {part.folder for part in damaged}
        """The folders that are known to hold a damaged image."""

    def run(self, paths: Sequence[Path]) -> _Faults:
        dataset = self._dataset
        if paths:
            self._copy(paths)
        # With --from the user has chosen not to fetch images, and lists are of no use without any.
        self._fetch([p for p in self.needed() if not paths or (isinstance(p, Files) and self._has_images())])
        faults = {}
        for part in self.needed():
            reasons = self._faults[part.name] or ["it has no source to fetch it from"]
            if self._has(part):
                log.warning("Could not mend %s: %s.", part.name, reasons[-1])
            elif not part.optional:
                faults[part.name] = reasons
            elif self._has_images():
                log.warning("Going on without %s's part '%s': %s.", dataset.name, part.name, reasons[-1])
        resumable = any(file.is_file() and file.stat().st_size for file in self._work.rglob("*"))
        if not ((faults or self.damaged) and resumable):
            shutil.rmtree(self._work, ignore_errors=True)
        if dataset.root.is_dir() and not dataset.root.is_symlink() and not any(dataset.root.iterdir()):
            dataset.root.rmdir()
        return faults

    def _copy(self, paths: Sequence[Path]) -> None:
        parts = self.needed(replace=True)
        self._take(parts, paths, [remote.name for part in parts for source in part.sources for remote in source])

    def _fetch(self, missing: list[Part]) -> None:
        tried: set[Source] = set()
        for part in missing:
            for source in map(tuple, part.sources):
                if source in tried or self._is_sound(part):
                    continue
                tried.add(source)
                served = [p for p in missing if source in map(tuple, p.sources) and not self._is_sound(p)]
                names = ", ".join(other.name for other in served)
                log.info("Fetching %s from %s", names, source[0].url)
                self._fetch_source(source, served)
                if not self._is_sound(part) and source != tuple(part.sources[-1]):
                    log.warning("%s. Trying the next source.", self._faults[part.name][-1])

    def _fetch_source(self, source: Source, parts: Sequence[Part]) -> None:
        folder = self._work / digest([[remote.path, remote.address, remote.checksum] for remote in source])[:12]
        try:
            files = [transfer.fetch(remote, folder) for remote in source]
        except Unusable as error:
            for part in parts:
                self._faults[part.name].append(str(error))
            return
        self._take(parts, files, origin=f"from {source[0].url}, ")
        shutil.rmtree(folder, ignore_errors=True)

    def _take(self, parts: Sequence[Part], paths: Sequence[Path], names: Sequence[str] = (), origin: str = "") -> None:
        with scratch_folder(self._work) as scratch:
            supply = Supply(paths, scratch, names)
            for part in parts:
                try:
                    files, folder = part.select(supply), self._dataset.root / part.folder
                except Unusable as error:
                    self._faults[part.name] += [f"{origin}{reason}" for reason in [error, *supply.damage]]
                    continue
                if not self._has(part) or self._is_better(part, list(files.values())):
                    install(files, folder, scratch)
                    self.damaged.discard(part.folder)
                    if isinstance(part, ImageFolder) and self._unreadable(part, list(walk(folder))):
                        self.damaged.add(part.folder)
                if part.folder in self.damaged:
                    self._faults[part.name].append(f"{origin}there is no whole and sound copy of {part.name}")

    def _is_better(self, part: Part, offered: list[Path]) -> bool:
        """Whether these files have more sound images than the part's folder, or as many and fewer damaged ones."""
        if not isinstance(part, ImageFolder):
            return False
        present = list(walk(self._dataset.root / part.folder))
        bad_offered, bad_present = self._unreadable(part, offered), self._unreadable(part, present)
        return (len(offered) - bad_offered, -bad_offered) > (len(present) - bad_present, -bad_present)

    def _unreadable(self, part: ImageFolder, files: list[Path]) -> int:
        """What is learnt is kept where the domain's index finds it, so no file is decoded again."""
        domain, dataset = part.domain.name, self._dataset
        hashes = hash_files(files, self._cache, f"{dataset.root}/{domain}")
        return sum(bool(look.error) for look in look_at(domain, files, hashes, dataset.truncated_ok, self._cache))

    def needed(self, replace: bool = False) -> list[Part]:
        """The missing and the damaged parts. With `replace`, also our own domains that are short of images."""
        dataset = self._dataset
        ours = [part for part in our_folders(dataset) if self._has(part)] if replace else []
        short = [p.folder for p in ours if len(list(walk(dataset.root / p.folder))) < (p.domain.images or 0)]
        return [part for part in dataset.parts() if not self._is_sound(part) or part.folder in short]

    def _is_sound(self, part: Part) -> bool:
        return self._has(part) and part.folder not in self.damaged

    def _has(self, part: Part) -> bool:
        return (self._dataset.root / part.folder).is_dir()

    def _has_images(self) -> bool:
        return any(self._has(part) for part in self._dataset.parts() if not isinstance(part, Files))


def _existing(given: PathLike) -> Path:
    path = user_path(given)
    if not path.exists():
        raise UserError(f"There is no file or folder {path}. Correct --from.")
    return path.resolve() if ".." in path.parts else path.absolute()


def _index(dataset: Dataset, cache: Path) -> list[DomainIndex]:
    """The domains that are there, as training will find them."""
    indices = []
    for domain in dataset.domains:
        with suppress(NotDownloaded):
            indices.append(index_domain(dataset, domain.name, cache))
    return indices


def _miscounts(dataset: Dataset, indices: Sequence[DomainIndex]) -> list[str]:
    total = sum(map(len, indices))
    if len(indices) == len(dataset.domains) and total in dataset.other_totals:
        published = sum(domain.images or 0 for domain in dataset.domains)
        return [
            f"This edition is complete with {total:,} images. Papers used one of {published:,}, and tables will say so."
        ]
    domains = {domain.name: domain for domain in dataset.domains}
    odd = [index for index in indices if domains[index.name].images not in (None, len(index))]
    return [_miscount(dataset, domains[index.name], index.labels) for index in odd]


def _miscount(dataset: Dataset, domain: Domain, labels: Sequence[str]) -> str:
    found = count(len(labels), "image")
    sentences = [f"{domain.name} has {found} where {domain.images:,} are expected, and tables will say so."]
    present = set(labels)
    if classes := [name for name in dataset.classes or () if name not in present]:
        sentences.append(f"Classes without an image: {some(classes)}.")
    elif files := dataset.absent(domain.name):
        sentences.append(f"It lacks {some(files)}.")
    for part in dataset.parts():
        if part.name == domain.name:
            sentences.append(f"To get it anew, delete {dataset.root / part.folder} and download again.")
    return " ".join(sentences)


def _failure(dataset: Dataset, faults: _Faults, ready: Sequence[str], paths: Sequence[Path]) -> DgbenchError:
    by_reason = defaultdict(list)
    for name, reasons in faults.items():
        for reason in reasons:
            by_reason[reason].append(name)
    read = f", after reading {some(paths)}" if paths else ""
    lines = [f"{dataset.name} still lacks {', '.join(faults)}{read}:"]
    lines += [f"  {', '.join(names)}: {reason}" for reason, names in by_reason.items()]
    usable = f"{', '.join(ready)} can be used already. " if ready else ""
    if paths:
        lines.append(f"{usable}Add a --from that has the rest, or run `dgbench download {dataset.name}` to fetch it.")
        return UserError("\n".join(lines))
    lines.append(f"{usable}Repeat the command to resume, or get the files another way and pass --from PATH.")
    return DgbenchError("\n".join(lines))
