import random
import shutil

import pandas as pd
import pytest
from PIL import Image

from dgbench import UserError
from dgbench.data.index import index_domains
from dgbench.data.index.splits import find_units
from dgbench.engine.inputs import Sources, rows_of
from dgbench.engine.plan import plan
from dgbench.engine.reopen import dataset_of
from support import tiny, write_images


def planned(path, workspace, settings=None, **fields):
    settings = {"protocol.backbone": "small", "protocol.image_size": 16} | (settings or {})
    return plan(tiny(settings=settings, **{"dataset": str(path), "target": "west"} | fields), workspace).spec


def split_of(spec, domain, workspace):
    """As `eval` finds it, from this domain alone."""
    dataset = dataset_of(spec, workspace)
    index = index_domains(dataset, [domain], [], workspace.cache, workspace.said)[domain]
    return index, rows_of(index, dataset, spec, workspace.cache)


def write_sheet(root, **columns):
    paths = sorted(path.relative_to(root) for path in root.rglob("*.png"))
    rows = [
        {"path": path, "domain": path.parts[0], "label": path.parts[1]} | {k: make(path) for k, make in columns.items()}
        for path in paths
    ]
    pd.DataFrame(rows).to_csv(root / "sheet.csv", index=False)
    return root / "sheet.csv"


def test_units_are_the_connected_components():
    draw = random.Random(0)
    for _ in range(50):
        pictures = [str(draw.randrange(15)) for _ in range(20)]
        groups = [draw.choice([None, f"g{draw.randrange(8)}"]) for _ in pictures]
        hashes = [f"h{i}" for i in range(20)]
        linked = [
            {j for j in range(20) if pictures[i] == pictures[j] or groups[i] == (groups[j] or 0)} for i in range(20)
        ]
        for _ in range(5):
            linked = [set().union(*(linked[j] for j in near)) for near in linked]
        units = find_units(hashes, pictures, groups)
        assert [{j for j in range(20) if units[j] == unit} for unit in units] == linked
        assert find_units(hashes[::-1], pictures[::-1], groups[::-1]) == units[::-1]


@pytest.mark.parametrize("holdout", [0, 0.3])
def test_a_group_stays_in_one_split_across_sources(tmp_path, workspace, holdout):
    root = write_images(tmp_path / "root", count=20)
    sheet = write_sheet(root, group=lambda path: f"p{int(path.stem) % (20 if path.parts[0] == 'north' else 5)}")
    moved = 0
    for seed in range(3):
        spec = planned(sheet, workspace, {"protocol.holdout": holdout}, seed=seed)
        found = [split_of(spec, name, workspace) for name in spec.source_names]
        train = {index.groups[row] for index, rows in found for row in rows.train}
        val = {index.groups[row] for index, rows in found for row in rows.val}
        assert train and val and not train & val
        assert Sources(spec, workspace).facts.train_images == tuple(len(rows.train) for _, rows in found)
        for index, rows in found:
            alone = planned(sheet, workspace, {"protocol.holdout": holdout}, seed=seed, source=index.name)
            assert alone.sources[0] in spec.sources
            moved += len(rows.val) - len(split_of(alone, index.name, workspace)[1].val)
    assert moved, "these sources would have agreed anyway, so the test shows nothing"


def test_the_target_changes_nothing_about_the_sources(tmp_path, workspace):
    root = write_images(tmp_path / "root")
    spec = planned(write_sheet(root, group=lambda path: path.stem), workspace)
    shutil.rmtree(root / "west")
    shutil.copytree(root / "north/cat", root / "west/fox")
    assert planned(write_sheet(root, group=lambda path: path.stem), workspace).id == spec.id


@pytest.mark.parametrize("holdout", [0, 0.4])
def test_copies_stay_in_one_split_whatever_their_format_or_label(tmp_path, workspace, holdout):
    root = write_images(tmp_path / "root")
    for path in list(root.glob("north/cat/*.png")):
        shutil.copy(path, path.with_suffix(".copy.png"))
        with Image.open(path) as image:
            image.save(root / "north/dog" / f"{path.stem}.bmp")
    index, rows = split_of(planned(root, workspace, {"protocol.holdout": holdout}), "north", workspace)

    def cats(chosen):
        names = [index.images[row] for row in chosen]
        return {path.name[0] for path in names if path.parent.name == "cat" or path.suffix == ".bmp"}

    assert cats(rows.val) and not cats(rows.val) & cats(rows.train)


def test_given_splits(tmp_path, workspace, caplog):
    def split(path):
        given = {"0": "test", "1": "Val", "2": "val"} if path.parts[0] != "south" else {"0": "test"}
        return given.get(path.stem, "train")

    root = write_images(tmp_path / "root")
    shutil.copy(root / "north/cat/1.png", root / "north/cat/9.png")
    spec = planned(write_sheet(root, split=split), workspace)
    north, rows = split_of(spec, "north", workspace)
    assert sorted(north.ids[row][6:11] for row in rows.val) == ["cat/1", "cat/2", "cat/9", "dog/1", "dog/2"]
    assert len(rows.train) == 13
    assert "north has 1 training image with a copy in validation" in caplog.text
    rows = split_of(spec, "south", workspace)[1]
    assert (len(rows.train), len(rows.val)) == (16, 2)
    west, rows = split_of(spec, "west", workspace)
    assert sorted(west.ids[row] for row in rows.test) == ["west/cat/0.png", "west/dog/0.png"]


@pytest.mark.parametrize("holdout", [0, 0.3])
def test_only_a_split_far_from_its_share_is_noted(tmp_path, workspace, holdout):
    def notes(group):
        spec = planned(write_sheet(root, group=group), workspace, {"protocol.holdout": holdout})
        return Sources(spec, workspace).facts.notes

    root = write_images(tmp_path / "root", count=50)
    assert notes(lambda path: "NA") == ()
    far = "A source's validation split is far from its intended share."
    assert far in notes(lambda path: "rest" if int(path.stem) else "first")


def test_a_class_that_the_targets_test_images_lack_is_noted(tmp_path, workspace, caplog):
    root = write_images(tmp_path / "root", count=3)
    planned(write_sheet(root, split=lambda path: "test" if path.match("west/cat/0.png") else ""), workspace)
    assert "west has no test images of 1 class: dog." in caplog.text


def test_a_given_split_that_parts_a_group_is_refused(tmp_path, workspace):
    root = write_images(tmp_path / "root", count=3)
    sheet = write_sheet(
        root, split=lambda path: "val" if path.stem == "0" else "train", group=lambda path: path.parts[1]
    )
    with pytest.raises(UserError, match="2 groups in both train and val: cat, dog"):
        planned(sheet, workspace)
