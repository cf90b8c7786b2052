"""DomainBed's published results, for the tables of runs under its protocol."""

from functools import cache
from pathlib import Path

from msgspec import Struct, toml

from dgbench.dataset import Domain
from dgbench.results.domainbed import datasets
from dgbench.tabulation.table import AVERAGE, Published, Table

PROTOCOL = "domainbed"
_CHOSEN_BY = {
    "source": "source validation",
    "leave-one-out": "leave-one-out validation",
    "oracle": "the oracle, which looks at the target",
}


class _Results(Struct, frozen=True, forbid_unknown_fields=True):
    reading_the_batch: dict[str, str]
    values: dict[str, dict[str, dict[str, list[float]]]]
    """By selection rule, data set and method."""


@cache
def _results() -> _Results:
    return toml.decode(Path(__file__).with_name("domainbed.toml").read_bytes(), type=_Results)


def domains_of(dataset: str) -> tuple[Domain, ...]:
    """In the order of the published columns. It is empty if nothing is published."""
    return datasets.domains_of(dataset) if dataset in _results().values["source"] else ()


def rows_for(table: Table) -> tuple[Published, ...]:
    """Those of the table's selection rule, if it leaves one domain out at a time, as DomainBed does."""
    heading, notes = table.heading, _results().reading_the_batch
    names = [domain.name for domain in domains_of(heading.dataset)]
    if heading.sources or heading.label_noise or heading.trained_on or heading.validation:
        return ()
    if set(names) != {domain.name for domain in heading.domains}:  # the user's own folder may have a data set's name
        return ()
    rows = _results().values.get(table.select, {}).get(heading.dataset, {})
    if heading.adaptation:
        rows = {row.method: rows[row.method] for row in table.rows if row.method in notes.keys() & rows.keys()}
    network = "its small network for digits" if "mnist" in heading.dataset else "resnet50"
    return tuple(
        Published(
            method,
            {},
            dict(zip([*names, AVERAGE], values, strict=True)),
            1,
            f"From Gulrajani and Lopez-Paz (ICLR 2021), with {network}. Each of 3 seeds has the best of 20 trials, "
            f"chosen by {_CHOSEN_BY[table.select]}.",
            (notes[method],) if method in notes else (),
        )
        for method, values in rows.items()
    )
