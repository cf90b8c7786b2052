"""Runs the manual's examples as they are written, in this process and on miniatures.

    def test_tables(follow):
        follow.run("dgbench sweep pacs --methods bn,dson")  # what the page takes for granted
        printed = follow("tables.md", only_parsed=["--gpu", "pip install"])
        assert "Gain" in printed["--baseline"]

A block with `title="FILE"` is saved as that file, an `sh` block is run line by line, and a `python` block is executed.
Any other block is left alone, so output and fragments go in `text` and `py` blocks. A word such as RUN stands for
`follow.words["RUN"]`, which is the run that a command printed last unless the test gives one.
"""

import os
import re
import shlex
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
import typer

from dgbench import protocols
from dgbench.cli import create_app
from dgbench.nn import backbones, weights
from dgbench.sweep import Local
from miniatures import papers_data
from support import ROOT, shallow

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # before any test imports ONNX Runtime

BLOCK = re.compile(r'^```(\w*)(?: title="(.+?)")?\n(.*?)^```', re.MULTILINE | re.DOTALL)
BRIEF = {"steps": 2, "batch_size": 2, "image_size": (16, 16), "validate_every": 1}
COMMANDS = typer.main.get_command(create_app()).commands


class Printed(dict):
    """What each line printed. A part of a line finds the first line that has it."""

    def __missing__(self, part):
        return next(text for line, text in self.items() if part in line)


class Reader:
    def __init__(self, cli, monkeypatch):
        self.cli, self.monkeypatch = cli, monkeypatch
        self.words, self.printed, self.warned = {}, Printed(), Printed()
        self.names = {"__name__": "__main__"}
        """The variables of the Python blocks."""

    def __call__(self, page, only_parsed=(), **words):
        """Follow a page of docs/. `only_parsed` has a part of each line that needs a network, a card or a cluster."""
        unused = set(only_parsed)
        for language, file, text in BLOCK.findall((ROOT / "docs" / page).read_text("utf-8")):
            if file:
                Path(file).write_text(text, "utf-8")
            elif language == "python":
                exec(text, self.names)
            elif language == "sh":
                for line in filter(None, text.replace("\\\n", " ").splitlines()):
                    if reasons := {part for part in only_parsed if part in line}:
                        unused -= reasons
                        self.parse(line)
                    else:
                        self.run(line, **words)
            else:
                assert language or not re.search("^dgbench ", text, re.MULTILINE), f"Mark this block as sh:\n{text}"
        assert not unused, f"No line of {page} has {unused}"
        return self.printed

    def parse(self, line):
        program, *arguments = shlex.split(line.partition(" > ")[0], comments=True)
        if program == "dgbench":
            COMMANDS[arguments[0]].make_context(arguments[0], arguments[1:])

    def run(self, line, **words):
        command, _, file = line.partition(" > ")
        program, *arguments = ((self.words | words).get(word, word) for word in shlex.split(command, comments=True))
        if program == "export":
            self.monkeypatch.setenv(*arguments[0].split("=", 1))
            return ""
        if program == "dgbench":
            with self.monkeypatch.context() as patch:
                if "--reference" in arguments:  # those runs were made under the real protocols
                    patch.setattr(protocols, "load", _load)
                if arguments[0] == "check":  # it asks that a method learns, under a small protocol of its own
                    patch.setattr(protocols, "load", _load)
                    patch.setattr(protocols, "resolve", _resolve)
                    patch.setitem(backbones._BUILDERS, "small", _small)
                result = self.cli(*arguments)
            code, out, err = result.code, result.out, result.err
        else:
            done = subprocess.run([program, *arguments], stdin=subprocess.DEVNULL, capture_output=True)
            code, out, err = done.returncode, *(each.decode(errors="replace") for each in (done.stdout, done.stderr))
        assert code == 0, f"{line}\n{out[-2000:]}{err}"
        if file:
            Path(shlex.split(file, comments=True)[0]).write_text(out, "utf-8")
        if made := re.match(r"run (\w+): ", out):
            self.words["RUN"] = made[1]
        self.printed[line], self.warned[line] = out, err
        return out


_load, _resolve, _launch, _small = protocols.load, protocols.resolve, Local.run, backbones._BUILDERS["small"]


def _brief_load(*arguments):
    recipe = _load(*arguments)
    return replace(recipe, protocol=replace(recipe.protocol, **BRIEF))


def _brief_resolve(recipe, overrides, forbids):
    return _resolve(recipe, {key: value for key, value in overrides.items() if key not in BRIEF}, forbids)


@pytest.fixture(scope="session")
def _data(tmp_path_factory):
    return papers_data(tmp_path_factory.mktemp("data"))


@pytest.fixture
def follow(cli, _data, tmp_path, monkeypatch):
    """A reader in an empty folder, who has the papers' data sets. Every run takes two steps of a tiny, random network.

    One test's pages share `./results`, so a run that several of them ask for is trained once.
    """
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DGBENCH_DATA", str(_data))
    monkeypatch.setattr(protocols, "load", _brief_load)
    monkeypatch.setattr(protocols, "resolve", _brief_resolve)
    monkeypatch.setattr(weights, "PINNED", {})
    monkeypatch.setattr(Local, "run", lambda launcher, jobs: _launch(replace(launcher, workers=0), jobs))
    for name in backbones._BUILDERS:
        monkeypatch.setitem(backbones._BUILDERS, name, shallow)
    return Reader(cli, monkeypatch)
