from typing import Annotated

from typer import Argument, Option

from dgbench.cli import flags, groups


def command(
    *,
    runs: Annotated[list[str], Argument(metavar="RUN...", help="Name two or more finished runs.")],
    greedy: Annotated[
        bool, Option("--greedy", help="Add the runs best first, and keep each only if source validation does not fall.")
    ] = False,
    ensemble: Annotated[
        bool, Option("--ensemble", help="Average the predictions. The runs may then differ in seed and method.")
    ] = False,
    dataset: flags.Moved = None,
    gpu: flags.Gpu = None,
    device: flags.Device = "auto",
    force: flags.Remake = False,
    as_json: flags.Json = False,
    stored_source: flags.StoredSource = False,
    folders: groups.Folders,
) -> None:
    """Average several runs' weights or predictions, as a new run.

        dgbench average RUN OTHER --greedy
        dgbench average RUN OTHER --ensemble

    To average weights, the runs must have the same layers and the same start, as the trials of one seed do.
    """
    from dgbench import Runtime, average
    from dgbench.cli.outcomes import print_outcomes

    workspace, runtime = folders.workspace(stored_source), Runtime(device, gpu)
    outcomes = average(
        runs, greedy=greedy, ensemble=ensemble, dataset=dataset, workspace=workspace, runtime=runtime, force=force
    )
    print_outcomes(outcomes, as_json)
