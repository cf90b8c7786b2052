import logging
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, confirm

from dgbench.cli import groups
from dgbench.errors import UserError

log = logging.getLogger(__name__)


def command(
    *,
    ids: Annotated[list[str] | None, Argument(metavar="RUN...", help="These are the runs that --runs removes.")] = None,
    runs: Annotated[bool, Option("--runs", help="Remove these whole runs, with their scores and weights.")] = False,
    yes: Annotated[bool, Option("--yes", help="Remove what is listed without asking.")] = False,
    older_than: Annotated[
        float, Option(metavar="DAYS", help="Remove the caches that have not been used for so long. With 0, all go.")
    ] = 30,
    last_weights: Annotated[
        bool, Option("--last-weights", help="Also take finished runs' last weights, where others were selected.")
    ] = False,
    folders: groups.Folders,
) -> None:
    """Free disk space, and ask before removing anything.

        dgbench clean --older-than 7
        dgbench clean --runs RUN

    It removes the checkpoints of runs that have ended or that halving stopped, and the caches that are out of use.
    Results, selected weights, unfinished runs, downloaded data and files in use stay, unless you name runs with --runs.
    """
    if runs != bool(ids):
        raise UserError("To remove runs, write --runs and their ids, as in `dgbench clean --runs 3f2a 91bc`.")
    if ids:
        return _remove_runs(ids, folders.workspace().results, yes)

    from rich.filesize import decimal

    from dgbench.plumbing.files import legible
    from dgbench.plumbing.words import count
    from dgbench.tools.cleaning import Leftover, find_leftovers

    def total(files: list[Leftover]) -> str:
        return f"{count(len(files), 'file')} ({decimal(sum(file.size for file in files))})"

    workspace = folders.workspace()
    found = find_leftovers(workspace, older_than=older_than, last_weights=last_weights)
    width = max((len(file.kind) for file in found.files), default=0)
    for file in found.files:
        print(f"{decimal(file.size):>10}  {file.kind:<{width}}  {legible(str(file.path))}", flush=True)
    for line in found.kept:
        log.info("Kept: %s", line)
    if not found.files:
        print(legible(f"There is nothing to remove in {workspace.results} or {workspace.cache}."))
    elif _agreed(total(found.files), yes):
        removed = found.remove()
        print(f"Removed {total(removed)}.")
        if len(removed) < len(found.files):
            log.info("The others have come into use, or gone, since they were listed.")
    else:
        print(f"Nothing was removed. --yes removes {total(found.files)}.")


def _remove_runs(ids: list[str], results: Path, yes: bool) -> None:
    from dgbench.plumbing.words import count
    from dgbench.tools.cleaning import find_runs, remove_run

    found = find_runs(ids, results)
    for folder, description in found.items():
        print(f"{folder.path.name}  {description}", flush=True)
    total = count(len(found), "run")
    if _agreed(f"{total} for good", yes):
        for folder in found:
            remove_run(folder)
        print(f"Removed {total}.")
    else:
        print(f"Nothing was removed. --yes removes {total}.")


def _agreed(what: str, yes: bool) -> bool:
    return yes or (sys.stdin.isatty() and confirm(f"Remove {what}?", err=True))
