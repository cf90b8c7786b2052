"""`table --published`."""

import re
from itertools import groupby

from dgbench.spec import DomainSpec

PACS = {"dataset": "pacs", "domains": ("art_painting", "cartoon", "photo", "sketch")}


def published(cli, *flags):
    records = cli("table", "pacs", "--published", "--format", "json", *flags).json
    return [(r["method"], r["target"], r["mean"]) for r in records if r["protocol"] == "published"]


def test_they_stand_apart_and_are_never_ranked(runs, grid, cli):
    runs.row("bn", [10, 20, 30, 40], **PACS)
    runs.row("sn", [11, 21, 31, 41], **PACS)
    plain, both = grid("pacs"), grid("pacs", "--published")
    assert both[: len(plain)] == plain and "ublished" in both[len(plain)][0]
    assert ["84.67", "77.65", "95.87", "82.23", "85.11"] in [line[1:] for line in both[len(plain) :]]
    assert not any("**" in cell for line in both[len(plain) :] for cell in line)
    assert published(cli).count(("dson", "average", 85.11)) == 1
    assert published(cli, "--baseline", "bn") == published(cli)


def test_they_follow_the_tables_backbone_noise_and_sources(runs, cli, workspace, tmp_path):
    def of_dson(**fields):
        runs.store.root = tmp_path / str(len(list(tmp_path.iterdir())))
        runs.add("bn", "sketch", 40, **PACS, **fields)
        return [value for *key, value in published(cli, "--results", runs.store.root) if key == ["dson", "sketch"]]

    assert of_dson(protocol={"backbone": "resnet50"}) == [82.90]
    assert of_dson(protocol={"label_noise": 0.5}) == [77.37]
    assert of_dson(sources=["photo"]) == [35.17]  # 33.98 + 1.19
    assert of_dson(protocol={"label_noise": 0.3}) == []


def test_only_a_table_that_adapts_gets_the_rows_that_do(runs, cli):
    assert not any("+" in method for method, _, _ in published(cli))
    runs.add("bn+mine", "sketch", 40, **PACS, unlabelled=DomainSpec("sketch", "images of sketch"))
    assert {method for method, _, _ in published(cli)} == {"bn+tcl", "dsbn+tcl", "sn+tcl", "dson+tcl"}


def test_without_runs_and_for_other_metrics(runs, cli):
    assert ("fusion", "average", 70.3) in published(cli)
    result = cli("table", "pacs", "--published", "--metric", "macro-f1")
    assert result.code == 2 and "only accuracy" in result.err
    runs.row("bn", [1, 2, 3])
    assert "No paper has values" in cli("table", "toy", "--published").err


def test_a_row_that_the_paper_repeats_is_shown_once(cli):
    found = published(cli)
    assert found.count(("dson", "sketch", 82.23)) == found.count(("fusion", "sketch", 49.4)) == 1


def test_each_backbones_rows_stand_together(cli):
    records = cli("table", "pacs", "--published", "--format", "json").json
    backbones = [re.search(r"with (\w+); sources", record["conditions"])[1] for record in records]
    assert [name for name, _ in groupby(backbones)] == ["resnet18", "resnet50", "alexnet"]


def test_a_data_set_without_runs_keeps_them_beside_one_with_runs(runs, cli):
    runs.row("bn", [10, 20, 30, 40], **PACS)
    assert ("dson", "average", 62.90) in published(cli, "office-home")


def test_other_domains_under_the_same_name_get_none(runs, cli):
    runs.row("bn", [1, 2, 3], dataset="pacs")
    assert published(cli) == []
