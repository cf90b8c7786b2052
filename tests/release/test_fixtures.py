"""Every release's results and plugins still open and run. The expected values are the files' own."""

import json
import shlex
import shutil

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import load_file
from scipy.special import softmax

from dgbench import Workspace, load
from dgbench.data.catalogue import open_dataset
from dgbench.plumbing.files import digest
from support import ROOT, make_method

LAYOUTS = {
    "bn": "9dde52f6aacc",
    "ibn": "8b5e7d91b6db",
    "dsbn": "f07c3f96cf44",
    "sn": "388ff9466bdb",
    "dson": "47c212751b39",
    "fusion": "dbce912b96a4",
}


@pytest.fixture(params=sorted((ROOT / "tests" / "fixtures").glob("*.*.*")), ids=lambda folder: folder.name)
def release(request, workspace, monkeypatch):
    """The release's commands, with a copy of its results in place and its plugins loaded."""
    shutil.copytree(request.param / "results", workspace.results)
    monkeypatch.setenv("DGBENCH_PLUGINS", str(request.param / "plugins"))
    return json.loads((request.param / "commands.json").read_text())


@pytest.fixture
def scores(release, workspace):
    """Each stored evaluation's folder, record and tensors."""
    found = [
        (file.parents[1], json.loads(file.read_text())) for file in workspace.results.glob("runs/*/evaluations/*.json")
    ]
    assert len(found) >= len(release["finished"]) > 0
    return [(folder, score, load_file(folder / score["predictions"]["name"])) for folder, score in found]


def test_tables_show_the_scores_without_the_plugins(cli, scores, monkeypatch):
    monkeypatch.delenv("DGBENCH_PLUGINS")
    for _, score, _ in scores:
        cells = cli("table", score["dataset"], "--format", "json").json
        (cell,) = (cell for cell in cells if cell["runs"] == score["run"])
        assert (cell["target"], cell["mean"]) == (score["domain"]["name"], score["scores"]["accuracy"])


def test_the_same_commands_reuse_and_resume_the_same_runs(cli, release, workspace):
    before = sorted((workspace.results / "runs").iterdir())
    for kind, commands in release.items():
        for command in commands:
            found = cli(*shlex.split(command), "--json").json
            assert found["status"] == "finished" and found["resumed_from"] > 0
            assert (found["resumed_from"] == found["steps"]) == (kind == "finished")
    assert sorted((workspace.results / "runs").iterdir()) == before


def test_every_run_is_shown_and_every_finished_one_loads(cli, release, workspace):
    for folder in (workspace.results / "runs").iterdir():
        assert cli("show", folder.name, "--json").json["run"] == folder.name
        if (folder / "run.json").exists():
            assert load(folder).record.spec.id == folder.name


def test_histories_give_their_curves(cli, scores):
    for folder in {folder for folder, _, _ in scores if any(folder.glob("history-*"))}:
        stored = json.loads(next(folder.glob("history-*")).read_text())["validations"]
        numbers = [{name: v for name, v in each["diagnostics"].items() if type(v) in (int, float)} for each in stored]
        assert [each["logged"] for each in cli("show", folder.name, "--json").json["validations"]] == numbers


def test_scoring_anew_gives_the_stored_logits(cli, scores):
    for folder, score, stored in scores:
        shutil.rmtree(folder / "evaluations")
        assert cli("eval", score["run"], "--json").json["target_accuracy"] == score["scores"]["accuracy"]
        (file,) = folder.glob(f"evaluations/{score['key']}-*.safetensors")
        np.testing.assert_allclose(load_file(file)["logits"], stored["logits"], atol=1e-4)


def test_predictions_match_the_stored_logits(cli, scores, tmp_path):
    for folder, score, stored in scores:
        spec = json.loads((folder / "run.json").read_text())["spec"]
        dataset = open_dataset(score["dataset"], Workspace(), spec["data_options"])
        files = [tmp_path / f"{number}.png" for number in range(5)]
        for file, pixels in zip(files, dataset.read(score["domain"]["name"]).make().images, strict=False):
            Image.fromarray(pixels).save(file)
        rows, expected = cli("predict", score["run"], *files, "--format", "json").json, stored["logits"][: len(files)]
        assert [row["class"] for row in rows] == [spec["classes"][label] for label in expected.argmax(1)]
        assert [row["confidence"] for row in rows] == pytest.approx(softmax(expected, 1).max(1), abs=1e-4)


@pytest.mark.parametrize(("name", "layout"), LAYOUTS.items())
def test_the_core_methods_keep_their_tensors_names_and_shapes(name, layout):
    """Their weights would be too large a fixture, and a stored run loads only into the same layout."""
    state = make_method(name, backbone="resnet18").state_dict()
    assert digest({key: list(tensor.shape) for key, tensor in state.items()})[:12] == layout
