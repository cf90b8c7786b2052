"""Cells, rows and which runs share a table."""

import json
import shutil
import subprocess
import sys

import pytest

import dgbench
from dgbench.spec import DomainSpec
from dgbench.tabulation.find import tables_of
from dgbench.tabulation.select.marks import near_chance
from support import subprocess_environment, write_images


def test_a_cell_is_the_mean_and_standard_error_of_its_seeds(runs, cells):
    runs.row("bn", [60, 70, 80], [62, 66, 82], [67, 65, 78])
    table = cells("toy")
    north = table["bn", "north"]
    assert (north["mean"], north["n"]) == (63, 3)
    assert north["stderr"] == pytest.approx((26 / 2 / 3) ** 0.5)
    # Every seed averages 70, although no cell is without error.
    assert [table["bn", "average"][key] for key in ("mean", "stderr", "n")] == [70, 0, 3]


def test_markdown_has_the_data_sets_order_and_the_best_in_bold(runs, grid):
    runs.row("dson", [61, 70.04, 50], [63, 70.04, 50])
    runs.row("bn", [60, 70, 80], [62, 70, 82])
    assert grid("toy") == [
        ["Method", "north", "east", "south", "Avg."],
        ["ERM", "61.0 ± 1.0", "**70.0 ± 0.0**", "**81.0 ± 1.0**", "**70.7 ± 0.7**"],
        ["DSON", "**62.0 ± 1.0**", "**70.0 ± 0.0**", "50.0 ± 0.0", "60.7 ± 0.3"],
    ]


def test_csv_leaves_what_does_not_exist_empty_and_json_has_the_same_records(runs, cli, sheet):
    runs.add("bn", "east", 70.25, options={"frozen": True})
    assert cli("table", "toy", "--format", "csv").out.startswith(
        "protocol,conditions,method,version,variant,target,mean,stderr,n,"
    )
    rows = sheet("toy")
    assert [[row[key] for key in ("variant", "target", "mean", "stderr", "n")] for row in rows] == [
        ["frozen=true", "north", "", "", "0"],
        ["frozen=true", "east", "70.25", "", "1"],
        ["frozen=true", "south", "", "", "0"],
        ["frozen=true", "average", "", "", "0"],
    ]
    records = cli("table", "toy", "--format", "json").json
    assert [{key: "" if value is None else str(value) for key, value in r.items()} for r in records] == rows


@pytest.mark.parametrize(("metric", "mean"), [("accuracy", 70), ("balanced-accuracy", 69), ("macro-f1", 68)])
def test_metric(runs, cells, metric, mean):
    runs.add("bn", "east", 70)
    assert cells("toy", "--metric", metric)["bn", "east"]["mean"] == mean


def test_worst_is_the_lowest_mean_of_a_complete_row(runs, cells, grid):
    runs.row("bn", [50, 58, 80], [70, 58, 80])
    runs.add("dson", "east", 10)
    assert [line[-1] for line in grid("toy", "--worst")] == ["Worst", "58.0 ± 0.0 (east)", "-"]
    table = cells("toy", "--worst")
    assert (table["bn", "average"]["worst_target"], table["bn", "average"]["worst_mean"]) == ("east", 58)
    assert table["dson", "average"]["worst_target"] is None


def test_options_and_versions_are_rows(runs, grid):
    runs.add("bn", "east", 70)
    runs.add("bn", "east", 71, options={"frozen": True})
    runs.add("sn", "east", 72)
    runs.add("sn", "east", 73, version="2")
    assert [line[0] for line in grid("toy")[1:]] == ["ERM", "ERM (frozen=true)", "SN (version 1)", "SN (version 2)"]


@pytest.mark.parametrize(
    "other",
    [
        {"protocol": {"steps": 50}},
        {"protocol": {"label_noise": 0.2}},
        {"data_options": {"per_class": 5}},
        {"images": {"north": "other images"}},
        {"sources": ["north"]},
        {"unlabelled": DomainSpec("east", "images of east")},
    ],
)
def test_other_conditions_get_another_table_which_says_so(runs, sheet, other):
    runs.add("bn", "east", 70)
    runs.add("bn", "east", 10, seed=1, **other)
    rows = [row for row in sheet("toy") if row["mean"] and row["target"] == "east"]
    assert sorted(row["mean"] for row in rows) == ["10.0", "70.0"]
    assert rows[0]["conditions"] != rows[1]["conditions"]


def test_a_diverged_seed_counts_in_the_table_of_each_version_of_the_target(runs, sheet):
    runs.score(runs.add("bn", "east", 70), "east", 60, domain=DomainSpec("east", "other images"))
    runs.add("bn", "east", None, seed=1, status="diverged")
    rows = [row for row in sheet("toy") if row["target"] == "east"]
    assert sorted((row["mean"], row["diverged"]) for row in rows) == [("60.0", "1"), ("70.0", "1")]


def test_a_domain_added_after_training_has_its_own_table(runs, sheet):
    runs.score(runs.add("bn", "east", 70), "west", 60)
    added = [row for row in sheet("toy") if row["conditions"].endswith("sources: north, south")]
    assert [(row["target"], row["mean"]) for row in added] == [("west", "60.0"), ("average", "60.0")]


@pytest.mark.parametrize("kind", [{"split": "val"}, {"branch": "north"}, {"foreign": True}, {"weights": "last"}])
def test_only_the_selected_weights_ordinary_score_is_shown(runs, cells, kind):
    runs.score(runs.add("bn", "east", None), "east", 99, **kind)
    assert cells("toy")["bn", "east"]["mean"] is None


def test_test_time_adaptation_has_labelled_tables_of_its_own(runs, cli, sheet):
    first, second = runs.add("bn", "east", 70), runs.add("bn", "east", 72, seed=1)
    runs.add("sn", "east", 60)
    runs.score(first, "east", 90, adaptation="tent")
    rows = [row for row in sheet("toy") if row["mean"]]
    assert [(row["method"], row["mean"], "adaptation by tent" in row["conditions"]) for row in rows] == [
        ("bn", "71.0", False),
        ("sn", "60.0", False),
        ("bn", "90.0", True),
    ]
    assert f"dgbench eval {second.id} --target east --adapt tent" in cli("table", "toy").out


def test_single_sources_make_a_matrix(runs, grid, sheet):
    for method, offset in (("bn", 0), ("sn", 1)):
        runs.score(runs.add(method, "east", 10 + offset, sources=["north"]), "south", 20 - 2 * offset)
        runs.score(runs.add(method, "north", 30 + offset, sources=["south"]), "east", 40 + offset)
    assert grid("toy") == [
        ["Method", "Source", "north", "east", "south", "Avg."],
        ["ERM", "north", "", "10.0", "**20.0**", "**15.0**"],
        ["ERM", "south", "30.0", "40.0", "", "35.0"],
        ["SN", "north", "", "**11.0**", "18.0", "14.5"],
        ["SN", "south", "**31.0**", "**41.0**", "", "**36.0**"],
    ]
    assert {row["conditions"].rpartition("; ")[2] for row in sheet("toy")} == {"sources: north", "sources: south"}


def test_diverged_seeds_are_not_hidden(runs, grid, cells, cli):
    runs.row("bn", [60, 70, 80], [62, 70, 80])
    runs.add("bn", "north", None, seed=2, status="diverged")
    runs.add("sn", "north", None, status="diverged")
    _, bn, sn = grid("toy")
    assert (bn[1], sn[:2]) == ("61.0 ± 1.0 [c]", ["SN [d,e]", "diverged"])
    text = cli("table", "toy").out
    assert "[c] This has 2 of 3 seeds (1 diverged)." in text and "[d] This has 0 of 1 seed (1 diverged)." in text
    assert "1 run of 7 diverged" in cells("toy")["bn", "north"]["notes"]


def test_missing_seeds_are_marked_and_leave_the_average_without_an_error(runs, cells, cli):
    runs.row("bn", [60, 70, 80], [62, 70, 80])
    runs.row("sn", [60, 70, 80])
    runs.add("sn", "east", 76, seed=1)
    table = cells("toy")
    assert table["bn", "average"]["notes"] is None
    assert table["sn", "average"]["notes"] == "This row lacks seed 1 on north, south."
    assert [table["sn", "average"][key] for key in ("mean", "stderr", "n")] == [71, None, None]
    assert (
        "dgbench sweep toy --methods sn --protocol quick --targets north,south --seeds 2\n" in cli("table", "toy").out
    )


def test_validation_near_chance_is_marked(runs, cells):
    runs.add("bn", "east", 70, val=40)
    runs.add("sn", "east", 70, val=23)
    table = cells("toy")
    assert table["bn", "east"]["notes"] is None
    assert "near chance" in table["sn", "east"]["notes"]
    assert near_chance(55, 2) and not near_chance(5, 345)


def test_an_empty_cell_or_table_names_the_command(runs, cli):
    empty = cli("table", "pacs")
    assert (empty.code, empty.out) == (0, "")
    assert "dgbench train METHOD --dataset pacs" in empty.err
    runs.add("bn", "east", 70, options={"frozen": True}, protocol={"steps": 5, "freeze_bn": True})
    command = (
        "dgbench train bn --dataset toy --protocol quick --steps 5 --set protocol.freeze_bn=true --set frozen=true"
    )
    assert f"{command} --target north  # and likewise south" in cli("table", "toy").out


@pytest.mark.parametrize("damage", [b"", b'{"format": 1, "id": "', b"\xff\xfe", b"[]", b'{"format": 1}'])
@pytest.mark.parametrize("pattern", ["run.json", "evaluations/*.json"])
def test_a_damaged_record_is_named_and_skipped(runs, cli, damage, pattern):
    runs.add("bn", "east", 70)
    (path,) = runs.store.folder(runs.add("bn", "east", 10, seed=1).id).path.glob(pattern)
    path.write_bytes(damage)
    result = cli("table", "toy", "--format", "json")
    assert f"{path} is damaged" in result.err
    assert [record["mean"] for record in result.json] == [None, 70, None, None]


@pytest.mark.parametrize("keep", [True, False])
def test_a_newer_record_asks_for_an_upgrade(runs, cli, keep):
    runs.add("bn", "east", 70)
    path = runs.store.folder(runs.add("bn", "east", 10, seed=1).id).path / "run.json"
    path.write_text(json.dumps((json.loads(path.read_text()) if keep else {}) | {"format": 99}))
    assert f"{path} was written by a newer dgbench" in cli("table", "toy").err


def test_a_record_with_a_broken_spec_is_named_and_skipped(runs, cli):
    path = runs.store.folder(runs.add("bn", "east", 70).id).path / "run.json"
    runs.add("bn", "east", 10, seed=1)
    record = json.loads(path.read_text())
    for spec in (record["spec"] | {"seed": "zero"}, {}):
        path.write_text(json.dumps(record | {"spec": spec}))
        result = cli("table", "toy")
        assert result.code == 0 and f"{path} is damaged" in result.err


def test_a_copied_run_counts_once_and_replaced_weights_not_at_all(runs, cells):
    record = runs.add("bn", "east", 70)
    folder = runs.store.folder(record.id).path
    shutil.copytree(folder, folder.with_name(f"{record.id} (copy)"))
    assert len(dgbench.tables("toy")[0].rows[0].cells["east"].seeds[0].trials) == 1
    (folder / "run.json").write_text((folder / "run.json").read_text().replace(" at 5", " at 6"))
    assert cells("toy")["bn", "east"]["mean"] is None


def test_protocol_picks_tables(runs, cells):
    runs.add("bn", "east", 70)
    runs.add("bn", "east", 10, protocol={"steps": 5}, labels={"protocol": "bsf"})
    assert cells("toy", "--protocol", "bsf")["bn", "east"]["mean"] == 10


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["toi"], "Did you mean 'toy'?"),
        (["toy", "--protocol", "quik"], "Did you mean 'quick'?"),
        (["toy", "--baseline", "bnn"], "Did you mean 'bn'?"),
        (["toy", "--explain", "bnn:east"], "Did you mean 'bn'?"),
        (["toy", "--explain", "bn:eats"], "Did you mean 'east'?"),
        (["toy", "--settings", "--worst"], "does not go with --worst"),
    ],
)
def test_bad_input(runs, cli, arguments, message):
    runs.add("bn", "east", 70)
    result = cli("table", *arguments)
    assert (result.code, result.out) == (2, "")
    assert message in result.err


def test_several_data_sets_add_their_averages(runs, grid, sheet):
    runs.row("bn", [60, 70, 80], [62, 72, 82])
    runs.row("sn", [60, 70, 80], [60, 70, 80])
    runs.row("bn", [10, 20], [16, 26], dataset="duo", domains=("day", "night"))
    assert grid("toy", "duo", "TOY")[-3:] == [
        ["Method", "toy", "duo", "Avg."],
        ["ERM", "**71.0 ± 1.0**", "18.0 ± 3.0", "44.5 ± 2.0"],
        ["SN", "70.0 ± 0.0", "-", "-"],
    ]
    overall = [row for row in sheet("toy", "duo") if row["dataset"] == "toy, duo"]
    assert [(row["method"], row["target"], row["mean"]) for row in overall] == [
        ("bn", "average", "44.5"),
        ("sn", "average", ""),
    ]


def test_averages_pair_like_conditions_or_say_that_they_cannot(runs, cli):
    runs.row("bn", [60, 70, 80])
    runs.row("bn", [0, 0, 0], protocol={"steps": 5})
    runs.row("bn", [20, 20, 20], dataset="duo", protocol={"steps": 7})
    assert "no table of averages" in cli("table", "toy", "duo").err
    runs.row("bn", [30, 30, 30], dataset="duo")
    (averages,) = [table for table in dgbench.tables(["toy", "duo"]) if table.heading.of_averages]
    assert averages.rows[0].average.mean == 50


def test_tables_of_given_runs(runs, workspace):
    ids = [runs.add("bn", "east", 70).id, runs.add("bn", "east", 30, dataset="duo").id]
    runs.add("bn", "east", 0, seed=1)
    toy, duo, averages = tables_of(ids, baseline="sn", workspace=workspace)
    assert [table.rows[0].cells["east"].mean for table in (toy, duo)] == [70, 30]
    assert averages.targets == ("toy", "duo")
    assert "The baseline sn has no runs" in toy.notes[0]


def test_help_and_table_import_no_torch(runs, tmp_path):
    runs.row("bn", [60, 70, 80], [62, 66, 82])
    runs.row("sn", [61, 70, 80], [62, 67, 85])
    runs.add("bn", "east", 70, dataset=None, labels={"dataset": "sites"})
    write_images(tmp_path / "sites", count=2)
    script = """
import sys
from contextlib import suppress
from dgbench.cli import main
for line in ("--help", "table pacs", "table sites", "table toy --baseline bn", "table toy --explain sn"):
    with suppress(SystemExit):
        main(line.split())
sys.exit("torch" in sys.modules)
"""
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=subprocess_environment(), capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    assert "Holm p" in result.stdout and "To repeat these runs" in result.stdout
