"""Add to the reference runs that come with dgbench, and rewrite docs/results.md. `make reference` runs `queue`."""

import os
import signal
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path
from typing import Annotated

import typer
from platformdirs import user_data_path

from dgbench import Runtime, Workspace
from dgbench.cli import flags, run_app
from dgbench.plumbing.words import count
from dgbench.reference import FOLDER
from reference import CHECKOUT, page
from reference.collect import collect, remove_outdated
from reference.queue import entries, train
from reference.waiting import WAITING, bring_back, hold_back

KEPT = user_data_path("dgbench") / "reference"
Results = Annotated[Path, typer.Option(help="Where the whole runs are kept, with their weights and logits.")]
app = typer.Typer(help=__doc__, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.command()
def queue(
    results: Results = KEPT,
    data: flags.Data = None,
    gpu: flags.Gpu = None,
    precision: flags.Precision = "auto",
    entry: Annotated[
        list[int] | None, typer.Option(help="Train only this entry, counting from 1. Repeat the flag for several.")
    ] = None,
    shipped: Annotated[Path | None, typer.Option(hidden=True)] = None,
) -> None:
    """Train the runs of reference/queue.toml that are not shipped yet, at low priority, and add them.

    It trains with a copy of the last commit, so you can go on editing. Ctrl-C keeps what is done.
    """
    if shipped:  # this is the copy
        os.nice(19)
        chosen = entries(numbers=entry or ())
        return train(chosen, shipped, Workspace(data, results), Runtime(gpu=gpu, precision=precision))
    with tempfile.TemporaryDirectory(prefix="dgbench-reference-") as copy:
        subprocess.run(["git", "-C", CHECKOUT, "archive", "--output", f"{copy}/code.tar", "HEAD"], check=True)
        with tarfile.open(f"{copy}/code.tar") as archive:
            archive.extractall(copy, filter="data")
        environment = os.environ | {"PYTHONPATH": copy, "PYTHONSAFEPATH": "1"}
        signal.signal(signal.SIGINT, lambda number, frame: None)  # the copy gets Ctrl-C too, and saves checkpoints
        arguments = [*sys.argv[1:], "--shipped", str(FOLDER)]
        status = subprocess.run([sys.executable, "-m", "reference", *arguments], env=environment).returncode
    if (results / "runs").is_dir():  # in a new process, since the checkout may have changed meanwhile
        subprocess.run([sys.executable, "-m", "reference", "add", results.absolute()], cwd=CHECKOUT)
    raise typer.Exit(status)


@app.command()
def add(results: Annotated[Path, typer.Argument(help="A results folder. Default: the queue's.")] = KEPT) -> None:
    """Ship the small records of a folder's finished runs, and rewrite the page. The queue may be running."""
    bring_back(FOLDER, WAITING)
    try:
        print(f"Added {count(len(collect(results, FOLDER)), 'run')} from {results}.")
    finally:
        _publish()


@app.command("page")
def rewrite() -> None:
    """Remove the records that a raised version has outdated, and rewrite docs/results.md from the others."""
    bring_back(FOLDER, WAITING)
    _publish()


def _publish() -> None:
    if outdated := remove_outdated(FOLDER):
        print(f"Removed {count(len(outdated), 'outdated run')}, which the queue will train again.")
    if held := hold_back(FOLDER, WAITING):
        print(f"Keeping {count(len(held), 'run')} in {WAITING}. Each ships once its seed has every target.")
    page.write(CHECKOUT / "docs", FOLDER)


if __name__ == "__main__":
    run_app(app, "python -m reference")
