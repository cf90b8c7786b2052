"""The user's own images as a data set."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from dgbench.data.files.hashes import hash_files
from dgbench.data.files.images import FULL_RANGE
from dgbench.data.files.looks import Depth, Look, look_at
from dgbench.data.index import DomainIndex, file_id, file_order, flaws, index_of_files, pixel_flaws
from dgbench.data.index.splits import find_units, own_splits
from dgbench.data.own.folders import read_folder
from dgbench.data.own.layout import Layout
from dgbench.data.own.sheets import read_sheet
from dgbench.dataset import Dataset, Domain, ImageFile
from dgbench.errors import UserError
from dgbench.plumbing.files import digest, legible
from dgbench.plumbing.names import fold_domain
from dgbench.plumbing.words import count, listed, some
from dgbench.protocols.schema import Augment

_LookedAt = list[tuple[ImageFile, str, Look]]
"""Files with their hashes and how they decode."""


def _range(value: Any) -> Any:
    ends = value.split(",") if isinstance(value, str) else value
    ends = [float(end) for end in ends] if isinstance(ends, list | tuple) else [ends]
    ends = [0.0, *ends] if len(ends) == 1 else ends
    if len(ends) != 2 or not ends[0] < ends[1]:
        raise ValueError(value)
    return ends


class OwnData(Dataset):
    """A folder or a sheet. It is listed when it is opened, and a domain's files are read when they are first needed."""

    @dataclass(frozen=True)
    class Options:
        range: tuple[float, float] | None = field(
            default=None, metadata={"parse": _range, "expected": "HIGH or LOW,HIGH, as in 4095 or 800,2200"}
        )
        """The values that are black and white in 16-bit images. A run that records none used the full range."""
        skip_unreadable: bool = False

    curated = False

    def __init__(self, location: Path, options: Options, cache: Path, layout: Layout | None = None) -> None:
        is_folder = location.is_dir()
        super().__init__(location if is_folder else location.parent, options)
        self.location, self._cache = location, cache
        self.name = legible(location.name if is_folder else location.stem)
        self.layout = layout or (read_folder(location) if is_folder else read_sheet(location))
        self._known: dict[str, _LookedAt] = {}
        self.spell_as(())

    def spell_as(self, names: Iterable[str]) -> None:
        spellings = {fold_domain(name): name for name in names}
        self._listed_as = {spellings.get(fold_domain(name), name): name for name in self.layout.domains}
        self.domains = tuple(Domain(name) for name in sorted(self._listed_as, key=lambda n: (n.casefold(), n)))

    def read(self, domain: str) -> list[ImageFile]:
        return self.layout.domains[self._listed_as[domain]]

    def forbidden(self, augment: Augment) -> frozenset[str]:
        """Side and colour may carry the label, so a method changes them only if the protocol does."""
        return frozenset(name for name in ("flip", "hue", "greyscale") if not getattr(augment, name))

    def _looked_at(self, domain: str) -> _LookedAt:
        if domain not in self._known:
            files = self.read(domain)
            paths = [file.path for file in files]
            hashes = hash_files(paths, self._cache, f"{self.location}/{domain}")
            looks = look_at(domain, paths, hashes, False, self._cache)
            self._known[domain] = list(zip(files, map(str, hashes), looks, strict=True))
        return self._known[domain]

    def ready_index(self, domain: str) -> DomainIndex:
        """The files that can be read, split so that no group and no picture is on both sides."""
        found = self._looked_at(domain)
        unreadable = {file_id(file, self): look.error for file, _, look in found if look.error}
        ordered = sorted(
            (entry for entry in found if not entry[2].error),
            key=lambda entry: (*file_order(entry[0], entry[1]), entry[0].group or "", str(entry[0].path)),
        )
        files, hashes, looks = [e[0] for e in ordered], [e[1] for e in ordered], [e[2] for e in ordered]
        given, labels, groups = [f.split for f in files], [f.label for f in files], [f.group for f in files]
        units = find_units(hashes, [look.picture for look in looks], groups)
        splits = own_splits(given, units, labels)
        index = index_of_files(self, domain, files, hashes, splits, zip(hashes, looks, strict=True))

        scored = "test" if "test" in given else "all"
        index = replace(
            index, units=units, looks=looks, unreadable=unreadable, given_val=given.count("val"), target_split=scored
        )
        if any(look.values for look in looks):
            index = replace(index, value_range=self.options.range or FULL_RANGE)
        if any(groups):
            # Groups also decide the split under `holdout` and between sources, so other groups must make another run.
            index = replace(index, fingerprint=digest([index.fingerprint, list(zip(hashes, groups, strict=True))]))
        index = replace(index, notes=(*self.layout.notes(self._listed_as[domain]), *pixel_flaws.range_used(index)))
        return index.with_flaws(flaws.of_files(index))

    def fit_options(self, sources: Sequence[str]) -> None:
        """Take the 16-bit range from the sources, unless it is set. As an option, it is then recorded with the run."""
        depth = Depth.of(look for name in sources for _, _, look in self._looked_at(name))
        fitting = depth.fitting_range() if depth else FULL_RANGE
        chosen = self.options.range or fitting
        self.options = replace(self.options, range=None if chosen == fitting == FULL_RANGE else chosen)

    def layout_flaws(self, sources: Sequence[str]) -> list[str]:
        return [*self.layout.warnings, *filter(None, [self._straddling_groups(sources)])]

    def _straddling_groups(self, sources: Sequence[str]) -> str | None:
        """What is wrong, if the sheet's own split puts a group in both training and validation."""
        groups: dict[str | None, set[str]] = {"train": set(), "val": set()}
        for files in map(self.read, sources):
            if any(file.split == "val" for file in files):
                for file in files:
                    if file.group and file.split != "test":
                        groups[file.split or "train"].add(file.group)
        if not (both := groups["train"] & groups["val"]):
            return None
        return (
            f"The split column puts {count(len(both), 'group')} in both train and val: {some(both)}. "
            "Give each group one split, or delete the column to have the split drawn by group."
        )

    def require_usable(self, sources: Sequence[str], targets: Sequence[str]) -> None:
        if problem := self._straddling_groups(sources):
            raise UserError(problem)
        domains = [self._looked_at(name) for name in (*sources, *targets)]
        unreadable = sorted(
            {f"  {file.path}: {look.error}" for each in domains for file, _, look in each if look.error}
        )
        if unreadable and not self.options.skip_unreadable:
            remedy = "Repair or remove them, or train with --skip-unreadable"
            named = listed(unreadable, f"  and {{}} more, which `dgbench inspect {self.location} --json` lists.")
            raise UserError("\n".join([f"{count(len(unreadable), 'file')} cannot be read. {remedy}:", *named]))
        for name, each in zip((*sources, *targets), domains, strict=True):
            if all(look.error for _, _, look in each):
                file, _, look = each[0]
                raise UserError(
                    f"No file of {name} can be read ({file.path}: {look.error}). Repair them, or remove it."
                )
