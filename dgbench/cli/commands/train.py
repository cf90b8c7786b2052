from collections.abc import Sequence
from typing import Annotated

from typer import Argument, Context, Option

from dgbench.cli import flags, groups, table_flags
from dgbench.errors import UserError


def command(
    *,
    context: Context,
    method: Annotated[
        str | None,
        Argument(metavar="METHOD", help="Name one from `dgbench list methods`, or leave it out with --like."),
    ] = None,
    dataset: Annotated[
        str, Option(metavar="NAME|PATH", help="Use this data set, or your own folder or sheet.")
    ] = "pacs",
    source: Annotated[
        str | None,
        Option(metavar="P,A,C", help="Train on these domains, or on all. The default is all but the targets."),
    ] = None,
    target: Annotated[
        str | None, Option(metavar="S", help="Hold out and score these domains. The default is all but the sources.")
    ] = None,
    protocol: flags.Protocol = None,
    seed: Annotated[int, Option(metavar="N", min=0, help="Seed all that is random with this number.")] = 0,
    like: flags.Like = None,
    init: Annotated[str | None, Option(metavar="RUN", help="Start from this finished run's weights.")] = None,
    unlabelled: Annotated[
        str | None, Option(metavar="IMAGES", help="Let METHOD+tcl adapt to a new site's folder or sheet.")
    ] = None,
    dry_run: table_flags.DryRun = False,
    overrides: groups.Overrides,
    gpu: flags.Gpu = None,
    computing: groups.Computing,
    force: flags.Force = False,
    as_json: flags.Json = False,
    folders: groups.Folders,
) -> None:
    """Train a method on the sources, and score it on the target.

        dgbench train dson --target sketch --protocol short
        dgbench train bn --dataset sites --source all

    The sources are the domains that it trains on, and the target is one that it never sees. Name a domain in full or
    by its letter, such as S for sketch. A finished run is reused, and an interrupted one resumes.
    """
    if method is None and like is None:
        raise UserError("Name a method, as in `dgbench train dson --target S`, or an earlier run with --like.")

    from dgbench import Request, run
    from dgbench.cli.outcomes import print_outcomes, print_plan
    from dgbench.engine.like import Earlier

    workspace = folders.workspace()
    sources: str | Sequence[str] | None = source
    if like is not None:
        earlier = Earlier.find(like, workspace)
        spec, workspace = earlier.spec, earlier.with_plugins(workspace)
        method, seed = method or spec.method_name, seed if flags.is_given(context, "seed") else spec.seed
        dataset = dataset if flags.is_given(context, "dataset") else earlier.dataset
        if source is None and target is None:
            trained, init = spec.members[0], init or earlier.start
            sources, target = spec.source_names, trained.unlabelled.name if trained.unlabelled else None
            unlabelled = unlabelled or (trained.labels.site_path if method == spec.method_name else None)
    settings = overrides.settings()
    request = Request(str(method), dataset, sources, target, protocol, seed, settings, like, init, unlabelled)
    if dry_run:
        from dgbench.engine.plan import plan
        from dgbench.sweep import survey

        print_plan(survey([plan(request, workspace)], workspace, force=force), as_json)
    else:
        print_outcomes(run(request, workspace, computing.runtime(gpu), force=force), as_json)
