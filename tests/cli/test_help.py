import re
import shlex
from inspect import signature
from typing import get_args

import pytest
import typer

from dgbench.cli import create_app
from dgbench.cli.help import JOBS

COMMANDS = typer.main.get_command(create_app()).commands


def test_every_command_is_listed_once_with_its_whole_summary(cli):
    assert sorted(name for names in JOBS.values() for name in names) == sorted(COMMANDS)
    text = cli("--help").out
    assert re.findall(r"^  ([a-z]+)  ", text, re.MULTILINE)[:4] == ["download", "train", "eval", "table"]
    assert all(" ".join(each.help.split("\n\n")[0].split()) in " ".join(text.split()) for each in COMMANDS.values())


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_help_fits_and_has_every_flag_and_an_example_that_parses(name, cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    text, command = cli(name, "--help").out, COMMANDS[name]
    assert max(map(len, text.splitlines())) <= 80 and not re.search(r"list\[|[{}]|\.\.\.\]?\.\.\.", text)
    for parameter in command.params:
        sentence = get_args(signature(command.callback).parameters[parameter.name].annotation)[1].help
        assert re.fullmatch(r"[A-Z].*\.", sentence) and sentence in " ".join(text.split()), parameter.name
        assert all(flag in text for flag in parameter.opts if flag.startswith("-"))
    examples = re.findall(rf"^    dgbench {name}\b(.*)", text, re.MULTILINE)
    assert examples and all(command.make_context(name, shlex.split(example)) for example in examples)


def test_a_mistake_gets_the_same_usage_line(cli):
    assert cli("calibrate").err.startswith("Usage: dgbench calibrate RUN [IMAGES] [OPTIONS]\n")
