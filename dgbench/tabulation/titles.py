"""The titles that people read. A built-in's come from its file, however old the run, and others from the records."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from dgbench.dataset import Domain
from dgbench.options import show
from dgbench.plugins import built_in_dataset, built_in_file, scan
from dgbench.plugins.titles import Title
from dgbench.results.records import RunRecord

_OPERATIONS = {
    "average": Title("weight average"),
    "greedy": Title("greedy weight average"),
    "ensemble": Title("ensemble"),
    "calibrate": Title("temperature"),
    "init": Title("warm start"),
}


def of_methods(name: str, runs: Iterable[RunRecord] = ()) -> dict[str, Title]:
    """For each part of a name such as `dson+swad`. The latest of the runs that has a title gives it."""
    titled = sorted((run for run in runs if run.titles), key=lambda run: run.written)
    recorded = {part: title for run in titled for part, title in run.titles.items()}
    return {part: _built_in(part) or recorded.get(part, Title()) for part in name.split("+")}


def updated(then: Mapping[str, Title], now: Mapping[str, Title]) -> dict[str, Title]:
    return {name: now[name].filled_from(title) if name in now else title for name, title in then.items()}


def retitled(record: RunRecord, now: Mapping[str, Title]) -> RunRecord:
    """The record, with the titles that its plugins have now."""
    recorded = {name: record.titles.get(name, Title()) for name in record.spec.name.split("+")}
    return replace(record, titles=updated(recorded, now)) if recorded.keys() & now.keys() else record


def joined(titles: Mapping[str, Title]) -> str:
    """Such as `DSON + SWAD`. A part without a title goes by its name."""
    between = " + " if any(title.text for title in titles.values()) else "+"
    return between.join(title.text or name for name, title in titles.items())


def of_dataset(
    name: str | None, domains: Sequence[Domain], runs: Iterable[RunRecord] = ()
) -> tuple[str, tuple[Domain, ...]]:
    """The title of the data set that is registered as `name`, or an empty one, and the domains with theirs."""
    if plugin := built_in_dataset(name or ""):
        title, known = plugin.title.text, plugin.cls.domains
    elif latest := max(runs, key=lambda run: run.written, default=None):
        title, known = latest.dataset.title, latest.dataset.domains
    else:
        title, known = "", ()
    titles = {domain.name: domain.title for domain in known}
    return title, tuple(replace(domain, title=titles.get(domain.name, domain.title)) for domain in domains)


def of_key(key: str) -> str:
    """A protocol's key in words, such as `label noise`."""
    return re.sub(r"[._]", " ", key)


def of_condition(key: str, value: object) -> str:
    """A protocol's value. The backbone `resnet18` is ResNet-18, and `alexnet` AlexNet."""
    if key != "backbone" or not (parts := re.fullmatch(r"(res|alex|le)net(\d*)", str(value))):
        return show(value)
    return f"{parts[1].capitalize()}Net" + (f"-{parts[2]}" if parts[2] else "")


def declared(files: Iterable[Path]) -> dict[str, Title]:
    """By name. The files are read and not run, since a method's imports torch."""
    found = (each for file in files for each in scan.registrations(file.read_bytes()))
    return {each.name: each.title for each in found if isinstance(each.name, str)}


@cache
def _built_in(method: str) -> Title | None:
    file = built_in_file("methods", method) or built_in_file("adaptations", method)
    return declared([file]).get(method) if file else _OPERATIONS.get(method)
