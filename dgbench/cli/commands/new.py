import logging
import shlex
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from dgbench.cli import groups

log = logging.getLogger(__name__)


def command(
    *,
    kind: Annotated[Literal["method", "dataset", "adaptation", "study"], Argument(help="Say what to write.")],
    name: Annotated[str, Argument(metavar="NAME", help="Use only a-z, 0-9, - and _, as in my-idea.")],
    output: Annotated[
        Path | None, Option(metavar="FILE|FOLDER", help="Write it here. The default is the working folder.")
    ] = None,
    folders: groups.Folders,
) -> None:
    """Write a short plugin or study that already works, and print its path.

    dgbench new method my-idea
    """
    from dgbench.tools.scaffold import write_plugin, write_study

    if kind == "study":
        print(path := write_study(name, output))
        log.info("Edit it, then:\n  dgbench reproduce %s --seeds 3\n  dgbench table %s", *[shlex.quote(str(path))] * 2)
        return
    path = write_plugin(kind, name, output, folders.workspace().registry)
    print(path)
    file = shlex.quote(str(path))
    trial = {
        "method": f"train {name} --dataset demo --target ink",
        "dataset": f"train bn --dataset {name} --target dusk",
        "adaptation": f"sweep demo --methods bn --targets ink --adapt {name}",
    }[kind]
    log.info("Edit it, then:\n  dgbench check %s\n  dgbench %s --plugin %s", file, trial, file)
