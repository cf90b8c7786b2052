"""`dgbench plot`: what is drawn against independent computations, and the files against their formats."""

import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import scipy.stats
from PIL import Image

import dgbench
from dgbench import UserError
from dgbench.figures import style
from dgbench.plumbing.files import to_json
from dgbench.results.records import History, Scores, Validation
from support import subprocess_environment

DOMAINS = ("north", "east", "south")
BN = np.array([(70, 60, 50), (72, 61, 53), (71, 65, 49)])
MINE = np.array([(80, 60, 45), (82.5, 63, 49), (81, 61, 44)])


@pytest.fixture
def plot(tmp_path):
    return lambda kind, **more: dgbench.plot(kind, "toy", tmp_path / "figure.svg", **more)


@pytest.fixture
def two(runs):
    runs.row("mine", *MINE.tolist())
    runs.row("bn", *BN.tolist())


def legend(drawn):
    return [text.get_text() for text in drawn.figure.legends[0].get_texts()]


def band(panel, number):
    """The lower and upper edge at each place."""
    corners = panel.collections[number].get_paths()[0].vertices
    return np.array([[f(corners[corners[:, 0] == x, 1]) for x in np.unique(corners[:, 0])] for f in (min, max)])


def edges(by_seed):
    mean, error = np.mean(by_seed, axis=0), scipy.stats.sem(by_seed, axis=0)
    return pytest.approx(np.array([mean - error, mean + error]))


def test_gains_are_the_paired_tests(two, plot):
    panels = plot("gains").figure.axes
    assert [panel.get_title() for panel in panels] == [*DOMAINS, "Average"]
    pairs = [*zip(MINE.T, BN.T, strict=True), (MINE.mean(1), BN.mean(1))]
    for panel, (mine, bn), filled in zip(panels, pairs, (True, False, True, False), strict=True):
        _, interval, mean = panel.lines
        assert interval.get_xdata() == pytest.approx(tuple(scipy.stats.ttest_rel(mine, bn).confidence_interval()))
        assert mean.get_xdata() == pytest.approx([(mine - bn).mean()])
        assert (mean.get_markerfacecolor() != "white") == filled
    assert [panel.get_title() for panel in plot("gains", target="s,n").figure.axes] == ["north", "south"]


def test_sensitivity_follows_an_option_and_says_that_it_shows_the_target(runs, plot):
    runs.row("bn", *BN.tolist())
    runs.row("other", *BN.tolist())
    for weight, lift in ((10, 1), (0.1, 2), (1, 5), (0, 0)):
        runs.row("mine", *(MINE + lift).tolist(), options={"weight": weight})
    drawn = plot("sensitivity", x="weight")
    (panel,) = drawn.figure.axes
    level, line = panel.lines
    assert legend(drawn) == ["ERM", "mine"] and level.get_ydata()[0] == pytest.approx(BN.mean())
    assert line.get_xdata().tolist() == [0, 0.1, 1, 10] and panel.get_xscale() == "symlog"
    assert band(panel, 0) == edges(MINE.mean(1)[:, None] + [0, 2, 5, 1])
    assert panel.get_ylabel().startswith("Target accuracy") and "must not be used to choose" in drawn.caption
    assert legend(plot("sensitivity", methods="other,mine")) == ["other", "mine"]
    with pytest.raises(UserError, match=r"varied option 'wieght'.*weight"):
        plot("sensitivity", x="wieght")


def test_the_trials_of_a_search_are_markers_without_a_line(runs, plot):
    for trial in range(3):
        runs.row("mine", (MINE[0] + trial).tolist(), trial=trial)
    line = plot("sensitivity").figure.axes[0].lines[0]
    expected = {0.125: MINE[0].mean() + 1, 0.25: MINE[0].mean() + 2}
    assert len(line.get_xdata()) == 3 and line.get_linestyle() == "None"
    assert [dict(line.get_xydata())[x] for x in expected] == pytest.approx(list(expected.values()))


def test_classes_are_averaged_as_a_table_averages(runs, plot):
    for seed, scores in enumerate(BN.tolist()):
        for target, score in zip(DOMAINS, scores, strict=True):
            folder = runs.store.folder(runs.add("bn", target, score, seed).id)
            (found,) = folder.evaluations()
            recall = {"cat": score + 9, "$dog^$": score / 2}
            folder.write_evaluation(replace(found, scores=replace(found.scores, recall=recall)))
    (panel,) = plot("classes").figure.axes
    names = [label.get_text() for label in panel.get_yticklabels()]
    expected = np.array([{"cat": BN.mean(1) + 9, "$dog^$": BN.mean(1) / 2}[name] for name in names]).T
    assert edges(expected) == np.array([bar[:, 0] for bar in panel.collections[0].get_segments()]).T
    east = plot("classes", target="east").figure.axes[0].lines[0].get_xdata()
    assert east[names.index("cat")] == pytest.approx(BN[:, 1].mean() + 9)


def test_curves_are_the_histories_with_what_was_logged(runs, plot):
    for seed in range(3):
        record = runs.add("mine", "north", 50.0, seed)
        folder, sources = (
            runs.store.folder(record.id),
            {"east": Scores(9, 60 + seed, 0, 0), "south": Scores(9, 70, 0, 0)},
        )
        logged = [{"penalty": step * (seed + 1.0), "gates": [1, 2], "warm": True} for step in (1, 2)]
        history = History([3.0, 2.0 + seed], [Validation(n, 1, sources, own) for n, own in enumerate(logged, 1)])
        folder.write_record(replace(record, history=folder.write_file("history", ".json", to_json(history))))
    validation, loss, penalty = plot("curves").figure.axes
    assert validation.lines[0].get_ydata() == pytest.approx([65.5, 65.5])
    assert band(loss, 0) == edges([[3, 2], [3, 3], [3, 4]])
    assert penalty.get_title() == "penalty" and band(penalty, 0) == edges([[1, 2], [2, 4], [3, 6]])
    assert [panel.get_title() for panel in plot("curves", y="penalty").figure.axes] == ["penalty"]


def test_a_row_that_lacks_a_target_is_not_averaged_beside_the_others(runs, cli, tmp_path):
    for weight in (1, 2):
        runs.row("mine", MINE[0].tolist(), options={"weight": weight})
    runs.add("mine", "north", 99.0, options={"weight": 3})
    assert (
        "lack a target and are left out: mine (weight=3)"
        in cli("plot", "sensitivity", "toy", "--output", tmp_path / "a.svg").err
    )
    assert len(dgbench.plot("sensitivity", "toy", tmp_path / "a.svg").figure.axes[0].lines[0].get_xdata()) == 2


def test_runs_of_different_conditions_are_never_mixed(two, runs, plot):
    runs.row("bn", *BN.tolist(), protocol={"steps": 7})
    runs.row("far", *(BN + 3).tolist(), protocol={"steps": 7})
    with pytest.raises(UserError, match="different conditions") as refused:
        plot("gains")
    number = int(re.search(r"--table (\d)  bn, far .*steps=7", str(refused.value))[1])
    for drawn, name in ((plot("gains", table=number), "far"), (plot("gains", methods="mine"), "mine")):
        assert [label.get_text() for label in drawn.figure.axes[0].get_yticklabels()] == [name]
    with pytest.raises(UserError, match="different conditions"):
        plot("gains", methods="mine,far")


def test_a_grid_over_conditions_is_drawn_when_asked_for_by_name(runs, plot):
    for noise in (0.0, 0.2, 0.4):
        for method, scores in (("bn", BN), ("mine", MINE)):
            runs.row(method, *(scores - 10 * noise).tolist(), protocol={"label_noise": noise} if noise else None)
    drawn = plot("sensitivity", x="protocol.label_noise", across="label_noise")
    assert legend(drawn) == ["ERM", "mine"]
    for line, scores in zip(drawn.figure.axes[0].lines, (BN, MINE), strict=True):
        assert line.get_xydata() == pytest.approx(np.array([(x, scores.mean() - 10 * x) for x in (0, 0.2, 0.4)]))
    assert "ERM (label_noise=0" in plot("gains", across="label_noise").caption
    assert plot("gains", across="label_noise").figure.axes[-1].texts[0].get_text() == "−4.0"


def test_picked_rows_are_tested_as_the_table_tests_them(two, runs, plot):
    for number in range(4):
        runs.row(f"other{number}", *(BN + np.eye(3) + number / 9).tolist())

    def clear(**picked):
        (table,) = dgbench.tables("toy", baseline="bn", **picked)
        in_table = next(row for row in table.rows if row.method == "mine").differences[2].verdict == "lower"
        south = plot("gains", **picked).figure.axes[2]
        dot = min((line for line in south.lines if line.get_marker() == "o"), key=lambda line: line.get_xdata()[0])
        assert (dot.get_markerfacecolor() != "white") == in_table
        return in_table

    assert clear(methods="mine") and not clear()


def test_a_file_has_the_columns_width_and_a_pdf_has_truetype_fonts(two, cli, tmp_path):
    for name in ("a.pdf", "b.PDF", "c.png"):
        assert cli("plot", "gains", "toy", "--output", tmp_path / "new" / name).code == 0
    content = (tmp_path / "new" / "a.pdf").read_bytes()
    assert b"/FontFile2" in content and b"/Type3" not in content and b"/MediaBox [ 0 0 234 " in content
    assert content == (tmp_path / "new" / "b.PDF").read_bytes()
    with Image.open(tmp_path / "new" / "c.png") as image:
        assert image.width / image.info["dpi"][0] == pytest.approx(3.25, abs=0.01)


def test_lines_differ_without_their_colours():
    pens = style.pens("abcdefghijk", baseline="c").values()
    assert len({pen.marker for pen in pens}) == 11 and len({pen.dashes for pen in list(pens)[:7]}) == 7


def test_the_reference_runs_are_drawn_without_torch(tmp_path):
    code = "import sys, dgbench.cli\ntry: dgbench.cli.main()\nfinally: assert 'torch' not in sys.modules"
    words = ["plot", "classes", "pacs", "--reference", "--protocol", "quick", "--output", tmp_path / "a.pdf"]
    subprocess.run([sys.executable, "-c", code, *words], env=subprocess_environment(), check=True)
    assert (tmp_path / "a.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("gains --output a.jpg", "PDF, SVG or PNG"),
        ("gains --width 85", "inches"),
        ("gains --x weight", "--x is for `plot sensitivity`"),
        ("gains --methods mien", "mine"),
        ("gains --methods bn", "another method"),
        ("gains --baseline sn", "baseline 'sn'"),
        ("gains --table 2", "no table 2"),
        ("gains --font Nonesuch", "font 'Nonesuch'"),
        ("gains --protocol short", "no results"),
        ("sensitivity", "vary no option"),
        ("curves", "histories"),
        ("curves --reference", "without histories"),
    ],
)
def test_what_cannot_be_drawn_is_explained(two, cli, tmp_path, monkeypatch, words, said):
    monkeypatch.chdir(tmp_path)
    kind, *flags = words.split()
    result = cli("plot", kind, "toy", "--output", "a.pdf", *flags)
    assert result.code == 2 and said in result.err and not list(tmp_path.glob("a.*"))
