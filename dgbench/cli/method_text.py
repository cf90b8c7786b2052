"""What `dgbench list methods` prints: all methods by family, or one in full."""

import ast
import inspect
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

from dgbench import options
from dgbench.plugins import Plugin
from dgbench.plugins.titles import FAMILIES
from dgbench.wrapper import Wrapper

_WIDTH = 79
_NAME_WIDTH = 13


def by_family(plugins: Sequence[Plugin]) -> str:
    """Other families follow the built-in ones, so a user's own methods stand last."""
    blocks = []
    for family in dict.fromkeys([*FAMILIES, *sorted({plugin.family for plugin in plugins} - {""}), ""]):
        if members := [plugin for plugin in plugins if plugin.family == family]:
            lines = [_entry(plugin) for plugin in sorted(members, key=_is_wrapper)]
            heading = family[:1].upper() + family[1:] or "Other methods"
            blocks.append("\n".join([heading, "-" * len(heading), *lines]))
    return "\n\n".join(blocks)


def in_full(plugin: Plugin) -> str:
    name = f"{plugin.title.text} ({_written(plugin)})" if plugin.title.text else _written(plugin)
    facts = [f"{name}, version {plugin.version}."]
    facts += [f"Its family is {plugin.family}."] if plugin.family else []
    facts += [f"It is also called {' or '.join(plugin.aliases)}."] if plugin.aliases else []
    facts += [f"It goes around another method, as in METHOD+{plugin.name}."] if _is_wrapper(plugin) else []
    blocks = [_filled(" ".join(facts)), *map(_paragraph, plugin.documentation)]
    lines = list(_options(plugin))
    blocks.append("\n".join(["Options, for --set, with their defaults:", *lines]) if lines else "It has no options.")
    if plugin.title.bibtex:
        first, *fields = plugin.title.bibtex.strip().splitlines()
        blocks.append("\n".join([first, *(_filled(line, "  ", "    ") for line in fields)]))
    return "\n\n".join(blocks)


def _entry(plugin: Plugin) -> str:
    lead = f"{_written(plugin):{_NAME_WIDTH}}  "
    return _filled(plugin.summary, lead, " " * (_NAME_WIDTH + 2)) or lead.rstrip()


def _options(plugin: Plugin) -> Iterator[str]:
    defaults, prefix = plugin.cls.Options(), f"{plugin.name}." if _is_wrapper(plugin) else ""
    meanings, ranges = _field_docstrings(plugin.cls.Options), options.described(defaults)
    for key, value in options.flatten(defaults).items():
        yield f"  {prefix}{key}={_rounded(value)}"
        yield _filled(f"{meanings.get(key, '')} {ranges[key]}", " " * 6, " " * 6)


def _field_docstrings(cls: type) -> dict[str, str]:
    """Python keeps none, so they come from the source, if there is one."""
    found = {}
    for base in reversed(cls.__mro__[:-1]):
        with suppress(OSError, TypeError, SyntaxError):
            (definition,) = ast.parse(textwrap.dedent(inspect.getsource(base))).body
            for pair in pairwise(getattr(definition, "body", ())):
                match pair:
                    case ast.AnnAssign(target=ast.Name(id=key)), ast.Expr(value=ast.Constant(value=str(text))):
                        found[key] = text
    return found


def _rounded(value: Any) -> str:
    return options.show(float(f"{value:.4g}") if isinstance(value, float) else value)


def _paragraph(text: str) -> str:
    """An indented one, such as an equation, stays as it is."""
    return text if text.startswith(" ") else _filled(text)


def _filled(text: str, first: str = "", rest: str = "") -> str:
    words = " ".join(text.split())
    return textwrap.fill(words, _WIDTH, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False)


def _is_wrapper(plugin: Plugin) -> bool:
    return issubclass(plugin.cls, Wrapper)


def _written(plugin: Plugin) -> str:
    return f"+{plugin.name}" if _is_wrapper(plugin) else plugin.name
