import csv
import io
import json
import re
import shutil

import numpy as np
import pytest
from scipy.special import softmax

import dgbench
from dgbench.tools.deploy.abstention import threshold_for
from support import write_images

BRIEF = {f"protocol.{key}": value for key, value in {"backbone": "small", "image_size": 16, "steps": 2}.items()}


def table(result):
    return list(csv.reader(io.StringIO(result.out, newline="")))


def test_the_threshold_keeps_the_fewest_images_that_reach_the_coverage():
    random = np.random.default_rng(0)
    for confidences in (random.random(100), random.integers(1, 9, 100) / 8, 1 - random.random(100) ** 9 * 1e-7):
        for percent in range(1, 101):
            threshold = threshold_for(confidences, percent / 100)
            fewest = min(kept for value in confidences if (kept := (confidences >= value).sum()) >= percent)
            assert (confidences >= float(str(threshold))).sum() == fewest
    assert threshold_for(np.array([0.9, 0.5, 0.71234567, 0.6]), 0.5) == 0.712345


def test_probabilities_are_the_softmax_of_the_stored_logits(cli, train, scored, sites):
    outcome = train()
    expected, predictions = scored(outcome), dgbench.predict(outcome.run, sites / "west", probabilities=True)
    for found in predictions:
        assert list(found.probabilities) == ["=cat", "dög"]
        assert list(found.probabilities.values()) == pytest.approx(softmax(expected[found.path]), abs=1e-5)
        assert found.probabilities[found.label] == found.confidence
    assert len(set(predictions)) == 24

    header, *lines = table(cli("predict", outcome.run, sites / "west", "--probabilities"))
    assert header == ["path", "class", "confidence", "p_=cat", "p_dög"]
    assert [line[:3] for line in lines] == table(cli("predict", outcome.run, sites / "west"))[1:]
    assert [float(line[4]) for line in lines] == [round(found.probabilities["dög"], 6) for found in predictions]
    assert table(cli("predict", outcome.run, "missing.png", "--probabilities")) == [header]


def test_no_class_takes_a_columns_name_or_starts_a_formula(cli, tmp_path):
    classes = ["+1", "-1", '@a,"b"', "class", "confidence", "p_path", "path"]
    write_images(tmp_path / "odd", ("north", "west"), classes, count=2)
    (outcome,) = dgbench.run(dgbench.Request("bn", "./odd", target="west", settings=BRIEF))
    arguments = ["predict", outcome.run, "odd/west/path/0.png", "--probabilities"]
    (row,) = cli(*arguments, "--format", "json").json
    assert list(row) == table(cli(*arguments))[0] == ["path", "class", "confidence", *(f"p_{c}" for c in classes)]
    assert row["path"] == "odd/west/path/0.png" and row[f"p_{row['class']}"] == row["confidence"]
    assert sum(row[f"p_{name}"] for name in classes) == pytest.approx(1, abs=1e-5)


def test_an_abstention_keeps_its_row_and_is_no_failure(cli, train, sites):
    run = train().run
    plain = dgbench.predict(run, sites / "west")
    threshold = sorted(found.confidence for found in plain)[6]
    *guarded, failed = dgbench.predict(run, [sites / "west", "missing.png"], abstain_below=threshold)
    assert [found.label for found in guarded] == [p.label if p.confidence >= threshold else None for p in plain]
    assert [(p.confidence, p.error, p.threshold) for p in guarded] == [(p.confidence, None, threshold) for p in plain]
    assert sum(found.abstained for found in guarded) == 6 and not failed.abstained

    arguments = ["predict", run, sites / "west", "--abstain-below", threshold]
    result = cli(*arguments)
    assert result.code == 0 and "Coverage here is 75.0%: labelled 18 of 24 images, and abstained on 6." in result.err
    assert [line[1] == "" for line in table(result)[1:]] == [found.abstained for found in guarded]
    result = cli(*arguments, "missing.png", "--format", "json")
    assert result.code == 2 and "1 path of 25" in result.err and "18 of 24" in result.err
    assert [row["class"] for row in json.loads(result.out)] == [found.label for found in guarded]


def test_coverage_is_chosen_on_source_validation_and_then_needs_no_data(cli, train, scored, sites, workspace):
    outcome = train(holdout=0.5)
    shutil.copytree(sites / "west", "incoming")
    first = cli("predict", outcome.run, "incoming", "--coverage", 0.75)
    assert first.code == 0 and "keeps 9 of 12 images (75.0%)" in first.err and "new site will differ" in first.err
    kept = sum(bool(line[1]) for line in table(first)[1:])
    assert f"labelled {kept} of 24 images" in first.err and "only 12 images" in first.err

    files = [path for each in dgbench.evaluate(outcome.run, "north,south", split="val") for path in scored(each)]
    answered = [found for found in dgbench.predict(outcome.run, files, coverage=0.75) if not found.abstained]
    right = np.mean([found.label == found.path.parent.name for found in answered])
    assert len(answered) == 9 and f"of which {right:.1%} are right" in first.err
    printed = re.search(r"a confidence of (\S+)\. ", first.err)[1]
    assert float(printed) == answered[0].threshold
    assert cli("predict", outcome.run, "incoming", "--abstain-below", printed).out == first.out

    # None of these is the unadapted model on a source's validation images.
    dgbench.evaluate(outcome.run, "west", split="val")
    dgbench.evaluate(outcome.run, "north,south", split="val", adapt="adabn")
    shutil.copytree(workspace.results / "runs" / outcome.run, "model")
    for folder in (sites, workspace.data, workspace.results):
        shutil.rmtree(folder)
    again = cli("predict", "model", "incoming", "--coverage", 0.75)
    assert again.out == first.out and printed in again.err and not workspace.data.exists()


def test_coverage_finds_moved_data_and_refuses_other_images(cli, train, sites, tmp_path):
    arguments = ["predict", train().run, "moved/west", "--coverage", 0.5]
    sites.rename("moved")
    result = cli(*arguments)
    assert (result.code, result.out) == (2, "") and "--coverage" in result.err and "--dataset PATH" in result.err
    result = cli(*arguments, "--dataset", write_images(tmp_path / "other", classes=("=cat", "dög"), count=3))
    assert (result.code, result.out) == (2, "") and "north" in result.err
    assert cli(*arguments, "--dataset", "moved").code == 0


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--coverage", 90], "write 0.9"),
        (["--coverage", 0], "above 0"),
        (["--coverage", "nan"], "not nan"),
        (["--abstain-below", 80], "write 0.8"),
        (["--abstain-below", -0.1], "from 0 to 1"),
        (["--abstain-below", 0, "--coverage", 1], "Leave out one"),
        (["--dataset", "sites"], "only --coverage"),
    ],
)
def test_bad_flags_are_refused_before_any_work(cli, flags, words):
    result = cli("predict", "no-such-run", "photo.png", *flags)
    assert result.code == 2 and words in result.err
