"""The interval that `eval` gives an accuracy."""

import numpy as np
import pytest
import scipy.stats

from dgbench.results.bootstrap import accuracy_interval
from support import write_images

SMALL = ["--backbone", "small", "--weights", "none", "--image-size", "32", "--steps", "2", "--batch-size", "4"]


def ends(right, groups=None):
    found = accuracy_interval(np.array(right, bool), groups or [None] * len(right))
    return found.low, found.high


def test_over_images_it_is_the_binomials():
    expected = 100 * scipy.stats.binom.ppf([0.025, 0.975], 157, 120 / 157) / 157
    assert ends([1] * 120 + [0] * 37) == pytest.approx(expected, abs=0.7)


def test_over_groups_it_is_scipys_bootstrap_of_whole_groups():
    random = np.random.default_rng(0)
    sizes = random.integers(1, 30, 120)
    hits = random.binomial(sizes, random.beta(1, 0.5, 120))
    right = [image < hit for size, hit in zip(sizes, hits, strict=True) for image in range(size)]
    groups = [f"patient {number}" for number, size in enumerate(sizes) for _ in range(size)]
    expected = scipy.stats.bootstrap(
        (hits, sizes),
        lambda h, s, axis: 100 * h.sum(axis) / s.sum(axis),
        paired=True,
        method="percentile",
        random_state=0,
    ).confidence_interval
    assert ends(right, groups) == pytest.approx(expected, abs=0.4)
    assert np.ptp(ends(right, groups)) > 2 * np.ptp(ends(right))


@pytest.mark.parametrize("hits", [0, 20])
def test_all_right_or_all_wrong_is_no_certainty(hits):
    expected = scipy.stats.binomtest(hits, 20).proportion_ci(method="wilson")
    assert ends(np.arange(20) < hits) == pytest.approx(100 * np.array(expected), abs=1e-4)


def test_eval_draws_a_sheets_groups_and_gives_no_interval_for_too_few(cli, tmp_path):
    images = write_images(tmp_path / "images")
    run = cli("train", "bn", "--dataset", images, "--target", "west", *SMALL, "--json").json
    assert run["target_groups"] is None and run["target_ci_low"] < run["target_ci_high"]

    def with_groups(size):
        lines = [f"{p},{p.parent.name},clinic,{int(p.stem) % size}" for p in sorted(images.glob("west/*/*"))]
        (tmp_path / "sheet.csv").write_text("\n".join(["path,label,domain,group", *lines]))
        words = "eval", run["run"], "--dataset", tmp_path / "sheet.csv"
        return cli(*words, "--json").json, cli(*words).out

    found, text = with_groups(10)
    assert (
        found["target_groups"] == 10 and found["target_ci_low"] <= found["target_accuracy"] <= found["target_ci_high"]
    )
    assert f"{found['target_ci_low']:.1f} to {found['target_ci_high']:.1f}, over 10 groups)" in text
    found, text = with_groups(3)
    assert found["target_ci_low"] is None and "no interval from only 3 groups" in text
