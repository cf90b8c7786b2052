"""Choosing among our own trials, and showing the choice."""

import shutil

import pytest

SWEEP = "dgbench sweep toy --methods bn --protocol quick --targets east --seeds 1 --trials 3"


def helper(runs, trial, held_out, score, on_target=0, **fields):
    """Trains on one domain: neither the target, east, nor `held_out`."""
    source = "north" if held_out == "south" else "south"
    record = runs.add("bn", held_out, None, last=score, trial=trial, sources=[source], role="helper", **fields)
    if record.last:
        runs.score(record, held_out, 100 - score)
        runs.score(record, "east", on_target, "last")
    return record


@pytest.fixture
def search(runs):
    """Three trials for the target east. Each rule prefers another, and no two scores are alike."""
    trials = [runs.add("bn", "east", 50 + trial, val=val, trial=trial) for trial, val in enumerate([90, 80, 70])]
    for trial, (record, on_val) in enumerate(zip(trials, [10, 20, 30], strict=True)):
        runs.score(record, "east", 60 + trial, "last", oracle=(on_val, 79 - trial))
    helpers = {
        (trial, held_out): helper(runs, trial, held_out, score, on_target=0 if trial == 1 else 100)
        for trial, pair in enumerate([(70, 20), (50, 50), (20, 70)])
        for held_out, score in zip(("north", "south"), pair, strict=True)
    }
    return trials, helpers


def remove(runs, record, pattern=None):
    folder = runs.store.folder(record.id).path
    shutil.rmtree(folder / pattern if pattern else folder)


@pytest.mark.parametrize(("select", "trial", "score"), [("source", 0, 50), ("leave-one-out", 1, 61), ("oracle", 2, 77)])
def test_each_rule_chooses_by_its_own_criterion(search, cells, cli, select, trial, score):
    cell = cells("toy", "--select", select)["bn", "east"]
    assert (cell["mean"], cell["runs"]) == (score, search[0][trial].id)
    assert cells("toy", "--select", select, "--metric", "macro-f1")["bn", "east"]["mean"] == score - 2
    assert ("looked at the target" in cli("table", "toy", "--select", select).out) == (select == "oracle")


@pytest.mark.parametrize("select", ["source", "leave-one-out", "oracle"])
def test_a_missing_trial_leaves_the_seed_out(search, runs, cells, select):
    remove(runs, search[0][1])
    cell = cells("toy", "--select", select)["bn", "east"]
    assert (cell["mean"], cell["incomplete"]) == (None, 1)
    assert "some of its trials are missing (seed 0 on east)" in cell["notes"]


def test_a_seed_with_fewer_trials_is_left_out(search, runs, grid, cli):
    runs.add("bn", "east", 99, seed=1)
    row = grid("toy")[1]
    assert row[0].startswith("ERM [a") and row[2] == "50.0"
    assert "[a] This has 1 of 2 seeds (1 incomplete)." in cli("table", "toy").out
    assert "--targets north,east,south --seeds 2 --trials 3" in cli("table", "toy").out


def test_an_unfinished_trial_leaves_the_seed_out(search, runs, cells):
    runs.add("bn", "east", None, trial=3, status="unfinished")
    cell = cells("toy")["bn", "east"]
    assert cell["mean"] is None and "unfinished" in cell["notes"]


@pytest.mark.parametrize(("select", "trial"), [("source", 0), ("leave-one-out", 1), ("oracle", 2), ("oracle", 0)])
def test_a_trial_without_a_score_is_not_replaced_by_the_next(search, runs, cells, select, trial):
    remove(runs, search[0][trial], "evaluations")
    cell = cells("toy", "--select", select)["bn", "east"]
    assert (cell["mean"], cell["incomplete"]) == (None, 1)


@pytest.mark.parametrize("unlike", [{"seed": 1}, {"searched": {"x": 1}}, {"protocol": {"steps": 5}}, {"version": "2"}])
def test_leave_one_out_needs_each_trials_own_helpers(search, runs, cli, cells, unlike):
    remove(runs, search[1][2, "north"])
    helper(runs, 2, "north", 20, **unlike)
    assert cells("toy", "--select", "leave-one-out")["bn", "east"]["mean"] is None
    assert "--trials 3 --select leave-one-out" in cli("table", "toy", "--select", "leave-one-out").out


def test_a_diverged_trial_loses_and_is_counted(runs, cells):
    runs.add("bn", "east", None, status="diverged")
    runs.add("bn", "east", 51, trial=1)
    cell = cells("toy")["bn", "east"]
    assert (cell["mean"], cell["diverged"]) == (51, 0)
    assert "1 run of 2 diverged" in cell["notes"]


def test_a_trial_whose_helper_diverged_loses(search, runs, cells):
    helper(runs, 1, "north", None, status="diverged")
    cell = cells("toy", "--select", "leave-one-out")["bn", "east"]
    assert cell["mean"] == 60  # trials 0 and 2 tie, and the earlier wins
    assert "diverged" in cell["notes"]


def test_one_trial_needs_no_helpers_and_says_that_nothing_was_chosen(runs, cli):
    runs.add("bn", "east", 50, last=60)
    text = cli("table", "toy", "--select", "leave-one-out").out
    assert "60.0" in text and "nothing to choose" in text


def test_the_oracle_needs_a_validation_split(runs, cells):
    runs.add("bn", "east", 50, last=60)
    cell = cells("toy", "--select", "oracle")["bn", "east"]
    assert cell["mean"] is None and "no validation split" in cell["notes"]


def test_unequal_budgets_mark_both_rows(search, runs, cells):
    assert "unequal" not in cells("toy")["bn", "east"]["notes"]
    runs.add("sn", "east", 40)
    table = cells("toy")
    assert "unequal: this row had 3 trials for each seed" in table["bn", "east"]["notes"]
    assert "unequal: this row had 1 trial for each seed" in table["sn", "east"]["notes"]


def test_adapted_scores_follow_the_ordinary_choice(search, runs, sheet):
    runs.score(search[0][1], "east", 99, adaptation="tent")
    assert [row["mean"] for row in sheet("toy") if row["target"] == "east"] == ["50.0", ""]


def test_settings_are_those_of_the_chosen_trial(search, grid):
    assert grid("toy", "--select", "oracle", "--settings") == [
        ["method", "target", "seed", "trial", "run", "step", "criterion", "score", "settings"],
        ["ERM", "east", "0", "2", search[0][2].id, "10", "30.00", "77.00", "protocol.optimizer.lr=0.25"],
    ]


def test_explain_lists_every_run_and_the_command(search, cli):
    trials, helpers = search
    records = cli("table", "toy", "--select", "leave-one-out", "--explain", "bn:E", "--format", "json").json
    assert [(r["run"], r["status"], r["criterion"], r["score"]) for r in records] == [
        (trials[0].id, "finished", 45, None),
        (trials[1].id, "chosen", 50, 61),
        (trials[2].id, "finished", 45, None),
    ]
    assert records[1]["helpers"].split() == [helpers[1, "north"].id, helpers[1, "south"].id]
    assert records[1]["command"] == f"{SWEEP} --select leave-one-out"
    assert f"    {SWEEP}\n" in cli("table", "toy", "--explain", "bn").out


def test_explain_names_a_row_by_its_options(runs, cli):
    runs.add("bn", "east", 50)
    run = runs.add("bn", "east", 51, seed=2, options={"layers": [1, 2], "rate": 0.001})
    (record,) = cli("table", "toy", "--explain", "bn[rate=1e-3, layers=1,2]:east", "--format", "json").json
    assert record["run"] == run.id
    assert record["command"].endswith("--set layers=1,2 --set rate=0.001 --seed 2 --target east")
    assert "To make the runs" in cli("table", "toy", "--explain", "bn:north").out
