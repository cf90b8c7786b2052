import logging
from typing import Annotated, Any, Literal

from typer import Argument, Option

from dgbench.cli import flags, groups
from dgbench.errors import UserError

log = logging.getLogger(__name__)


def command(
    *,
    kind: Annotated[
        Literal["methods", "adaptations", "datasets", "protocols", "studies", "runs"],
        Argument(help="Say what to list."),
    ],
    name: Annotated[str | None, Argument(help="Name one method to see its options and its citation.")] = None,
    dataset: Annotated[str | None, Option(metavar="NAME|PATH", help="List only the runs on this data set.")] = None,
    method: Annotated[str | None, Option(metavar="bn,dson", help="List only these methods' runs.")] = None,
    protocol: Annotated[str | None, Option(metavar="NAME", help="List only the runs under this protocol.")] = None,
    target: Annotated[str | None, Option(metavar="S", help="List only the runs that held this domain out.")] = None,
    seed: Annotated[int | None, Option(metavar="N", min=0, help="List only the runs with this seed.")] = None,
    status: Annotated[
        Literal["finished", "unfinished", "diverged", "stopped"] | None,
        Option(help="List only the runs in this state."),
    ] = None,
    as_json: flags.Json = False,
    folders: groups.Folders,
) -> None:
    """List the methods, data sets, runs or whatever else there is.

    dgbench list methods
    dgbench list methods dson
    dgbench list runs --dataset pacs --target sketch
    """
    from dgbench.plumbing.files import to_json
    from dgbench.tools import listing

    workspace = folders.workspace()
    wanted: dict[str, Any] = {"dataset": dataset, "method": method, "protocol": protocol, "target": target}
    wanted |= {"seed": seed, "status": status}
    if (filters := [f"--{key}" for key, value in wanted.items() if value is not None]) and kind != "runs":
        raise UserError(f"{filters[0]} picks among runs, not {kind}. Leave it out, or use `dgbench list runs`.")
    if name and kind != "methods":
        raise UserError(f"Only `dgbench list methods` takes a name. Leave out '{name}'.")
    records = {
        "methods": lambda: listing.list_methods(workspace.registry, name),
        "datasets": lambda: listing.list_datasets(workspace.registry, workspace.data),
        "adaptations": lambda: listing.list_adaptations(workspace.registry),
        "protocols": listing.list_protocols,
        "studies": listing.list_studies,
        "runs": lambda: listing.list_runs(workspace.results, **wanted),
    }[kind]()
    if as_json:
        print(to_json(records).decode(), end="")
    elif kind == "methods" and name:
        from dgbench.cli.method_text import in_full

        print("\n\n\n".join(in_full(workspace.registry.get("methods", record["name"])) for record in records))
    elif kind == "methods":
        from dgbench.cli.method_text import by_family

        print(by_family(workspace.registry.all("methods")))
        log.info("\n`dgbench list methods NAME` shows one method's options and citation.")
    elif records:
        from dgbench.cli.list_text import list_text

        print(list_text(kind, records))
        if kind == "datasets":
            log.info("The built-in data sets' download links have never been tried. If one fails, use --from.")
    elif filters:
        log.info(
            "No run in %s matches %s. `dgbench list runs` shows them all.", workspace.results, " and ".join(filters)
        )
    else:
        log.info("%s has no runs yet. Make one with `dgbench train`, or try `dgbench demo`.", workspace.results)
