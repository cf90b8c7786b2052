"""The user's own data, from the command line."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image

from dgbench.data.catalogue import open_dataset
from dgbench.data.feed.cache import cached_images
from dgbench.data.feed.samples import Samples
from dgbench.data.index import index_domain
from dgbench.engine import model
from dgbench.engine.inputs import Sources, index_for_scoring, load_samples
from dgbench.engine.plan import plan
from dgbench.engine.reopen import dataset_of
from dgbench.results.store import Store
from support import PETS, tiny, write_images, write_plugin

SMALL = ["--backbone", "small", "--image-size", "16", "--steps", "2", "--batch-size", "4"]
FEW = "A source validates on fewer than 10 images."


@pytest.fixture
def root(tmp_path):
    return write_images(tmp_path / "root")


@pytest.fixture
def train(cli):
    return lambda path, *more: cli("train", "bn", "--dataset", path, "--target", "west", *SMALL, "--json", *more)


def record_of(result, workspace):
    return Store(workspace.results).find(result.json["run"])[1]


def list_in_sheet(root):
    rows = [f"{path.relative_to(root)},{path.parts[-3]},{path.parts[-2]}" for path in root.glob("*/*/*")]
    (root / "sheet.csv").write_text("\n".join(["path,domain,label", *sorted(rows, reverse=True)]))
    return root / "sheet.csv"


def deepen(folder, greatest):
    random = np.random.default_rng(list(folder.name.encode()))
    for path in sorted(folder.rglob("*.png")):
        Image.fromarray(random.integers(0, greatest + 1, (16, 16), dtype=np.uint16)).save(path)


def test_a_run_follows_its_data(root, tmp_path, cli, train, workspace):
    result = train(root)
    first = result.json
    assert "Augmentation: crop to 80%-100% of the area, brightness 0.4, contrast 0.4, saturation 0.4." in result.err
    assert record_of(result, workspace).spec.forbids == ("flip", "greyscale", "hue")
    moved = root.rename(tmp_path / "moved")
    lost = cli("eval", first["run"])
    assert lost.code == 2 and "--dataset" in lost.err
    for place in (moved, list_in_sheet(moved)):
        assert (
            cli("eval", first["run"], "--dataset", place, "--json").json["target_accuracy"] == first["target_accuracy"]
        )
        assert cli("eval", first["run"], "--dataset", place, "--split", "val", "--target", "north").code == 0
    assert f"{first['target_accuracy']:.1f}" in cli("table", moved).out
    assert train(moved / "sheet.csv", "--force").json["weights_sha256"] == first["weights_sha256"]


def test_a_new_site_with_one_domain(root, tmp_path, cli, train):
    run = train(root).json["run"]
    site = write_images(tmp_path / "new", ["east"], ["CAT", "Dog"], count=4, seed=1)
    for place in (site, site / "east"):
        scored = cli("eval", run, "--dataset", place, "--json").json
        assert (scored["target"], scored["target_images"]) == ("east", 8)
    assert "holds one domain" in train(site).err
    assert "is a source" in cli("eval", run, "--dataset", root / "north", "--target", "north").err


def test_a_new_site_is_compared_with_the_runs_sources(root, tmp_path, cli, train, workspace):
    spec = record_of(train(root), workspace).spec
    site = write_images(tmp_path / "new", ["east"], ["cat", "fox"], count=2, seed=1)
    shutil.copy(root / "south/cat/3.png", site / "east/cat")
    index = index_for_scoring(spec, open_dataset(str(site), workspace), [], ["east"], workspace)["east"]
    missing, unknown, shared = index.notes
    assert missing == "east has no images of 1 class: dog."
    assert "2 images of 1 class that no source has (fox)" in unknown
    assert "east shares 1 image with south" in shared
    assert shared in cli("eval", spec.id, "--dataset", site).err


def test_a_source_under_another_spelling_is_still_a_source(root, tmp_path, cli, train):
    run = train(root).json["run"]
    site = write_images(tmp_path / "new", ["NORTH", "east"], count=2, seed=1)
    assert "north is a source" in cli("eval", run, "--dataset", site, "--target", "NORTH").err
    (root / "south").rename(root / "South")
    assert cli("eval", run, "--json").json["target"] == "west"


def test_many_missing_files_make_a_short_message(root, cli, train):
    sheet = list_in_sheet(root)
    sheet.write_text(sheet.read_text() + "".join(f"\ngone/{number}.png,north,cat" for number in range(500)))
    refused = train(sheet)
    assert "500 files cannot be read" in refused.err and "and 480 more" in refused.err
    assert refused.err.count("gone/") == 20 and cli("inspect", sheet).out.count("gone/") < 25
    assert len(cli("inspect", sheet, "--json").json["unreadable"]) == 500


def test_every_unreadable_file_is_named_before_training(root, train, workspace):
    bad = [root / "north/cat/empty.jpg", root / "south/dog/0.png", root / "west/cat/a.HEIC", root / "west/cat/gone.png"]
    bad[0].touch()
    bad[1].write_bytes(bad[1].read_bytes()[:900])
    bad[2].write_text("ftypheic")
    bad[3].symlink_to("nowhere")
    refused = train(root)
    assert refused.code == 2 and "--skip-unreadable" in refused.err
    assert all(str(path) in refused.err for path in bad)
    assert not workspace.results.exists()

    skipped = train(root, "--skip-unreadable")
    record = record_of(skipped, workspace)
    assert skipped.json["target_images"] == 20
    assert record.spec.data_options == {"skip_unreadable": True}
    assert record.dataset.notes == ("Left out 1 unreadable file of north.", "Left out 1 unreadable file of south.", FEW)


def test_each_flaw_is_reported_once(tmp_path, cli, train, workspace):
    root = write_images(tmp_path / "root", classes=("cat", "dog", "eel"), count=5)
    shutil.rmtree(root / "south/cat")
    (root / "west/eel").rename(root / "west/ant")
    (root / "north/dog").rename(root / "north/DOG")
    shutil.copy(root / "north/cat/0.png", root / "west/cat/copy.png")
    shutil.copy(root / "south/dog/0.png", root / "south/eel/copy.png")
    Image.new("RGB", (40, 30), "navy").save(root / "west/dog/blank.jpg")
    result = train(root)
    for report in (result.err, cli("inspect", root, "--target", "west").out):
        for text in (
            "south has no images of 1 class: cat.",
            "west has 5 images of 1 class that no source has (ant).",
            "west shares 1 image with north (west/cat/copy.png)",
            "1 set of identical images with different labels in south",
            "west has 1 blank image: west/dog/blank.jpg.",
        ):
            assert report.count(text) == 1, report
    assert [line for line in cli("table", root).out.splitlines() if line.startswith("Note: ")] == [
        "Note: Found 1 set of identical images with different labels in south.",
        "Note: Not every source has images of every class.",
        f"Note: {FEW}",
        "Note: west has 1 blank image.",
        "Note: west has no images of 1 class: eel.",
        "Note: west has 5 images of 1 class that no source has (ant). They count as errors.",
        "Note: west shares 1 image with north (west/cat/copy.png), which is a source, so its score may be too high.",
    ]
    spec = record_of(result, workspace).spec
    assert spec.classes == ("cat", "dog", "eel")
    assert set(index_domain(dataset_of(spec, workspace), "south", workspace.cache).label_numbers(spec.classes)) == {
        1,
        2,
    }
    assert result.json["target_images"] == 17


def test_the_16_bit_range_comes_from_the_sources(root, train, workspace):
    def mean(spec, domain):
        index = index_domain(dataset_of(spec, workspace), domain, workspace.cache)
        return cached_images(index, spec.protocol, workspace.cache).mean()

    deepen(root / "west", 4095)
    assert "nearly black" in train(root).err
    deepen(root / "north", 4095)
    result = train(root)
    spec = record_of(result, workspace).spec
    assert result.err.count("Warning") == 1 and FEW[:-1] in result.err
    assert list(spec.data_options["range"]) == [0, 4095]
    assert (mean(spec, "north"), mean(spec, "west")) == pytest.approx((127.5, 127.5), abs=5)

    deepen(root / "west", 65535)
    result = train(root)
    assert result.json["run"] == spec.id and "clipped" in result.err
    wide = record_of(train(root, "--set", "data.range=65535"), workspace).spec
    assert (mean(wide, "north"), mean(wide, "west")) == pytest.approx((8, 127.5), abs=5)
    assert "HIGH or LOW,HIGH" in train(root, "--set", "data.range=9,3").err


def test_oblong_unbalanced_images(root, cli, workspace):
    for path in root.glob("*/dog/[3-9].png"):
        path.unlink()
    settings = {"protocol.image_size": "16x48", "protocol.resize": "pad", "protocol.sampling": "class-balanced"}
    settings |= {"protocol.backbone": "small", "protocol.augment.crop": 1, "protocol.augment.contrast": 0}
    spec = plan(tiny(dataset=str(root), target="west", settings=settings), workspace).spec
    sources = Sources(spec, workspace)
    feed = sources.load(
        model.build(spec, sources.facts.train_images, workspace.registry, workspace.data), torch.device("cpu")
    ).feed
    drawn = [feed.batch(step) for step in range(25)]
    raw = drawn[0].raw
    assert raw.shape == (8, 3, 16, 48)
    assert raw[..., :14].max() == 0 < raw[..., 17:31].mean()
    assert torch.cat([batch.labels for batch in drawn]).float().mean() == pytest.approx(0.5, abs=0.1)  # not 2/11
    flags = [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]
    trained = cli("train", "dson", "--dataset", root, "--target", "west", "--steps", "2", "--json", *flags)
    assert trained.json["target_images"] == 13


def test_stored_features_are_the_backbones(root, workspace):
    settings = {"protocol.backbone": "small", "protocol.image_size": 16, "protocol.fixed_features": True}
    spec = plan(tiny(dataset=str(root), target="west", settings=settings), workspace).spec
    method, cpu = model.build(spec, (18, 18), workspace.registry, workspace.data), torch.device("cpu")
    index = index_domain(dataset_of(spec, workspace), "north", workspace.cache)
    images, rows = Samples(cached_images(index, spec.protocol, workspace.cache), cpu), np.arange(20)
    expected = torch.cat([method.backbone(batch) for batch in images.plain(rows, (16, 16), method.backbone.normalise)])
    torch.testing.assert_close(load_samples(index, spec, method, cpu, workspace).take(rows), expected)


def test_inspect(root, tmp_path, cli):
    (root / "south/dog/0.png").write_text("not an image")
    for path in root.glob("west/dog/*"):
        Image.new("RGB", (9, 9), "red").save(path)
    sheet = list_in_sheet(root)
    lines = sheet.read_text().splitlines()
    sheet.write_text(
        "\n".join([f"{lines[0]},group", *(f"{line},{'p1' if 'cat/0' in line else ''}" for line in lines[1:])])
    )
    result = cli("inspect", sheet, "--contact-sheet", tmp_path / "sheet.png")
    rows = [line.split() for line in result.out.splitlines()]
    assert ["class", "north", "south", "west", "all"] in rows and ["dog", "10", "9", "10", "29"] in rows
    assert (
        "south/dog/0.png: not an image" in result.out and "north shares 1 group with south or west (p1)" in result.out
    )
    red = (np.asarray(Image.open(tmp_path / "sheet.png")) == (255, 0, 0)).all(2)
    assert red.sum() == red[len(red) // 2 :, red.shape[1] * 2 // 3 :].sum() == 4 * 80 * 80

    assert [domain["images"] for domain in cli("inspect", "demo", "--json").json["domains"]] == [500] * 4
    assert "dgbench download pacs" in cli("inspect", "pacs").err
    assert cli("inspect", root, "--contact-sheet", sheet).code == 2


def test_inspect_counts_the_duplicates_within_a_domain(root, cli):
    assert "duplicate" not in cli("inspect", root).out
    for name in ("a.png", "b.bmp"):
        with Image.open(root / "west/cat/0.png") as image:
            image.save(root / "west/cat" / name)
    assert (
        "west has 2 duplicates of its own images, such as west/cat/0.png and west/cat/a.png" in cli("inspect", root).out
    )


def test_a_target_gets_one_finding_however_many_sources_it_overlaps(root, cli):
    shutil.copy(root / "north/cat/0.png", root / "west/cat/a.png")
    shutil.copy(root / "south/cat/0.png", root / "west/dog/b.png")
    _, shared, conflict = cli("inspect", root, "--target", "west", "--json").json["findings"]
    assert shared.startswith("west shares 2 images with north or south (west/cat/a.png, west/dog/b.png)")
    assert "in south, west: one is south/cat/0.png (cat) and west/dog/b.png (dog)." in conflict


def test_a_registered_target_that_lacks_a_class_is_noted(tmp_path, cli, workspace):
    shutil.rmtree(write_images(workspace.data / "pets") / "west/dog")
    plugin = write_plugin(tmp_path, PETS)
    assert cli("train", "bn", "--dataset", "pets", "--target", "west", "--plugin", plugin, *SMALL).code == 0
    notes = [line for line in cli("table", "pets", "--plugin", plugin).out.splitlines() if line.startswith("Note: ")]
    assert notes == ["Note: west has no images of 1 class: dog."]


def test_other_data_stays_out_of_a_runs_table_until_it_joins_the_data_set(root, tmp_path, cli, train):
    run = train(root).json["run"]
    before = cli("table", root, "--format", "csv").out
    assert cli("eval", run, "--dataset", write_images(tmp_path / "namesake", seed=1), "--json").json["target"] == "west"
    assert cli("eval", run, "--dataset", write_images(tmp_path / "new", ["east"], seed=2)).code == 0
    assert cli("table", root, "--format", "csv").out == before
    shutil.move(tmp_path / "new/east", root)
    assert cli("eval", run, "--target", "east", "--json").json["dataset"] == "root"
    assert any(cell["target"] == "east" and cell["n"] for cell in cli("table", root, "--format", "json").json)
