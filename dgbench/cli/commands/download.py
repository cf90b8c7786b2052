from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from dgbench.cli import groups


def command(
    *,
    dataset: Annotated[str, Argument(metavar="DATASET", help="Name one from `dgbench list datasets`.")],
    given: Annotated[
        list[Path] | None,
        Option("--from", metavar="PATH", help="Copy from a folder or archive that you have. You may repeat it."),
    ] = None,
    folders: groups.Folders,
) -> None:
    """Fetch and verify a data set, or copy it from files that you have.

    dgbench download pacs
    dgbench download pacs --from ~/Downloads/PACS.zip
    """
    from dgbench.data.download.run import download

    done = download(dataset, given or (), folders.workspace())
    counts = ", ".join(f"{domain}: {count:,}" for domain, count in done.images.items())
    place = f" in {done.folder}" if done.folder.exists() else ""
    print(f"{done.dataset} is ready{place}: {sum(done.images.values()):,} images ({counts}).")
