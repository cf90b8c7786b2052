import logging
import shlex
import shutil
import sys
from pathlib import Path

from typer import Context

from dgbench.cli import flags, table_flags

log = logging.getLogger(__name__)

_WORKERS = 2
"""The network is too small for a second thread to help it much, but a second run keeps another core busy."""


def command(
    context: Context,
    gpu: flags.Gpu = None,
    device: flags.Device = "auto",
    precision: flags.Precision = "auto",
    data: flags.Data = None,
    results: flags.Results = None,
) -> None:
    """Compare six methods on synthetic images, offline.

        dgbench demo

    It takes under two minutes on two CPU cores, and writes the report demo.html in the results folder.
    """
    from dgbench import Runtime, Workspace, write_report
    from dgbench.tabulation.render.tables import render
    from dgbench.tools.demo import SETTINGS, demo, gap

    workspace = Workspace(data, results)
    log.info("Each method learns five shapes in three styles, and is tested on a fourth style that it has never seen.")
    tables = demo(workspace, Runtime(device, gpu, precision), _WORKERS)
    print(render(tables, table_flags.shown_as(context)), flush=True)
    log.info(
        "\nPlain training (ERM) scores %.1f%% on new images in the styles that it learnt from, and %.1f%% in an unseen "
        "style. The other methods try to close that gap. Toy images and one seed do not show which is best.",
        *gap(tables[0]),
    )
    report = write_report("demo", workspace.results / "demo.html", "quick", workspace=workspace)
    log.info("\nOpen the report in a browser:\n  %s", report)

    folders = _given(data=data, results=results)
    training = [word for key, value in SETTINGS.items() for word in ("--set", f"{key}={value}")]
    training += _given(gpu=gpu, device=device, precision=precision)
    steps = {
        "Compare ERM with CORAL and SWAD": ["sweep", "demo", "--methods", "bn,coral,bn+swad", *training, *folders],
        "Print all the rows as a table for a paper": ["table", "demo", "--format", "latex", *folders],
        "Start a method of your own": ["new", "method", "my-idea"],
    }
    for purpose, words in steps.items():
        log.info("\n%s:\n  %s", purpose, shlex.join([*_program(), *words]))


def _given(**values: object) -> list[str]:
    return [word for name, value in values.items() if value not in (None, "auto") for word in (f"--{name}", str(value))]


def _program() -> list[str]:
    """How the user started dgbench. After `make demo`, for one, it is not on the PATH."""
    script = sys.argv[0]
    if Path(script).stem != "dgbench":
        return [sys.executable, "-m", "dgbench"]
    return ["dgbench" if shutil.which("dgbench") == script else script]
