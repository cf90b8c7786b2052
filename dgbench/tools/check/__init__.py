"""The contract checks that `dgbench check` runs on a plugin, and the tests run on every built-in method."""

from collections.abc import Iterator, Mapping
from typing import Any

from dgbench.errors import UserError
from dgbench.plumbing.files import user_path
from dgbench.tools.check.adaptations import check_adaptation
from dgbench.tools.check.checklist import Check, Checklist
from dgbench.tools.check.datasets import check_dataset
from dgbench.tools.check.methods import check_method
from dgbench.tools.check.metrics import check_metric
from dgbench.workspace import PathLike, Workspace

__all__ = ["Check", "Checklist", "check_adaptation", "check_dataset", "check_file", "check_method"]


def check_file(
    file: PathLike, workspace: Workspace | None = None, settings: Mapping[str, Any] | None = None
) -> Iterator[Checklist]:
    """A checklist for each plugin that a file registers. `settings` are as in `--set`."""
    path = user_path(file).resolve()
    if not path.is_file() or path.suffix != ".py":
        problem = "is not a Python file" if path.exists() else "does not exist"
        raise UserError(f"{file} {problem}. Give a plugin's file, such as `dgbench new method NAME` writes.")
    workspace = (workspace or Workspace()).with_plugins([path])
    registry = workspace.registry
    plugins = [plugin for plugin in registry.from_paths if plugin.file == path]
    if not plugins:
        reason = registry.failures.get(path) or 'It registers nothing. Put @register("name") above the class.'
        yield Checklist(path.name, (Check.failure("imports", reason),))
    for plugin in plugins:
        try:
            for name in (plugin.name, *plugin.aliases):
                registry.get(plugin.kind, name)
        except UserError as clash:
            yield Checklist(plugin.name, (Check.failure("has its own name", str(clash)),))
        else:
            if plugin.kind == "metrics":
                yield check_metric(plugin.name, workspace)
                continue
            checks = {"methods": check_method, "datasets": check_dataset, "adaptations": check_adaptation}
            yield checks[plugin.kind](plugin.name, workspace, settings)
