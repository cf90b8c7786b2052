"""Camelyon17, FMoW and Spawrious are read as WILDS and DomainBed read them. `from_loaders.py` has their answers."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import miniatures
from dgbench.data.catalogue import open_dataset
from dgbench.data.index import index_domain
from dgbench.data.index.splits import split_rows
from dgbench.dataset import with_role
from dgbench.results.records import Scores
from miniatures import contents, pictures, tarred, write
from support import ROOT

THEIRS = json.loads((ROOT / "tests" / "from_loaders.json").read_text("utf-8"))


def pixels(index, rows):
    return [np.asarray(Image.open(index.images[row])) for row in rows]


def images(dataset, index, rows):
    pairs = zip(pixels(index, rows), index.label_numbers(dataset.classes)[rows], strict=True)
    return sorted(f"{miniatures.short_hash(image)}:{label}" for image, label in pairs)


def fetched(name, cli, server, workspace):
    """Both forms, after one download."""
    forms = [open_dataset(form, workspace) for form in (name, f"{name}-official")]
    server.publish(forms[0].sources[0], tarred(getattr(miniatures, name)()))
    assert cli("download", name).code == 0
    assert "already downloaded" in cli("download", forms[1].name).err
    return forms


@pytest.mark.parametrize(
    ("name", "offset", "splits"),
    [
        ("camelyon17", "hospital_{}".format, {"train": "train", "id_val": "val"}),
        ("fmow", lambda year: str(2002 + year), {"train": "train", "id_val": "val", "id_test": "test"}),
    ],
    ids=["camelyon17", "fmow"],
)
def test_both_forms_have_the_images_labels_and_scores_of_theirs(cli, server, workspace, name, offset, splits):
    domainbed, official = fetched(name, cli, server, workspace)
    for domain, expected in zip(domainbed.domains, THEIRS[name], strict=True):
        index = index_domain(domainbed, domain.name, workspace.cache)
        assert images(domainbed, index, range(len(index))) == expected.split()

    wilds = THEIRS[official.name]
    indices = {domain.name: index_domain(official, domain.name, workspace.cache) for domain in official.domains}
    for theirs, ours in splits.items():
        assert {
            source: images(official, indices[source], np.flatnonzero(np.array(indices[source].splits) == ours))
            for source in with_role(official.domains, "source")
        } == {offset(int(key)): listed.split() for key, listed in wilds[theirs]["images"].items()}
    for theirs, role in (("val", "validation"), ("test", "target")):
        (index,) = map(indices.get, with_role(official.domains, role))
        rows, labels = split_rows(index, 0, 0).test, index.label_numbers(official.classes)
        assert images(official, index, rows) == sorted(" ".join(wilds[theirs]["images"].values()).split())
        logits = np.eye(len(official.classes))[list(map(miniatures.guesses, pixels(index, rows), labels))]
        scores, expected = (
            Scores.of(logits, labels, official.classes, index.subgroups_of(rows)),
            wilds[theirs]["scores"],
        )
        assert scores.accuracy == pytest.approx(100 * expected["acc_avg"])
        if name == "fmow":
            assert scores.metric("worst-group") == pytest.approx(100 * expected["acc_worst_region"])
            regions = ("asia", "europe", "africa", "americas", "oceania")
            assert scores.subgroups == pytest.approx({r: 100 * expected[f"acc_region:{r.title()}"] for r in regions})
        else:
            assert scores.metric("worst-group") is None


def test_a_sheet_that_a_spreadsheet_has_saved_gives_the_same_copy(cli, workspace, tmp_path):
    files = miniatures.camelyon17()
    saved = b"\xef\xbb\xbf" + files["metadata.csv"].replace(b"\n", b"\r\n").replace(b",00", b",").replace(b",06", b",6")
    other = {"a/iwildcam_v2.0/metadata.csv": b"split,location\ntrain,3\n"}
    write(tmp_path / "wilds", other)
    write(tmp_path / "wilds" / "camelyon17_v1.0", files | {"metadata.csv": saved})
    assert cli("download", "camelyon17-official", "--from", tmp_path / "wilds").code == 0
    assert cli("download", "camelyon17", "--from", write(tmp_path / "clean", files), "--data", tmp_path / "b").code == 0
    assert contents(workspace.data / "camelyon17") == contents(tmp_path / "b" / "camelyon17") != {}


HEADER = b"split,category,timestamp,country_code\n"


@pytest.mark.parametrize(
    ("metadata", "words"),
    [
        (b"split,category\n", "there is no rgb_metadata.csv with the columns split, category, timestamp"),
        (HEADER + b"train,zoo,yesterday,JPN\n", "the metadata is damaged"),
        (HEADER + b"train,zoo,2002-01-01T00:00:00Z,JPN\n" * 2, "images that are not there: rgb_img_1.png"),
        (HEADER + b"train,moon,2002-01-01T00:00:00Z,JPN\n", "this data set lacks: 2002/train/moon"),
        (HEADER + b"../..,zoo,2002-01-01T00:00:00Z,JPN\n", "this data set lacks: 2002/../../zoo"),
    ],
    ids=["columns", "time", "image", "class", "path"],
)
def test_unusable_metadata_is_refused(cli, workspace, tmp_path, metadata, words):
    files = {"rgb_metadata.csv": metadata, "country_code_mapping.csv": b"alpha-3,region\nJPN,Asia\n"}
    result = cli("download", "fmow", "--from", write(tmp_path / "mine", files | pictures(["images/rgb_img_0.png"])))
    assert result.code == 2 and words in result.err and not contents(workspace.data / "fmow")


@pytest.mark.parametrize("theirs", [name for name in THEIRS if name.startswith("Spawrious")])
def test_spawrious_takes_what_domainbed_takes_of_each_folder(workspace, monkeypatch, theirs):
    dataset = open_dataset(theirs.lower().replace("spawrious", "spawrious-").replace("_", "-"), workspace)
    upstream = {part.folder: part.aliases[0] for part in dataset.parts()}
    monkeypatch.setitem(dataset.read.__globals__, "images_in", lambda folder: [folder] * 3168)
    for domain in dataset.domains:
        taken = Counter((file.path, file.label) for file in dataset.read(domain.name))
        assert taken.total() == domain.images
        assert THEIRS[theirs][domain.name] == {
            f"{upstream[Path('images', path.parent.name).as_posix()]}/{path.name}:{dataset.classes.index(label)}": count
            for (path, label), count in taken.items()
        }


def test_spawrious_is_fetched_once_for_all_tasks_and_takes_the_first_names(cli, server, workspace, monkeypatch):
    dataset = open_dataset("spawrious-o2o-easy", workspace)
    monkeypatch.setitem(dataset.read.__globals__, "PER_FOLDER", 2)
    folders = [f"{part.aliases[0]}/{breed}" for part in dataset.parts() for breed in dataset.classes]
    files = pictures(f"spawrious224/{folder}/{name}.png" for folder in folders for name in "ba")
    server.publish(dataset.parts()[0].sources[0], tarred(files))
    assert cli("download", dataset.name).code == 0
    assert "already downloaded" in cli("download", "spawrious-m2m-hard").err
    assert {file.path.read_bytes() for file in dataset.read("SC_group_2") if file.label == "corgi"} == {
        files[f"spawrious224/1/{background}/corgi/a.png"] for background in ("snow", "beach")
    }
