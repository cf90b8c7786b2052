import json
import logging
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from dgbench.cli import flags, groups, table_flags
from dgbench.errors import UserError
from dgbench.plumbing.screen import say

log = logging.getLogger(__name__)


def command(
    *,
    context: Context,
    study: Annotated[
        str, Argument(metavar="STUDY", help="Name one from `dgbench list studies`, or your own TOML file.")
    ],
    dry_run: table_flags.DryRun = False,
    seeds: table_flags.Seeds = 1,
    dataset: Annotated[str | None, Option(metavar="pacs", help="Run only the parts on these data sets.")] = None,
    part: Annotated[str | None, Option(metavar="1,2", help="Run only these parts, as --dry-run numbers them.")] = None,
    methods: Annotated[str | None, Option(metavar="bn,dson", help="Run only these methods' rows.")] = None,
    target: Annotated[
        str | None, Option("--target", "--targets", metavar="A,S", help="Run only these columns.")
    ] = None,
    source: Annotated[
        str | None, Option(metavar="P,A", help="Run only the rows with these sources or branches.")
    ] = None,
    format: table_flags.Format = "markdown",
    output: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="Write a figure here. The default is figures/ in the results folder."),
    ] = None,
    keep_weights: table_flags.KeepWeights = "all",
    launching: groups.Launching,
    protocol: Annotated[
        str | None,
        Option(metavar="NAME|FILE", help="Replace the study's protocol. Both short and quick scale it down."),
    ] = None,
    seed: table_flags.FirstSeed = 0,
    overrides: groups.Overrides,
    computing: groups.Computing,
    force: flags.Force = False,
    as_json: table_flags.Json = False,
    folders: groups.Folders,
) -> None:
    """Rerun a paper's table or figure, and print our values beside the published ones.

        dgbench reproduce dson-table4 --dry-run
        dgbench reproduce dson-table4 --protocol short

    Finished runs are reused, whichever command or study made them, and interrupted ones resume.
    """
    from dgbench.studies.loading import load_study

    workspace = folders.workspace()
    loaded = load_study(study, workspace)  # a misspelt name need not wait for torch
    launching.prepare(dry_run)

    from dgbench.plumbing.files import user_path
    from dgbench.studies.figures import save_figures
    from dgbench.studies.outline import Reproduction
    from dgbench.studies.render import render
    from dgbench.studies.running import plan_study, reproduce

    request = Reproduction(
        loaded,
        datasets=dataset,
        parts=part,
        methods=methods,
        targets=target,
        source=source,
        seeds=seeds,
        first_seed=seed,
        protocol=protocol,
        settings=overrides.settings(),
    )
    chosen = launching.chosen()
    format = "json" if as_json else table_flags.shown_as(context, format)
    folder = user_path(output) if output else workspace.results / "figures"
    if output and (folder.is_file() or folder.suffix.lower() in (".png", ".pdf")):
        raise UserError(f"--output takes a folder, for both the PNG and the PDF, not a file such as {output}.")
    if dry_run:
        planned = plan_study(request, workspace, keep=keep_weights, force=force)
        if format == "json":
            print(json.dumps(planned.as_dict()))
        else:
            say(planned)
        return
    found = reproduce(request, workspace, computing.runtime(), chosen, keep=keep_weights, force=force)
    print(render(found.comparisons, format))
    if paths := save_figures(found.comparisons, folder):
        log.info("Saved %s and %s.", *paths)
    elif output:
        log.warning("There is no figure to save in %s: the study shows only accuracy, or has no values yet.", output)
    found.summary.raise_for_failures()
