from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

from dgbench.cli import flags, groups
from dgbench.plumbing.words import count


def command(
    *,
    file: Annotated[Path, Argument(metavar="FILE", help="Give a plugin's Python file.")],
    set_: flags.Set = None,
    folders: groups.Folders,
) -> None:
    """Test a plugin, and explain each failure.

        dgbench check my_idea.py

    It exits 0 if all pass and 1 if not. It downloads nothing and stores no run.
    """
    from dgbench.tools.check import check_file

    failures = 0
    for checklist in check_file(file, folders.workspace(), flags.settings(set_)):
        print(checklist, flush=True)
        failures += len(checklist.failures)
    print(f"{count(failures, 'check')} failed." if failures else "All checks passed.")
    raise Exit(1 if failures else 0)
