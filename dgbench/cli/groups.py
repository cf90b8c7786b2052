"""Flags that commands take together. A command names a group as one parameter, and gets it as one value."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

import dgbench
from dgbench.cli import flags
from dgbench.errors import UserError
from dgbench.plumbing.processes import is_fit_to_fork

if TYPE_CHECKING:
    from dgbench.sweep.launchers import Launcher


def flattened(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer needs it, with each group's fields as parameters of their own."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {name: each.annotation for name, each in own.items() if is_dataclass(each.annotation)}
    flat: list[inspect.Parameter] = []
    for name, parameter in own.items():
        flat += inspect.signature(groups[name]).parameters.values() if name in groups else [parameter]

    def call(**values: Any) -> None:
        made = {name: group(*(values.pop(field.name) for field in fields(group))) for name, group in groups.items()}
        command(**values, **made)

    call.__doc__, call.__annotations__ = command.__doc__, {each.name: each.annotation for each in flat}
    vars(call)["__signature__"] = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in flat])
    return call


@dataclass(frozen=True)
class Folders:
    data: flags.Data = None
    results: flags.Results = None
    plugin: Annotated[
        list[Path] | None,
        Option("--plugin", metavar="FILE|FOLDER", help="Load plugins. The default is DGBENCH_PLUGINS."),
    ] = None

    def workspace(self, stored_source: bool = False) -> "dgbench.Workspace":
        return dgbench.Workspace(self.data, self.results, self.plugin, stored_source=stored_source)


@dataclass(frozen=True)
class Overrides:
    """`--set`, and the flags that are short for one of its keys."""

    backbone: Annotated[
        str | None,
        Option(metavar="NAME", help="Use resnet18, resnet50, alexnet, lenet, small, or a timm or hub model."),
    ] = None
    weights: Annotated[str | None, Option(metavar="NAME|FILE|none", help="Start from these pretrained weights.")] = None
    steps: Annotated[
        int | None, Option(metavar="N", min=1, help="Train for this many steps. Schedules stretch to fit.")
    ] = None
    image_size: Annotated[str | None, Option(metavar="N|HxW", help="Resize the images to this many pixels.")] = None
    batch_size: Annotated[
        int | None, Option(metavar="N", min=1, help="Draw this many images from each source at every step.")
    ] = None
    set_: flags.Set = None
    skip_unreadable: flags.SkipUnreadable = False

    def settings(self) -> dict[str, Any]:
        protocol = dict(vars(self))
        return flags.settings(protocol.pop("set_"), protocol.pop("skip_unreadable"), **protocol)


@dataclass(frozen=True)
class Computing:
    device: flags.Device = "auto"
    precision: flags.Precision = "auto"
    compile: Annotated[
        Literal["auto", "on", "off"], Option("--compile", help="With auto, only a long run on CUDA uses torch.compile.")
    ] = "auto"
    checkpoint_every: Annotated[
        int | None, Option(metavar="N", min=1, help="Save a checkpoint every N steps, in place of once a minute.")
    ] = None
    log: Annotated[
        Literal["tensorboard"] | None, Option(help="Write the curves live, under tensorboard/ in the results folder.")
    ] = None

    def runtime(self, gpu: int | None = None) -> "dgbench.Runtime":
        return dgbench.Runtime(gpu=gpu, **vars(self))


@dataclass(frozen=True)
class Launching:
    launcher: Annotated[
        Literal["local", "ray", "slurm"], Option(help="Train the runs on this machine or on a cluster.")
    ] = "local"
    workers: Annotated[
        int | None,
        Option(metavar="N", min=0, help="Train this many runs at a time on each GPU, or on the CPU. The default is 1."),
    ] = None
    address: Annotated[str | None, Option(metavar="HOST:PORT|auto", help="Join this Ray cluster.")] = None
    slurm: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="Pass an option to sbatch, as in partition=gpu.")
    ] = None
    gpu: Annotated[str | None, Option(metavar="0,1", help="Share the runs among these CUDA cards.")] = None

    def prepare(self, dry_run: bool) -> None:
        """Call it before importing torch."""
        if self.launcher == "local" and not dry_run and is_fit_to_fork():
            from dgbench.sweep.launchers.children import fork_ahead

            fork_ahead((1 if self.workers is None else self.workers) * len((self.gpu or "").split(",")))

    def chosen(self) -> "Launcher":
        from dgbench.sweep import Local, Ray, Slurm

        name = self.launcher
        for flag, value, launchers in (
            ("--gpu", self.gpu, ("local", "ray")),
            ("--workers", self.workers, ("local", "ray")),
            ("--address", self.address, ("ray",)),
            ("--slurm", self.slurm or None, ("slurm",)),
        ):
            if value is not None and name not in launchers:
                raise UserError(f"{flag} is for --launcher {' or '.join(launchers)}, not {name}. Change either.")
        cards = [] if self.gpu is None else self.gpu.split(",")
        if not all(card.strip().isdecimal() for card in cards):
            raise UserError(f"--gpu takes the numbers of CUDA cards, as in --gpu 0,1, not '{self.gpu}'.")
        if name == "slurm":
            return Slurm(flags.pairs(self.slurm, "--slurm", "partition=gpu"))
        gpus, workers = [int(card) for card in cards], 1 if self.workers is None else self.workers
        return Ray(self.address, gpus, workers) if name == "ray" else Local(gpus, workers)
