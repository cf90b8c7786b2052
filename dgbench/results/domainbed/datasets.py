"""DomainBed's logs number the domains and do not count the classes. These are the facts that they leave out."""

from collections.abc import Iterable
from dataclasses import dataclass

from dgbench.dataset import Domain
from dgbench.plumbing.names import run_together


@dataclass(frozen=True)
class Facts:
    name: str
    domains: tuple[Domain, ...]
    """In DomainBed's order."""
    classes: int | None = None


def _facts(name: str, domains: str, classes: int) -> Facts:
    return Facts(name, tuple(map(Domain, domains.split())), classes)


def key(name: str) -> str:
    """The same for `OfficeHome` and `office-home`."""
    return run_together(name)


_KNOWN = [
    _facts("pacs", "art_painting cartoon photo sketch", 7),
    _facts("vlcs", "caltech101 labelme sun09 voc2007", 5),
    _facts("office-home", "art clipart product real_world", 65),
    _facts("terra-incognita", "L100 L38 L43 L46", 10),
    _facts("domainnet", "clipart infograph painting quickdraw real sketch", 345),
    _facts("colored-mnist", "plus90 plus80 minus90", 2),
    _facts("sviro", "aclass escape hilux i3 lexus tesla tiguan tucson x5 zoe", 7),
    _facts("wilds-camelyon", " ".join(f"hospital_{number}" for number in range(5)), 2),
    _facts("wilds-fmow", " ".join(f"region_{number}" for number in range(6)), 62),
    *(
        _facts(f"spawrious-{task}-{level}", "Test SC_group_1 SC_group_2", 4)
        for task in ("o2o", "m2m")
        for level in ("easy", "medium", "hard")
    ),
]
_BY_KEY = {key(known.name): known for known in _KNOWN}
_BY_KEY[key("RotatedMNIST")] = _facts("rotated-mnist-70k", "0 15 30 45 60 75", 10)  # ours of that name is another


def name_of(dataset: str) -> str:
    return _BY_KEY[key(dataset)].name if key(dataset) in _BY_KEY else dataset.lower()


def is_among(dataset: str, names: Iterable[str]) -> bool:
    """By DomainBed's name or by ours."""
    return not {key(dataset), key(name_of(dataset))}.isdisjoint(map(key, names))


def domains_of(name: str) -> tuple[Domain, ...]:
    """By our name of the data set."""
    return next((known.domains for known in _BY_KEY.values() if known.name == name), ())


def facts(dataset: str, environments: int) -> Facts:
    """A fork's own data set, or one whose number of domains it changed, keeps the names of the log."""
    known = _BY_KEY.get(key(dataset))
    if known and len(known.domains) == environments:
        return known
    return Facts(name_of(dataset), tuple(Domain(f"env{number}") for number in range(environments)))
