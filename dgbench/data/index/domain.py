"""One domain's index."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from dgbench.data.files.images import FULL_RANGE, ValueRange
from dgbench.data.files.looks import Look
from dgbench.data.flaw import Flaw
from dgbench.dataset import Split
from dgbench.plumbing.names import fold


@dataclass(frozen=True)
class DomainIndex:
    """One domain's images; every list has one entry for each."""

    name: str
    fingerprint: str
    ids: list[str]
    """What a person would call the image: its path within the data set, or its number."""
    hashes: list[str]
    labels: list[str]
    splits: list[Split]
    groups: list[str | None]
    images: Sequence[Path] | np.ndarray
    notes: tuple[str, ...] = ()
    """What a table of results on this domain must say."""
    flaws: tuple[Flaw, ...] = ()
    """What is wrong with this domain, whichever others a run uses."""
    revisions: dict[str, int] = field(default_factory=dict)
    """By hash, the `Picture.revision` of the files that have one."""
    units: list[str] | None = None
    """Images of one unit stay in one split. None lets `holdout` draw each image by itself, as DomainBed does."""
    looks: list[Look] | None = None
    """None for a registered data set, whose files are decoded only for the cache."""
    unreadable: dict[str, str] = field(default_factory=dict)
    """The files that were left out, by id, with the reason."""
    given_val: int = 0
    """How many images the user marked for validation."""
    value_range: ValueRange = FULL_RANGE
    truncated_ok: bool = False
    target_split: str = "all"
    """Which images are scored when the domain is the target: `all`, or `test`."""
    generator: str | None = None
    """Identifies the user's code and options that computed the images, which a recipe may fail to do."""
    subgroups: list[str] | None = None
    """Empty for an image that is in none, and None if no image is in one."""

    def __len__(self) -> int:
        return len(self.ids)

    def with_flaws(self, flaws: Iterable[Flaw]) -> "DomainIndex":
        found = tuple(flaws)
        return replace(self, flaws=(*self.flaws, *found), notes=(*self.notes, *(flaw.note for flaw in found)))

    def subgroups_of(self, rows: np.ndarray) -> np.ndarray | None:
        return np.array(self.subgroups)[rows] if self.subgroups else None

    @property
    def pictures(self) -> list[str]:
        """Equal for identical images."""
        if self.looks is None:
            return self.hashes
        return [look.picture or file_hash for look, file_hash in zip(self.looks, self.hashes, strict=True)]

    def short_hash(self, row: int) -> str:
        """Enough to know the image again. A generated image's hash ends in its number."""
        return self.hashes[row][-16:]

    def apart_from(self, known: Collection[str], rows: np.ndarray) -> np.ndarray:
        """Those of `rows` that share no unit with an image whose short hash is `known`."""
        if not known:
            return rows
        units = np.array(self.units or self.hashes)
        touched = units[[row for row in range(len(self)) if self.short_hash(row) in known]]
        return rows[~np.isin(units[rows], touched)]

    def class_names(self, classes: Sequence[str]) -> list[str]:
        """A run's classes, and after them those that only this domain has, which can never be predicted."""
        return [*classes, *sorted(set(self._spelt_as(classes).values()) - set(classes))]

    def label_numbers(self, classes: Sequence[str]) -> np.ndarray:
        numbers = {name: number for number, name in enumerate(self.class_names(classes))}
        by_label = {label: numbers[name] for label, name in self._spelt_as(classes).items()}
        return np.array([by_label[label] for label in self.labels], dtype=np.int64)

    def _spelt_as(self, classes: Sequence[str]) -> dict[str, str]:
        """Each label as the run spells it: another data set may have the same class in another letter case."""
        exact, folded = set(classes), {fold(name): name for name in classes}
        return {label: label if label in exact else folded.get(fold(label), label) for label in set(self.labels)}
