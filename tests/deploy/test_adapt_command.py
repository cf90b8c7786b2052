"""`dgbench adapt`, and what an adapted run may be scored on."""

import shutil
import tracemalloc

import numpy as np
import pytest
import safetensors.torch
import torch

import dgbench
from dgbench import UserError
from dgbench.engine.derived.site import warn_of_collapse
from dgbench.nn import batch_average
from dgbench.results.store import Store
from support import PETS, tiny, write_images, write_plugin

SMALL = {"protocol.backbone": "small", "protocol.weights": "none", "protocol.image_size": 16}


@pytest.fixture
def sites(tmp_path):
    return write_images(tmp_path / "sites", ("north", "south"))


@pytest.fixture
def trained(sites, workspace):
    return dgbench.run(tiny("bn", SMALL, dataset=str(sites), source="all", target=None))[0].run


@pytest.fixture
def east(tmp_path):
    return write_images(tmp_path / "new", ("east",), seed=1) / "east"


def flattened(site, folder):
    folder.mkdir()
    for file in site.glob("*/*"):
        shutil.copy(file, folder / f"{file.parent.name}-{file.name}")
    return folder


def weights(run, workspace):
    folder, record = Store(workspace.results).find(run)
    return safetensors.torch.load(folder.read_file(record.selected.file))


def test_labels_only_measure_an_unlabelled_adaptation(trained, sites, east, tmp_path, cli):
    shutil.rmtree(sites)
    sheet, files = tmp_path / "east.csv", sorted(east.glob("*/*"))
    rows = [f"{file};{file.parent.name.upper() if n % 2 else ['', 'NA'][n % 4 // 2]}" for n, file in enumerate(files)]
    sheet.write_text("\r\n".join(["Path;Label", *rows]), "utf-8-sig")
    flat, labelled, listed = (
        cli("adapt", trained, images, "--method", "tent", "--json").json
        for images in (flattened(east, tmp_path / "flat"), east, sheet)
    )
    assert flat["run"] == labelled["run"] == listed["run"] != trained and "before" not in flat
    assert (flat["method"], flat["parents"], flat["reads_target"]) == ("bn+tent", [trained], True)
    assert flat["val_accuracy"] is None and listed["after"]["images"] == 10
    for when, run in (("before", trained), ("after", flat["run"])):
        scored = cli("eval", run, "--dataset", east, "--json").json
        assert labelled[when]["nll"] == pytest.approx(scored["target_nll"], rel=1e-4)
        assert scored["reads_target"] == (when == "after")


def test_adabn_stores_the_statistics_of_the_sites_images(trained, east, workspace):
    adapted = dgbench.load(dgbench.adapt(trained, east, "adabn").run)
    backbone = adapted.method.backbone
    images = backbone.normalise(torch.stack([adapted.read(file) for file in east.glob("*/*")]))
    var, mean = torch.var_mean(backbone.conv1(images), (0, 2, 3))
    torch.testing.assert_close((backbone.bn1.running_mean, backbone.bn1.running_var), (mean, var), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("method", ["adabn", "tent", "t3a", "finetune[steps=2]"])
def test_it_is_reused_repeats_exactly_and_outlives_its_parent(method, trained, east, workspace, cli):
    before, first = weights(trained, workspace), dgbench.adapt(trained, east, method)
    assert "already made" in cli("adapt", trained, east, "--method", method).err
    assert dgbench.adapt(trained, east, method, force=True).record.selected == first.record.selected
    torch.testing.assert_close(weights(trained, workspace), before, rtol=0, atol=0)
    assert "stays whole" in cli("clean", "--runs", trained, "--yes").err
    assert len(dgbench.predict(first.run, east)) == 20
    shown = cli("show", first.run).out
    assert f"{trained}  bn on sites (north, south), seed 0" in shown and f"dgbench adapt {trained} {east}" in shown


def test_other_options_images_or_weights_make_another_run(trained, east):
    runs = [dgbench.adapt(trained, east, "t3a", settings={"keep": keep}).run for keep in (1, 2)]
    runs.append(dgbench.adapt(runs[0], east, "t3a[keep=1]").run)
    next(east.glob("cat/*")).unlink()
    assert len({*runs, dgbench.adapt(trained, east, "t3a[keep=1]").run}) == 4


def test_finetune_is_measured_and_scored_only_on_groups_that_it_did_not_train_on(trained, east, tmp_path, cli):
    sheet = tmp_path / "east.csv"
    rows = [f"{file},east,{file.parent.name},{file.parent.name}{int(file.stem) // 2}" for file in east.glob("*/*")]
    sheet.write_text("\n".join(["path,domain,label,group", *rows]))
    tuned = dgbench.adapt(trained, sheet, "finetune[shots=3,steps=20,lr=0.003,batch_size=8]")
    # Three images of a class take two of its five pairs.
    assert (tuned.record.spec.site.labels_read, tuned.change.after.images) == (6, 12)
    assert tuned.change.after.metric("nll") < tuned.change.before.metric("nll")
    for run in (tuned.run, dgbench.adapt(tuned.run, east, "adabn").run):
        scored = cli("eval", run, "--dataset", east, "--json")
        assert scored.json["target_images"] == 12 and "Left out 8 images of east" in scored.err


def test_finetune_keeps_to_the_users_split(trained, east, tmp_path):
    for split, pattern in (("train", "*/[0-2].png"), ("test", "*/[3-9].png")):
        for file in east.glob(pattern):
            (tmp_path / "parted" / split / file.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copy(file, tmp_path / "parted" / split / file.parent.name)
    tuned = dgbench.adapt(trained, tmp_path / "parted", "finetune[steps=1]")
    assert (tuned.record.spec.site.labels_read, tuned.change.after.images) == (6, 14)


def test_bad_images_are_refused_with_the_remedy(trained, sites, east, tmp_path, workspace):
    (tmp_path / "empty").mkdir()
    (tmp_path / "two.csv").write_text(f"path,domain\n{east}/cat/0.png,a\n{east}/cat/1.png,b\n")
    (tmp_path / "none.csv").write_text("file,label\na.png,cat\n")
    for images, method, message in (
        (tmp_path / "absent", "tent", "no folder or sheet"),
        (tmp_path / "empty", "tent", "has no images"),
        (sites, "tent", "holds north, south, which the run trained on"),
        (tmp_path / "two.csv", "tent", r"several new sites \(a, b\)"),
        (tmp_path / "none.csv", "tent", "has no column 'path'"),
        (flattened(east, tmp_path / "flat"), "finetune", "at least two classes"),
        (east, "tent[rate=1]", "tent option 'rate'"),
    ):
        with pytest.raises(UserError, match=message):
            dgbench.adapt(trained, images, method)
    assert Store(workspace.results).ids() == [trained]


def test_what_cannot_be_used_is_named_and_left_out(trained, east, cli):
    (east / "cat" / "broken.png").write_bytes(b"no image")
    (east / "dog").rename(east / "dgo")
    result = cli("adapt", trained, east, "--method", "adabn")
    assert "broken.png" in result.err and "no class called dgo, so 10 images got no label" in result.err
    assert "on the 10 labelled images of east:" in result.out


@pytest.mark.parametrize(("after", "warns"), [([0, 1, 2, 3], False), ([0, 0, 0, 1], True), ([3, 1, 1, 2, 0], False)])
def test_a_collapse_onto_few_classes_is_reported(after, warns, caplog):
    warn_of_collapse(np.eye(4), np.eye(4)[after], "abcd", "east")
    assert ("100% of the images of east now go to 2 classes of 4 (a, b), against 50%" in caplog.text) == warns
    assert bool(caplog.text) == warns


def test_a_collapse_is_not_blamed_on_an_adaptation_that_eased_it(caplog):
    warn_of_collapse(np.eye(4)[[0, 0, 0, 0]], np.eye(4)[[0, 0, 0, 1]], "abcd", "east")
    assert "The predictions still fall on few classes." in caplog.text


def test_statistics_take_no_more_memory_for_more_batches():
    layer, peaks = torch.nn.BatchNorm1d(2), []
    for count in (10, 500):
        tracemalloc.start()
        batch_average(layer, layer, (torch.ones(2, 2) for _ in range(count)))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 10_000


def test_an_adapted_run_has_a_table_of_its_own(east, tmp_path, cli, workspace):
    sites = write_images(tmp_path / "three")
    (plain,) = dgbench.run(tiny("bn", SMALL, dataset=str(sites), target="west"))
    adapted = dgbench.adapt(plain.run, sites / "west", "adabn").run
    assert len(dgbench.tables(str(sites))) == 1
    assert "not a generalisation result" in cli("eval", adapted).out
    tables = {table.rows[0].method: table.heading.adaptation for table in dgbench.tables(str(sites))}
    assert tables == {"bn": "", "bn+adabn": "weights that were fitted to 20 images of west (none with labels)"}
    assert cli("train", "--like", adapted, "--json").json["run"] == plain.run
    assert cli("report", sites, "--output", tmp_path / "report.html").code == 0


def test_tcl_trains_with_an_unlabelled_folder(sites, east, tmp_path, cli):
    flat = flattened(east, tmp_path / "flat")
    words = ["--dataset", sites, "--backbone", "small", "--weights", "none", "--image-size", 16, "--steps", 2, "--json"]
    first = cli("train", "bn+tcl", "--unlabelled", flat, *words).json
    assert first["reads_target"] and first["sources"] == ["north", "south"]
    assert cli("eval", first["run"], "--dataset", east, "--json").json["reads_target"]
    assert f"--unlabelled {flat}" in cli("show", first["run"]).out
    next(flat.iterdir()).unlink()
    assert cli("train", "bn+tcl", "--unlabelled", flat, *words).json["weights_sha256"] != first["weights_sha256"]
    assert "Write bn+tcl" in cli("train", "bn", "--unlabelled", flat, *words).err


def test_a_new_adaptation_passes_its_check_and_works_everywhere(trained, east, tmp_path, cli):
    file = cli("new", "adaptation", "even", "--output", tmp_path).out.strip()
    assert "All checks passed" in cli("check", file).out
    adapted = cli("adapt", trained, east, "--method", "even", "--plugin", file, "--json").json["run"]
    assert len(dgbench.predict(adapted, east)) == 20  # without the plugin
    words = ["demo", "--methods", "bn", "--targets", "ink", "--steps", 2, "--image-size", 8, "--workers", 0]
    assert "test-time adaptation by even@" in cli("sweep", *words, "--adapt", "even", "--plugin", file).out


def test_a_score_on_files_that_another_data_set_trained_on_says_so(east, tmp_path, cli, workspace):
    pets, plugin = write_images(workspace.data / "pets"), write_plugin(tmp_path, PETS)
    flags = ["--backbone", "small", "--weights", "none", "--image-size", 8, "--steps", 1, "--plugin", plugin]
    run = cli("train", "bn", "--dataset", "pets", "--target", "west", *flags, "--json").json["run"]
    shutil.copy(pets / "north/cat/0.png", east / "cat/copy.png")
    assert "east shares 1 image with north (cat/copy.png)" in cli("eval", run, "--dataset", east).err
