"""The kinds of folder that a data set is made of, and how each is found among a supply's files."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PureWindowsPath

from dgbench.data.download.parquet import write_images
from dgbench.data.download.remote import Source
from dgbench.data.download.supply import Supply, Unusable, walk
from dgbench.dataset import Dataset, Domain, ImageFile, Split
from dgbench.plumbing.words import some

IMAGE_SUFFIXES = frozenset({".bmp", ".gif", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp"})
_SPLITS: dict[str, Split] = {"train": "train", "val": "val", "crossval": "val", "test": "test"}


@dataclass(frozen=True)
class Part:
    """One folder that `download` fills, whole or not at all. A subclass writes `select`.

    Args:
        folder: Its path, relative to the data set's root.
        sources: Alternatives that are tried in order, each a tuple of `Remote`s that are needed together.
        optional: The data set can be read without it.
    """

    folder: str
    sources: Sequence[Source]
    optional: bool = field(default=False, kw_only=True)

    @property
    def name(self) -> str:
        return self.folder.rpartition("/")[2]

    def select(self, supply: Supply) -> Mapping[str, Path]:
        """The folder's files by their relative paths, and the file that each is a copy of. Or raise `Unusable`."""
        raise NotImplementedError


@dataclass(frozen=True)
class Files(Part):
    """Small text files beside the images, such as split lists. They are fetched even when `--from` is given.

    Example:
        Files("splits", [(url("https://example.org/train.txt"),)], {"train.txt": "f2b08879..."})

    Args:
        sha256: Each file's hash, by its name. Line ends do not count, since Git on Windows changes them.

    The other arguments are a `Part`'s.
    """

    sha256: Mapping[str, str]

    def select(self, supply: Supply) -> Mapping[str, Path]:
        found = {name: supply.find(name) for name in self.sha256}
        if absent := [name for name in found if not found[name]]:
            raise Unusable(f"there is no {some(absent)}")
        chosen = {}
        for name, expected in self.sha256.items():
            for path in found[name]:
                if hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest() == expected:
                    chosen[name] = path
            if name not in chosen:
                raise Unusable(f"{name} is not the published file: its checksum differs")
        return chosen


@dataclass(frozen=True)
class ImageFolder(Part):
    """One domain, found at any depth as `<domain>/[<split>/]<class>/<image>`, or in the Hub's Parquet files.

    Names match whatever their letter case, spaces, hyphens and underscores. `FolderDataset` makes these.

    Args:
        domain: The domain to look for. Its published count picks among several copies.
        classes: The class names. A copy with any other class is refused. None takes whatever is there.
        aliases: Other names of the domain's folder. One such as `amazon/images` also names the folder above it.
        numbered: Class folders or labels 0, 1, ... stand for `classes` in order.
        keep_splits: Keep the folders `train`, `val` and `test`. Otherwise they are merged.

    The other arguments are a `Part`'s.
    """

    domain: Domain
    classes: Sequence[str] | None = None
    aliases: Sequence[str] = ()
    numbered: bool = False
    keep_splits: bool = False

    def select(self, supply: Supply) -> Mapping[str, Path]:
        names = {tuple(map(_letters, name.split("/"))) for name in (self.domain.name, *self.aliases)}
        folders = supply.once("image folders", lambda: _by_folder([*supply.files, *_from_tables(supply)]))
        copies: dict[Path, dict[tuple[str, str], list[Path]]] = defaultdict(dict)
        for folder, files in folders.items():
            split = folder.parent.name.casefold() if folder.parent.name.casefold() in _SPLITS else ""
            top = folder.parent.parent if split else folder.parent
            if any(tuple(map(_letters, top.parts[-len(name) :])) == name for name in names):
                copies[top][split, folder.name] = files
        if not copies:
            layout = "<domain>/<split>/<class>/" if self.keep_splits else "<domain>/<class>/"
            raise Unusable(f"there are no images in {layout}")
        return self._choose(copies)

    def _choose(self, copies: Mapping[Path, Mapping[tuple[str, str], list[Path]]]) -> dict[str, Path]:
        """Two data sets may share a domain's name, as PACS and DomainNet do `sketch`: their classes tell them apart."""
        fitting, faults = {}, []
        for top, folders in copies.items():
            try:
                fitting[top] = self._arrange(top, folders)
            except Unusable as error:
                faults.append(error)
        if not fitting:
            raise faults[0]
        whole = [files for files in fitting.values() if len(files) == self.domain.images]
        first, *others = whole or fitting.values()
        if any(_sizes(other) != _sizes(first) for other in others):
            raise Unusable(f"there are different copies in {some(fitting)}; give only one of them")
        return first

    def _arrange(self, top: Path, folders: Mapping[tuple[str, str], list[Path]]) -> dict[str, Path]:
        if foreign := {name for _, name in folders if self._class(name) is None}:
            raise Unusable(f"the folder {top.name} has classes that this data set lacks: {some(foreign)}")
        arranged: dict[str, Path] = {}
        for (split, name), files in folders.items():
            if self.keep_splits and not split:
                raise Unusable(f"the folder {top.name} has {name} where its splits, such as train, should be")
            place = f"{_SPLITS[split]}/{self._class(name)}" if self.keep_splits else self._class(name)
            for file in files:
                unique = f"{split}-{len(arranged)}-{file.name}" if f"{place}/{file.name}" in arranged else file.name
                arranged[f"{place}/{unique}"] = file
        return arranged

    def _class(self, folder: str) -> str | None:
        return self._class_names.get(_letters(folder)) if self.classes else folder

    @cached_property
    def _class_names(self) -> dict[str, str]:
        numbers = {str(number): name for number, name in enumerate(self.classes or ()) if self.numbered}
        return numbers | {_letters(name): name for name in self.classes or ()}


class ListedImages(ImageFolder):
    """One domain of a packaging in which a sheet, and no folder, tells each image's domain and class.

    A subclass writes `listed`. A domain that lacks any of its listed images is refused. The arguments are an
    `ImageFolder`'s.
    """

    def listed(self, supply: Supply) -> Mapping[Path, str]:
        """Each image of every domain, and where it goes: `<domain>/<class>/<name>`, perhaps with folders in between."""
        raise NotImplementedError

    def select(self, supply: Supply) -> Mapping[str, Path]:
        try:
            listed = supply.once("listed images", lambda: self.listed(supply))
        except (ValueError, LookupError) as error:
            raise Unusable(f"the metadata is damaged or of another format ({type(error).__name__}: {error})") from None
        top, present = f"{self.domain.name}/", supply.once("set of files", lambda: set(supply.files))
        files = {place.removeprefix(top): path for path, place in listed.items() if place.startswith(top)}
        if not files:
            raise Unusable(f"the metadata lists no image of {self.domain.name}")
        if absent := [path.name for path in files.values() if path not in present]:
            raise Unusable(f"the metadata lists images that are not there: {some(absent)}")
        if strays := [place for place in files if not self._is_plain(place)]:
            raise Unusable(f"the metadata has a class or another value that this data set lacks: {some(strays)}")
        return files

    def _is_plain(self, place: str) -> bool:
        """A sheet's values become folders' names, and must not lead out of the domain's."""
        path = PureWindowsPath(place)  # which splits at either kind of slash
        return not path.anchor and ".." not in path.parts and path.parent.name in (self.classes or [path.parent.name])


class FolderDataset(Dataset):
    """A data set that is kept as `images/<domain>/<class>/<image>`. It needs only declarations.

    Example:
        @register("leaves", version=1)
        class Leaves(FolderDataset):
            domains = (Domain("hill", images=1200), Domain("river", images=950))
            classes = ("healthy", "rust", "scab")
            sources = ((url("https://example.org/leaves.zip"),),)

    docs/datasets.md describes `folder_names`, `numbered`, `keep_splits` and `part_type`.
    """

    sources: Sequence[Source] = ()
    """Tried in order. Each holds every domain; otherwise override `sources_of`."""
    folder_names: Sequence[tuple[str, str]] = ()
    """Pairs of a domain and what some packaging calls it."""
    numbered: bool = False
    """A packaging that numbers the classes does so from 0, in the order of `classes`."""
    keep_splits: bool = False
    """The folders `train`, `val` and `test` under a domain are the official split. Otherwise they are merged."""
    part_type: type[ImageFolder] = ImageFolder
    """A subclass can read a packaging that has no class folders."""

    def sources_of(self, domain: str) -> Sequence[Source]:
        """The sources of the domain with this name, in the order in which they are tried."""
        return self.sources

    def parts(self) -> Sequence[Part]:
        return [
            self.part_type(
                f"images/{domain.name}",
                self.sources_of(domain.name),
                domain,
                self.classes,
                [alias for name, alias in self.folder_names if name == domain.name],
                self.numbered,
                self.keep_splits,
            )
            for domain in self.domains
        ]

    def read(self, domain: str) -> Iterator[ImageFile]:
        for folder, files in _by_folder(walk(self.root / "images" / domain)).items():
            split = _SPLITS.get(folder.parent.name) if self.keep_splits else None
            yield from (ImageFile(file, folder.name, split) for file in files)


def images_in(folder: Path) -> list[Path]:
    """The image files at any depth, sorted and without hidden ones. A missing folder raises FileNotFoundError."""
    return [file for files in _by_folder(walk(folder)).values() for file in files]


def _from_tables(supply: Supply) -> list[Path]:
    """All or nothing, since one domain's rows may be in several tables."""
    tables = [file for file in supply.files if file.suffix == ".parquet" and supply.is_meant(file)]
    try:
        return write_images(tables, supply.new_folder())
    except Unusable as error:
        supply.damage.append(str(error))
        return []


def _by_folder(files: Iterable[Path]) -> dict[Path, list[Path]]:
    folders = defaultdict(list)
    for file in dict.fromkeys(files):
        if file.suffix.casefold() in IMAGE_SUFFIXES:
            folders[file.parent].append(file)
    return folders


def _sizes(files: Mapping[str, Path]) -> dict[str, int]:
    return {name: path.stat().st_size for name, path in files.items()}


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.casefold()))
