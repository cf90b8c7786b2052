import shlex
import sys
from pathlib import Path
from statistics import fmean

import pytest

import dgbench
from dgbench.cli.commands import demo as command
from dgbench.tools import demo


def test_the_strong_shift_costs_the_baseline_accuracy():
    (outcome,) = dgbench.run(dgbench.Request("bn", "demo", target="neon", settings=demo.SETTINGS))
    found = outcome.as_dict()
    assert found["val_accuracy"] > 85 and 30 < found["target_accuracy"] < found["val_accuracy"] - 15


def test_it_writes_a_whole_report_and_its_next_commands_work(cli, monkeypatch, tmp_path):
    monkeypatch.setattr(demo, "METHODS", ("bn",))
    monkeypatch.setattr(demo, "SETTINGS", demo.SETTINGS | {"protocol.steps": 2, "protocol.batch_size": 2})
    monkeypatch.setattr(command, "_WORKERS", 0)
    monkeypatch.chdir(tmp_path)
    result = cli("demo", "--results", "my results", "--precision", "fp32")
    assert result.code == 0 and result.out.startswith("| Method") and "shift=strong" in result.out
    report = tmp_path / "my results" / "demo.html"
    page = report.read_text("utf-8")
    assert str(report) in result.err and "missing or damaged" not in page and "data:image/jpeg" in page

    runs = cli("list", "runs", "--results", "my results", "--json").json
    seen = fmean(run["val_accuracy"] for run in runs)
    unseen = fmean(score for run in runs for score in run["target_accuracy"].values())
    assert f"scores {seen:.1f}% on new images" in result.err and f"{unseen:.1f}% in an unseen" in result.err

    lines = (shlex.split(line) for line in result.err.splitlines() if " -m dgbench " in line)
    more, table, new = (words[3:] for words in lines)
    assert cli(*more, "--workers", 0).code == 0
    latex = cli(*table).out
    assert latex.count(r"\begin{tabular}") == 1 and latex.count("\nERM") == 2
    assert "CORAL" in latex and "ERM + SWAD" in latex
    assert Path(cli(*new).out.strip()).is_file()


@pytest.mark.parametrize("on_path", [True, False])
def test_its_commands_name_the_program_so_that_the_shell_finds_it(monkeypatch, tmp_path, on_path):
    script = tmp_path / "dgbench"
    script.touch(0o755)
    monkeypatch.setattr(sys, "argv", [str(script), "demo"])
    monkeypatch.setenv("PATH", str(tmp_path if on_path else tmp_path / "elsewhere"))
    assert command._program() == ["dgbench" if on_path else str(script)]
