"""Flags of the commands that print tables, and of those that train the runs for one."""

from typing import Annotated

from typer import Context, Option

from dgbench.cli import flags
from dgbench.metrics import METRICS, MetricName
from dgbench.plumbing import choices, screen

Format = Annotated[
    choices.Format,
    Option(
        "--format",
        help="Print the table in this format. A terminal gets text, unless you ask for another. "
        "CSV and JSON have one record for each cell.",
    ),
]
Json = Annotated[bool, Option("--json", help="This is short for --format json.")]
Protocol = Annotated[str | None, Option("--protocol", metavar="NAME", help="Use only the runs under this protocol.")]
Select = Annotated[
    choices.Select,
    Option("--select", help="Choose among a search's trials by this rule. The oracle looks at the target."),
]
Metric = Annotated[
    MetricName,
    # The parser lets a plugin's name through.
    Option("--metric", metavar="NAME", parser=str, help=f"Show {', '.join(METRICS)} or a plugin's."),
]
Baseline = Annotated[
    str | None,
    Option("--baseline", metavar="METHOD", help="Test each method's difference from this one, paired by seed."),
]
Across = Annotated[
    str,
    Option("--across", metavar="KEY[,KEY]", help="Make each value of a protocol's key a row, as in --across backbone."),
]

Seeds = Annotated[int, Option("--seeds", metavar="N", min=1, help="Repeat every run with this many seeds.")]
FirstSeed = Annotated[int, Option("--seed", metavar="N", min=0, help="Count the seeds from this one.")]
KeepWeights = Annotated[
    choices.Keep,
    Option(
        "--keep-weights",
        help="Say which weights of the new runs stay on the disk. With all, both the selected and the last ones stay.",
    ),
]
DryRun = Annotated[bool, Option("--dry-run", help="Print what would be trained, and stop.")]


def shown_as(context: Context, format: choices.Format = "markdown") -> choices.Format:
    """A terminal gets text in place of Markdown that nobody asked for."""
    return "text" if format == "markdown" and screen.columns() and not flags.is_given(context, "format") else format
