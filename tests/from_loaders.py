"""Has WILDS and DomainBed read our miniatures, and writes what they find to from_loaders.json.

    pip install --no-deps --target site wilds==2.0.0 pytz
    git clone https://github.com/facebookresearch/DomainBed && git -C DomainBed checkout b93c22a
    PYTHONPATH=site:DomainBed python tests/from_loaders.py

It downloads nothing.
"""

import json
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch

import miniatures

SETTINGS = {"data_augmentation": False}


def images(dataset, rows):
    """Each image's hash and label."""
    return " ".join(sorted(f"{miniatures.short_hash(dataset.get_input(i))}:{dataset.y_array[i]}" for i in rows))


def wilds_form(theirs, field):
    """Each domain's images in each split, and the scores of `guesses`."""
    values, found = theirs.metadata_array[:, theirs.metadata_fields.index(field)].numpy(), {}
    for split in theirs.split_dict:
        rows = theirs.get_subset(split).indices
        labels = theirs.y_array[rows]
        guessed = [miniatures.guesses(np.asarray(theirs.get_input(i)), int(theirs.y_array[i])) for i in rows]
        scores = theirs.eval(torch.tensor(guessed), labels, theirs.metadata_array[rows])[0]
        found[split] = {
            "images": {int(value): images(theirs, rows[values[rows] == value]) for value in np.unique(values[rows])},
            "scores": {key: float(value) for key, value in scores.items() if key == "acc_avg" or "region" in key},
        }
    return found


def spawrious(task):
    """How many images each domain takes of each folder, and as which class."""
    with patch("os.listdir", lambda folder: [f"{number}.png" for number in range(3168)]):
        domains = task("", [0], SETTINGS).datasets

    def folders(dataset):
        if hasattr(dataset, "datasets"):
            return sum(map(folders, dataset.datasets), Counter())
        return Counter({f"{dataset.folder_path}:{dataset.class_index}": len(dataset)})

    return dict(zip(task.ENVIRONMENTS, map(folders, domains), strict=True))


def scatter(src, index, dim_size, reduce):
    """The one function that WILDS needs of torch_scatter, which has to be compiled."""
    return torch.zeros(dim_size).scatter_reduce(0, index, src, reduce, include_self=False)


def main():
    sys.modules["torch_scatter"] = SimpleNamespace(scatter=scatter)
    pd.to_datetime = partial(pd.to_datetime, format="ISO8601")  # which pandas 1 worked out for each row
    from domainbed import datasets

    found = {name: spawrious(getattr(datasets, name)) for name in datasets.DATASETS if name.startswith("Spawrious")}
    with tempfile.TemporaryDirectory() as root:
        miniatures.write(Path(root, "camelyon17_v1.0"), miniatures.camelyon17())
        miniatures.write(Path(root, "fmow_v1.1"), miniatures.fmow())
        for name, loader, field in (
            ("camelyon17", datasets.WILDSCamelyon, "hospital"),
            ("fmow", datasets.WILDSFMoW, "year"),
        ):
            domains = loader(root, [0], SETTINGS).datasets
            found[name] = [images(domain.dataset, domain.indices.tolist()) for domain in domains]
            found[f"{name}-official"] = wilds_form(domains[0].dataset, field)
    Path(__file__).with_suffix(".json").write_text(json.dumps(found, indent=1) + "\n", "utf-8")


if __name__ == "__main__":
    main()
