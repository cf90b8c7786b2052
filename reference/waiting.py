"""Holding back a further seed until it has every target, since a row with unequal seeds has no gain to test."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from dgbench.results.store import Store, StoredRun
from reference import CHECKOUT

WAITING = CHECKOUT / "reference" / "waiting"
"""A results folder that is committed, but not installed."""


def bring_back(shipped: Path, waiting: Path) -> None:
    _move(Store(waiting).runs(), shipped)


def hold_back(shipped: Path, waiting: Path) -> list[str]:
    """Move the runs of each row's seeds that lack one of the targets of its seed 0, and return their ids."""
    rows: dict[str, dict[int, list[StoredRun]]] = defaultdict(lambda: defaultdict(list))
    for run in Store(shipped).runs():
        spec = run.record.spec
        rows[replace(spec, sources=(), seed=0).id][spec.seed].append(run)
    partial = [
        run for seeds in rows.values() for runs in seeds.values() if len(runs) < len(seeds.get(0, ())) for run in runs
    ]
    _move(partial, waiting)
    return [run.id for run in partial]


def _move(runs: Iterable[StoredRun], folder: Path) -> None:
    for run in runs:
        place = Store(folder).folder(run.id).path
        place.parent.mkdir(parents=True, exist_ok=True)
        run.folder.path.rename(place)
