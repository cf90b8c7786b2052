from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from dgbench.cli import flags, groups
from dgbench.errors import UserError

_COLUMNS = ("path", "class", "confidence")


def command(
    *,
    run: flags.Run,
    paths: Annotated[
        list[Path],
        Argument(metavar="PATH...", readable=False, help="Give image files, and folders to search for them."),
    ],
    format: Annotated[
        Literal["csv", "json"], Option(help="Print the path, class and confidence in this format.")
    ] = "csv",
    probabilities: Annotated[
        bool, Option("--probabilities", help="Add each class's probability, as the field p_CLASS.")
    ] = False,
    abstain_below: Annotated[
        float | None, Option(metavar="P", help="Leave the class empty where the confidence is below P, from 0 to 1.")
    ] = None,
    coverage: Annotated[
        float | None,
        Option(
            metavar="SHARE",
            help="Choose P so that this share of source validation keeps its class. A new site's share will differ.",
        ),
    ] = None,
    dataset: Annotated[
        str | None, Option(metavar="PATH", help="For --coverage, find the run's data here if it has moved.")
    ] = None,
    gpu: flags.Gpu = None,
    device: flags.Device = "auto",
    stored_source: flags.StoredSource = False,
    folders: groups.Folders,
) -> None:
    """Label images with a finished run.

        dgbench predict RUN incoming photo.jpg
        dgbench predict RUN incoming --coverage 0.9

    A file that cannot be read is named. The others are still printed, and the exit code is then 2. An abstention is
    no failure.
    """
    from dgbench import Runtime, predict
    from dgbench.plumbing.files import legible
    from dgbench.plumbing.words import count
    from dgbench.results.store import find_finished
    from dgbench.tabulation.render.markup import write_records
    from dgbench.tools.deploy.abstention import DECIMALS

    workspace = folders.workspace(stored_source)
    predictions = predict(
        run,
        paths,
        probabilities=probabilities,
        abstain_below=abstain_below,
        coverage=coverage,
        dataset=dataset,
        workspace=workspace,
        runtime=Runtime(device, gpu),
    )
    classes = find_finished(run, workspace.results)[1].spec.classes if probabilities else ()
    # With the prefix, no class can take another column's name or start a formula.
    columns = (*_COLUMNS, *(f"p_{name}" for name in classes))
    rows = [
        (
            legible(str(p.path)),
            p.label,
            *(round(n, DECIMALS) for n in (p.confidence, *(p.probabilities or {}).values())),
        )
        for p in predictions
        if p.confidence is not None
    ]
    print(write_records((dict(zip(columns, row, strict=True)) for row in rows), columns, format), flush=True)
    if failed := len(predictions) - len(rows):
        raise UserError(
            f"{count(failed, 'path')} of {len(predictions):,} got no label. Repair or leave out those named above."
        )
