"""Writing a new plugin or study from the templates beside this file."""

import re
from pathlib import Path
from string import Template
from typing import Literal

from dgbench.errors import UserError
from dgbench.plugins import Kind, Registry
from dgbench.plumbing.files import user_path
from dgbench.studies.loading import names

_TEMPLATES = Path(__file__).with_name("templates")
_KINDS: dict[str, Kind] = {"method": "methods", "dataset": "datasets", "adaptation": "adaptations"}


def write_plugin(
    kind: Literal["method", "dataset", "adaptation"], name: str, output: Path | None, registry: Registry
) -> Path:
    """Write a working plugin to `output`, a file or a folder, and return its path. Nothing is overwritten."""
    _check(kind, name)
    for plugin in registry.all(_KINDS[kind]):
        if name in (plugin.name, *plugin.aliases):
            raise UserError(f"'{name}' is already registered by {plugin.file}. Choose another name.")
    path = _new_file(output, name.replace("-", "_"), ".py")
    # The suffix keeps the class apart from the names that the template imports, and from Python's keywords.
    title = "".join(word.capitalize() for word in re.split("[-_]", name)) + kind.capitalize()
    template = Template((_TEMPLATES / f"{kind}.py.template").read_text(encoding="utf-8"))
    path.write_text(template.substitute(name=name, cls=f"My{title}" if name[0].isdigit() else title), encoding="utf-8")
    return path


def write_study(name: str, output: Path | None) -> Path:
    """As `write_plugin`, for a study that works as it is."""
    _check("study", name)
    if name in names():
        raise UserError(f"'{name}' is a built-in study. Choose another name.")
    path = _new_file(output, name, ".toml")
    path.write_bytes((_TEMPLATES / "study.toml.template").read_bytes())
    return path


def _check(kind: str, name: str) -> None:
    if not re.fullmatch(r"[a-z0-9][a-z0-9_-]*", name):
        meant = re.sub(r"[^a-z0-9_]+", "-", Path(name).stem.lower()).strip("-_") or f"my-{kind}"
        raise UserError(f"A name has only a-z, 0-9, - and _, so '{name}' cannot be one. Try '{meant}'.")


def _new_file(output: Path | None, stem: str, suffix: str) -> Path:
    path = user_path(output or Path())
    if path.suffix != suffix:
        path /= stem + suffix
    if path.exists():
        raise UserError(f"{path} exists already. Choose another name, or another place with --output.")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path
