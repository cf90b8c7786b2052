from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import dgbench
from dgbench.cli import flags, groups, table_flags
from dgbench.errors import UserError
from dgbench.plumbing.choices import COLUMN_WIDTH, PlotKind


def command(
    *,
    kind: Annotated[PlotKind, Argument(metavar="KIND", help="Draw gains, curves, classes, sensitivity or features.")],
    dataset: Annotated[str, Argument(metavar="DATASET", help="Name a data set, or give the path of your own.")],
    output: Annotated[Path, Option(metavar="FILE", help="Write this PDF, SVG or PNG file.")],
    methods: Annotated[str, Option(metavar="A,B", help="Draw only these rows, in this order.")] = "",
    target: Annotated[
        list[str] | None, Option(metavar="DOMAIN", help="Use only this target. You may repeat it.")
    ] = None,
    x: Annotated[
        str | None, Option("--x", metavar="OPTION", help="For sensitivity, name the option that varies.")
    ] = None,
    y: Annotated[
        list[str] | None,
        Option("--y", metavar="NAME", help="For curves, add a panel of validation, training-loss or a logged name."),
    ] = None,
    protocol: table_flags.Protocol = None,
    select: table_flags.Select = "source",
    metric: table_flags.Metric = "accuracy",
    baseline: Annotated[
        str | None, Option(metavar="METHOD", help="Compare with this row. The default is bn or erm.")
    ] = None,
    across: table_flags.Across = "",
    table: Annotated[
        int | None, Option(metavar="N", min=1, help="Draw this table, if the runs were made under several conditions.")
    ] = None,
    width: Annotated[float, Option(metavar="INCHES", help="Make it this wide. Two columns take 6.75.")] = COLUMN_WIDTH,
    font: Annotated[
        str | None, Option(metavar="NAME", help="Use this installed font. The default matches Times.")
    ] = None,
    reference: Annotated[
        bool, Option("--reference", help="Draw the results that come with dgbench, in place of your own.")
    ] = False,
    device: flags.Device = "auto",
    stored_source: flags.StoredSource = False,
    folders: groups.Folders,
) -> None:
    """Draw the results as a figure that fits a paper's column, and print a caption for it.

        dgbench plot gains pacs --output gains.pdf

    gains shows each method's difference from a baseline, curves the course of training, classes each class's recall,
    sensitivity the target's score against an option, and features a t-SNE of two methods' features.
    """
    from dgbench.reference import reference_workspace

    if reference and folders.results:
        raise UserError("--reference reads the results that come with dgbench, not those in --results. Give one.")
    if reference and kind in ("curves", "features"):
        raise UserError(f"The reference runs come without histories or weights. Plot the {kind} of your own runs.")
    workspace = folders.workspace(stored_source)
    drawn = dgbench.plot(
        kind,
        dataset,
        output,
        protocol,
        methods=methods,
        target=target or (),
        x=x,
        y=y or (),
        select=select,
        metric=metric,
        baseline=baseline,
        across=across,
        table=table,
        width=width,
        font=font,
        workspace=reference_workspace(workspace) if reference else workspace,
        runtime=dgbench.Runtime(device) if kind == "features" else None,
    )
    print(f"Wrote {drawn.path}.\nCaption: {drawn.caption}")
