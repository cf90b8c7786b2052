"""`sweep --combine`: a further row whose every run is made from the trials of one target and seed."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import cast, get_args

from dgbench.brackets import split
from dgbench.engine.derived.combining import Combination, combined_spec
from dgbench.engine.derived.parents import Finished
from dgbench.engine.plan import Plan
from dgbench.errors import UserError, unknown
from dgbench.results.store import Store
from dgbench.workspace import Workspace

log = logging.getLogger(__name__)


def combinations(given: str | Sequence[str], trials: int) -> list[Combination]:
    names = list(dict.fromkeys(name.lower() for name in split(given)))
    for name in names:
        if name not in get_args(Combination):
            raise unknown("--combine value", name, get_args(Combination))
    if names and trials < 2:
        raise UserError("--combine makes one run from the trials of a search. Add --trials with 2 or more.")
    return cast(list[Combination], names)


def plan_combined(
    searches: Sequence[tuple[Sequence[Plan], int]], ways: Sequence[Combination], workspace: Workspace
) -> list[Plan]:
    """Each search is the trials to combine, and how many it had: halving leaves fewer.

    A trial that diverged is left out. A search that lacks a trial is not combined, since it would be another row.
    """
    store, combined = Store(workspace.results), []
    for search, size in searches:
        folders = [store.folder(planned.spec.id) for planned in search]
        records = [record for folder in folders if (record := folder.intact_record()) and record.status != "unfinished"]
        if len(records) < len(search):
            continue
        # A reused run may have been made from another copy of the data.
        found = zip(folders, records, search, strict=True)
        runs = [Finished(folder, replace(record, spec=own.spec)) for folder, record, own in found if record.selected]
        if len(runs) < 2:
            log.warning(
                "Run %s (%s) has no other finished trial to be combined with.", records[0].id, records[0].spec.name
            )
            continue
        specs = (combined_spec(runs, how, workspace, size, halved=len(search) < size) for how in ways)
        combined += [replace(search[0], spec=spec) for spec in specs]
    return combined
