"""Order, ranks, gains, captions and the LaTeX that goes into a paper."""

import re
import shutil
import subprocess

import pytest

import dgbench
from dgbench.spec import DomainSpec
from dgbench.tabulation.render import ranks

PACS = {"dataset": "pacs", "domains": ("art_painting", "cartoon", "photo", "sketch")}


@pytest.fixture
def four(runs):
    """Averages of 61, 71, 66 and 51. Only DSON's gain is steady."""
    for method, seeds in {
        "bn": (60, 61, 62),
        "dson": (69.9, 71, 72.1),
        "ibn": (60, 72, 66),
        "sn": (40, 62, 51),
    }.items():
        runs.row(method, *([score] * 4 for score in seeds), **PACS)


def first_column(lines):
    return [line[0] for line in lines[1:]]


def test_the_baseline_comes_first_and_the_rest_rise(four, runs, grid, sheet):
    runs.add("coral", "sketch", 99, **PACS)
    assert first_column(grid("pacs")) == ["ERM", "SN", "IBN-Net", "DSON", "CORAL [a]"]
    assert first_column(grid("pacs", "--baseline", "IBN-Net"))[:4] == ["IBN-Net", "SN", "ERM", "DSON"]
    names = ["bn", "coral", "dson", "ibn", "sn"]
    assert [row["method"] for row in sheet("pacs") if row["target"] == "average"] == names
    assert [row.method for row in dgbench.tables("pacs")[0].rows] == names


def test_methods_picks_and_orders_the_rows_that_are_tested(four, grid, cells, cli):
    assert first_column(grid("pacs", "--methods", "dson,erm,SN,dson")) == ["DSON", "ERM", "SN"]
    assert first_column(grid("pacs", "--methods", "dson,sn", "--baseline", "bn"))[:3] == ["ERM", "DSON", "SN"]
    alone = cells("pacs", "--methods", "dson", "--baseline", "bn")["dson", "average"]
    assert alone["p_holm"] == alone["p"]
    result = cli("table", "pacs", "--methods", "bn,dsno")
    assert result.code == 2 and "Did you mean 'dson'?" in result.err


def test_ranks_and_gains(four, grid):
    assert [line[-2:] for line in grid("pacs", "--baseline", "bn")[:5]] == [
        ["Avg.", "Gain"],
        ["61.0 ± 0.6", ""],
        ["51.0 ± 6.4", "-10.0"],
        ["<ins>66.0 ± 3.5</ins>", "+5.0"],
        ["**71.0 ± 0.6**", r"+10.0\*"],
    ]
    assert grid("pacs", "--decimals", 2, "--baseline", "bn")[4][-2:] == ["**71.00 ± 0.64**", r"+10.00\*"]


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([(1, 3), (3, 3), (2, 3), None], [None, 1, 2, None]),
        ([(1, 3), (3, 3), (3, 3), (2, 3)], [None, 1, 1, 2]),
        ([(1, 3), (2, 3), (9, 1)], [None, 1, None]),
        ([(1, 3), (2, 1), (9, 1)], [None, None, None]),
        ([(9, 3), (2, 1)], [1, None]),
        ([(9, 3), None], [None, None]),
    ],
)
def test_only_the_cells_with_the_most_seeds_are_ranked(scores, expected):
    assert ranks.of(scores) == expected


def test_a_row_with_fewer_seeds_has_a_footnote_and_is_not_bold(four, runs, grid, cli):
    runs.row("coral", [99] * 4, **PACS)
    *_, dson, coral = grid("pacs")
    assert coral == ["CORAL [a]", *["99.0"] * 5] and dson[-1] == "**71.0 ± 0.6**"
    text = cli("table", "pacs").out
    assert "[a] This has only 1 seed, so it is not ranked against cells with more." in text
    assert "over 3 seeds unless marked." in text


def test_the_caption_is_one_sentence_and_the_hashes_are_a_comment(four, cli):
    text = cli("table", "pacs", "--label", "tab:pacs").out
    assert (
        r"\caption{Target accuracy (\%) on PACS with ResNet-18 under the protocol quick, selected by source "
        "validation, as the mean $\\pm$ standard error over 3 seeds.}\n\\label{tab:pacs}\n"
    ) in text
    assert r"Method & Art painting & Cartoon & Photo & Sketch & Avg. \\" in text
    assert [line[0] for line in text.splitlines() if re.search(r"data [0-9a-f]{6}", line)] == ["%"]
    labels = re.findall(r"\\label\{(.*)\}", cli("table", "pacs", "--label", "t", "--baseline", "bn").out)
    assert labels == ["t", "t-2"]


def printed(latex):
    """Without the comments, and with each note on one line."""
    lines = (re.sub(r"^\\multicolumn.*?footnotesize (.*)\} \\\\$", r"\1", line) for line in latex.splitlines())
    return " ".join(line for line in lines if not line.startswith("%"))


def test_bare_is_one_tabular(four, cli):
    text = printed(cli("table", "pacs", "--bare", "--baseline", "bn").out)
    assert text.startswith(r"\begin{tabular}") and text.endswith(r"\end{tabular}") and text.count(r"\begin") == 1
    assert "A star marks p" in text


@pytest.mark.parametrize("flags", [["--bare"], ["--format", "latex"]])
def test_what_a_reader_must_know_is_printed(runs, cli, flags):
    record = runs.add("bn", "east", None, unlabelled=DomainSpec("east", "images of east"), notes=("It departs.",))
    runs.score(record, "east", 70, "last", oracle=(60, 71))
    path = runs.store.folder(record.id).path / "run.json"
    path.write_text(re.sub(r'"synthetic":\s*false', '"synthetic": true', path.read_text()))
    text = printed(cli("table", "toy", "--select", "oracle", *flags).out)
    for words in ("reads the target's images", "looked at the target", "synthetic", "It departs."):
        assert words in text


def test_bare_tables_under_other_conditions_say_which_they_are(runs, cli):
    runs.add("bn", "east", 70)
    runs.add("bn", "east", 60, protocol={"steps": 5})
    assert printed(cli("table", "toy", "--bare").out).count("(steps=5)") == 1
    runs.add("bn", "east", 50, images={"north": "other images"})
    assert len(set(re.findall(r"data [0-9a-f]{6}", printed(cli("table", "toy", "--format", "latex").out)))) == 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--bare", "--format", "csv"], "is for LaTeX"),
        (["--bare", "--label", "a"], "no caption"),
        (["--label", "a}b"], "as a label"),
        (["--bib", "paper.tex"], "BibTeX file"),
        (["--settings", "--bare"], "does not go with --bare"),
    ],
)
def test_bad_flags(runs, cli, flags, message):
    runs.add("bn", "east", 70)
    result = cli("table", "toy", *flags)
    assert (result.code, result.out) == (2, "") and message in result.err


def test_bib_adds_only_what_the_file_lacks(four, cli, tmp_path):
    own = b"% caf\xe9\r\n@Article{ Seo2020Learning,\r\n title={My own}}"
    (path := tmp_path / "refs.bib").write_bytes(own)
    for _ in range(2):
        text = cli("table", "pacs", "--methods", "dson,ibn", "--bare", "--bib", path).out
    assert r"IBN-Net~\cite{pan2018two}" in text and r"\cite" not in cli("table", "pacs", "--bare").out
    assert path.read_bytes().startswith(own + b"\n@inproceedings{pan2018two,") and path.read_bytes().count(b"@") == 2


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("bibtex")), reason="needs pdflatex and bibtex")
def test_every_built_in_is_cited_in_a_two_column_article(runs, cli, workspace, tmp_path):
    methods = workspace.registry.all("methods")
    for number, plugin in enumerate(methods):
        runs.row(plugin.name, [50 + number] * 4, **PACS, notes=("A long note. " * 20,))
    table = cli("table", "pacs", "--label", "t", "--baseline", "bn", "--bib", tmp_path / "refs.bib").out
    opening = r"\documentclass[twocolumn]{article}\usepackage{booktabs}\begin{document}"
    closing = r"\bibliographystyle{plain}\bibliography{refs}\end{document}"
    (tmp_path / "paper.tex").write_text("\n".join([opening, table, closing]), encoding="utf-8")
    latex = ["pdflatex", "-halt-on-error", "-no-shell-escape", "-interaction=nonstopmode", "-draftmode", "paper"]
    for command in (latex, ["bibtex", "paper"], latex):
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
        assert result.returncode == 0 and "Warning--" not in result.stdout, result.stdout[-2000:]
    assert (tmp_path / "paper.bbl").read_text().count(r"\bibitem") == len({plugin.title.bibtex for plugin in methods})


def test_each_option_is_a_last_field(runs, cli):
    runs.add("bn", "east", 70)
    runs.add("bn", "east", 71, options={"layers": [1, 2], "alpha": 0.5})
    plain, variant = (r for r in cli("table", "toy", "--format", "json").json if r["target"] == "east")
    assert list(variant.items())[-2:] == [("option.alpha", 0.5), ("option.layers", "1,2")]
    assert list(plain.items())[-2:] == [("option.alpha", None), ("option.layers", None)]
