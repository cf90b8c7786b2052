"""What a run has from its parents: the images that they trained on, their settings, and the commands that make them."""

import json
import os
import shlex
import shutil
from dataclasses import replace

import pytest
import torch

import dgbench
from dgbench import UserError, Workspace
from dgbench.results.records import Manifest, Source
from dgbench.results.sources import carry_over, folder_of
from dgbench.results.store import Store
from support import PETS, tiny, write_images, write_plugin

SMALL = {"protocol.backbone": "small", "protocol.weights": "none", "protocol.image_size": 8, "protocol.steps": 2}
MINE = """
    @register("mine")
    class Mine(Method):
        pass
"""


@pytest.fixture
def sites(tmp_path):
    """A fifth of the labels are wrong, so that there is something to calibrate."""
    root = write_images(tmp_path / "sites")
    for file in list(root.glob("*/*/[01].png")):
        file.rename(file.parents[1] / {"cat": "dog", "dog": "cat"}[file.parent.name] / f"odd-{file.name}")
    return root


@pytest.fixture
def east(tmp_path):
    return write_images(tmp_path / "new", ("east",), seed=1) / "east"


def trained(data, method="bn", workspace=None, lr=0.01, **fields):
    settings = SMALL | {"protocol.optimizer.lr": lr, "protocol.holdout": 0.5}
    return dgbench.run(tiny(method, settings, **{"dataset": str(data), "target": "west"} | fields), workspace)[0]


def test_a_sources_training_images_measure_and_calibrate_nothing(sites, cli):
    run = trained(sites)
    validating = 20 - run.record.dataset.train_images[0]
    copy = shutil.copytree(sites / "north", sites.parent / "copy")
    for words in (["adapt", run.run, copy, "--method", "adabn"], ["calibrate", run.run, copy]):
        result = cli(*words, "--json")
        assert result.json["after"]["images"] == validating == 10 and "Left out 10 labelled images" in result.err
    for source in ("north", "south"):
        shutil.rmtree(sites / source)
    assert dgbench.adapt(run.run, sites / "west", "adabn").change.after.images == 20


def test_a_domain_of_the_start_is_known_under_another_name(sites, workspace):
    start = trained(sites).run
    other = shutil.copytree(sites, sites.parent / "other")
    (other / "north").rename(other / "renamed")
    with pytest.raises(UserError, match="renamed holds the very images of north"):
        trained(other, target="renamed", init=start)
    assert Store(workspace.results).ids() == [start]
    (other / "renamed/cat/5.png").unlink()
    notes = trained(other, target="renamed", init=start).evaluation.notes
    assert any("renamed shares 19 images with north" in note for note in notes)


def test_a_start_from_another_division_of_the_same_files_is_refused(tmp_path, workspace):
    again = PETS + '\n    @register("again", version=1)\n    class Again(Pets):\n        shared_folder = "pets"\n'
    write_images(workspace.data / "pets")
    workspace = workspace.with_plugins([write_plugin(tmp_path, again)])
    with pytest.raises(UserError, match="again draws on the same files as pets"):
        trained("again", workspace=workspace, init=trained("pets", workspace=workspace).run)


def test_like_keeps_the_unlabelled_folder_and_says_when_it_drops_the_start(sites, east, cli):
    run = trained(sites, "bn+tcl", source="north,south", target=None, unlabelled=east).run
    east.rename(east.with_name("away"))
    calibrated = dgbench.calibrate(run).run
    east.with_name("away").rename(east)
    assert cli("train", "--like", calibrated, "--dry-run", "--json").json["run"] == run
    second = trained(sites, "bn+tcl", lr=1e-9, init=run).run
    heads = [dgbench.load(each).method.inner.head.state_dict() for each in (run, second)]
    torch.testing.assert_close(*heads)
    assert (
        f"weights of run {run}, and this starts" in cli("train", "--like", second, "--target", "west", "--dry-run").err
    )


def test_averaging_refuses_a_temperature_and_says_that_it_undoes_adaptation(sites, east):
    runs = [trained(sites, lr=lr).run for lr in (0.01, 0.02)]
    with pytest.raises(UserError, match="then calibrate the average"):
        dgbench.average([dgbench.calibrate(run).run for run in runs])
    (outcome,) = dgbench.average([dgbench.adapt(run, east, "adabn").run for run in runs])
    assert any("Adapt after averaging" in note for note in outcome.record.notes)


def test_finetune_refuses_a_method_without_weights(sites, east):
    with pytest.raises(UserError, match="lre-svm has no weights that a gradient could train"):
        dgbench.adapt(trained(sites, "lre-svm").run, east, "finetune")


def test_show_repeats_a_run_whose_parent_is_elsewhere_and_whose_data_has_moved(sites, tmp_path, cli):
    plugin = write_plugin(tmp_path / "code", MINE)
    run = trained(sites, "mine", Workspace(results=tmp_path / "theirs").with_plugins([plugin])).run
    parent, moved = tmp_path / "theirs/runs" / run, sites.rename(tmp_path / "moved")
    assert "demo is not sites, with the sources north, south" in cli("calibrate", parent, "--dataset", "demo").err
    made = cli("calibrate", parent, "--dataset", moved, "--json").json["run"]
    assert cli(*shlex.split(dgbench.describe_run(made)["command"])[1:], "--json").json["run"] == made
    for folder in ("code", "theirs"):
        shutil.rmtree(tmp_path / folder)
    assert cli("eval", made, "--stored-source", "--json").json["target_images"] == 10


def test_a_parents_record_cannot_choose_where_its_source_is_copied(tmp_path):
    name, empty = "../../../planted.py", "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
    manifest = Manifest(entry=name, modules={}, files={name: empty}, versions={})
    folder = folder_of(manifest, tmp_path / "theirs")
    (folder / "files").mkdir(parents=True)
    (folder / "source.json").write_text(json.dumps(vars(manifest)))
    (tmp_path / "theirs/planted.py").touch()
    carry_over([Source(manifest, "/a/b/c/d")], [tmp_path / "theirs"], tmp_path / "ours")
    assert not (tmp_path / "ours").exists()


def test_a_run_made_again_from_new_weights_replaces_the_earlier_in_its_row(sites, workspace, monkeypatch):
    parent, store = trained(sites).run, Store(workspace.results)
    first = dgbench.calibrate(parent).run
    store.folder(first).write_record(replace(store.find(first)[1], written="2000-01-01T00:00:00+00:00"))
    monkeypatch.setattr("dgbench.engine.model.derive_seed", lambda *_: 1)  # as a GPU, it does not repeat exactly
    dgbench.run(tiny("bn", dataset=str(sites), target="west", like=parent, settings=SMALL), force=True)
    second = dgbench.calibrate(parent).run
    assert first != second and all(dgbench.evaluate(run) for run in (first, second))
    (row,) = (row for table in dgbench.tables(str(sites)) for row in table.rows if row.method == "bn+calibrate")
    assert [trial.run for trial in row.cells["west"].seeds[0].trials] == [second]


def test_a_pack_has_the_ancestors_and_no_path_and_its_commands_make_the_scores_again(sites, east, tmp_path, cli):
    parent = trained(sites, workspace=Workspace(results=tmp_path / "theirs")).run
    adapted = dgbench.adapt(tmp_path / "theirs/runs" / parent, east, "adabn").run
    (scored,) = dgbench.evaluate(dgbench.calibrate(adapted).run)
    packed = dgbench.pack(str(sites), tmp_path / "s.zip")
    assert (packed.runs, packed.leaks) == (3, [])
    shutil.unpack_archive(packed.path, tmp_path)
    os.chdir(tmp_path / "supplement")
    text = (tmp_path / "supplement/README.md").read_text()
    assert not any(tmp_path.name in file.read_text() for file in (tmp_path / "supplement").rglob("*.*"))
    for folder in (sites, east):
        assert f"at `data/{folder.name}`" in text
        shutil.move(folder, f"data/{folder.name}")
    for line in (line for line in text.splitlines() if line.endswith("--results rerun")):
        assert cli(*shlex.split(line)[1:]).code == 0, line
    again = dgbench.describe_run(scored.run, Workspace(results="rerun"))
    assert [each["nll"] for each in again["evaluations"]] == [scored.evaluation.scores.metric("nll")]
