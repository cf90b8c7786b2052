import json
import logging
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from dgbench.cli import flags, groups
from dgbench.errors import UserError
from dgbench.plumbing import screen
from dgbench.plumbing.words import listed

log = logging.getLogger(__name__)


def command(
    *,
    dataset: Annotated[str, Argument(metavar="DATASET", help="Name a data set, or give your own folder or sheet.")],
    target: Annotated[str | None, Option(metavar="T", help="Check the data as a run with this target would.")] = None,
    contact_sheet: Annotated[
        Path | None, Option(metavar="FILE.png", help="Save a few images of each domain and class.")
    ] = None,
    set_: Annotated[
        list[str] | None, Option("--set", metavar="data.KEY=VALUE", help="Set one of the data set's options.")
    ] = None,
    as_json: flags.Json = False,
    folders: groups.Folders,
) -> None:
    """Count a data set's images by domain and class, and report its flaws.

    dgbench inspect sites --contact-sheet sites.png
    """
    from dgbench.spec import scoped
    from dgbench.tools.inspection import inspect
    from dgbench.tools.inspection.contact_sheet import MOST_CLASSES, MOST_DOMAINS, format_of, save_contact_sheet

    settings = flags.settings(set_)
    for key in settings:
        if not key.startswith("data."):
            raise UserError(f"inspect takes only a data set's options, as in --set data.range=4095, not '{key}'.")
    if contact_sheet:
        format_of(contact_sheet)
    found = inspect(dataset, target, settings=scoped(settings, "data"), workspace=folders.workspace())
    print(json.dumps(found.as_dict()) if as_json else _text(found.as_dict()))
    if contact_sheet:
        save_contact_sheet(found.domains, found.classes, contact_sheet)
        log.info("Saved %s.", contact_sheet)
        if len(found.classes) > MOST_CLASSES or len(found.domains) > MOST_DOMAINS:
            log.info("It shows no more than the first %d classes and %d domains.", MOST_CLASSES, MOST_DOMAINS)


def _text(found: dict[str, Any]) -> str:
    from tabulate import SEPARATING_LINE, tabulate

    from dgbench.tabulation.render.escape import one_line

    domains = found["domains"]

    def row(name: str, counts: list[int]) -> list[str]:
        return [one_line(name), *(f"{count:,}" for count in (*counts, sum(counts)))]

    rows: list[Any] = [row(name, [domain["classes"][name] for domain in domains]) for name in found["classes"]]
    rows += [SEPARATING_LINE, row("images", [domain["images"] for domain in domains])]
    for split in domains[0]["splits"]:
        if any(counts := [domain["splits"][split] for domain in domains]):
            rows.append(row(f"in {split}", counts))
    if any(counts := [domain["groups"] for domain in domains]):
        rows.append([*row("groups", counts)[:-1], ""])  # domains may share groups, so there is no sum
    header = ["class", *(one_line(domain["name"]) for domain in domains), "all"]
    if width := screen.columns():
        rows = [[""] * len(header) if row is SEPARATING_LINE else row for row in rows]
        lines = [screen.table(header, rows, "l".ljust(len(header), "r"), width), ""]
    else:
        lines = [tabulate(rows, header, disable_numparse=True, colalign=["left", *["right"] * (len(header) - 1)]), ""]
    findings = [screen.filled(one_line(finding), width, "- ") for finding in found["findings"]]
    lines += listed(findings, "--json lists the other {}.", most=100) or ["No flaws found."]
    if found["unreadable"]:
        unreadable = [one_line(f"  {name}: {why}") for name, why in found["unreadable"].items()]
        lines += ["", "Unreadable files:", *listed(unreadable, "  --json lists the other {}.")]
    return "\n".join(lines)
