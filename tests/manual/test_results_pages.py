"""The reference pages on studies, tables, figures, reports, protocols, backbones and Python."""

import logging
from pathlib import Path

import pytest
from PIL import Image


def test_from_a_study_to_its_report_figures_and_tables(follow):
    printed = follow("studies.md")
    assert "61.5" in printed["reproduce mine.toml"] and "JiGen" in printed["--label tab:main"]

    follow.run("dgbench train dson --target sketch --protocol short")
    assert follow.words["RUN"] in follow("report.md")["dgbench show RUN"]
    assert "<img " in Path("report.html").read_text("utf-8")

    follow("figures.md", only_parsed=["pip install", "tensorboard --logdir"])
    assert all(Path(f"{name}.pdf").is_file() for name in ("gains", "curves", "weight", "features", "penalty"))

    follow.run("dgbench sweep office-home --methods bn --protocol short")
    follow("tables.md")
    assert "ResNet-50" in printed["--across backbone"] and "Average target" in printed["table pacs office-home"]


def test_protocols_and_backbones(follow):
    printed = follow("protocols.md")
    follow("backbones.md", only_parsed=["pip install", "convnext", "facebook/"])
    assert "sketch: " in printed["longer.toml"] and "protocol longer" in follow.run("dgbench table pacs")


def test_from_python(follow, capsys, monkeypatch):
    monkeypatch.setattr(logging, "basicConfig", lambda level: None)
    Image.linear_gradient("L").save("photo.jpg")
    Path("mine.toml").write_text('[[parts]]\ndataset = "demo"\ncolumns = ["ink"]\nrows = [{ method = "bn" }]\n')
    follow("python.md")
    names = follow.names
    assert names["prediction"].label == names["model"].classes[names["logits"].argmax()]
    assert names["frame"].set_index("target").loc["ink", "mean"] == pytest.approx(names["outcome"].target_accuracy)
    assert names["line"].values["ink"].cell.n == 2 and "Unknown run" in capsys.readouterr().out
