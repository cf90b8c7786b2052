import json
import logging
import shlex
from typing import Annotated

from typer import Argument, Context, Option

from dgbench.cli import flags, groups, table_flags
from dgbench.errors import UserError
from dgbench.plumbing.screen import say

log = logging.getLogger(__name__)


def command(
    *,
    context: Context,
    datasets: Annotated[
        list[str] | None, Argument(metavar="DATASET...", help="Name data sets, or give the paths of your own.")
    ] = None,
    methods: Annotated[
        str | None,
        Option(metavar="bn,dson", help="Compare these methods. Options go in brackets, as in 'dson[shared=true]'."),
    ] = None,
    seeds: table_flags.Seeds = 1,
    trials: Annotated[
        int,
        Option(metavar="N", min=1, help="Search at random with this many trials. The first has the default settings."),
    ] = 1,
    halving: Annotated[
        bool, Option("--halving", help="Compare the trials in rounds by source validation, and finish only the best.")
    ] = False,
    grid: Annotated[
        list[str] | None, Option(metavar="KEY=a,b,c", help="Try each of these values of a --set key in turn.")
    ] = None,
    targets: Annotated[
        str | None,
        Option(
            "--targets",
            "--target",
            metavar="A,S",
            help="Hold out each of these domains in turn. The default is all of them.",
        ),
    ] = None,
    source: Annotated[str | None, Option(metavar="P,A", help="Train on just these, and score the targets.")] = None,
    single_source: Annotated[
        bool, Option("--single-source", help="Train on each source alone, for a source × target matrix.")
    ] = False,
    adapt: Annotated[
        str, Option(metavar="tent,t3a", help="Also score every run after each of these adaptations, in tables apart.")
    ] = "",
    combine: Annotated[
        str,
        Option(metavar="average,greedy,ensemble", help="Add rows that combine the trials, as `dgbench average` does."),
    ] = "",
    select: table_flags.Select = "source",
    keep_weights: table_flags.KeepWeights = "all",
    dry_run: table_flags.DryRun = False,
    launching: groups.Launching,
    protocol: flags.Protocol = None,
    seed: table_flags.FirstSeed = 0,
    like: flags.Like = None,
    overrides: groups.Overrides,
    computing: groups.Computing,
    force: flags.Force = False,
    format: table_flags.Format = "markdown",
    metric: table_flags.Metric = "accuracy",
    baseline: table_flags.Baseline = None,
    as_json: table_flags.Json = False,
    folders: groups.Folders,
) -> None:
    """Train several methods for every target, and print their table.

        dgbench sweep pacs --methods bn,dson --seeds 3 --protocol short
        dgbench sweep sites --methods bn,coral --trials 20 --gpu 0,1

    Finished runs are reused and interrupted ones resume, so the same command always goes on where it stopped.
    """
    launching.prepare(dry_run)

    from dgbench.engine.like import Earlier
    from dgbench.sweep import Sweep, sweep
    from dgbench.sweep.execute import prepare
    from dgbench.sweep.planning import baseline_row
    from dgbench.sweep.rows import grid_values
    from dgbench.tabulation.find import tables_of
    from dgbench.tabulation.render.tables import render
    from dgbench.tabulation.select import across

    workspace, format = folders.workspace(), "json" if as_json else table_flags.shown_as(context, format)
    if like is not None:
        earlier = Earlier.find(like, workspace)
        workspace = earlier.with_plugins(workspace)
        datasets, methods = datasets or [earlier.dataset], earlier.spec.method_name if methods is None else methods
    if not datasets or methods is None:
        raise UserError(
            "Name a data set and --methods, as in `dgbench sweep pacs --methods bn,dson`, or a run with --like."
        )
    points = {key: grid_values(values) for key, values in flags.pairs(grid, "--grid", "shared=false,true").items()}
    request = Sweep(
        datasets,
        methods,
        seeds=seeds,
        trials=trials,
        targets=targets,
        source=source,
        single_source=single_source,
        protocol=protocol,
        settings=overrides.settings(),
        grid=points,
        select=select,
        first_seed=seed,
        baseline=baseline,
        like=like,
        adapt=adapt,
        combine=combine,
        halving=halving,
    )
    chosen, metric = launching.chosen(), workspace.registry.metric(metric).name  # refused before anything trains
    if dry_run:
        surveyed, _ = prepare(request, workspace, keep_weights, force)
        if format == "json":
            print(json.dumps(surveyed.as_dict()))
        else:
            say(surveyed)
        return
    summary = sweep(request, workspace, computing.runtime(), chosen, keep=keep_weights, force=force)
    baseline = baseline_row(baseline, workspace.registry)
    found = tables_of(summary.runs, select=select, metric=metric, baseline=baseline, workspace=workspace)
    if text := render(found, format):
        print(text)
    if found and (keys := across.varied_by(points)):
        words = ["dgbench", "table", *datasets, "--across", ",".join(keys)]
        used = {table.heading.protocol for table in found if not table.heading.of_averages}
        words += ["--protocol", *used] if len(used) == 1 else []
        words += ["--select", select] if select != "source" else []
        words += ["--metric", metric] if metric != "accuracy" else []
        words += ["--results", str(folders.results)] if folders.results else []
        log.info("To rank these conditions in one table: %s", shlex.join(words))
    summary.raise_for_failures()
