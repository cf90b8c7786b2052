"""`table --published`."""

import re
from collections import defaultdict
from dataclasses import asdict
from itertools import groupby
from statistics import fmean

import pytest

from dgbench.spec import DomainSpec, MethodSpec
from dgbench.studies.published import published_alone
from dgbench.tabulation.select import lowered
from dgbench.tabulation.table import AVERAGE
from support import DOMAINBED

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


def of_domainbed(cli, dataset, *flags):
    records = cli("table", dataset, "--published", "--format", "json", *flags).json
    return {(r["method"], r["target"]): r["mean"] for r in records if "Gulrajani" in r["conditions"]}


def test_domainbeds_rows_go_with_its_protocol_and_follow_the_selection(runs, cli):
    runs.add("bn", "sketch", 40, **PACS)
    assert of_domainbed(cli, "pacs") == {}
    runs.add("sn", "sketch", 40, **PACS, labels={"protocol": "domainbed"}, protocol={"backbone": "resnet50"})
    found = of_domainbed(cli, "pacs")
    assert [found["bn", target] for target in (*PACS["domains"], "average")] == [84.7, 80.8, 97.2, 79.3, 85.5]
    assert len(found) == 14 * 5
    assert of_domainbed(cli, "pacs", "--select", "oracle")["bn", "average"] == 86.7


@pytest.mark.parametrize(
    "fields",
    [
        {"sources": ["photo"]},
        {"protocol": {"label_noise": 0.5}},
        {"unlabelled": DomainSpec("sketch", "images of sketch")},
        {"domains": ("sketch", "photo", "mine")},
    ],
)
def test_another_task_under_that_protocol_gets_none_of_them(runs, cli, fields):
    runs.add("bn", "sketch", 40, **PACS | fields, labels={"protocol": "domainbed"})
    assert of_domainbed(cli, "pacs") == {}


@pytest.mark.parametrize(
    ("select", "averages"), [("source", [66.6, 67.5]), ("leave-one-out", [63.2, 65.0]), ("oracle", [68.7, 69.2])]
)
def test_domainbeds_cells_give_its_averages_over_the_data_sets(workspace, select, averages):
    means = defaultdict(list)
    for name in ("colored-mnist", "rotated-mnist-70k", "vlcs", "pacs", "office-home", "terra-incognita", "domainnet"):
        (table,) = published_alone(name, protocol="domainbed", select=select)
        domains = workspace.registry.get("datasets", name).cls.domains
        for row in table.published:
            means[row.method].append(fmean(row.values[domain.name] for domain in domains))
            assert row.values[AVERAGE] == pytest.approx(means[row.method][-1], abs=0.1)
    assert [fmean(means[method]) for method in ("bn", "coral")] == pytest.approx(averages, abs=0.1)


def test_a_default_weight_below_domainbeds_gets_a_footnote_under_its_protocol(runs, cli):
    def notes(protocol, *flags):
        records = cli("table", "pacs", "--protocol", protocol, "--format", "json", *flags).json
        return {(r["method"], r["variant"] or ""): r["notes"] or "" for r in records if r["protocol"] != "published"}

    for protocol, options in [("domainbed", {}), ("domainbed", {"weight": 100.0}), ("quick", {})]:
        conditions = {"labels": {"protocol": protocol}, "protocol": {"steps": len(protocol)}}
        runs.add("irm", "sketch", 40, **PACS, **conditions, options=options)
    told = "The default weight is 0.1 where DomainBed's is 100, so that it also learns under SGD."
    for flags in ((), ("--published",)):
        found = notes("domainbed", *flags)
        assert f"{told} For DomainBed's, pass --set weight=100 --set rescale=false." in found["irm", ""]
        assert "DomainBed's" not in found["irm", "weight=100"]
    assert "DomainBed's" not in notes("quick")["irm", ""]
    assert told in cli("table", "pacs", "--published").out


@pytest.mark.parametrize(("weight", "theirs"), (DOMAINBED["default weights"] | {"trm weight": 1}).items())
def test_that_footnote_gives_domainbeds_own_default(workspace, weight, theirs):
    name, key = weight.split()
    defaults = asdict(workspace.registry.get("methods", name).cls.Options())
    notes = lowered.notes(MethodSpec(name, "1", defaults=defaults))
    if defaults[key] == theirs:
        assert notes == ()
    else:
        assert f" {key} is {defaults[key]:g} where DomainBed's is {theirs:g}," in notes[0]
        assert f"--set {key}={theirs:g}" in notes[0]
