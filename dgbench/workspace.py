"""Where things are: the data folder, the results folder and the user's plugins."""

import os
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from platformdirs import user_cache_path

from dgbench.errors import UserError
from dgbench.plugins import Registry
from dgbench.plugins.code import Code
from dgbench.plumbing.files import user_path

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]


def each_path(given: Paths) -> list[PathLike]:
    """One path is a list of one, and never of its characters."""
    return [given] if isinstance(given, str | os.PathLike) else list(given)


class Workspace:
    """The folders that a call works in, and the user's plugins.

        Workspace(data="/datasets", results="results/first", plugins=["my_method.py"])

    `data` holds the downloads and caches, `results` the runs, and `plugins` are files or folders. An argument that is
    left out comes from DGBENCH_DATA, DGBENCH_RESULTS or DGBENCH_PLUGINS. The defaults are the user's cache folder,
    `./results`, and no plugins. With `stored_source`, a finished run is scored or loaded with the source that its
    results folder keeps. That runs code from the folder, so ask for it only if you trust whoever made it.
    """

    def __init__(
        self,
        data: PathLike | None = None,
        results: PathLike | None = None,
        plugins: Paths | None = None,
        *,
        stored_source: bool = False,
    ) -> None:
        self.data = _folder(data or os.environ.get("DGBENCH_DATA") or user_cache_path("dgbench"), "--data")
        self.results = _folder(results or os.environ.get("DGBENCH_RESULTS") or "results", "--results")
        inherited = filter(None, os.environ.get("DGBENCH_PLUGINS", "").split(os.pathsep))
        self.plugins = tuple(user_path(path).absolute() for path in each_path(plugins or inherited))
        self.stored_source = stored_source
        self._frozen: tuple[Code, ...] = ()
        self.said: set[str] = set()
        """The warnings given so far. Each is given once, though every run of a sweep meets the same data."""

    @cached_property
    def registry(self) -> Registry:
        return Registry(self.plugins, self._frozen)

    @property
    def cache(self) -> Path:
        """What can be computed again from the data: file hashes, decoded images, features."""
        return self.data / "cache"

    def with_plugins(self, paths: Paths) -> "Workspace":
        return with_code(self, [*self.plugins, *each_path(paths)])


def with_code(workspace: Workspace, paths: Iterable[PathLike], frozen: Iterable[Code] = ()) -> Workspace:
    """The workspace with just these plugin files, even if that is none, and with further frozen code."""
    other = Workspace(workspace.data, workspace.results, stored_source=workspace.stored_source)
    other.plugins = tuple(user_path(path).absolute() for path in paths)
    other._frozen = (*workspace._frozen, *frozen)
    other.said = workspace.said
    return other


def _folder(given: PathLike, flag: str) -> Path:
    path = user_path(given).absolute()
    nearest = next(folder for folder in (path, *path.parents) if folder.exists())
    if not nearest.is_dir():
        raise UserError(f"{nearest} is a file, but {flag} needs a folder. Give another path.")
    return path
