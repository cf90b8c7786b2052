"""Everything follows the table of metrics, and each metric's direction."""

import json
import math
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
import safetensors.numpy
import torch
from bs4 import BeautifulSoup
from sklearn.metrics import log_loss

import dgbench
from dgbench.metrics import METRICS, Metric
from support import ROOT, history, subprocess_environment, tiny, write_plugin


@pytest.fixture
def lower_f1(monkeypatch):
    monkeypatch.setitem(METRICS, "macro-f1", replace(METRICS["macro-f1"], lower_is_better=True))


@pytest.mark.parametrize(("lower_is_better", "step"), [(True, 2), (False, 4)])
def test_the_checkpoint_follows_the_direction(monkeypatch, workspace, lower_is_better, step):
    values = iter([value for value in (50, 20, 60, 70, 40, 30) for _ in range(3)])
    scripted = Metric("macro-f1", "", lambda logits, labels: next(values, 0), lower_is_better)
    monkeypatch.setitem(METRICS, "macro-f1", scripted)
    (outcome,) = dgbench.run(tiny("bn", {"protocol.select": "macro-f1", "protocol.validate_every": 1}))
    assert [each.mean("macro-f1") for each in history(outcome, workspace).validations] == [50, 20, 60, 70, 40, 30]
    assert outcome.record.selected.validation.step == step


def test_a_metric_without_a_value_selects_nothing(monkeypatch):
    monkeypatch.setitem(METRICS, "macro-f1", Metric("macro-f1", "macro-F1", lambda logits, labels: math.nan))
    with pytest.raises(dgbench.UserError, match="have no macro-F1"):
        dgbench.run(tiny("bn", {"protocol.select": "macro-f1"}))


def test_the_trial_follows_the_protocols_metric_and_not_the_tables(runs, cells, lower_f1):
    for trial, (val, score) in enumerate([(80, 51), (70, 52), (90, 53)]):
        runs.add("bn", "east", score, val=val, trial=trial, protocol={"select": "macro-f1"})
    assert cells("toy")["bn", "east"]["mean"] == 52


def test_the_worst_target_and_the_verdicts_follow_the_direction(runs, cells, lower_f1):
    runs.row("bn", (60, 80, 70), (61, 82, 71), (62, 81, 73))
    runs.row("less", (40, 60, 50), (41, 61, 52), (42, 62, 51))
    runs.row("more", (70, 95, 85), (72, 96, 87), (71, 97, 88))
    found = cells("toy", "--metric", "macro-f1", "--worst", "--baseline", "bn")
    assert (found["bn", "average"]["worst_target"], found["bn", "average"]["worst_mean"]) == ("east", 79)
    assert [found[name, "average"]["verdict"] for name in ("less", "more")] == ["lower (better)", "higher (worse)"]


def test_the_report_follows_the_metric(monkeypatch, runs, tmp_path):
    monkeypatch.setitem(METRICS, "macro-f1", replace(METRICS["macro-f1"], lower_is_better=True, percent=False))
    runs.row("bn", (3, 3, 3), (4, 4, 4))
    runs.row("more", (8, 8, 8), (9.5, 9.5, 9.5))
    page = BeautifulSoup(
        dgbench.write_report("toy", tmp_path / "r.html", metric="macro-f1").read_bytes(), "html.parser"
    )
    assert page.h3.text == "Target macro-F1"
    assert [bold.text for bold in page.select(".scores b")] == ["1.500 ± 0.500"] * 4
    assert page.select_one(".interval").text == "-4.853 to 7.853"  # Student's t for two seeds is 12.706


@pytest.fixture
def older(workspace):
    """The folder of release 0.1.0's run on demo, and its stored logits."""
    shutil.copytree(ROOT / "tests/fixtures/0.1.0/results", workspace.results)
    files = {json.loads(file.read_text())["dataset"]: file for file in workspace.results.glob("*/*/evaluations/*.json")}
    (logits,) = files["demo"].parent.glob("*.safetensors")
    return logits, safetensors.numpy.load_file(logits)


def scored(cli, *flags):
    (cell,) = (cell for cell in cli("table", "demo", *flags, "--format", "json").json if cell["runs"])
    return cell


def test_an_older_run_gets_a_metric_from_its_logits_without_torch(older, cli):
    file, stored = older
    expected = log_loss(stored["labels"], torch.tensor(stored["logits"]).double().softmax(1))
    script = "import sys, dgbench.cli as c\nc.create_app()(sys.argv[1:], standalone_mode=False)\n"
    words = [sys.executable, "-c", f"{script}assert 'torch' not in sys.modules", "table", "demo", "--metric", "nll"]
    text = subprocess.run(words, env=subprocess_environment(), capture_output=True, check=True).stdout.decode()
    assert f"{expected:.3f}" in text and "lower is better" in text
    plugins = ["--plugin", ROOT / "tests/fixtures/0.1.0/plugins"]
    found = cli("eval", file.parents[1], *plugins, "--json").json
    assert found["target_nll"] == pytest.approx(expected)
    assert found["target_ci_low"] < found["target_accuracy"] < found["target_ci_high"]


def test_an_empty_cell_has_its_reason(older, cli):
    assert "no value, since it needs more than five classes" in cli("table", "demo", "--metric", "top-5").out
    older[0].unlink()
    assert "the file of logits to compute it from is missing" in cli("table", "demo", "--metric", "ece").out
    assert [
        cell["mean"] for cell in cli("table", "demo", "--metric", "ece", "--format", "json").json if cell["n"]
    ] == []


def test_a_new_run_needs_no_logits_for_its_metrics(cli, workspace):
    (outcome,) = dgbench.run(tiny())
    for file in workspace.results.glob("runs/*/evaluations/*.safetensors"):
        file.unlink()
    assert scored(cli, "--metric", "ece")["mean"] == outcome.as_dict()["target_ece"] > 0
    assert "needs more than five classes" in cli("table", "demo", "--metric", "top-5").out


SURPRISE = """
@register("surprise", title="mean surprise")
class Surprise(MetricPlugin):
    lower_is_better = True

    def compute(self, logits, labels):
        return -torch.tensor(logits).log_softmax(1)[range(len(labels)), labels].mean()
"""


def test_a_plugins_metric_reaches_tables_and_the_report(cli, tmp_path):
    for method in ("bn", "ibn"):
        dgbench.run(tiny(method))
    own = ["--metric", "surprise", "--plugin", write_plugin(tmp_path, SURPRISE)]

    def means(*flags):
        return [cell["mean"] for cell in cli("table", "demo", *flags, "--format", "json").json if cell["runs"]]

    for select in ("source", "oracle"):
        assert means(*own, "--select", select) == pytest.approx(means("--metric", "nll", "--select", select))
    text = cli("table", "demo", *own).out
    assert "mean surprise, where lower is better" in text and f"**{min(means(*own)):.3f}**" in text
    assert cli("report", "demo", *own, "--no-thumbnails", "--output", tmp_path / "r.html").code == 0
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "Target mean surprise" in page and "val. accuracy (%)" in page


def test_faults_of_a_plugins_metric_are_named(older, cli, tmp_path, workspace):
    assert cli("check", write_plugin(tmp_path, SURPRISE)).code == 0
    backwards = write_plugin(tmp_path, SURPRISE.replace("True", "False"), "backwards.py")
    assert "Set lower_is_better = True" in cli("check", backwards).out
    taken = write_plugin(tmp_path, SURPRISE.replace('"surprise"', '"ece"'), "taken.py")
    assert "built-in metric" in cli("check", taken).out
    broken = write_plugin(tmp_path, SURPRISE.replace(".mean()", ""), "broken.py")
    assert "surprise failed on run" in cli("table", "demo", "--metric", "surprise", "--plugin", broken).err
    before = sorted(workspace.results.glob("runs/*"))
    refused = cli("sweep", "demo", "--methods", "bn", "--metric", "aucroc")
    assert refused.code == 2 and "auroc" in refused.err and sorted(workspace.results.glob("runs/*")) == before
