"""The data sets of image files, on miniatures of each packaging."""

import hashlib
import json
from collections import Counter

import pytest

from dgbench import protocols
from dgbench.data.catalogue import open_dataset
from dgbench.data.index import index_domain, index_domains
from dgbench.data.index.splits import split_rows
from dgbench.dataset import find_domain
from miniatures import contents, parquet, picture, pictures, tarred, write, zipped
from support import DOMAINBED

pytestmark = pytest.mark.usefixtures("unpinned")


def labels_of(dataset, domain):
    """By the file's content."""
    return {file.path.read_bytes(): file.label for file in dataset.read(domain)}


@pytest.mark.parametrize(
    ("name", "domains", "classes", "images", "protocol"),
    [
        ("pacs", 4, 7, 9_991, "dson"),
        ("office-home", 4, 65, 15_588, "dson"),
        ("office-31", 3, 31, 4_110, "dson"),
        ("camelyon17", 5, 2, 455_954, "domainbed"),
        ("office-caltech", 4, 10, 2_533, "dson"),
        ("digits-five", 5, 10, 4 * 34_000 + 9_298, "dson"),
        ("digits-dg", 4, 10, 24_000, "dson"),
        ("vlcs", 4, 5, 10_729, "domainbed"),
        ("terra-incognita", 4, 10, 24_788, "domainbed"),
        ("domainnet", 6, 345, 586_575, "domainbed"),
        ("colored-mnist", 3, 2, 70_000, "domainbed"),
        ("rotated-mnist-70k", 6, 10, 70_000, "domainbed"),
    ],
)
def test_declarations_add_up_to_the_published_totals(workspace, cli, name, domains, classes, images, protocol):
    dataset = open_dataset(name, workspace)
    assert (len(dataset.domains), len(set(dataset.classes)), dataset.protocol) == (domains, classes, protocol)
    assert sum(domain.images for domain in dataset.domains) == images
    for checksum in (remote.checksum for part in dataset.parts() for source in part.sources for remote in source):
        assert checksum is None or len(checksum) == {"m": 36, "s": 71}[checksum[0]]
    result = cli("train", "bn", "--dataset", name, "--target", dataset.domains[0].name)
    assert result.code == 2 and f"dgbench download {name}" in result.err


def test_domainbeds_conditions():
    photos, digits = (protocols.load("domainbed", name).protocol for name in ("vlcs", "colored-mnist"))
    assert (photos.backbone, photos.freeze_bn, photos.holdout) == ("resnet50", True, 0.2)
    assert (digits.freeze_bn, digits.holdout, str(digits.augment)) == (False, 0.2, "none")
    assert {"VLCS": photos.optimizer.lr, "ColoredMNIST": digits.optimizer.lr} == DOMAINBED["learning rates"]
    assert protocols.load("domainbed", "rotated-mnist-70k").protocol == digits


PACS_DOMAINS = ("art_painting", "cartoon", "photo", "sketch")
# File names repeat across classes.
PACS = pictures(
    f"{domain}/{label}/pic_{i}.jpg" for domain in PACS_DOMAINS for label in ("dog", "person") for i in "012"
)


@pytest.fixture
def pacs_lists(workspace, monkeypatch):
    """Lists for the miniature, which the adapter is made to expect. Their labels count from 1."""
    lists, expected = {}, open_dataset("pacs", workspace).parts()[-1].sha256
    for name in expected:
        domain, split, _ = name.rsplit("_", 2)
        members = [path for path in PACS if path.startswith(domain) and ("_2" in path) == (split == "crossval")]
        lists[name] = "".join(f"{path} {1 if 'dog' in path else 7}\n" for path in members).encode()
        monkeypatch.setitem(expected, name, hashlib.sha256(lists[name]).hexdigest())
    return lists


@pytest.mark.parametrize("source", range(3), ids=["hub", "github", "drive"])
def test_pacs_from_each_source(cli, server, workspace, pacs_lists, source):
    pacs = open_dataset("pacs", workspace)
    rows = [
        {"image": {"bytes": PACS[path], "path": path[-9:]}, "domain": path.split("/")[0], "label": 6 * ("per" in path)}
        for path in PACS
    ]
    archives = [zipped({f"{top}/{path}": PACS[path] for path in PACS}) for top in ("Homework3-PACS-d58/PACS", "kfold")]
    server.publish(pacs.sources[source], [parquet(rows), *archives][source])
    server.publish(pacs.parts()[-1].sources[0], *pacs_lists.values())
    assert cli("download", "pacs").code == 0
    assert contents(pacs.root / "images") == PACS
    assert Counter((file.label, file.split) for file in pacs.read("cartoon")) == {
        ("dog", "train"): 2,
        ("dog", "val"): 1,
        ("person", "train"): 2,
        ("person", "val"): 1,
    }


def test_pacs_fetches_only_the_lists_when_images_are_given(cli, server, workspace, pacs_lists, tmp_path):
    mine = write(tmp_path / "PACS", PACS | dict.fromkeys(pacs_lists, b"someone's own split"))
    offline = cli("download", "pacs", "--from", mine)
    assert offline.code == 2 and "pacs still lacks splits," in offline.err and "its checksum differs" in offline.err
    server.publish(open_dataset("pacs", workspace).parts()[-1].sources[0], *pacs_lists.values())
    assert cli("download", "pacs", "--from", mine).code == 0
    assert all(path.endswith("_kfold.txt") for path, _ in server.requests)
    assert contents(workspace.data / "pacs" / "splits") == pacs_lists


def test_pacs_in_dassls_layout_with_windows_line_ends_and_an_image_deleted(
    cli, server, workspace, pacs_lists, tmp_path
):
    write(tmp_path / "pacs" / "images", PACS).joinpath("sketch/dog/pic_1.jpg").unlink()
    write(tmp_path / "pacs" / "splits", {name: text.replace(b"\n", b"\r\n") for name, text in pacs_lists.items()})
    result = cli("download", "pacs", "--from", tmp_path / "pacs")
    assert result.code == 0 and "sketch has 5 images where 3,929 are expected" in result.err and not server.requests
    assert open_dataset("pacs", workspace).absent("sketch") == ["sketch/dog/pic_1.jpg"]


def test_pacs_with_a_damaged_image_is_mended_as_the_message_says(cli, server, workspace, pacs_lists, tmp_path):
    pacs, bad = open_dataset("pacs", workspace), "sketch/dog/pic_1.jpg"
    assert cli("download", "pacs", "--from", write(tmp_path / "mine", PACS | {bad: b"error"})).code == 2
    server.publish(pacs.parts()[-1].sources[0], *pacs_lists.values())
    server.publish(pacs.sources[1], zipped({f"PACS/{path}": PACS[path] for path in PACS}))
    found = cli("download", "pacs")  # which images count is known only once the lists are there
    assert found.code == 2 and bad in found.err and "Run `dgbench download pacs`" in found.err
    assert cli("download", "pacs").code == 0
    assert contents(pacs.root / "images") == PACS


def test_real_pacs_has_its_official_splits(workspace, real_data):
    pacs = open_dataset("pacs", workspace)
    pacs.root.mkdir(parents=True)
    (pacs.root / "images").symlink_to(real_data / "PACS")
    (pacs.root / "splits").symlink_to(real_data / "pacs_splits")
    counts = [Counter(file.split for file in pacs.read(domain)) for domain in PACS_DOMAINS]
    assert [(count["train"], count["val"]) for count in counts] == [(1840, 208), (2107, 237), (1499, 171), (3531, 398)]
    for name, sha256 in pacs.parts()[-1].sha256.items():
        assert hashlib.sha256((pacs.root / "splits" / name).read_bytes()).hexdigest() == sha256


def test_office_home_is_the_same_from_every_packaging(cli, server, workspace, tmp_path):
    domains, classes = ("Art", "Clipart", "Product", "Real World"), ["Marker", "Alarm_Clock", "TV"]
    images = {(d, c, i): picture(f"{d}{c}{i}") for d in domains for c in classes for i in range(3)}
    rows = [
        {"image": {"bytes": image, "path": None}, "domain": d, "label": classes.index(c)}
        for (d, c, _), image in images.items()
    ]
    upstream = {f"OfficeHomeDataset_10072016/{d}/{c}/{i}.jpg": image for (d, c, i), image in images.items()}
    dassl = {
        f"{d.lower().replace(' ', '_')}/{'val' if i == 2 else 'train'}/{c}/{i % 2}.jpg": image
        for (d, c, i), image in images.items()
    }
    dataset = open_dataset("office-home", workspace)
    fingerprints = []
    for number, given in enumerate([[], [], ["--from", write(tmp_path / "office_home_dg", dassl)]]):
        server.files.clear()
        bodies = [[parquet(rows[i::3], label=classes) for i in range(3)], [zipped(upstream)]]
        if not given:
            server.publish(dataset.sources[number], *bodies[number])
        assert cli("download", "office-home", *given).code == 0
        assert labels_of(dataset, "real_world") == {images[key]: key[1] for key in images if key[0] == "Real World"}
        fingerprints.append(
            index_domains(dataset, ["real_world"], [], workspace.cache, workspace.said)["real_world"].fingerprint
        )
        dataset.root.rename(tmp_path / f"done-{number}")
    assert len(set(fingerprints)) == 1
    assert {find_domain(dataset.domains, text) for text in ("Real World", "Real_World", "R", "real")} == {"real_world"}


@pytest.mark.parametrize("source", range(2), ids=["domainbed", "dassl"])
def test_vlcs(cli, server, workspace, source):
    dataset = open_dataset("vlcs", workspace)
    domainbed = {
        f"VLCS/{d}/dog/{i}.jpg": picture(d[0] + i) for d in ("Caltech101", "LabelMe", "SUN09", "VOC2007") for i in "012"
    }
    dassl = {
        f"VLCS/{d}/{split}/3/{i}.jpg": picture(letter + i)
        for letter, d in zip("CLSV", ("CALTECH", "LABELME", "SUN", "PASCAL"), strict=True)
        for split, i in (("train", "0"), ("crossval", "1"), ("test", "2"), ("full", "0"), ("full", "1"))
    }
    server.publish(dataset.sources[source], [tarred(domainbed), zipped(dassl)][source])
    assert "voc2007: 3)" in cli("download", "vlcs").out
    for domain in dataset.domains:
        assert labels_of(dataset, domain.name) == {picture(domain.letter + i): "dog" for i in "012"}


@pytest.mark.parametrize("source", range(2), ids=["drive", "mirror"])
def test_digits_dg_keeps_its_splits(cli, server, workspace, tmp_path, source):
    dataset = open_dataset("digits-dg", workspace)
    flat = cli("download", "digits-dg", "--from", write(tmp_path / "flat", pictures(["svhn/3/0.jpg"])))
    assert flat.code == 2 and "where its splits" in flat.err
    names = [f"digits_dg/{d.name}/{split}/7/0.jpg" for d in dataset.domains for split in ("train", "val")]
    server.publish(dataset.sources[source], zipped(pictures(names)))
    assert cli("download", "digits-dg").code == 0
    assert [(file.path.read_bytes(), file.label, file.split) for file in dataset.read("mnist_m")] == [
        (picture(f"digits_dg/mnist_m/{split}/7/0.jpg"), "7", split) for split in ("train", "val")
    ]


@pytest.mark.parametrize(
    ("name", "folder", "upstream", "label"),
    [
        ("office-31", "{}/images", "back_pack", "back_pack"),
        ("office-caltech", "Office_Caltech_DA_Dataset-91ad5c3/{}", "laptop_computer", "laptop_computer"),
        ("nico-plus", "public_dg_0416/train/{}", "hot air balloon", "hot_air_balloon"),
        ("nico-plus", "NICO_DG/{}", "train", "train"),
        ("sviro", "SVIRO_DOMAINBED/{}", "3", "3"),
    ],
)
def test_an_archive_of_class_folders(cli, server, workspace, name, folder, upstream, label):
    dataset = open_dataset(name, workspace)
    files = {f"{folder.format(domain.name)}/{upstream}/0.jpg": picture(domain.name) for domain in dataset.domains}
    server.publish(dataset.sources[0], (zipped if dataset.sources[0][0].name.endswith(".zip") else tarred)(files))
    assert cli("download", name).code == 0
    for domain in dataset.domains:
        assert labels_of(dataset, domain.name) == {picture(domain.name): label}


def test_sviro_keeps_a_scenes_seats_in_one_split(workspace):
    dataset = open_dataset("sviro", workspace)
    seats = [f"{seat}/x5_train_imageID_{scene}_seatPosition_{seat}.png" for scene in range(20) for seat in range(3)]
    write(dataset.root / "images" / "x5", pictures(seats))
    index = index_domain(dataset, "x5", workspace.cache)
    for holdout in (0, 0.2):
        scenes = Counter(index.ids[row].split("_")[3] for row in split_rows(index, holdout, 0).val)
        assert set(scenes.values()) == {3}


def test_terra_incognita_is_filed_by_its_annotations(cli, server, workspace, tmp_path):
    dataset = open_dataset("terra-incognita", workspace)
    categories = [{"id": 8, "name": "dog"}, {"id": 16, "name": "cat"}, {"id": 33, "name": "car"}]
    seen = {  # by annotation file: the image, its location, and the animals in it
        "train": ("a", 38, [8, 16, 16]),
        "cis_val": ("b", 43, [8, 33]),
        "cis_test": ("c", "46", [16]),
        "trans_val": ("d", 100, [8]),
        "trans_test": ("e", 7, [8]),
    }
    annotations = {
        f"eccv_18_annotation_files/{file}_annotations.json": json.dumps(
            {
                "categories": categories,
                "images": [{"id": image, "file_name": f"{image}.jpg", "location": location}],
                "annotations": [{"image_id": image, "category_id": animal} for animal in animals],
            }
        ).encode()
        for file, (image, location, animals) in seen.items()
    }
    alone = cli("download", "terra-incognita", "--from", write(tmp_path / "alone", annotations))
    assert alone.code == 2 and "but not the images" in alone.err

    images = {f"eccv_18_all_images_sm/{name}.jpg": picture(name) for name in "abcde"}
    server.publish(dataset.sources[0], tarred(annotations), tarred(images))
    assert cli("download", "terra-incognita").code == 0
    filed = ["L38/dog/a.jpg", "L38/cat/a.jpg", "L43/dog/b.jpg", "L46/cat/c.jpg", "L100/dog/d.jpg"]
    expected = {path: picture(path[-5]) for path in filed}
    assert contents(dataset.root / "images") == expected

    domainbed = write(tmp_path / "terra_incognita", {f"location_{path[1:]}": expected[path] for path in filed})
    assert cli("download", "terra-incognita", "--from", domainbed, "--data", tmp_path / "other").code == 0
    assert contents(tmp_path / "other" / "terra-incognita" / "images") == expected


def test_terra_incognitas_smaller_edition_is_whole_but_marked(cli, workspace, tmp_path, monkeypatch):
    dataset = open_dataset("terra-incognita", workspace)
    assert 24_330 in dataset.other_totals
    monkeypatch.setattr(type(dataset), "other_totals", (8,))
    write(dataset.root / "images", pictures(f"{d.name}/dog/{i}.jpg" for d in dataset.domains for i in "01"))
    whole = cli("download", "terra-incognita")
    assert whole.code == 0 and "complete with 8 images. Papers used one of 24,788" in whole.err
    assert "download again" not in whole.err
    assert index_domain(dataset, "L38", workspace.cache).notes == (
        "This copy of L38 has 2 images, not the published 9,767.",
    )
    (dataset.root / "images/L38/dog/0.jpg").unlink()
    assert "download again" in cli("download", "terra-incognita").err


def test_domainnets_shards_are_pinned(workspace):
    shards = open_dataset("domainnet", workspace).sources_of("real")[1]
    assert all(shard.checksum for shard in shards) and sum(shard.size for shard in shards) == 18_521_436_207


def test_domainnet_leaves_out_duplicates_and_takes_each_domain_where_it_can(cli, server, workspace, monkeypatch):
    dataset = open_dataset("domainnet", workspace)
    listed, *parts = dataset.parts()
    # One class is called train.
    files = {p.name: pictures(f"{p.name}/{c}/{i}.jpg" for c in ("t-shirt", "train") for i in "01") for p in parts}
    for part in parts[:-1]:
        server.publish(part.sources[0], zipped(files[part.name]))
    result = cli("download", "domainnet")
    assert result.code == 1 and "domainnet still lacks sketch:" in result.err and "Going on without" in result.err
    assert labels_of(dataset, "real") == {image: name.split("/")[1] for name, image in files["real"].items()}

    duplicates = b"sketch/train/1.jpg\nreal/t-shirt/0.jpg\n"
    monkeypatch.setitem(dataset.parts.__globals__, "DUPLICATES_SHA256", hashlib.sha256(duplicates).hexdigest())
    server.publish(listed.sources[0], duplicates)
    shards = [
        parquet(
            [{"image": {"bytes": image, "path": None}, "image_path": path, "domain": 5, "label": int("train" in path)}],
            domain=[part.name for part in parts],
            label=["t-shirt", "train"],
        )
        for path, image in files["sketch"].items()
    ]
    server.publish(parts[-1].sources[1], *shards)
    assert "quickdraw: 4, real: 3, sketch: 3)" in cli("download", "domainnet").out
    assert picture("sketch/train/1.jpg") not in labels_of(dataset, "sketch")


def test_a_domain_of_another_data_set_is_told_apart(cli, workspace, tmp_path):
    both = write(tmp_path / "both", pictures(["PACS/sketch/person/0.png", "domain_net/sketch/zebra/0.jpg"]))
    cli("download", "domainnet", "--from", both)
    assert list(contents(workspace.data / "domainnet")) == ["images/sketch/zebra/0.jpg"]
