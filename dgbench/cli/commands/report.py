from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dgbench.cli import groups, table_flags


def command(
    *,
    dataset: Annotated[str, Argument(metavar="DATASET", help="Name a data set, or give the path of your own.")],
    output: Annotated[Path, Option(metavar="FILE.html", help="Write this page.")],
    protocol: table_flags.Protocol = None,
    select: table_flags.Select = "source",
    metric: table_flags.Metric = "accuracy",
    baseline: Annotated[
        str | None, Option(metavar="METHOD", help="Compare with this row. The default is bn or erm, or else the first.")
    ] = None,
    no_thumbnails: Annotated[
        bool, Option("--no-thumbnails", help="Keep the data's images out of the page, and do not read them.")
    ] = False,
    folders: groups.Folders,
) -> None:
    """Write the results as one HTML page that works offline.

        dgbench report pacs --output report.html

    It has the tables, charts, confusion matrices, the most confident mistakes and each cell's commands.
    """
    from dgbench.tools.report.page import write_report

    path = write_report(
        dataset,
        output,
        protocol,
        select=select,
        metric=metric,
        baseline=baseline,
        thumbnails=not no_thumbnails,
        workspace=folders.workspace(),
    )
    print(f"Wrote {path}.")
