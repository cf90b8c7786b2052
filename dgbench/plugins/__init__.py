"""Finding plugins of every kind: the built-in files, the user's files, and installed packages."""

import logging
import os
import sys
import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from importlib import invalidate_caches
from importlib.metadata import entry_points
from inspect import cleandoc
from pathlib import Path
from types import FrameType
from typing import Any, Literal, TypeVar

from dgbench.dataset import Dataset
from dgbench.errors import UserError, unknown
from dgbench.metrics import METRICS, Metric, MetricPlugin
from dgbench.plugins import scan
from dgbench.plugins.code import Code
from dgbench.plugins.titles import Title
from dgbench.plumbing.files import digest, file_digest, user_path
from dgbench.plumbing.names import run_together
from dgbench.plumbing.notices import say_once

log = logging.getLogger(__name__)

Kind = Literal["methods", "datasets", "adaptations", "metrics"]
NOUNS: dict[Kind, str] = {"methods": "method", "datasets": "data set", "adaptations": "adaptation", "metrics": "metric"}
C = TypeVar("C", bound=type)
_NAME_CHARACTERS = frozenset("abcdefghijklmnopqrstuvwxyz0123456789-_")


@dataclass(frozen=True)
class Plugin:
    kind: Kind
    name: str
    cls: Any
    version: str
    aliases: tuple[str, ...]
    file: Path
    code: Code = field(compare=False, repr=False)
    declared: bool
    """Whether `register` was given the version."""
    data_files: dict[Path, str] = field(compare=False)
    """The hash of each file or folder that `register` was told of."""
    title: Title = field(default=Title(), compare=False)
    family: str = field(default="", compare=False)
    loads: tuple[str, ...] = field(default=(), compare=False)
    """The earlier versions whose stored weights it can predict with."""

    @property
    def key(self) -> str:
        return f"{self.kind}/{self.name}"

    @property
    def built_in(self) -> bool:
        return self.file.parent == built_in_folder(self.kind)

    @property
    def documentation(self) -> list[str]:
        """The paragraphs of the class's docstring, and then those of its file's."""
        texts = vars(self.cls).get("__doc__"), getattr(sys.modules.get(self.cls.__module__), "__doc__", None)
        return [paragraph for text in texts if text for paragraph in cleandoc(text).split("\n\n")]

    @property
    def summary(self) -> str:
        return " ".join("".join(self.documentation[:1]).split())

    def changed_files(self) -> list[Path]:
        """Those that it will read from the disk, and that are no longer what its version covers."""
        changed = [path for path, known in self.data_files.items() if not path.exists() or _data_hash(path) != known]
        if self.declared or not self.code.name or self.code.frozen:
            return changed
        return changed + self.code.edited(file for name, file in self.code.modules.items() if name not in sys.modules)


_registered: list[Plugin] = []
"""Classes registered by an ordinary import."""
_loading: list[list[Callable[[Code], Plugin]]] = []
"""What each plugin file that is running has registered. Its versions wait until all of its imports are known."""
_loaded: dict[str, tuple[Code, list[Plugin]]] = {}


def register(
    name: str,
    *,
    version: int | str | None = None,
    aliases: Sequence[str] = (),
    files: str | os.PathLike[str] | Iterable[str | os.PathLike[str]] = (),
    title: str = "",
    bibtex: str = "",
    family: str = "",
    loads: Sequence[int | str] = (),
) -> Callable[[C], C]:
    """Name a method, wrapper, data set, adaptation or metric, as in `@register("my-idea", files=["prototypes.npy"])`.

    Args:
        name: What commands, CSV and JSON call it.
        version: Without one, the hash of its source and of your other code that it uses tells its runs apart.
        aliases: Other names for it.
        files: The files and folders that it reads, relative to its own file. A change in one makes a new version.
        title: What a printed table calls it, such as "DSON". Commands take that too.
        bibtex: A method's BibTeX entry, for `table --bib`.
        family: The heading that `dgbench list methods` puts a method under, such as "feature alignment".
        loads: A method's earlier versions that differ only in training, so that their weights still predict.
    """
    named = [files] if isinstance(files, str | os.PathLike) else list(files)
    if not isinstance(name, str) or not name or not set(name) <= _NAME_CHARACTERS:
        raise ValueError(f'register takes a name of a-z, 0-9, - and _, as in @register("my-method"), not {name!r}')
    titled = Title(title, bibtex)
    if not (isinstance(title, str) and isinstance(bibtex, str)) or (bibtex and not titled.key):
        raise ValueError('register takes a text as title, and one whole entry as bibtex, as in "@misc{key, year=2020}"')
    if not isinstance(family, str):
        raise ValueError(f'register takes a text as family, as in family="feature alignment", not {family!r}')
    if not isinstance(loads, list | tuple):
        raise ValueError(f"register takes a list of versions as loads, as in loads=[1], not {loads!r}")

    def decorate(cls: Any) -> Any:
        frame = sys._getframe(1)
        running, file = Code.running(frame), Path(frame.f_code.co_filename).resolve()
        kind = _kind_of(cls)
        if version is None and not (running or file.is_file()):
            raise ValueError(f"'{name}' has no source file to identify it by: pass version= to register")
        if kind == "metrics":
            if taken := METRICS.keys() & {name, *aliases}:
                raise ValueError(f"'{min(taken)}' is a built-in metric: give yours another name")
        elif "__dataclass_fields__" not in vars(cls.Options):
            raise TypeError(f"{cls.__name__}.Options needs the decorator @dataclass(frozen=True)")
        else:
            cls.Options()  # fails here, with the file and line, unless every option has a default
        cls.name = name
        callers = _callers(frame)
        data = {path: _data_hash(path) for path in (file.parent / user_path(each) for each in named)}

        key = f"{kind}/{name}"
        # A user's method may be older than the built-in of its name, and the two must not share their runs.
        mark = "b" if file.parent == built_in_folder("methods") and key not in _reserved() else ""
        older = tuple(f"{mark}{each}" for each in loads)

        def identify(code: Code) -> Plugin:
            if version is not None or not (code.frozen and key in code.versions):
                code.versions[key] = code.hash_of(file, callers) if version is None else f"{mark}{version}"
            identity = code.versions[key] + (f"-{digest(list(data.values()))[:8]}" if data else "")
            declared = version is not None
            return Plugin(kind, name, cls, identity, tuple(aliases), file, code, declared, data, titled, family, older)

        if _loading:
            _loading[-1].append(identify)
        else:
            # Running a notebook's cell again replaces its class.
            same = kind, name, cls.__module__
            _registered[:] = [
                plugin for plugin in _registered if (plugin.kind, plugin.name, plugin.cls.__module__) != same
            ]
            _registered.append(identify(running or _imported(file, frame, warn=version is None)))
        return cls

    return decorate


def _kind_of(cls: type) -> Kind:
    if issubclass(cls, Dataset):
        return "datasets"
    if issubclass(cls, MetricPlugin):
        return "metrics"
    from dgbench.adaptation import Adaptation  # these two import torch, which a table's data sets must not
    from dgbench.method import Method

    if not issubclass(cls, Method | Adaptation):
        raise TypeError(f"{cls.__name__} must subclass dgbench.Method, Dataset, Adaptation or MetricPlugin")
    return "methods" if issubclass(cls, Method) else "adaptations"


def _callers(frame: FrameType | None) -> list[Path]:
    """The user's files whose functions led to `frame`, up to the module that called the first of them."""
    files = []
    while frame:
        file = scan.canonical(Path(frame.f_code.co_filename))
        if Code.running(frame) or (file.is_file() and scan.is_own(scan.at(file))):
            files.append(file)
        frame = None if frame.f_code.co_name == "<module>" else frame.f_back
    return files


def _imported(file: Path, frame: FrameType, warn: bool) -> Code:
    """The code of a module that Python itself is importing, or of a script or a notebook."""
    spec = frame.f_globals.get("__spec__")
    is_script = frame.f_globals.get("__name__") in ("__main__", "__mp_main__")  # the second is its name in a worker
    code = Code(file, spec.name if spec and not is_script else None)
    if file.is_file():
        stale = code.survey().stale()
        for name in stale if warn else ():
            log.warning("%s has been edited since it was imported, and its old code still runs. Restart Python.", name)
    return code


def _data_hash(path: Path) -> str:
    if not path.exists():
        raise FileNotFoundError(f"register's files= names {path}, which is not there")
    inside = (each for each in path.rglob("*") if each.is_file() and "__pycache__" not in each.parts)
    files = {each.relative_to(path).as_posix(): each for each in (inside if path.is_dir() else [path])}
    visible = {name: each for name, each in files.items() if each == path or "/." not in f"/{name}"}
    stamps = {name: (each, each.stat()) for name, each in visible.items()}
    return digest(
        {name: _hash(each, now.st_size, now.st_ctime_ns, now.st_mtime_ns) for name, (each, now) in stamps.items()}
    )


@lru_cache(maxsize=65536)
def _hash(file: Path, *stamp: int) -> str:
    return file_digest(file)


def built_in_folder(kind: Kind) -> Path:
    """Inside the package in a wheel, and beside it in a checkout."""
    return scan.PACKAGE / kind if (scan.PACKAGE / kind).is_dir() else scan.PACKAGE.parent / kind


@cache
def built_in_file(kind: Kind, name: str) -> Path | None:
    """The file that registers it, which close relatives may share. No file is run."""
    for file, content in _built_in_sources(kind).items():
        if f'"{name}"'.encode() in content and any(each.name == name for each in scan.registrations(content)):
            return file
    return None


@cache
def _built_in_sources(kind: Kind) -> dict[Path, bytes]:
    return {file: file.read_bytes() for file in sorted(built_in_folder(kind).glob("*.py"))}


def built_in_dataset(name: str) -> Plugin | None:
    """It loads no other plugin."""
    file = built_in_file("datasets", name)
    return next((plugin for plugin in _load_built_in(file) if plugin.name == name), None) if file else None


@cache
def _reserved() -> list[str]:
    return Path(__file__).with_name("reserved.txt").read_text(encoding="utf-8").splitlines()


def plugin_files(paths: Iterable[Path]) -> list[Path]:
    files: list[Path] = []
    for path in paths:
        if not path.exists():
            raise UserError(f"There is no plugin file or folder {path}. Correct --plugin or DGBENCH_PLUGINS.")
        files += sorted(path.glob("[!_.]*.py")) if path.is_dir() else [path]
    return list(dict.fromkeys(file.resolve() for file in files))


class Registry:
    """The built-in plugins, those in `paths`, and those of installed packages. Each kind loads when first needed.

    What the `frozen` code registers takes the place of any other plugin of its name.
    """

    def __init__(self, paths: Iterable[Path] = (), frozen: Iterable[Code] = ()) -> None:
        self._paths, self._frozen = tuple(paths), tuple(frozen)
        self._built_in: dict[Kind, list[Plugin]] = {"metrics": []}  # ours are in `METRICS`, and have no folder
        self._said: set[str] = set()
        self.failures: dict[Path, str] = {}
        """Why each plugin that failed to import did so."""

    @cached_property
    def from_paths(self) -> list[Plugin]:
        """Those of the user's files. Installed packages load along with them, by an ordinary import."""
        self._load_entry_points()
        return self._load_each(map(Code, plugin_files(self._paths)), _load)

    @cached_property
    def _from_frozen(self) -> list[Plugin]:
        return self._load_each(self._frozen, _load)

    def all(self, kind: Kind) -> list[Plugin]:
        if kind not in self._built_in:
            self._built_in[kind] = self._load_each(
                map(Code, sorted(built_in_folder(kind).glob("*.py"))), lambda code: _load_built_in(code.entry)
            )
        replaced = {key for code in self._frozen for key in code.versions}
        own = [*self.from_paths, *_registered]
        present = [*(plugin for plugin in self._built_in[kind] if not self._gives_way(plugin, own)), *own]
        plugins = [*(plugin for plugin in present if plugin.key not in replaced), *self._from_frozen]
        unique = {(plugin.name, plugin.file): plugin for plugin in plugins if plugin.kind == kind}
        return sorted(unique.values(), key=lambda plugin: plugin.name)

    def _gives_way(self, built_in: Plugin, own: Iterable[Plugin]) -> bool:
        """A plugin may be older than the built-in of its name."""
        for plugin in own:
            if plugin.kind == built_in.kind and built_in.name in (plugin.name, *plugin.aliases):
                if plugin.file == built_in.file or built_in.key in _reserved():
                    return False
                notice = f"'{built_in.name}' means your {plugin.file}. To use the built-in of that name, rename yours."
                say_once([notice], self._said)
                return True
        return False

    def get(self, kind: Kind, name: str) -> Plugin:
        plugins = self.all(kind)
        matches = [plugin for plugin in plugins if name.lower() in (plugin.name, *plugin.aliases)]
        matches = matches or [plugin for plugin in plugins if name and name.lower() == plugin.title.text.lower()]
        if kind == "methods" and not matches:  # not for data sets: DomainBed's RotatedMNIST is not rotated-mnist
            matches = [each for each in plugins if run_together(name) in map(run_together, (each.name, *each.aliases))]
        if len(matches) > 1:
            raise UserError(f"'{name}' is registered by both {matches[0].file} and {matches[1].file}. Rename one.")
        if not matches:
            more = " ".join(f"It may be in a plugin that failed to import: {why}" for why in self.failures.values())
            known = [*(METRICS if kind == "metrics" else ()), *(plugin.name for plugin in plugins)]
            raise unknown(NOUNS[kind], name, known, more=more)
        matches[0].code.activate()
        return matches[0]

    def metric(self, name: str) -> Metric:
        """A built-in one loads no plugin."""
        if name.lower() in METRICS:
            return METRICS[name.lower()]
        plugin = self.get("metrics", name)
        own, title = plugin.cls(), plugin.title.text or plugin.name
        return Metric(plugin.name, title, own.compute, own.lower_is_better, own.percent, own.needs)

    def _load_each(self, codes: Iterable[Code], load: Callable[[Code], list[Plugin]]) -> list[Plugin]:
        plugins: list[Plugin] = []
        for code in codes:
            try:
                plugins += load(code)
            except (Exception, SystemExit) as error:
                self._fail(error, code.entry)
        return plugins

    def _load_entry_points(self) -> None:
        for entry in entry_points(group="dgbench.plugins"):
            try:
                entry.load()
            except (Exception, SystemExit) as error:
                self._fail(error, Path(entry.value), f"the entry point {entry.name} = {entry.value}, at ")

    def _fail(self, error: BaseException, file: Path, origin: str = "") -> None:
        self.failures[file] = origin + describe_error(error, file)
        log.warning("Skipped a plugin that failed to import: %s", self.failures[file])


def describe_error(error: BaseException, file: Path) -> str:
    """An error in one line, placed at the last line that ran of the plugin `file` or of a file beside it."""
    if isinstance(error, SyntaxError):
        place, reason = f"{error.filename or file}, line {error.lineno}", error.msg
    else:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith("<")]
        own = [frame for frame in frames if Path(frame.filename).parent == file.parent] or frames
        place, reason = f"{own[-1].filename}, line {own[-1].lineno}", str(error)
    return f"{place}: {type(error).__name__}: {reason}"


def _load(code: Code) -> list[Plugin]:
    """Run a plugin file once for each state of all that it uses."""
    invalidate_caches()  # a finder remembers what a folder held
    # The file may alter sys.path as it runs, so what it seems to import beforehand binds nothing.
    seen = code if code.frozen else Code(code.entry, contents={code.entry: code.read(code.entry)}).survey()
    if (state := seen.state) in _loaded:
        earlier, plugins = _loaded[state]
        edited = [] if earlier.frozen else earlier.edited(earlier.contents)
        if not (edited or any(plugin.changed_files() for plugin in plugins)):
            return plugins
    # A module that the caller has imported is shared with it, unless that or another one is out of date.
    displace = list(seen.modules) if seen.stale() else [code.name] if code.name else []
    _loaded[state] = code, _run(code, displace)
    return _loaded[state][1]


@cache
def _load_built_in(file: Path) -> list[Plugin]:
    return _run(Code(file), isolated=False)


def _run(code: Code, displace: Sequence[str] = (), isolated: bool = True) -> list[Plugin]:
    found: list[Callable[[Code], Plugin]] = []
    _loading.append(found)
    try:
        code.run(displace, isolated)
    finally:
        _loading.pop()
    plugins = [identify(code) for identify in found]
    if not all(plugin.declared for plugin in plugins):
        code.finish(path for plugin in plugins for path in plugin.data_files)
    return plugins
