"""A table compares like with like, or says that it does not."""

import pytest

from dgbench import Workspace, tables
from dgbench.results.records import FROM_MEMORY
from dgbench.results.undeclared import UNDECLARED_ALIASES, UNDECLARED_FROM_MEMORY
from dgbench.studies.compare import Setting, compare
from dgbench.studies.schema import Study, StudyPart, StudyRow
from support import TINY_FLAGS, write_images, write_plugin

DOMAINS = ("north", "east", "south")


def marks(dataset="toy"):
    (table,) = tables(dataset)
    return {row.method: row.marks for row in table.rows}


def study(runs, *methods, domains=DOMAINS, **setting):
    stored, part = runs.store.runs(), StudyPart("toy", tuple(map(StudyRow, methods)), columns=domains)
    setting = Setting(stored[0].record.spec, domains, {name: f"images of {name}" for name in domains}, **setting)
    return compare(Study((part,)), part, setting, stored)


def test_scores_on_other_images_of_a_target_get_another_table(runs):
    for seed, (everything, test) in enumerate([(60, 40), (62, None), (None, 44)]):
        record = runs.add("bn", "north", None, seed)
        for value, size in ((everything, 60), (test, 15)):
            if value:
                runs.score(record, "north", value, size=size)
    found = {table.heading.conditions.rpartition("; ")[2]: table.rows[0].cells["north"] for table in tables("toy")}
    assert {words: cell.values for words, cell in found.items()} == {
        "scored on 60 images of north": {0: 60, 1: 62},
        "scored on 15 images of north": {0: 40, 2: 44},
    }
    assert study(runs, "bn", images={"north": 15}).lines[0].values["north"].cell.values == {0: 40, 2: 44}


def test_columns_that_were_scored_by_two_rules_are_not_averaged(runs):
    for target, rule in zip(DOMAINS, ("all", "all", "test"), strict=True):
        runs.score(runs.add("bn", target, None), target, 50, target_split=rule)
    assert sorted([cell.n for _, cell in table.rows[0].columns] for table in tables("toy")) == [
        [0, 0, 1, 0],
        [1, 1, 0, 0],
    ]


def test_seeds_that_draw_their_own_holdout_share_a_cell(runs):
    for seed in range(2):
        runs.score(runs.add("bn", "north", None, seed, protocol={"holdout": 0.2}), "north", 50, size=80 + seed)
    (table,) = tables("toy")
    assert table.rows[0].cells["north"].n == 2


def test_a_sweep_scores_again_when_the_target_split_changes(cli, tmp_path):
    body = """
        from pathlib import Path
        @register("mine", version=1)
        class Mine(Dataset):
            domains, classes, target_split = (Domain("north"), Domain("west")), ("cat", "dog"), {!r}
            def read(self, domain):
                files = sorted(Path({!r}, domain).glob("*/*.png"))
                return [ImageFile(f, f.parent.name, "test" if int(f.stem) < 3 else None) for f in files]
    """
    images = write_images(tmp_path / "images", ("north", "west"))
    flags = ["--protocol", "quick", "--backbone", "small", "--image-size", 32, "--steps", 2, "--batch-size", 4]
    for rule in ("all", "test"):
        plugin = write_plugin(tmp_path, body.format(rule, str(images)))
        done = cli("sweep", "mine", "--methods", "bn", "--targets", "west", *flags, "--workers", 0, "--plugin", plugin)
        assert "1 to do" in done.err
    assert "scored on 20 images of west" in done.out and "scored on 6 images of west" in done.out


def search(runs, method, seed=0, **searched):
    runs.add(method, "north", 50, seed)
    runs.add(method, "north", 60, seed, trial=1, searched={"protocol.optimizer.lr": 0.1} | searched)


def test_rows_that_differ_only_in_their_own_options_are_searched_alike(runs):
    search(runs, "bn")
    search(runs, "coral", weight=3.0)
    assert marks() == {"bn": (), "coral": ()}


@pytest.mark.parametrize("drawn", [{"protocol.optimizer.lr": 0.001}, {"protocol.augment.crop": 0.5}])
def test_other_ranges_of_the_protocol_mark_every_searched_row(runs, drawn):
    search(runs, "bn")
    search(runs, "coral", **drawn)
    (own,), (theirs,) = marks().values()
    assert own == theirs and "search ranges are unequal" in own and f"drew {next(iter(drawn))} from" in own


def test_other_ranges_of_a_method_mark_its_row(runs):
    for seed in range(2):
        search(runs, "bn", seed)
        search(runs, "coral", seed, weight=1.0 + seed)
    assert marks()["bn"] == () and "drew weight from" in marks()["coral"][0]


def test_runs_in_another_precision_or_on_another_device_are_marked_in_tables_and_studies(runs):
    runs.row("bn", (50, 50, 50), (50, 50, 50))
    runs.row("dson", (60, 60, 60), (60, 60, 60), made=("cuda", "fp32"))
    runs.row("sn", (50, 50, 50), (50, 50, 50))
    runs.add("sn", "east", 55, 1, made=("cpu", "bf16"))
    differ = "The precisions or devices differ: this row trained on"
    assert marks() == {
        "bn": (),
        "dson": (f"{differ} cuda in fp32, while other runs trained on cpu in fp32.",),
        "sn": (f"{differ} cpu in bf16 (seed 1 on east), while other runs trained on cpu in fp32.",),
    }
    assert {line.row.method: line.notes for line in study(runs, "bn", "dson", "sn").lines} == marks()


def test_one_score_that_adapted_takes_its_whole_row_out_of_the_table(runs):
    runs.row("bn", (50, 50, 50))
    runs.row("arm", (70, 70, 70))
    runs.score(runs.add("arm", "north", None, 1), "north", 90, adapted_itself=True)
    ordinary, apart = tables("toy")
    assert [[row.method for row in table.rows] for table in (ordinary, apart)] == [["bn"], ["arm"]]
    assert not ordinary.heading.adaptation and "by the method itself" in apart.heading.adaptation
    assert "not generalisation" in study(runs, "arm").lines[0].notes[0]


def test_a_method_from_memory_has_a_footnote_even_if_its_record_is_older(runs, cli):
    runs.add("metareg", "north", 50)
    runs.add("metareg", "north", 50, version="2")
    assert [row.notes for row in tables("toy")[0].rows] == [(FROM_MEMORY,), ()]
    assert FROM_MEMORY in cli("train", "tf-cnn", *TINY_FLAGS, "--target", "ink").err
    assert tables("demo")[0].rows[0].notes.count(FROM_MEMORY) == 1


def test_what_is_assumed_of_older_records_is_what_the_methods_declare():
    methods = Workspace().registry.all("methods")
    assert all(each.cls.from_memory for each in methods if (each.name, each.version) in UNDECLARED_FROM_MEMORY)
    assert UNDECLARED_ALIASES.items() <= {(alias, each.name) for each in methods for alias in each.aliases}


def test_an_alias_names_a_row_without_its_plugin(runs, cli, tmp_path):
    runs.add("bn", "north", 50)
    assert tables("toy", baseline="ERM")[0].baseline.method == "bn"
    assert cli("table", "toy", "--explain", "erm:north").code == 0
    plugin = write_plugin(tmp_path, '@register("same", aliases=["noop"])\nclass Same(Wrapper): pass')
    flags = ["--targets", "ink", "--steps", 2, "--batch-size", 4, "--workers", 0, "--plugin", plugin, "--json"]
    found = cli("sweep", "demo", "--methods", "erm,erm+noop", "--baseline", "erm", *flags).json
    assert {cell["baseline"] for cell in found} == {"bn"}
    assert tables("demo", baseline="erm+noop")[0].baseline.method == "bn+same"


def test_a_domain_is_never_taken_for_a_word_of_ours(runs, sheet, grid):
    domains = ("average", "worst", "drop")
    runs.row("bn", (10, 20, 60), domains=domains)
    means = {record["target"]: float(record["mean"]) for record in sheet("toy")}
    assert means == {"average (domain)": 10, "worst": 20, "drop": 60, "average": 30}
    assert grid("toy", "--worst")[0] == ["Method", "average (domain)", "worst (domain)", "drop", "Avg.", "Worst"]
    found = study(runs, "bn", domains=domains)
    means = [(column, found.lines[0].values[column].cell.mean) for column in found.columns]
    assert means == [("average (domain)", 10), ("worst", 20), ("drop (domain)", 60), ("average", 30)]
