"""`dgbench report` as a function."""

import logging
import os
from datetime import UTC, datetime
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from dgbench.errors import UserError
from dgbench.figures.evidence import against_default
from dgbench.plumbing import progress
from dgbench.plumbing.files import legible, user_path, write_bytes
from dgbench.plumbing.version import __version__
from dgbench.plumbing.words import count
from dgbench.results.domainbed.records import stored_runs
from dgbench.results.store import Store
from dgbench.tabulation.find import tables
from dgbench.tabulation.render.markup import letter
from dgbench.tools.report.answer import ACROSS, answer
from dgbench.tools.report.sections import section
from dgbench.tools.report.thumbnails import Thumbnails
from dgbench.workspace import PathLike, Workspace

log = logging.getLogger(__name__)


def write_report(
    dataset: PathLike,
    output: PathLike,
    protocol: str | None = None,
    *,
    select: str = "source",
    metric: str = "accuracy",
    baseline: str | None = None,
    thumbnails: bool = True,
    workspace: Workspace | None = None,
) -> Path:
    """Write one HTML page of a data set's tables and of the runs behind them, and return its path. Example:

        dgbench.write_report("pacs", "report.html", metric="macro-f1", baseline="sn")

    Args:
        dataset: A registered name, or the path of your own data.
        output: The file to write, whose name ends in .html. One that exists is replaced.
        protocol: Show only this protocol's tables. The default is all.
        select: What chooses a trial: "source", "leave-one-out", or "oracle", which looks at the target.
        metric: What the cells show, named as for `--metric`.
        baseline: The method that the others are tested against. The default is plain training, or else the first row.
        thumbnails: Whether the page holds small copies of the images that were most confidently mistaken.
        workspace: Where the results are, and which plugins to load. The default follows the environment.
    """
    path, workspace = user_path(output), workspace or Workspace()
    if path.suffix.lower() not in (".html", ".htm") or path.is_dir():
        raise UserError(f"A report is an HTML file, which {path} is not. Give --output a name such as report.html.")
    found = tables(dataset, protocol, select=select, metric=metric, baseline=baseline, workspace=workspace)
    if not found:
        raise UserError(
            f"{workspace.results} has no results for {dataset}{f' under {protocol}' if protocol else ''}. "
            "Make some with `dgbench train` or `dgbench sweep`, or name another folder with --results."
        )
    if baseline is None:
        found = [against_default(table) for table in found]
    # The oracle has no say in the answer, whatever the tables below it show.
    fair = "source" if select == "oracle" else select
    joined = tables(dataset, protocol, select=fair, metric=metric, workspace=workspace, across=ACROSS)
    runs = {run.record.id: run for run in Store(workspace.results).runs()}
    theirs = stored_runs(workspace.results) if any(table.heading.imported for table in found) else {}
    pictures = Thumbnails(os.fspath(dataset), workspace) if thumbnails else None
    sections = []
    with progress.task("Drawing tables", len(found)) as update:
        for number, table in enumerate(found, 1):
            sections.append(section(number, table, runs, theirs, pictures))
            update(number)
    environment = Environment(
        loader=PackageLoader("dgbench.tools.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["letter"] = letter
    page = environment.get_template("page.html").render(
        dataset=found[0].heading.title or found[0].heading.dataset,
        answer=answer(joined, baseline),
        sections=sections,
        metric=found[0].measure,
        select=select,
        version=__version__,
        today=datetime.now(UTC).date(),
        count=count,
    )
    write_bytes(path, legible(page).encode())
    for omission in dict.fromkeys(line for part in sections for line in part.omissions):
        log.info("%s", omission)
    return path
