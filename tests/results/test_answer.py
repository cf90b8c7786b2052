"""What a report opens with, and its charts of confidence."""

import shlex
from dataclasses import replace

import numpy as np
import pytest
from bs4 import BeautifulSoup
from sklearn.calibration import calibration_curve

import dgbench
from dgbench.figures.confidence import COVERAGE, Confidence
from dgbench.metrics import METRICS
from dgbench.results.predictions import Predictions
from dgbench.spec import DomainSpec
from dgbench.tools.report.answer import ACROSS, answer

BASE = np.array([[60, 70, 80], [64, 71, 85], [62, 75, 81]])
STEADY, NOISY = np.array([[5], [5.2], [4.9]]), np.array([[-6], [25], [8]])


def answered(baseline=None, **flags):
    return answer(dgbench.tables("toy", across=ACROSS, **flags), baseline)


def test_a_lead_that_may_be_luck_leaves_the_baseline_the_choice(runs):
    runs.row("bn", *BASE.tolist())
    runs.row("lucky", *(BASE + NOISY).tolist())
    found = answered()
    assert (
        found.choice == "ERM with ResNet-18" and "lucky with ResNet-18 is ahead, but that may be chance" in found.reason
    )
    assert [(line.name, line.to_best) for line in found.lines] == [
        ("lucky", "the best"),
        ("ERM", "not distinguishable"),
    ]
    assert (found.lines[1].worst, found.lines[1].worst_target) == ("62.0", "north")
    assert found.command == "dgbench train bn --dataset toy --protocol quick --source all"


def test_the_choice_is_the_best_row_that_clearly_beats_it_on_any_backbone(runs):
    runs.row("bn", *BASE.tolist())
    runs.row("lucky", *(BASE + NOISY).tolist())
    runs.row("steady", *(BASE + STEADY / 2).tolist())
    runs.row("bn", *(BASE + STEADY).tolist(), protocol={"backbone": "resnet50"})
    found = answered()
    assert found.choice == "ERM with ResNet-50" and "by 5.0 points of accuracy over 3 seeds" in found.reason
    assert "--backbone resnet50 --source all" in found.command
    assert [line.tags for line in found.lines] == [[], ["choice"], [], ["baseline"]]
    assert answered("lucky").choice == "lucky with ResNet-18"


def test_where_lower_is_better_the_answer_follows(runs, monkeypatch):
    monkeypatch.setitem(METRICS, "macro-f1", replace(METRICS["macro-f1"], lower_is_better=True))
    for method, change in (("bn", 0), ("more", STEADY), ("less", -STEADY)):
        runs.row(method, *(BASE + change).tolist())
    found = answered(metric="macro-f1")
    assert found.choice.startswith("less") and found.lines[0].worst_target == "south"
    assert [line.to_best for line in found.lines] == ["the best", "clearly worse", "clearly worse"]


def test_a_row_that_diverged_or_lacks_a_target_is_not_chosen(runs):
    runs.row("bn", *BASE.tolist())
    runs.row("wild", *(BASE + STEADY).tolist())
    for target in ("north", "east", "south"):
        runs.add("wild", target, None, 3, status="diverged")
    runs.add("partial", "south", 100)
    found = answered()
    assert found.choice.startswith("ERM") and "have runs that diverged" in found.reason
    assert [line.name for line in found.lines] == ["wild", "ERM"] and "on some target: partial with" in found.notes[0]


def test_rows_that_read_the_target_are_never_the_choice(runs, cli, tmp_path):
    def opening(*flags):
        assert cli("report", "toy", *flags, "--output", tmp_path / "r.html").code == 0
        return BeautifulSoup((tmp_path / "r.html").read_bytes(), "html.parser").main.article

    runs.add("tcl", "south", 99, unlabelled=DomainSpec("south", "images of south"))
    assert "No row can be chosen" in opening().text
    record = runs.add("bn", "south", 50)
    runs.score(record, "south", 98, adaptation="tent")
    runs.score(record, "south", 97, "last", oracle=(97, 97))
    page = opening("--select", "oracle")
    assert [cell.text for cell in page.select("tbody td")][2] == "50.0" and len(page.select("tbody tr")) == 1
    assert "lower score at a new site" in page.text and "on south alone" in page.text


def test_after_a_search_the_command_takes_the_trial_with_the_best_validation(runs):
    trials = {}
    for target, values in {"north": (80, 79, 60), "east": (70, 78, 79)}.items():
        for trial, val in enumerate(values):
            trials[runs.add("bn", target, 100 - val, val=val, trial=trial).id] = trial
    words = shlex.split(answered().command)
    assert trials[words[words.index("--like") + 1]] == 1


def predictions(chances, labels):
    chances = np.array(chances)
    return Predictions([], np.array(labels), np.log(np.stack([1 - chances, chances], 1)), ["no", "yes"])


def test_the_reliability_diagram_is_scikit_learns_over_the_pooled_seeds():
    random = np.random.default_rng(0)
    chances = random.uniform(0.5, 1, (2, 400))
    labels = (random.random((2, 400)) < chances**2).astype(int)
    found = Confidence.of([predictions(*seed) for seed in zip(chances, labels, strict=True)])
    accuracy, stated = calibration_curve(labels.ravel(), chances.ravel(), n_bins=15)
    assert found.accuracy == pytest.approx(100 * accuracy) and found.stated == pytest.approx(100 * stated)


def test_the_risk_is_the_error_among_the_most_confident_and_ties_share_theirs():
    # By falling confidence: right, wrong, then a tie of a wrong and a right one, and last a wrong one.
    found = Confidence.of([predictions([0.6, 0.8, 0.99, 0.8, 0.1], [0, 0, 1, 1, 1])])
    risk = dict(zip(COVERAGE, found.risk, strict=True))
    assert [risk[share] for share in (20, 40, 60, 80, 100)] == pytest.approx([0, 50, 50, 50, 60])
