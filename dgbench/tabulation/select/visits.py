"""The groups of runs that `eval --dataset` has scored on other data than they trained on."""

from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from pathlib import Path
from typing import Any, cast

from dgbench.results.records import Evaluation
from dgbench.results.summaries import Run
from dgbench.spec import DomainSpec
from dgbench.tabulation.select import grouping
from dgbench.tabulation.select.grouping import Entry, Fingerprints, Group, Host, Keys
from dgbench.tabulation.table import by

Scored = Mapping[str, Sequence[Evaluation]]
"""By run."""


def named(runs: Iterable[Run], name: str, location: Path | None) -> Scored:
    """The scores on a registered data set, which has no `location`, or on the user's own data that has gone."""

    def is_there(each: Evaluation) -> bool:
        if location is None:
            return each.dataset == name and not each.dataset_path
        return each.dataset == name or each.dataset_path == str(location)

    return {run.id: own for run in runs if (own := [each for each in run.elsewhere if is_there(each)])}


def at(runs: Iterable[Run], location: Path, now: Callable[[], Fingerprints]) -> Scored:
    """The scores on the images that are at `location`, under their present names, and on any that were there."""

    def present(each: Evaluation) -> Evaluation | None:
        names = [name for name, fingerprint in now().items() if fingerprint == each.domain.fingerprint]
        if not names or each.domain.name in names:
            return each if names or each.dataset_path == str(location) else None
        renamed = copy(each)
        cast(Any, renamed).domain = DomainSpec(names[0], each.domain.fingerprint)  # a summary is no dataclass
        return renamed

    def away(run: Run) -> list[Evaluation]:
        """A folder that holds some of the run's sources beside a new site is not foreign."""
        return [*run.elsewhere, *(each for each in run.evaluations if each.dataset != run.spec.labels.dataset)]

    return {run.id: own for run in runs if (own := list(filter(None, map(present, away(run)))))}


def groups(runs: Iterable[Run], scored: Scored, host: Host, now: Fingerprints, keys: Keys) -> Iterator[Group]:
    """One for each set of conditions and sources, and each version of the host's images."""

    def shared(run: Run) -> Hashable:
        return (
            grouping.conditions(run.spec, keys),
            run.spec.unlabelled,
            run.spec.sources,
            grouping.inheritance(run.spec),
        )

    for alike in by((run for run in runs if run.spec.role == "main"), shared).values():
        used = {(each.domain.name, each.domain.fingerprint) for run in alike for each in scored.get(run.id, ())}
        for known in grouping.merged({(domain,) for domain in used}):
            spec, targets = alike[0].spec, tuple(sorted(known))
            members = _with_rivals(alike, {run.id for run in alike if _has(scored.get(run.id, ()), known)})
            entries = [Entry(run, scored.get(run.id, ()), name, known[name]) for run in members for name in targets]
            changed = ", ".join(name for name in targets if now and now.get(name) != known[name])
            notes = (f"These scores are on other images of {changed} than {host.name} has now.",) if changed else ()
            domains = tuple(dict.fromkeys([*spec.source_names, *targets]))
            images = known | {f"source {source.name}": source.fingerprint for source in spec.sources}
            for sizes in grouping.selections(entries):
                own = [entry._replace(images=sizes.get(entry.target, 0)) if sizes else entry for entry in entries]
                visited = host._replace(targets=targets)
                yield Group(own, domains, spec.source_names, images, notes=notes, images=sizes, keys=keys, host=visited)


def _has(evaluations: Iterable[Evaluation], known: Fingerprints) -> bool:
    return any(known.get(each.domain.name) == each.domain.fingerprint for each in evaluations)


def _with_rivals(alike: Sequence[Run], ids: Collection[str]) -> list[Run]:
    """With their rows' other trials and seeds, so that which run was scored cannot take the place of selection."""

    def row(run: Run) -> Hashable:
        return grouping.method(run.spec), grouping.conditions(run.spec)

    rows, seeds = ({key(run) for run in alike if run.id in ids} for key in (row, lambda run: run.spec.seed))
    return [run for run in alike if row(run) in rows and run.spec.seed in seeds]
