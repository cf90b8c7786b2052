"""The command line. Each module in `commands/` has a function `command` that parses, calls the library and prints."""

import io
import logging
import pkgutil
import sys
from importlib import import_module
from typing import Annotated

import typer

from dgbench.cli import commands, groups, help, terminal
from dgbench.errors import DgbenchError
from dgbench.plumbing import progress
from dgbench.plumbing.version import __version__

log = logging.getLogger("dgbench")


def _show_version(asked: bool) -> None:
    if asked:
        print(f"dgbench {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """Train an image classifier on some domains, test it on an unseen one, and compare methods in tables.

        dgbench demo
        dgbench download pacs
        dgbench sweep pacs --methods bn,dson --protocol quick

    Every command has examples of its own, as in `dgbench train --help`.
    """


def create_app() -> typer.Typer:
    app = typer.Typer(
        cls=help.Commands,
        callback=_root,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
    )
    for module in pkgutil.iter_modules(commands.__path__):
        command = import_module(f"{commands.__name__}.{module.name}").command
        app.command(module.name.rstrip("_"), cls=help.Command)(groups.flattened(command))
    return app


def main(arguments: list[str] | None = None) -> None:
    run_app(create_app(), "dgbench", arguments)


def run_app(app: typer.Typer, name: str, arguments: list[str] | None = None) -> None:
    """Exits 0 on success, 2 for bad usage or input, 1 for another failure and 130 on Ctrl-C."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # a table's ± and its names must not depend on the locale
    with terminal.messages(), progress.use(terminal.reporter):
        try:
            app(arguments, prog_name=name)
        except DgbenchError as error:
            log.error("%s", error)
            sys.exit(error.exit_code)
        except OSError as error:
            place = f" ({error.filename})" if error.filename else ""
            log.error("%s%s. Check the path, its permissions and the free space.", error.strerror or error, place)
            sys.exit(1)
        except KeyboardInterrupt:
            sys.exit(130)
