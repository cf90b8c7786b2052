import ast
import shutil
from pathlib import Path

import onnx
import pytest

from support import write_images


@pytest.fixture
def folders(follow):
    """Two classes that cannot be told apart, since only a run that errs can be calibrated."""
    for seed, label in enumerate(("cat", "dog")):
        write_images(Path("sites"), classes=(label,), count=12, seed=seed)
        write_images(Path(), ("incoming", "labelled", "audit"), (label,), count=6, seed=2 + seed)
    for file in Path("incoming").glob("*/*"):
        file.rename(f"incoming/{file.parent.name}-{file.name}")
    shutil.copy("audit/cat/0.png", "photo.jpg")


def test_deploy_on_your_own_data(follow, folders, capsys):
    printed = follow("deploy.md", only_parsed=["benchmarks/new_site.py"])
    ((label, confidence),) = ast.literal_eval(capsys.readouterr().out)
    path, predicted, predicted_confidence = printed["photo.jpg"].splitlines()[-1].split(",")
    assert (path, predicted) == ("photo.jpg", label)
    assert float(predicted_confidence) == pytest.approx(confidence, abs=1e-4)
    assert "bn+adabn+finetune+calibrate on north, south, west" in printed["dgbench eval"]
    assert "weights that were fitted to" in printed["table audit"]
    assert "and 12 images of labelled (read 2 times, with 6 and 6 labels)," in printed["table audit"]
    metadata = {each.key: each.value for each in onnx.load("model.onnx").metadata_props}
    assert f"temperature: {float(metadata['temperature']):.3f}" in printed["dgbench calibrate"]
    assert metadata["adapted_to"] == '["incoming", "labelled"]'


def test_runs_from_runs(follow, folders):
    runs = []
    for rate in (0.001, 0.002):
        follow.run(f"dgbench train bn --dataset sites --source all --set protocol.optimizer.lr={rate}")
        runs.append(follow.words["RUN"])
    printed = follow("derived.md", RUN=runs[0], OTHER=runs[1])
    assert "bn+greedy on" in printed["--greedy"] and "ECE" in printed["dgbench calibrate"]
