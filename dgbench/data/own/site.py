"""The images of one new site, of which any number have labels: a folder, or a sheet that needs only their paths."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from dgbench.data.files.images import DECODER_VERSION
from dgbench.data.flaw import Flaw
from dgbench.data.index import DomainIndex, index_domains
from dgbench.data.own import OwnData, cells
from dgbench.data.own.layout import SPLIT_NAMES, Layout, Placed
from dgbench.data.own.sheets import read_sheet
from dgbench.data.own.walk import Walk
from dgbench.dataset import ImageFile
from dgbench.errors import UserError
from dgbench.plumbing.files import digest, legible, user_path
from dgbench.plumbing.names import fold, fold_domain
from dgbench.plumbing.words import count, some
from dgbench.spec import RunSpec, SiteSpec
from dgbench.workspace import PathLike


@dataclass(frozen=True)
class Site:
    path: Path
    index: DomainIndex
    labels: np.ndarray
    """Each image's position in the run's classes, or -1."""

    @property
    def labelled(self) -> np.ndarray:
        return np.flatnonzero(self.labels >= 0)

    @property
    def reserved(self) -> np.ndarray:
        """The rows that the user has kept from training, by a split."""
        return np.flatnonzero(np.isin(self.index.splits, ["test", "val"] if self.index.given_val else ["test"]))

    def spec(self, read: np.ndarray | Sequence[int] = (), trained: np.ndarray | Sequence[int] = ()) -> SiteSpec:
        """For a run that reads the labels of the rows `read`, and no others, which therefore do not identify it."""
        index = self.index
        labels = [[index.hashes[row], int(self.labels[row])] for row in read]
        fingerprint = digest([DECODER_VERSION, index.hashes, index.revisions, list(index.value_range), labels])
        hashes = tuple(sorted({index.short_hash(row) for row in trained}))
        return SiteSpec(index.name, fingerprint, len(index), len(labels), hashes)


def open_site(images: PathLike, spec: RunSpec, cache: Path, said: set[str]) -> Site:
    """Decoded as the run's own images are. A file that cannot be read is named and left out."""
    given = user_path(images)
    if not given.exists():
        raise UserError(f"There is no folder or sheet at {given.absolute()}. Check the path.")
    path = given.resolve() if given.is_dir() else given.parent.resolve() / given.name
    classes = {fold(name): number for number, name in enumerate(spec.classes)}
    name = legible(path.name if path.is_dir() else path.stem)
    listed = _of_folder(path, name, classes, spec) if path.is_dir() else _of_sheet(path, name, spec)
    ((name, files),) = listed.domains.items()
    known = [file if file.label in classes else replace(file, label="") for file in files]
    layout = Layout({name: known}, [*listed.flaws, *_strange_labels(files, classes, spec)])
    data = OwnData(path, OwnData.Options(spec.value_range, skip_unreadable=True), cache, layout)
    index = index_domains(data, [], [name], cache, said)[name]
    return Site(path, index, np.array([classes.get(label, -1) for label in index.labels]))


def _of_folder(root: Path, name: str, classes: Mapping[str, int], spec: RunSpec) -> Layout:
    """An image's class is the outermost of its folders that is named after one."""
    walk = Walk(root)
    if not walk.tree:
        others = f", only {walk.named(walk.skipped)}" if walk.skipped else ""
        raise UserError(f"{root} has no images in a supported format{others}. Pass the folder of the site's images.")
    tops = {fold_domain(parts[0]) for parts in walk.tree if parts and fold(parts[0]) not in classes}
    if sources := [source for source in spec.source_names if fold_domain(source) in tops]:
        raise UserError(f"{root} holds {some(sources)}, which the run trained on. Pass the new site's own folder.")
    has_classes, files = any(fold(part) in classes for parts in walk.tree for part in parts), []
    for parts, paths in walk.tree.items():
        folders = [fold(part) for part in parts]
        label = next((part for part in folders if part in classes), folders[-1] if folders and has_classes else "")
        split = next((SPLIT_NAMES[part] for part in folders if part in SPLIT_NAMES and part != label), None)
        files += [ImageFile(path, label, split) for path in paths]
    return Layout({name: files}, [(flaw, ()) for flaw, _ in walk.flaws()])


def _of_sheet(sheet: Path, name: str, spec: RunSpec) -> Layout:
    """The sheet that the run trained from will do, once the new site's rows are in it."""
    layout = read_sheet(sheet, only_paths=True)
    sources = set(map(fold_domain, spec.source_names))
    new = {domain: files for domain, files in layout.domains.items() if fold_domain(domain) not in sources}
    if len(new) != 1:
        found = f"several new sites ({some(d or 'one without a name' for d in new)})" if new else "only the sources"
        raise UserError(f"The column domain of {sheet} names {found}. Keep the rows of one new site.")
    return Layout({domain or name: files for domain, files in new.items()}, layout.flaws)


def _strange_labels(files: Sequence[ImageFile], classes: Mapping[str, int], spec: RunSpec) -> Iterator[Placed]:
    meant_as_none = {"unlabelled", "unlabeled"}
    strange = [f.label for f in files if f.label not in classes and cells.plain(f.label) not in {"", *meant_as_none}]
    if strange:
        fact = f"The run has no class called {some(set(strange))}, so {count(len(strange), 'image')} got no label"
        yield Flaw(fact, advice=f"Its classes are {some(spec.classes, 10)}."), ()
