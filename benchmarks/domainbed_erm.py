"""A contestant: DomainBed's own training script, with ERM on ResNet-18. It was written against commit b93c22a.

Its loaders, transforms and step are left as they are. It neither evaluates nor downloads pretrained weights, and it
needs timm, which the extra `backbones` has.
"""

import argparse
import json
import os
import runpy
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest.mock import MagicMock

import torchvision
from race import steps_as_asked


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout")
    parser.add_argument("folders", type=Path, nargs="+")
    for flag in ("--image-size", "--batch-size"):
        parser.add_argument(flag, type=int, required=True)
    parser.add_argument("--device", required=True)
    given = parser.parse_args()
    if given.device == "cpu":
        os.environ["CUDA_VISIBLE_DEVICES"] = ""

    sys.path.insert(0, given.checkout)
    for name in ("wilds", "wilds.datasets", "wilds.datasets.camelyon17_dataset", "wilds.datasets.fmow_dataset"):
        sys.modules[name] = MagicMock()  # only its WILDS data sets use these
    from domainbed.algorithms import ERM
    from domainbed.lib import fast_data_loader, misc

    network, update = torchvision.models.resnet18, ERM.update
    take_turn = partial(next, steps_as_asked(len(given.folders) * given.batch_size))

    def counted(*arguments: object) -> object:
        losses = update(*arguments)
        take_turn()
        return losses

    torchvision.models.resnet18 = lambda pretrained: network()
    fast_data_loader.FastDataLoader, misc.accuracy, ERM.update = MagicMock(), lambda *_: 0.0, counted
    with tempfile.TemporaryDirectory() as work, Path(work, "log").open("w") as sys.stdout:
        Path(work, "PACS").mkdir()
        for number, folder in enumerate([given.folders[0], *given.folders]):  # the first stands in for the target
            Path(work, "PACS", str(number)).symlink_to(folder)
        settings = {"resnet18": True, "resnet50_augmix": False, "batch_size": given.batch_size}
        sys.argv[1:] = ["--data_dir", work, "--output_dir", work, "--hparams", json.dumps(settings)]
        sys.argv += ["--dataset", "PACS", "--test_envs", "0", "--steps", "1000000", "--checkpoint_freq", "1000000"]
        take_turn()
        runpy.run_module("domainbed.scripts.train", run_name="__main__")


if __name__ == "__main__":
    main()
