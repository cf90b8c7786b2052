"""A built-in method or data set is what an outsider could have written."""

import ast

import pytest

import public_api

FOLDERS = ("adaptations", "datasets", "methods")
FILES = sorted(file for folder in FOLDERS for file in (public_api.ROOT / folder).glob("*.py"))


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_it_imports_only_promised_names(file):
    imported = {
        f"{node.module}.{alias.name}" if isinstance(node, ast.ImportFrom) else alias.name
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8")))
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    }
    ours = {name for name in imported if name.startswith("dgbench.")}
    assert ours and ours - {fact.partition("(")[0] for fact in public_api.pinned()} == set()
