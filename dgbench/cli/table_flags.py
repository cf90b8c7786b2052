"""Flags of the commands that print tables, and of those that train the runs for one."""

from typing import Annotated

from typer import Option

from dgbench.metrics import METRICS, MetricName
from dgbench.plumbing import choices

Format = Annotated[choices.Format, Option("--format", help="The table's. csv and json are long form.")]
Json = Annotated[bool, Option("--json", help="Short for --format json.")]
Protocol = Annotated[str | None, Option("--protocol", metavar="NAME", help="Default: every protocol that has results.")]
Select = Annotated[choices.Select, Option("--select", help="What chooses a trial. oracle looks at the target.")]
Metric = Annotated[
    MetricName,
    # The parser lets a plugin's name through.
    Option("--metric", metavar="NAME", parser=str, help=f"What the cells show: {', '.join(METRICS)} or a plugin's."),
]
Baseline = Annotated[
    str | None,
    Option("--baseline", metavar="METHOD", help="Test each method's difference from this one, paired by seed."),
]
Across = Annotated[
    str,
    Option("--across", metavar="KEY[,KEY]", help="Make each value of a protocol's key a row, as in --across backbone."),
]

Seeds = Annotated[int, Option("--seeds", metavar="N", min=1, help="How many seeds.")]
FirstSeed = Annotated[int, Option("--seed", metavar="N", min=0, help="The first seed.")]
KeepWeights = Annotated[
    choices.Keep, Option("--keep-weights", help="Of the runs trained now. all is the selected and the last.")
]
DryRun = Annotated[bool, Option("--dry-run", help="Print the plan, as text unless with --json, and stop.")]
