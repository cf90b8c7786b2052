"""How a user writes a plugin with its options: NAME, NAME[KEY=VALUE,...] or NAME@VERSION, and lists of those."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from dgbench.options import show
from dgbench.plumbing.names import run_together

BRACKETS = re.compile(r"\[([^\[\]]*)\]")
_BETWEEN_NAMES = re.compile(r",(?![^\[]*\])")
_BETWEEN_OPTIONS = re.compile(r",(?=[^,=]*=)")  # other commas are within a list
_BEFORE_WRAPPER = re.compile(r"\+(?=\s*[^+\s])")  # other pluses are a title's, as in ERM++


class Name(NamedTuple):
    method: str
    options: Mapping[str, Any]
    version: str | None = None

    def means(self, method: str, options: Mapping[str, Any]) -> bool:
        """Whether it is this method with just these options, however their values are spelt."""
        own, theirs = ({key: _plain(show(value)) for key, value in each.items()} for each in (self.options, options))
        return self.method.lower() == method and own == theirs

    def without(self, aliases: Mapping[str, str]) -> "Name":
        """With the method's and the wrappers' own names. Failing an exact alias, - and _ do not count."""
        whole = self.method.lower()  # a title may have a plus in it
        loose = {run_together(alias): name for alias, name in aliases.items()}
        given = [whole] if whole in aliases else parts(whole)
        return self._replace(method="+".join(aliases.get(p) or loose.get(run_together(p), p) for p in given))


def parts(name: str) -> list[str]:
    """The method and the wrappers in a name such as `dson+swad`."""
    return [part.strip() for part in _BEFORE_WRAPPER.split(name)]


def parse(text: str) -> Name | None:
    """None if the text is no name."""
    method, at, version = (part.strip() for part in BRACKETS.sub("", text).partition("@"))
    inners = filter(str.strip, BRACKETS.findall(text))
    pairs = [pair.partition("=") for inner in inners for pair in _BETWEEN_OPTIONS.split(inner)]
    if not method or set(method) & set("[]=") or not all(key.strip() and equals for key, equals, _ in pairs):
        return None
    return Name(method, {key.strip(): value for key, _, value in pairs}, version if at else None)


def split(names: str | Sequence[str]) -> list[str]:
    """The items of a list, or of a text with commas. A comma in brackets parts nothing."""
    texts = [names] if isinstance(names, str) else names
    return [part.strip() for text in texts for part in _BETWEEN_NAMES.split(text) if part.strip()]


def same_value(first: Any, second: Any) -> bool:
    """However they are spelt."""
    return _plain(show(first)) == _plain(show(second))


def row_name(method: str, options: Mapping[str, Any]) -> str:
    """A method with its options, as `--methods` and `--baseline` take it."""
    return f"{method}[{','.join(f'{key}={show(value)}' for key, value in options.items())}]" if options else method


def _plain(value: str) -> list[float | str]:
    """So that 1e-3 is 0.001, and True is true."""

    def one(text: str) -> float | str:
        try:
            return float(text)
        except ValueError:
            return text.strip().casefold()

    return [one(part) for part in value.split(",")]
