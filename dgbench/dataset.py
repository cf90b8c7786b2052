"""The data set contract: what a file in `datasets/` declares."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from dgbench.errors import UserError, unknown
from dgbench.plumbing.names import fold, fold_domain
from dgbench.plumbing.words import some

if TYPE_CHECKING:
    import numpy as np

    from dgbench.protocols.schema import Augment

Split = Literal["train", "val", "test"]
Role = Literal["source", "validation", "target"]


@dataclass(frozen=True)
class Domain:
    """One domain of a data set, as in `Domain("photo", "P", 1670)`.

    Args:
        name: What `--target`, CSV and JSON call it.
        letter: A short form for `--source` and `--target`.
        images: The published count. A copy with another count is reported, and marks the tables.
        title: What a printed table calls it, such as "Art painting". The default is its name.
        role: Its fixed part in a benchmark that does not hold out each domain in turn. All domains have one, or none.
            A "validation" domain never trains and is no target: all its images select the checkpoint and the trial.
    """

    name: str
    letter: str | None = None
    images: int | None = None
    title: str = field(default="", compare=False)
    role: Role | None = None


@dataclass(frozen=True, slots=True)
class ImageFile:
    """One labelled image, as `Dataset.read` lists it: `ImageFile(root / "hill/rust/1.jpg", "rust")`.

    Args:
        path: The file.
        label: Its class's name.
        split: "train", "val" or "test". Without one, a fixed tenth of each class validates and the rest trains.
        group: A patient or a video, whose images stay in one split.
        subgroup: A region or a kind of patient, which the metric `worst-group` scores by itself.
    """

    path: Path
    label: str
    split: Split | None = None
    group: str | None = None
    subgroup: str | None = None


@dataclass(frozen=True)
class Arrays:
    """A domain's images in memory, as the `make` of a `Generated` returns them.

    Args:
        images: uint8, shaped N × H × W (grey) or N × H × W × 3.
        labels: N positions in the data set's `classes`.
        splits: Each image's split, as in `ImageFile`.
        groups: Each image's group, as in `ImageFile`.
    """

    images: "np.ndarray"
    labels: "np.ndarray"
    splits: Sequence[Split | None] | None = None
    groups: Sequence[str] | None = None


@dataclass(frozen=True)
class Generated:
    """A domain that is computed, as in `Generated({"version": 1, "angle": 30}, lambda: Arrays(images, labels))`.

    Args:
        recipe: JSON values that are the domain's fingerprint, so they hold a version and all that `make` depends on.
        make: Returns the images. It runs in every process that uses the domain, and must give the same in each.
    """

    recipe: Mapping[str, Any]
    make: Callable[[], Arrays]


class Dataset:
    """A data set: its domains, its classes, and how to list one domain's images.

    Example:
        @register("leaves", version=1)
        class Leaves(Dataset):
            domains = (Domain("hill"), Domain("river"), Domain("coast"))

            def read(self, domain):
                return [ImageFile(path, path.parent.name) for path in (self.root / domain).glob("*/*.jpg")]

    A subclass sets `domains` and writes `read`. It may also set `classes`, `protocol`, `forbids`, `target_split`,
    `Options` and the other attributes that docs/datasets.md describes. dgbench constructs it.

    Args:
        root: The data set's folder, which is named after it and lies in the data folder.
        options: An instance of `Options`, with what `--set data.KEY=VALUE` gave.
    """

    @dataclass(frozen=True)
    class Options:
        pass

    name: str
    """Set by `register`."""
    domains: Sequence[Domain]
    """In the order of a table's columns."""
    classes: Sequence[str] | None = None
    """None takes the sources' labels, sorted."""
    protocol: str = "quick"
    forbids: frozenset[str] = frozenset()
    """Augmentations that would change a label: crop, flip, brightness, contrast, saturation, hue, greyscale."""
    target_split: Literal["all", "test"] = "all"
    """Which of a target's images are scored."""
    official_metric: str = ""
    """The metric that the benchmark ranks by, if it is not accuracy. A table of another metric says so."""
    uneven_classes: bool = False
    """Some domains lack some classes as they are published, which `dgbench check` then accepts."""
    shared_folder: str = ""
    """The name of its folder in the data folder, if other data sets read the same files."""
    truncated_ok: bool = False
    """The published files include images that are cut short. They are decoded as far as they go."""
    other_totals: Collection[int] = ()
    """The image counts of other whole editions. Such a copy marks the tables, but nobody is told to fetch it anew."""
    synthetic: bool = False
    licence: str = "unknown"
    citation: str = ""
    tested_on: str = ""
    """What the adapter has been run on, such as "real data" or "miniature". `dgbench list datasets` shows it."""
    location: Path | None = None
    """Where the user's own data is; None for a registered data set."""
    curated: bool = True
    """The splits are a benchmark's, flaws and all. Otherwise dgbench compares the domains with each other, warns of
    what they share, and keeps whatever validates in one source from training in another."""

    def __init__(self, root: Path, options: Any) -> None:
        self.root = root.with_name(self.shared_folder) if self.shared_folder else root
        """This data set's folder, which `dgbench download` fills."""
        self.options = options

    def read(self, domain: str) -> Iterable[ImageFile] | Generated:
        """List the images of the domain with this name, as `ImageFile`s in any order or as one `Generated`.

        Raise FileNotFoundError if they have not been downloaded.
        """
        raise NotImplementedError

    def parts(self) -> Sequence[Any]:
        """The folders under `root` that `dgbench download` fills, each as a `dgbench.data.download.Part`."""
        return ()

    def absent(self, domain: str) -> Sequence[str]:
        """The published images that this copy lacks, for a data set that has a list of them."""
        return ()

    def forbidden(self, augment: "Augment") -> frozenset[str]:
        """What a method's own augmentation must not do to these images, given what the protocol does."""
        return self.forbids

    # The rest is how the user's own data and code differ. An adapter needs none of it, and it may change.

    plugin_version: str | None = None
    """That of the user's plugin, which dgbench sets. None for a built-in data set."""

    @property
    def registered_name(self) -> str | None:
        """What a run records to find the data set again. Without one, it is known by its images."""
        return None if self.location else self.name

    def fit_options(self, sources: Sequence[str]) -> None:
        """Settle the options that depend on the sources' images, before a run records them."""

    def spell_as(self, names: Iterable[str]) -> None:
        """Call the domains that a run knows by these names as the run does."""

    def layout_flaws(self, sources: Sequence[str]) -> Sequence[str]:
        """What is wrong with the way that the files are arranged, in whole sentences."""
        return ()

    def require_usable(self, sources: Sequence[str], targets: Sequence[str]) -> None:
        """Raise `UserError` if no run could use these domains."""

    def ready_index(self, domain: str) -> Any:
        """The domain's `DomainIndex`, or None to have it made from what `read` returns."""
        return None


def with_role(domains: Iterable[Domain], role: Role) -> tuple[str, ...]:
    """The names of the domains that have this fixed role."""
    return tuple(domain.name for domain in domains if domain.role == role)


def may_be(role: Role, domains: Iterable[Domain]) -> tuple[str, ...]:
    """The names of the domains that a run may use in this role."""
    return tuple(domain.name for domain in domains if domain.role in (None, role))


def find_domain(domains: Sequence[Domain], text: str) -> str:
    """The name of the domain that `text` means: its name, letter, title or a unique prefix, in any letter case."""
    wanted = fold(text)
    for matches in (
        [d.name for d in domains if d.name == text.strip()],
        [d.name for d in domains if fold(d.name) == wanted],
        [d.name for d in domains if fold_domain(d.name) == fold_domain(text)],
        [d.name for d in domains if d.letter and d.letter.casefold() == wanted],
        [d.name for d in domains if d.title and fold(d.title) == wanted],
        [d.name for d in domains if wanted and fold(d.name).startswith(wanted)],
    ):
        if len(matches) == 1:
            return matches[0]
        if matches:
            meant = " or ".join(matches) if len(matches) < 5 else some(matches)
            raise UserError(f"The domain '{text}' could be {meant}. Write more of its name.")
    raise unknown("domain", text, [d.name for d in domains])


def find_domains(domains: Sequence[Domain], given: str | Iterable[str]) -> tuple[str, ...]:
    """The domains in a list, or in a text with commas, in the data set's order. The text `all` is all of them."""
    if isinstance(given, str):
        if fold(given) == "all" and not any(fold(d.name).startswith("all") for d in domains):
            return tuple(d.name for d in domains)
        given = between_commas(given, domains)
    chosen = {find_domain(domains, text) for text in given}
    return tuple(d.name for d in domains if d.name in chosen)


def between_commas(text: str, domains: Iterable[Domain]) -> Iterator[str]:
    """The items between its commas, except that a name such as `Paris, FR` stays whole."""
    parts, names = text.split(","), {fold_domain(name) for d in domains for name in (d.name, d.title)}
    while parts:
        length = next((n for n in range(len(parts), 1, -1) if fold_domain(",".join(parts[:n])) in names), 1)
        yield ",".join(parts[:length])
        del parts[:length]
