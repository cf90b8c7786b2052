import logging
import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from dgbench.cli import flags, groups

log = logging.getLogger(__name__)


def command(
    *,
    kind: Annotated[Literal["domainbed"], Argument(help="Name the program that made the results.")],
    folder: Annotated[Path, Argument(metavar="FOLDER", help="Give a sweep's --output_dir, or a folder of several.")],
    force: Annotated[bool, Option("--force", help="Replace runs that were imported with other results.")] = False,
    as_json: flags.Json = False,
    folders: groups.Folders,
) -> None:
    """Import DomainBed's results, so that `table` shows them.

        dgbench import domainbed sweep_output

    They get tables of their own. Importing a folder again adds only what is new.
    """
    from dgbench.plumbing.files import to_json
    from dgbench.results.domainbed.importer import import_domainbed

    summary = import_domainbed(folder, folders.workspace(), force=force)
    print(to_json(asdict(summary)).decode().rstrip() if as_json else summary)
    if summary.datasets:
        place = ["--results", str(folders.results)] if folders.results else []
        log.info("See them with: %s", shlex.join(["dgbench", "table", *summary.datasets, *place]))
