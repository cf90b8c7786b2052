from typing import Annotated, Literal

from typer import Option

from dgbench.cli import flags, groups


def command(
    *,
    run: flags.Run,
    target: Annotated[
        str | None, Option(metavar="T", help="Score these domains. The default is all that the run has not seen.")
    ] = None,
    split: Annotated[
        Literal["test", "val"], Option(help="Score this split. With val, the target may be a source.")
    ] = "test",
    dataset: Annotated[
        str | None, Option(metavar="NAME|PATH", help="Use other data, or the run's own data if it has moved.")
    ] = None,
    branch: Annotated[str | None, Option(metavar="SOURCE", help="Predict with this source's branch alone.")] = None,
    adapt: Annotated[
        str | None,
        Option(
            metavar="adabn|tent|t3a",
            help="Adapt to the target's unlabelled images first, as in 't3a[keep=20]'. Such scores are kept apart, and "
            "the run is unchanged.",
        ),
    ] = None,
    gpu: flags.Gpu = None,
    device: flags.Device = "auto",
    as_json: flags.Json = False,
    stored_source: flags.StoredSource = False,
    folders: groups.Folders,
) -> None:
    """Score a finished run on a domain.

    dgbench eval RUN --target sketch
    dgbench eval RUN --dataset new-site
    """
    from dgbench import Runtime, evaluate
    from dgbench.cli.outcomes import print_outcomes

    workspace, runtime = folders.workspace(stored_source), Runtime(device, gpu)
    outcomes = evaluate(
        run, target, split=split, dataset=dataset, branch=branch, adapt=adapt, workspace=workspace, runtime=runtime
    )
    print_outcomes(outcomes, as_json)
