"""`table` of a site that runs of other data have been scored on."""

import shlex
import shutil

import pytest
from bs4 import BeautifulSoup

import dgbench
from dgbench.spec import DomainSpec
from support import TINY, write_images

SETTINGS = TINY | {"protocol.backbone": "small", "protocol.weights": "none", "protocol.image_size": 32}


def test_eval_on_a_new_site_makes_its_table_which_follows_its_images(cli, cells, tmp_path):
    sites, site = write_images(tmp_path / "sites"), write_images(tmp_path, ["new-site"], seed=1) / "new-site"
    run = dgbench.run(dgbench.Request("bn", str(sites), source="all", settings=SETTINGS))[0].run
    scored = cli("eval", run, "--dataset", site, "--json").json
    cell = cells(site, "--metric", "nll")["bn", "new-site"]
    assert (cell["dataset"], cell["mean"], cell["runs"]) == ("new-site", scored["target_nll"], run)
    assert "trained on north, south, west of sites" in cli("table", site).out
    assert cli("table", sites).out == ""

    moved = site.rename(tmp_path / "clinic")
    assert cells(moved)["bn", "clinic"]["mean"] == cells("new-site")["bn", "new-site"]["mean"]
    write_images(tmp_path / "namesake", ["new-site"], seed=2)
    assert cli("table", tmp_path / "namesake" / "new-site").out == ""

    moved.rename(site)
    for path in sorted(site.glob("dog/*"))[:2]:  # wrong labels, so that there are mistakes to show
        path.rename(site / "cat" / f"was-{path.name}")
    assert "other images of new-site than new-site has now" in cli("table", site).out
    assert cli("eval", run, "--dataset", site).code == cli("report", site, "--output", tmp_path / "r.html").code == 0
    sections = BeautifulSoup((tmp_path / "r.html").read_bytes(), "html.parser").select("section")
    assert {("other images" in part.text, bool(part.select(".mistakes img"))) for part in sections} == {
        (True, False),
        (False, True),
    }

    beside = write_images(tmp_path / "beside", ["east"], seed=3)
    shutil.copytree(sites / "north", beside / "north")
    scored = cli("eval", run, "--dataset", beside, "--json").json
    assert cells(beside, "--metric", "nll")["bn", "east"]["mean"] == scored["target_nll"]


@pytest.fixture
def visit(runs):
    def score(record, value, **fields):
        runs.score(record, "photo", value, foreign=True, dataset="pacs", domain=DomainSpec("photo", "x"), **fields)

    return score


def test_other_sources_and_adaptation_get_other_tables(runs, visit):
    visit(runs.add("bn", "north", 1), 60)
    visit(runs.add("dson", "north", 2), 70)
    visit(record := runs.add("bn", "east", 3), 80)
    visit(record, 90, adaptation="adabn")
    found = [
        (table.heading.sources, bool(table.heading.adaptation), [row.cells["photo"].mean for row in table.rows])
        for table in dgbench.tables("pacs")
    ]
    east, north = ("east", "south"), ("north", "south")
    assert sorted(found) == [(east, False, [60, 70]), (north, False, [80]), (north, True, [90])]
    assert [table.heading.dataset for table in dgbench.tables("toy")] == ["toy"]


def test_scoring_one_trial_does_not_choose_it(runs, visit):
    best, other = (runs.add("bn", "north", 1, val=val, trial=trial) for trial, val in enumerate([90, 70]))
    visit(other, 99)
    (row,) = dgbench.tables("pacs")[0].rows
    assert row.cells["photo"].mean is None
    assert row.filling == (shlex.join(["dgbench", "eval", best.id, "--target", "photo", "--dataset", "pacs"]),)
