import logging
import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from dgbench.cli import groups, table_flags
from dgbench.errors import UserError
from dgbench.plumbing.files import user_path
from dgbench.plumbing.words import count

log = logging.getLogger(__name__)


def command(
    *,
    context: Context,
    datasets: Annotated[
        list[str],
        Argument(
            metavar="DATASET|STUDY...",
            help="Name a data set, your own data or a study. Several get a table of averages too.",
        ),
    ],
    format: table_flags.Format = "markdown",
    protocol: table_flags.Protocol = None,
    select: table_flags.Select = "source",
    metric: table_flags.Metric = "accuracy",
    baseline: table_flags.Baseline = None,
    methods: Annotated[str, Option(metavar="erm,dson", help="Show these rows, in this order.")] = "",
    across: table_flags.Across = "",
    decimals: Annotated[
        int | None,
        Option(
            metavar="N",
            min=0,
            max=6,
            help="Print this many decimals in Markdown and LaTeX. A percentage has one by default.",
        ),
    ] = None,
    bare: Annotated[bool, Option("--bare", help="Print only the LaTeX tabular, for \\input.")] = False,
    label: Annotated[str | None, Option(metavar="tab:NAME", help="Print LaTeX, with this label.")] = None,
    bib: Annotated[
        Path | None, Option(metavar="FILE.bib", help="Add the rows' references to this file, and cite them in LaTeX.")
    ] = None,
    worst: Annotated[bool, Option("--worst", help="Add each row's worst target.")] = False,
    settings: Annotated[
        bool, Option("--settings", help="Print the chosen trials and their settings instead of the table.")
    ] = False,
    explain: Annotated[
        str | None, Option(metavar="METHOD[:TARGET]", help="Print the runs and commands behind a row or cell instead.")
    ] = None,
    published: Annotated[bool, Option("--published", help="Add the papers' values, apart and unranked.")] = False,
    reference: Annotated[
        bool, Option("--reference", help="Show the results that come with dgbench, in place of your own.")
    ] = False,
    folders: groups.Folders,
) -> None:
    """Print the results as a paper's table.

        dgbench table pacs --baseline bn
        dgbench table pacs --format latex --bib references.bib

    Runs that were made under different conditions get tables of their own. A study file, such as paper.toml, says
    which rows to show and how.
    """
    from dgbench import tables
    from dgbench.reference import reference_tables
    from dgbench.studies.loading import is_study
    from dgbench.tabulation.render import provenance, references
    from dgbench.tabulation.render.tables import render

    views = {"--settings": settings, "--explain": explain is not None}
    additions: dict[str, object] = {"--baseline": baseline, "--worst": worst, "--published": published, "--bare": bare}
    additions |= {"--label": label, "--bib": bib, "--decimals": decimals is not None}
    asked = [flag for flag, given in (views | additions).items() if given]
    if any(views.values()) and len(asked) > 1:
        raise UserError(f"{asked[0]} prints runs instead of the table, so it does not go with {asked[1]}. Give one.")
    if across and published:
        raise UserError("The papers' rows have one set of conditions, so --published does not go with --across.")
    format = "latex" if format == "markdown" and (bare or label is not None) else format
    format = table_flags.shown_as(context, format)
    if reference and folders.results:
        raise UserError("--reference reads the results that come with dgbench, not those in --results. Give one.")
    if any(map(is_study, datasets)):
        refused = views | {"--worst": worst, "--published": published, "--methods": methods, "--across": across}
        refused |= {"--select": select != "source", "--metric": metric != "accuracy", "--reference": reference}
        for flag in (flag for flag, given in (refused | {"another argument": datasets[1:]}).items() if given):
            raise UserError(f"A study says what its table shows, so it does not go with {flag}. Leave that out.")
        look = {"format": format, "baseline": baseline, "decimals": decimals, "bare": bare, "label": label}
        _print_study(datasets[0], protocol, folders, bib, look)
        return
    workspace, read = folders.workspace(), reference_tables if reference else tables
    found = shown = read(
        datasets,
        protocol,
        select=select,
        metric=metric,
        baseline=baseline,
        workspace=workspace,
        methods=methods,
        across=across,
    )
    if published:
        from dgbench.studies.published import published_alone, with_published

        with_runs = {table.heading.dataset for table in found}
        others = dict.fromkeys(name.lower() for name in datasets if name.lower() not in with_runs)
        alone = [table for name in others for table in published_alone(name, metric, protocol, select)]
        shown = with_published(found) + alone
    if explain is not None:
        text = provenance.explain(found, explain, format)
    elif settings:
        text = provenance.settings(found, format)
    else:
        text = render(shown, format, worst=worst, decimals=decimals, bare=bare, label=label, cite=bib is not None)
    if bib is not None and shown:
        log.info("Added %s to %s.", count(references.add(user_path(bib), references.of(shown)), "reference"), bib)
    if text:
        print(text)
    if not found and reference:
        log.info("dgbench comes with no such results. `dgbench list studies` shows what `reproduce` can make.")
    elif not found:
        words = ["dgbench", "train", "METHOD", "--dataset", datasets[0], "--target", "DOMAIN"]
        words += ["--protocol", protocol] if protocol else []
        example = "dgbench import domainbed FOLDER" if protocol == "imported" else shlex.join(words)
        log.info("%s has no such results yet. Make some with: %s", workspace.results, example)


def _print_study(
    study: str, protocol: str | None, folders: groups.Folders, bib: Path | None, look: dict[str, Any]
) -> None:
    from dgbench.studies.render import cited, render
    from dgbench.studies.stored import CHANGED_RUNS, study_tables
    from dgbench.tabulation.render import references

    workspace = folders.workspace()
    found = study_tables(study, protocol, workspace)
    text = render(found, cite=bib is not None, **look)
    if bib is not None and found:
        log.info("Added %s to %s.", count(references.add(user_path(bib), cited(found)), "reference"), bib)
    if text:
        print(text)
    if not found:
        words = ["dgbench", "reproduce", study, *(["--protocol", protocol] if protocol else [])]
        log.info("%s has no runs in this study's setting yet. Make them with: %s", workspace.results, shlex.join(words))
        log.info(CHANGED_RUNS)
