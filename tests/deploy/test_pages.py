"""The examples of docs/deploy.md and docs/derived.md, run as they are written."""

import ast
import io
import re
import shlex
import shutil
from pathlib import Path

import onnx
import pandas as pd
import pytest

import dgbench
from support import tiny, write_images

BRIEF = ["--backbone", "small", "--image-size", 16, "--steps", 2, "--batch-size", 2]


def follow(cli, lines, **runs):
    """Run each line with the id that was printed last as RUN, unless `runs` gives one. Returns what each printed."""
    more = {"train": BRIEF, "sweep": [*BRIEF, "--workers", 0, "--seeds", 1], "finetune": ["--set", "steps=1"]}
    last, printed = {}, {}
    for _, command, *arguments in map(shlex.split, "".join(lines).splitlines()):
        words = [(last | runs).get(word, word) for word in arguments]
        result = cli(command, *words, *more.get(command, more.get(words[-1], [])))
        assert result.code == 0, result.err
        printed.setdefault(command, result.out)
        last |= {"RUN": made[1]} if (made := re.match(r"run (\w+): ", result.out)) else {}
    return printed


@pytest.fixture
def new_site(sites):
    for seed, name in enumerate(("incoming", "labelled", "audit"), 1):
        write_images(Path(), (name,), [each.name for each in (sites / "west").iterdir()], count=6, seed=seed)
    for file in Path("incoming").glob("*/*"):
        file.rename(f"incoming/{file.parent.name}-{file.name}")


def test_the_page_on_runs_from_runs(cli, examples, sites, new_site):
    for seed, name in enumerate(("twin", "other twin")):  # only a run that errs can be calibrated
        write_images(sites, classes=(name,), count=3, seed=10 + seed)
    words = ["train", "bn", "--dataset", "sites", "--source", "all", *BRIEF, "--json", "--set"]
    first, second = (cli(*words, f"protocol.optimizer.lr={lr}").json["run"] for lr in (0.001, 0.002))
    printed = follow(cli, examples("derived.md", "sh"), RUN=first, OTHER=second)
    assert "bn+greedy on" in printed["average"] and "ECE" in printed["calibrate"]


def test_from_a_comparison_to_a_served_model(cli, examples, sites, new_site, capsys):
    shutil.copy(sites / "west/dög/large.jpg", "photo.jpg")
    printed = follow(cli, examples("deploy.md", "sh"))
    assert "bn+adabn+finetune+calibrate on north, south, west" in printed["eval"]
    assert "weights that were fitted to" in cli("table", "audit").out
    metadata = {each.key: each.value for each in onnx.load("model.onnx").metadata_props}
    assert f"temperature: {float(metadata['temperature']):.3f}" in printed["calibrate"]
    assert metadata["adapted_to"] == '["incoming", "labelled"]'

    exec(*examples("deploy.md", "python"), {"__name__": "__main__"})
    ((label, confidence),) = ast.literal_eval(capsys.readouterr().out)
    path, predicted, predicted_confidence = printed["predict"].splitlines()[-1].split(",")
    assert (path, predicted.lstrip("'")) == ("photo.jpg", label)
    assert float(predicted_confidence) == pytest.approx(confidence, abs=1e-4)


def test_the_dataframe_is_the_csv(cli):
    assert dgbench.dataframe(dgbench.tables("demo")).empty
    for method in ("bn", "coral"):
        dgbench.run(tiny(method))
    frame = dgbench.dataframe(dgbench.tables("demo", baseline="bn"), worst=True)
    written = pd.read_csv(io.StringIO(cli("table", "demo", "--baseline", "bn", "--worst", "--format", "csv").out))
    assert list(frame) == list(written)
    same = ["method", "target", "mean", "stderr", "n", "difference", "p", "worst_mean"]
    pd.testing.assert_frame_equal(frame[same], written[same])
    assert len(dgbench.dataframe(dgbench.tables("demo")[0])) == len(frame)
