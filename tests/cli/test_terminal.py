"""What a terminal gets, where a pipe gets Markdown and long lines."""

import io
import random
import re
import sys

import pytest
from rich.cells import cell_len

from dgbench.cli import terminal
from dgbench.plumbing import screen
from dgbench.plumbing.progress import Work
from support import TINY_FLAGS

WIDE = ["table", "pacs", "--reference", "--protocol", "short", "--published", "--baseline", "bn", "--worst"]


def unstyled(text):
    return re.sub(r"\x1b\[[\d;?]*[a-zA-Z]", "", text)


def numbers(text):
    return sorted(re.findall(r"\d+\.\d+", text))


@pytest.fixture
def shown(cli, monkeypatch):
    def run(columns, *arguments):
        with monkeypatch.context() as patch:
            patch.setenv("COLUMNS", str(columns))
            patch.setenv("TERM", "xterm")
            patch.setattr(sys.stdout, "isatty", lambda: True)
            result = cli(*arguments)
        assert result.code == 0, result.err
        return result.out

    return run


def test_every_view_fits_and_keeps_its_numbers(cli, shown):
    train = ["train", "bn", *TINY_FLAGS, "--target", "ink"]
    run = cli(*train, "--json").json["run"]
    lists = (["list", kind] for kind in ("runs", "datasets", "adaptations"))
    for arguments in (train, WIDE, ["table", "demo", "--explain", "bn"], ["show", run], ["inspect", "demo"], *lists):
        piped = cli(*arguments).out
        assert "\x1b" not in piped and "─" not in piped
        for columns in (80, 120):
            text = unstyled(shown(columns, *arguments))
            copied = ("dgbench train", "/")  # a command or a path stays whole
            assert all(len(line) <= columns or any(map(line.__contains__, copied)) for line in text.splitlines()), text
            assert numbers(text) == numbers(re.sub("<!--.*-->", "", piped))


def test_the_best_is_bold_and_markdown_can_still_be_asked_for(cli, shown):
    piped, text = cli(*WIDE).out, shown(120, *WIDE)
    assert re.findall(r"\x1b\[1m([\d.]+)", text) == re.findall(r"\*\*([\d.]+)[^*]*\*\*", piped) != []
    assert "**" not in text and "<!--" not in text
    assert shown(80, *WIDE, "--format", "markdown") == piped
    assert shown(80, *WIDE, "--format", "csv") == cli(*WIDE, "--format", "csv").out


def test_columns_that_do_not_fit_go_on_below_beside_their_rows_names():
    rows = [["[red]a", "1.5 ± 0.1", "2.5 ± 0.2"], ["b", "3.5 ± 0.3", ""]]
    assert screen.table(["Name", "Far north", "South"], rows, "lrr", 26).splitlines() == [
        "Name    Far north",
        "─────────────────",
        "[red]a  1.5 ± 0.1",
        "b       3.5 ± 0.3",
        "",
        "Name        South",
        "─────────────────",
        "[red]a  2.5 ± 0.2",
    ]


def test_any_table_fits_and_loses_nothing():
    draw = random.Random(0)

    def words():
        return " ".join("".join(draw.choices("x写", k=draw.randint(1, 30))) for _ in range(draw.randint(1, 3)))

    for _ in range(20):
        width, count = draw.randint(40, 120), draw.randint(1, 12)
        rows = [[words(), *(f"{draw.uniform(0, 100):.2f}" for _ in range(count))] for _ in range(3)]
        text = screen.table([words() for _ in rows[0]], rows, "l" + "r" * count, width)
        assert max(map(cell_len, text.splitlines())) <= width
        assert numbers(text) == numbers(str(rows))


def test_a_long_detail_leaves_the_bar_and_the_time_left(monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(terminal, "_QUIET_SECONDS", -1)
    bars = terminal._bars.__wrapped__()
    monkeypatch.setattr(terminal, "_bars", lambda: bars)
    with terminal.reporter(Work("Training dson+swad", 10_000, 0, True)) as update:
        update(9_000, "a long detail " * 10)
        bars.refresh()
    assert re.search(r"Training dson\+swad [━╸╺ ]{16} 9,000/10,000  \d+ s left  a long.*…", unstyled(stream.getvalue()))
