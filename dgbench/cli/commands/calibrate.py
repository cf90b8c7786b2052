import logging
from pathlib import Path
from typing import Annotated

from typer import Argument

from dgbench.cli import flags, groups

log = logging.getLogger(__name__)


def command(
    *,
    run: flags.Run,
    images: Annotated[
        Path | None,
        Argument(metavar="IMAGES", help="Give labelled images of the new site. The default is source validation."),
    ] = None,
    dataset: flags.Moved = None,
    gpu: flags.Gpu = None,
    device: flags.Device = "auto",
    force: flags.Remake = False,
    as_json: flags.Json = False,
    stored_source: flags.StoredSource = False,
    folders: groups.Folders,
) -> None:
    """Make a run's confidence match its accuracy, as a new run.

        dgbench calibrate RUN
        dgbench calibrate RUN labelled

    It fits one temperature, so the predicted classes stay the same. Calibrate last, after any adaptation or averaging.
    """
    from dgbench import Runtime, calibrate
    from dgbench.cli.outcomes import print_outcomes

    workspace, runtime = folders.workspace(stored_source), Runtime(device, gpu)
    print_outcomes(
        [calibrate(run, images, dataset=dataset, workspace=workspace, runtime=runtime, force=force)], as_json
    )
    log.info(
        "Calibration degrades under shift. The temperature holds for images like those that it was fitted on, and at "
        "%s the run may still be far too sure.",
        "another site" if images else "a new site",
    )
