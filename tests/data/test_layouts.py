"""Folders and sheets, as people keep them."""

import os
import shutil
import unicodedata

import pandas as pd
import pytest

from dgbench import UserError
from dgbench.data.catalogue import fingerprints, open_dataset
from dgbench.data.own import sheets
from dgbench.data.own.folders import read_folder
from dgbench.data.own.sheets import read_sheet
from dgbench.dataset import Domain, find_domains
from support import write_images

DOMAINS = ("Zürich", "north")


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


def summary(listing):
    return sorted((domain, file.split or "", file.label) for domain, files in listing.domains.items() for file in files)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("a/Cat/1.png b/cat/1.JPG", "a//cat b//cat"),
        ("images/a/cat/1.png images/b/dog/1.png splits/list.txt", "a//cat b//dog"),
        ("x/images/a/cat/1.png x/images/b/dog/1.png", "a//cat b//dog"),
        ("a/Train/cat/1.png a/valid/cat/1.png b/test/dog/1.png c/dog/1.png", "a/train/cat a/val/cat b/test/dog c//dog"),
        ("train/a/cat/1.png train/b/cat/1.png val/a/cat/1.png", "a/train/cat a/val/cat b/train/cat"),
        ("a/train/1.png a/car/1.png b/train/1.png", "a//car a//train b//train"),
        ("test/cat/1.png a/cat/1.png", "a//cat test//cat"),
        ("cat/1.png dog/1.png", "root//cat root//dog"),
        ("site/cat/1.png site/dog/1.png", "site//cat site//dog"),
        ("train/cat/1.png test/cat/1.png", "root/test/cat root/train/cat"),
        ("a/images/cat/1.png a/images/dog/1.png b/images/cat/1.png", "a//cat a//dog b//cat"),
        ("a/frames/cat/1.png b/frames/dog/1.png", "a//cat b//dog"),
        ("a/a/images/cat/1.png b/May/dog/1.png c/cat/1.png c/dog/1.png", "a//cat b//dog c//cat c//dog"),
        ("a/images/train/cat/1.png a/images/val/cat/1.png b/test/images/dog/1.png", "a/train/cat a/val/cat b/test/dog"),
        ("a/images/1.png a/text/1.png b/images/1.png", "a//images a//text b//images"),
        ("a/test/1.png a/control/1.png b/valid/1.png b/invalid/1.png", "a//control a//test b//invalid b//valid"),
        ("train/West/cat/1.png train/b/cat/1.png test/west/cat/1.png", "b/train/cat west/test/cat west/train/cat"),
    ],
)
def test_folder_layouts(tmp_path, names, expected):
    listing = read_folder(touch(tmp_path / "root", *names.split()))
    assert summary(listing) == [tuple(entry.split("/")) for entry in expected.split()]
    assert not listing.warnings


def test_litter_is_ignored_and_misplaced_images_are_reported(tmp_path):
    litter = ["a/cat/._1.png", "a/cat/Thumbs.db", "__MACOSX/a/cat/1.png", "a/.ipynb_checkpoints/1.png", "a/x/notes.txt"]
    images = ["a/cat/1.png", "a/dog/1.png", "b/cat/1.png", "b/cat/visit/2.png"]
    root = touch(tmp_path / "root", *(f"images/{name}" for name in litter + images), "docs/figure.png")
    (root / "images/b/empty").mkdir()
    (root / "images/b/cat/README").write_text("BMW parts, photographed in May")
    listing = read_folder(root)
    assert summary(listing) == [("a", "", "cat"), ("a", "", "dog"), ("b", "", "cat"), ("b", "", "cat")]
    deeper, stray = listing.warnings
    assert "visit/2.png is read as the class cat of the domain b" in deeper
    assert "1 image outside any class folder: docs/figure.png" in stray


def test_a_domains_only_class_is_no_wrapper(tmp_path):
    listing = read_folder(touch(tmp_path, "a/cat/may/1.png", "a/dog/may/1.png", "b/cat/may/1.png", "c/fox/may/1.png"))
    assert summary(listing) == [("a", "", "cat"), ("a", "", "dog"), ("b", "", "cat"), ("c", "", "fox")]


def test_train_is_a_class_among_others_even_with_subfolders(tmp_path):
    names = [f"{domain}/{label}/may/1.png" for domain in "ab" for label in ("car", "ship", "train")]
    assert {label for _, _, label in summary(read_folder(touch(tmp_path, *names)))} == {"car", "ship", "train"}


def test_test_is_a_class_beside_control_if_each_holds_its_own_subjects(tmp_path):
    names = [
        f"{domain}/{label}/{domain}{label}{n}/1.png" for domain in "ab" for label in ("test", "control") for n in "12"
    ]
    assert {label for _, _, label in summary(read_folder(touch(tmp_path, *names)))} == {"test", "control"}


def test_skipped_files_are_counted_and_noted_where_they_are(tmp_path):
    root = touch(tmp_path, "a/cat/1.png", "a/cat/1.json", "b/cat/1.png", "b/cat/2.nii.gz", "c/cat/1.npy", "LICENSE")
    (root / "b/cat/IM0001").write_bytes(bytes(128) + b"DICM")
    listing = read_folder(root)
    assert [file.path.name for file in listing.domains["b"]] == ["1.png", "IM0001"]
    (warning,) = listing.warnings
    assert "2 files in no supported image format: b/cat/2.nii.gz, c/cat/1.npy." in warning
    assert (listing.notes("a"), listing.notes("b")) == ([], ["Left out 2 files in no supported image format."])


@pytest.mark.parametrize(
    ("names", "note"),
    [
        ("a/A/1.png a/a/1.png b/a/1.png", "class (A and a)"),
        ("A/x/1.png a/x/1.png b/x/1.png", "domain (A and a)"),
        ("train/a-1/x/1.png train/b/x/1.png test/A_1/x/1.png", "domain (A_1 and a-1)"),
    ],
)
def test_names_that_may_be_meant_to_differ_get_a_note(tmp_path, names, note):
    listing = read_folder(touch(tmp_path, *names.split()))
    (merged,) = listing.domains.keys() - {"b"}
    assert (listing.notes(merged), listing.notes("b")) == ([f"Names that are spelt alike are read as one {note}."], [])


def test_links_are_followed_and_loops_noticed(tmp_path):
    root = touch(tmp_path / "root", "a/cat/1.png")
    (root / "b").symlink_to(touch(tmp_path / "elsewhere", "dog/1.png"))
    for name, target in (("up", root), ("far-up", tmp_path), ("itself", "itself")):
        (root / "a/cat" / name).symlink_to(target)
    listing = read_folder(root)
    assert summary(listing) == [("a", "", "cat"), ("b", "", "dog")]
    assert listing.warnings == ["Left out 3 links that are broken or loop: a/cat/far-up, a/cat/itself, a/cat/up."]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("notes.txt", "has no images"),
        ("1.png", "no class folders"),
        ("a/train/cat/1.png a/val/cat/1.png a/spare/cat/1.png b/cat/1.png", "spare beside the split folders"),
        ("a/cat/1.npy a/dog/1.npy", "no images in a supported format, only a/cat/1.npy"),
        ("a/train/1.png a/test/1.png b/train/1.png b/test/1.png", "test, train would be read as a class"),
        ("a/train/cat/1.png a/train/dog/1.png a/test/1.png b/cat/1.png", "test, train would be read as a class"),
        ("a/train/cat/1.png a/unlabelled/1.png b/cat/1.png", "train would be read as a class"),
        ("a/train_set/cat/1.png a/test_set/cat/1.png b/cat/1.png", "test_set, train_set would be read as a class"),
        ("a/cat/1.png a/dog/1.png a/val/cat/1.png b/cat/1.png", "val would be read as a class"),
        ("a/train/cat/1.png a/eval/cat/1.png b/train/dog/1.png b/eval/dog/1.png", "train would be read as a class"),
        ("a/train/cat/1.png a/new/any/1.png b/train/cat/1.png b/new/all/1.png", "train would be read as a class"),
        ("a/cat/1.png a/dog/1.png b/test/1.png", "test would be read as a class"),
    ],
)
def test_unusable_folders(tmp_path, names, message):
    with pytest.raises(UserError, match=message):
        read_folder(touch(tmp_path / "root", *names.split()))


def test_a_name_that_is_not_utf8(tmp_path, workspace):
    root = write_images(tmp_path / "root", count=2)
    before = fingerprints(str(root), workspace)
    (root / "north/cat/0.png").rename(root / "north/cat" / os.fsdecode(b"caf\xe9.png"))
    assert fingerprints(str(root), workspace) == before


def test_a_name_means_the_registered_data_set_and_a_path_the_folder(tmp_path, workspace, monkeypatch, caplog):
    monkeypatch.chdir(write_images(tmp_path / "here/demo", count=1).parent)
    assert open_dataset("demo", workspace).location is None
    assert "write ./demo" in caplog.text
    assert open_dataset("./demo", workspace).location == tmp_path / "here/demo"
    with pytest.raises(UserError, match="no folder or sheet"):
        open_dataset("demo.csv", workspace)


@pytest.fixture
def frame(tmp_path):
    root = write_images(tmp_path / "root", DOMAINS, ("007", "NA", "crème, brûlée"), count=3)
    paths = sorted(path.relative_to(root) for path in root.rglob("*.png"))
    return pd.DataFrame([{"path": str(path), "domain": path.parts[0], "label": path.parts[1]} for path in paths])


def plain(frame, **options):
    return frame.to_csv(index=False, **options)


SAVED = {
    "shuffled": lambda frame: plain(frame.sample(frac=1, random_state=0)).encode(),
    "index column": lambda frame: frame.to_csv().encode(),
    "mark": lambda frame: plain(frame, lineterminator="\r\n").encode("utf-8-sig"),
    "semicolons": lambda frame: plain(frame, sep=";").encode("cp1252"),
    "unicode text": lambda frame: plain(frame, sep="\t").encode("utf-16"),
    "old mac": lambda frame: plain(frame, lineterminator="\r").encode(),
    "title": lambda frame: ('sep=;\n"Survey, May;;\n;;\n' + plain(frame, sep=";") + ";;\n\n").encode(),
    "header": lambda frame: plain(frame.iloc[:, ::-1], header=[" Label", "DOMAIN ", "Path"]).encode(),
    "backslashes": lambda frame: plain(frame).replace("/", "\\").encode(),
    "decomposed": lambda frame: unicodedata.normalize("NFD", plain(frame)).encode(),
    "letter case": lambda frame: plain(frame).replace(",north,NA", ", North ,na").encode(),
    "joined": lambda frame: plain(frame[:10]).encode("utf-8-sig") + plain(frame[8:]).encode("utf-8-sig"),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_sheet_reads_like_the_folder(tmp_path, frame, workspace, way):
    sheet = tmp_path / "root/sheet.csv"
    sheet.write_bytes(SAVED[way](frame))
    assert {file.label for file in read_sheet(sheet).domains["north"]} == {"007", "na", "crème, brûlée"}
    assert fingerprints(str(sheet), workspace) == fingerprints(str(sheet.parent), workspace)


def test_a_numbered_group_is_one_however_it_is_formatted(tmp_path):
    same, others = ["1250", "1250.0", "1,250", "1 250", "1.25E+03", "１２５０"], ["007", "12.5", "NA", "P1", ""]
    rows = [f"{number}.png;a;cat;{group}" for number, group in enumerate(same + others)]
    (touch(tmp_path, "0.png") / "sheet.csv").write_text("\n".join(["path;domain;label;group", *rows]))
    groups = [file.group for file in read_sheet(tmp_path / "sheet.csv").domains["a"]]
    assert groups == ["1250"] * 6 + ["007", "12.5", None, "p1", None]


def sheet_of(folder, header, rows):
    lines = [f"{number}.png;{row}" for number, row in enumerate(rows)]
    (touch(folder, "0.png") / "sheet.csv").write_text("\n".join([f"path;{header}", *lines]))
    return read_sheet(folder / "sheet.csv")


@pytest.mark.parametrize("nothing", ["NA", "<NA>", "nan", "None", "NULL", "\\N", "#N/A", "n/a", "-", "."])
def test_a_placeholder_is_nothing_in_group_and_split_and_noted_elsewhere(tmp_path, nothing):
    rows = [f"a;cat;{nothing};{nothing}", f"b;{nothing};;", f"{nothing};cat;;"]
    listing = sheet_of(tmp_path, "domain;label;split;group", rows)
    assert [(file.split, file.group) for file in listing.domains["a"]] == [(None, None)]
    assert listing.domains["b"][0].label == nothing.lower()
    assert listing.notes("a") == []
    for domain, column, kind in (("b", "label", "class"), (nothing, "domain", "domain")):
        assert listing.notes(domain) == [
            f"The column {column} has {nothing}, which may mark a missing value but is read as a {kind}."
        ]


def test_labels_that_differ_by_case_within_a_domain_get_a_note(tmp_path):
    listing = sheet_of(tmp_path, "domain;label", ["north;A", "North;a", "south;B", "west;b"])
    assert listing.notes("north") == ["Names that are spelt alike are read as one class (A and a)."]
    assert len(listing.warnings) == 1 and not listing.notes("south")


def test_a_sites_first_and_tenth_patient_are_two_groups(tmp_path):
    listing = sheet_of(tmp_path, "domain;label;group", ["a;cat;1.1", "a;cat;1.10"])
    assert [file.group for file in listing.domains["a"]] == ["1.1", "1.10"]


def test_forms_of_one_number_are_one_group_and_a_noted_label(tmp_path):
    forms = ["100000", "1e+05", "100000,0", "100,000.00", "100'000", "'100000", "0100000"]
    listing = sheet_of(
        tmp_path, "domain;label;group", [*(f"a;1;{form}" for form in forms), "a;1.0;2e+05", "a;2;-1e+05"]
    )
    assert [file.group for file in listing.domains["a"]] == ["100000"] * 7 + ["2e+05", "-1e+05"]
    assert {file.label for file in listing.domains["a"]} == {"1", "1.0", "2"}
    assert "one number in several forms, each read as a class: 1 and 1.0." in listing.warnings[0]


@pytest.mark.parametrize(
    ("written", "meant"),
    [("Groups", "group"), ("group_id", "group"), ("gruop", "group"), ("splits", "split"), ("age_group", None)],
)
def test_a_near_miss_in_the_header_gets_a_hint(tmp_path, written, meant):
    hint = f"The column '{written.lower()}' is not read. If it is the {meant}, rename it '{meant}'."
    assert sheet_of(tmp_path, f"domain;label;{written}", ["a;cat;x"]).warnings == ([hint] if meant else [])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Paris, FR", [1]),
        ("east,paris, fr,Zu\u0308rich", [0, 1, 3]),
        ("Paris,east", [0, 2]),
        ("Paris, FR,Paris", [1, 2]),
    ],
)
def test_a_list_of_domains_may_hold_a_name_with_a_comma(text, expected):
    names = ["east", "Paris, FR", "Paris", "Zürich"]
    assert find_domains([Domain(name) for name in names], text) == tuple(names[number] for number in expected)


def test_a_moved_copy_with_other_file_names_has_the_same_fingerprints(tmp_path, workspace):
    root = write_images(tmp_path / "root", count=3)
    copy = shutil.copytree(root, tmp_path / "copy/images").parent
    for path in list(copy.rglob("0.png")):
        path.rename(path.with_name("z.png"))
    before = fingerprints(str(root), workspace)
    assert fingerprints(str(copy), workspace) == before
    (root / "west/cat/0.png").rename(root / "west/dog/9.png")
    assert [name for name, now in fingerprints(str(root), workspace).items() if now != before[name]] == ["west"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no header"),
        ("file;domain;label\n", "no column 'path', only domain, file, label"),
        ("path,domain,labels\n", "Rename 'labels' to 'label'"),
        ("path,domain,label,Label\n", "more than one column 'label'"),
        ("path,domain,label\n", "no rows"),
        ("Title\npath,domain,label\n\n1.png,a,\n", "line 4: there is no label"),
        ("path,domain,label\n1.png,a,cat, black\n", "line 2: there are 4 cells"),
        ('path,domain,label,note\n1.png,a,cat,"big\n2.png,a,cat,\n', "line 2: .* quotes"),
        ("path,domain,label,split\n1.png,a,cat,2\n", "line 2: the split is '2'"),
        ("path,domain,label\nelsewhere/1.png,a,cat\n", "relative to the sheet's folder"),
        ("path,domain,label\n" + "1.png,a,cat\n" * 4, "limit of 3 rows"),
    ],
)
def test_unusable_sheets(tmp_path, monkeypatch, text, message):
    monkeypatch.setattr(sheets, "MAX_ROWS", 3)
    (touch(tmp_path, "1.png") / "sheet.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        read_sheet(tmp_path / "sheet.csv")
