"""The examples of docs/plugins.md, run as they are written."""

import re
import shlex
from pathlib import Path

import pytest

from dgbench import Batch, Method, Task
from dgbench.method import Trainer
from support import ROOT

PAGE = (ROOT / "docs" / "plugins.md").read_text(encoding="utf-8")
BLOCKS = re.findall(r'^```(sh|python)(?: title="(.+?)")?\n(.*?)^```', PAGE, re.MULTILINE | re.DOTALL)


@pytest.fixture(autouse=True)
def _working_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_commands_work_in_order(cli):
    printed = {}
    for language, file, text in BLOCKS:
        if language == "python":
            Path(file).write_text(text, encoding="utf-8")
            continue
        for _, command, *arguments in map(shlex.split, text.splitlines()):
            brief = ["--steps", 4, "--batch-size", 4] if command in ("train", "sweep") else []
            result = cli(command, *arguments, *brief)
            assert result.code == 0, result.out + result.err
            printed.setdefault(command, result.out)
    assert all(re.search(rf"^\| {row}\b.*\d\.\d", printed["table"], re.MULTILINE) for row in ("ERM", "my-idea"))


def test_the_averaged_teacher_passes_the_checks(cli):
    (text,) = (text for _, file, text in BLOCKS if file == "mean_teacher.py")
    Path("mean_teacher.py").write_text(text, encoding="utf-8")
    result = cli("check", "mean_teacher.py")
    assert result.code == 0, result.out


@pytest.mark.parametrize("contract", [Method, Batch, Task, Trainer])
def test_the_reference_names_all_of_the_contract(contract):
    names = {name for name in [*vars(contract), *contract.__annotations__] if not name.startswith("_")}
    spoken_of = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`\n]+)`", PAGE))))
    assert names - {"name", "train"} <= spoken_of
