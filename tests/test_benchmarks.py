"""The benchmarks still run against today's engine. Nothing here depends on how fast they are."""

import re
import runpy
import subprocess
import sys

from dgbench import run
from support import ROOT, subprocess_environment, tiny


def test_the_sheet_benchmark_runs():
    command = [sys.executable, ROOT / "benchmarks" / "sheet.py", "--rows", "4100"]
    done = subprocess.run(command, capture_output=True, text=True, env=subprocess_environment())
    assert re.fullmatch(r"4,100 rows, 0 MB: \d+ CPU s, [\d,]+ MB of memory\n", done.stdout), done.stderr


def test_the_speed_benchmark_needs_no_data_and_gives_each_ratio():
    flags = "--synthetic --device cpu --image-size 32 --batch-size 2 --rounds 2 --races rivals --workers 0"
    command = [sys.executable, ROOT / "benchmarks" / "speed.py", *flags.split()]
    done = subprocess.run(command, capture_output=True, text=True, env=subprocess_environment())
    assert done.returncode == 0, done.stderr
    ratios = re.findall(r"\| (\w+ / .*?) +\| \d", done.stdout)
    assert ratios == ["bn / limit", "bn / conventional bn, 0 workers", "dson / conventional dson, 0 workers"]


def test_the_kills_benchmark_kills_and_compares():
    command = [sys.executable, ROOT / "benchmarks" / "kills.py", "--methods", "bn", "--kills", "2"]
    done = subprocess.run(command, capture_output=True, text=True, env=subprocess_environment())
    assert done.returncode == 0, done.stderr
    kills, _, _, runs, identical = map(int, re.findall(r"\d+", done.stdout.splitlines()[-1]))
    assert kills == 2 and runs == identical > 0


def printed_by(name, flags, monkeypatch, capsys):
    """Run a benchmark in this process, which has imported torch already."""
    monkeypatch.setattr(sys, "argv", [name, *flags.split()])
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    runpy.run_path(str(ROOT / "benchmarks" / name), run_name="__main__")
    return capsys.readouterr().out


def test_the_halving_benchmark_counts_the_steps_that_it_saves(cli, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(subprocess, "run", lambda command, **_: cli(*command[3:]))
    flags = f"{tmp_path / 'new'} demo --methods bn --targets ink --trials 3 --steps 2 --batch-size 2 --image-size 8"
    flags += " --set protocol.validate_every=1 --workers 0"
    assert "Halving took 5 of 6 steps" in printed_by("halving.py", flags, monkeypatch, capsys)


def test_the_slow_disk_benchmark_gives_a_row_for_each_disk(monkeypatch, capsys):
    printed = printed_by("slow_disk.py", "--steps 5 --card-ms 1 --disk-ms 0 2", monkeypatch, capsys)
    assert re.findall(r"^\| +(\d+) \|", printed, re.MULTILINE) == ["0", "2"]


def test_the_table_benchmark_times_each_command(monkeypatch, capsys):
    printed = printed_by("table_time.py", "--runs 100 --rounds 1", monkeypatch, capsys)
    assert "--baseline" in printed and "oracle" in printed


def test_the_command_benchmark_finds_each_phase_where_it_belongs(tmp_path):
    flags = "bn --dataset demo --target ink --steps 2 --batch-size 2 --image-size 8"
    command = [sys.executable, ROOT / "benchmarks" / "command.py", *flags.split()]
    done = subprocess.run(command, capture_output=True, text=True, env=subprocess_environment())
    assert done.returncode == 0, done.stderr
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in done.stdout.splitlines()]
    table = {name: cells for name, *cells in rows}
    assert table["seconds"] == ["cold", "warm", "repeated"]
    assert table["decoding images"][1:] == ["0.0", "0.0"] and table["outside training, %"][2] == "100.0"


def test_the_scoring_benchmark_gives_the_stored_accuracy_in_fp32(workspace, monkeypatch, capsys):
    (outcome,) = run(tiny("bn", {"protocol.image_size": 8}))
    printed = printed_by("scoring.py", outcome.run, monkeypatch, capsys)
    name, images, _, accuracy, *_ = printed.splitlines()[-1].replace("|", " ").split()
    assert (name, int(images), accuracy) == ("ink", outcome.evaluation.scores.images, f"{outcome.target_accuracy:.2f}")
