"""Flags that several commands share."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Context, Option

from dgbench.errors import UserError

Run = Annotated[str, Argument(metavar="RUN", help="Give a run's id, a unique prefix of it, or its folder.")]
Data = Annotated[
    Path | None,
    Option("--data", metavar="FOLDER", help="Keep data sets here. The default is DGBENCH_DATA, or your cache folder."),
]
Results = Annotated[
    Path | None,
    Option("--results", metavar="FOLDER", help="Keep runs here. The default is DGBENCH_RESULTS, or ./results."),
]
StoredSource = Annotated[
    bool, Option("--stored-source", help="Run the results folder's copy of a plugin. Do so only if you trust it.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]

Protocol = Annotated[
    str | None,
    Option(
        "--protocol",
        metavar="NAME|FILE",
        help="Train by this recipe, such as short. The default is the data set's own.",
    ),
]
Set = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="Set an option, as in weight=0.5, protocol.optimizer.lr=0.01 or data.range=4095.",
    ),
]
SkipUnreadable = Annotated[
    bool, Option("--skip-unreadable", help="Leave out those of your own files that cannot be read.")
]

Gpu = Annotated[int | None, Option("--gpu", metavar="N", help="Use this CUDA card.")]
Device = Annotated[
    Literal["auto", "cpu", "cuda", "mps"], Option("--device", help="With auto, a GPU is used if there is one.")
]
Precision = Annotated[
    Literal["auto", "fp32", "bf16"],
    Option("--precision", help="With auto, training uses bf16 where the hardware has it."),
]
Like = Annotated[
    str | None, Option("--like", metavar="RUN", help="Start from this run's settings. Other flags change them.")
]
Remake = Annotated[bool, Option("--force", help="Make it anew, even if the same run is there already.")]
Moved = Annotated[str | None, Option("--dataset", metavar="PATH", help="Find the sources here, if they have moved.")]
Force = Annotated[bool, Option("--force", help="Train anew, even if the run is finished.")]


def is_given(context: Context, name: str) -> bool:
    """Whether the user wrote this flag, if only with its default."""
    source = context.get_parameter_source(name)
    return source is not None and source.name != "DEFAULT"


def pairs(given: Iterable[str] | None, flag: str, example: str) -> dict[str, Any]:
    """The values of a KEY=VALUE flag."""
    found = {}
    for pair in given or ():
        key, equals, value = pair.partition("=")
        if not equals or not key.strip():
            raise UserError(f"{flag} takes KEY=VALUE, as in {flag} {example}, not '{pair}'.")
        found[key.strip()] = value
    return found


def settings(given: Iterable[str] | None, skip_unreadable: bool = False, **protocol: Any) -> dict[str, Any]:
    """`--set` pairs, and the flags that are short for one."""
    found = pairs(given, "--set", "protocol.optimizer.lr=0.01")
    for key, value in protocol.items():
        if value is not None and str(found.setdefault(f"protocol.{key}", value)) != str(value):
            raise UserError(f"--{key.replace('_', '-')} and --set protocol.{key} disagree. Leave out one of them.")
    return found | ({"data.skip_unreadable": True} if skip_unreadable else {})
