import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dgbench.cli import groups
from dgbench.plumbing.words import count, listed

log = logging.getLogger(__name__)


def command(
    *,
    tables: Annotated[
        list[str], Argument(metavar="STUDY|DATASET...", help="Name what `dgbench table` prints your tables from.")
    ],
    output: Annotated[Path, Option(metavar="FILE.zip", help="Write this archive.")],
    protocol: Annotated[str | None, Option(metavar="NAME", help="Use this protocol, as `dgbench table` would.")] = None,
    folders: groups.Folders,
) -> None:
    """Write an anonymous archive from which reviewers can print the tables and repeat the runs.

        dgbench pack pacs --output supplement.zip

    It has the records, your plugins' source, your protocol and study files, and the commands. It has no images.
    """
    from dgbench.tools.pack.archive import pack

    packed = pack(tables, output, protocol, folders.workspace())
    print(f"Wrote {packed.path}, with {count(packed.runs, 'run')}.")
    if packed.leaks:
        log.warning(
            "Your own words are packed as you wrote them, and these may tell who you are:\n  %s\n"
            "Take them out and pack again, or edit the archive. A plugin is packed as it was when it trained.",
            "\n  ".join(listed(packed.leaks, "and {} more")),
        )
