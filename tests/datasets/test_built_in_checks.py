"""Every built-in data set passes `dgbench check`, on a miniature."""

import numpy as np
import pytest

import miniatures
from dgbench.data.catalogue import open_dataset
from dgbench.data.digits import SPLITS, Digits
from dgbench.data.download import ImageFolder
from dgbench.plugins import built_in_folder
from dgbench.tools.check import check_dataset
from miniatures import pictures, write

MOST_CLASSES = 10


def fill(dataset, part, seed):
    folder = dataset.root / part.folder
    if isinstance(part, Digits):
        folder.mkdir(parents=True)
        for split, count in zip(SPLITS, (1000, 20), strict=True):
            noise = np.random.default_rng([seed, count]).integers(0, 256, (count, 28, 28), np.uint8)
            np.save(folder / f"{split}-images.npy", noise)
            np.save(folder / f"{split}-labels.npy", np.arange(count) % 10)
    elif isinstance(part, ImageFolder):
        names = [
            f"{part.folder}/{f'{split}/' * part.keep_splits}{label}/{split}.png"
            for label in dataset.classes or "0123456"
            for split in ("train", "val")
        ]
        write(dataset.root, pictures(names))
    elif dataset.name == "pacs":
        for name in part.sha256:
            domain, split, _ = name.rsplit("_", 2)
            lines = [f"{domain}/{label}/{split.removeprefix('cross')}.png 1\n" for label in dataset.classes]
            write(folder, {name: "".join(lines).encode()})


@pytest.mark.parametrize("file", sorted(built_in_folder("datasets").glob("*.py")), ids=lambda file: file.stem)
def test_it_passes(cli, workspace, tmp_path, monkeypatch, file):
    names = [plugin.name for plugin in workspace.registry.all("datasets") if plugin.file == file]
    assert names
    dataset = open_dataset(names[0], workspace)
    if file.stem in ("camelyon17", "fmow"):
        assert cli("download", file.stem, "--from", write(tmp_path / "up", getattr(miniatures, file.stem)())).code == 0
    else:
        if len(dataset.classes or ()) > MOST_CLASSES:
            monkeypatch.setattr(type(dataset), "classes", dataset.classes[:3])
        for seed, part in enumerate(dataset.parts()):
            fill(dataset, part, seed)
    for name in names:
        checklist = check_dataset(name, workspace)
        assert [check.status for check in checklist.checks] == ["ok"] * 4, checklist.failures
