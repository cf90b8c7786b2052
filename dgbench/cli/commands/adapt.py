from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dgbench.cli import flags, groups


def command(
    *,
    run: flags.Run,
    images: Annotated[
        Path, Argument(metavar="IMAGES", help="Give the new site's folder or sheet. Its images need no labels.")
    ],
    method: Annotated[
        str,
        Option(metavar="adabn|tent|t3a|finetune", help="Adapt in this way. `dgbench list adaptations` describes each."),
    ],
    set_: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Set an option of the adaptation, as in steps=20 for finetune."),
    ] = None,
    gpu: flags.Gpu = None,
    device: flags.Device = "auto",
    force: flags.Remake = False,
    as_json: flags.Json = False,
    stored_source: flags.StoredSource = False,
    folders: groups.Folders,
) -> None:
    """Adapt a run to a new site's images, as a new run.

        dgbench adapt RUN incoming --method adabn
        dgbench adapt RUN labelled --method finetune --set shots=5

    Where images have labels, it gives the scores before and after. Only finetune trains on labels.
    """
    from dgbench import Runtime, adapt
    from dgbench.cli.outcomes import print_outcomes

    workspace, runtime = folders.workspace(stored_source), Runtime(device, gpu)
    settings = flags.pairs(set_, "--set", "keep=20")
    outcome = adapt(run, images, method, settings=settings, workspace=workspace, runtime=runtime, force=force)
    print_outcomes([outcome], as_json)
