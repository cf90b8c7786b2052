from typing import Annotated, Literal

from typer import Option

from dgbench.cli import flags, groups


def command(
    *,
    run: flags.Run,
    output: Annotated[str, Option(metavar="FILE", help="Write this file.")],
    format: Annotated[Literal["onnx"], Option(help="Write the file in this format.")] = "onnx",
    stored_source: flags.StoredSource = False,
    folders: groups.Folders,
) -> None:
    """Write a finished run's predictor as one ONNX file.

        dgbench export RUN --output model.onnx

    It takes float32 RGB in [0, 1], shaped N × 3 × H × W, and returns logits. Its metadata has the classes and how to
    resize.
    """
    from dgbench import export

    print(export(run, output, format=format, workspace=folders.workspace(stored_source)))
