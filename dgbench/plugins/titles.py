"""What a paper calls a method or a data set, and how it cites one. Neither is part of any id."""

import ast
import re
from dataclasses import dataclass
from functools import lru_cache

_ENTRY = re.compile(r"@[A-Za-z]+\s*\{\s*([\w:./+-]+)\s*,.*\}", re.DOTALL | re.ASCII)
FAMILIES = (
    "baseline and normalisation",
    "feature alignment",
    "invariant risk",
    "robust risk",
    "gradient agreement",
    "meta-learning",
    "augmentation and style",
    "regularisation",
    "weight averaging and flatness",
    "test-batch context",
    "fixed features",
    "fine-tuning",
)
"""Those of the built-in methods, in the order in which they are listed. A plugin may name another."""


@dataclass(frozen=True)
class Title:
    text: str = ""
    bibtex: str = ""

    def filled_from(self, other: "Title") -> "Title":
        return Title(self.text or other.text, self.bibtex or other.bibtex)

    @property
    def key(self) -> str | None:
        """What `\\cite` takes. None unless `bibtex` is one whole entry."""
        entry = _ENTRY.fullmatch(self.bibtex.strip())
        return entry[1] if entry and self.bibtex.count("{") == self.bibtex.count("}") else None


@lru_cache(maxsize=256)
def untitled(source: str) -> str:
    """The source as a version covers it: each titled call of `register` or `Domain` on one line, without titles."""
    if "dgbench" not in source or not re.search(r"\b(title|bibtex|family)\s*=", source):
        return source
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):  # importing it will say where
        return source
    # Another library's function of that name may compute with its title.
    ours = {"dgbench.register", "dgbench.Domain"} | {
        alias.asname or alias.name
        for node in nodes
        if isinstance(node, ast.ImportFrom) and (node.module or "").partition(".")[0] == "dgbench"
        for alias in node.names
        if alias.name in ("register", "Domain")
    }
    text = source
    for call in (node for node in nodes if isinstance(node, ast.Call) and ast.unparse(node.func) in ours):
        kept = [each for each in call.keywords if each.arg not in ("title", "bibtex", "family")]
        if kept != call.keywords:
            whole, name, *rest = (ast.get_source_segment(source, n) or "" for n in (call, call.func, *call.args, *kept))
            text = text.replace(whole, f"{name}({', '.join(rest)})")
    return text
