from pathlib import Path
from typing import Annotated

from typer import Option

from dgbench.cli import flags, groups
from dgbench.plumbing.words import count


def command(
    *,
    run: flags.Run,
    output: Annotated[Path, Option(metavar="FILE.npz", help="Write this NumPy archive.")],
    per_domain: Annotated[
        int | None, Option(metavar="N", min=1, help="Take at most this many images of each domain.")
    ] = None,
    dataset: Annotated[
        str | None, Option(metavar="NAME|PATH", help="Use other data, or the run's own data if it has moved.")
    ] = None,
    gpu: flags.Gpu = None,
    device: flags.Device = "auto",
    stored_source: flags.StoredSource = False,
    folders: groups.Folders,
) -> None:
    """Save a finished run's features of every domain, the target included.

        dgbench embed RUN --output features.npz

    The archive has features, labels, domains and ids, with a row for each image, and also classes and sources.
    """
    from dgbench import Runtime, embed

    workspace, runtime = folders.workspace(stored_source), Runtime(device, gpu)
    found = embed(run, output, per_domain=per_domain, dataset=dataset, workspace=workspace, runtime=runtime)
    images, width = found.features.shape
    print(f"Wrote {output}, with {count(width, 'feature')} for each of {count(images, 'image')}.")
