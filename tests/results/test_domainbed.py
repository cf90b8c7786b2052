"""Importing DomainBed's sweeps."""

import json
import math
import random
import shutil
import subprocess
import sys
from itertools import product

import pytest

from dgbench.results.store import Store
from support import DOMAINBED, subprocess_environment

FLAT = {"in": [0.5] * 3, "out": [0.8] * 3}


def line(step, accuracies=FLAT, loss=1.0, hparams=None, **arguments):
    args = {"dataset": "ColoredMNIST", "algorithm": "ERM", "test_envs": [2], "trial_seed": 0, "hparams_seed": 0}
    args |= {"seed": 1, "steps": None, "hparams": None, "holdout_fraction": 0.2, "output_dir": "out"} | arguments
    fields = {f"env{n}_{split}_acc": value for split, values in accuracies.items() for n, value in enumerate(values)}
    drawn = {"lr": 0.001 * (args["hparams_seed"] + 1)} | (hparams or {})
    args["hparams"] = hparams and json.dumps(hparams)
    return json.dumps(fields | {"step": step, "loss": loss, "args": args, "hparams": drawn}, sort_keys=True) + "\n"


def at(score, source=0.8, oracle=0.5):
    """The target is domain 2."""
    return {"in": [0.9, 0.9, score], "out": [source, source, oracle]}


@pytest.fixture
def sweep(tmp_path):
    def write(name, *lines, done=True):
        folder = tmp_path / "sweep" / name
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "results.jsonl").write_text("".join(lines))
        if done:
            (folder / "done").write_text("done")
        return folder

    return write


@pytest.fixture
def load(cli, tmp_path):
    return lambda *flags: cli("import", "domainbed", tmp_path / "sweep", "--json", *flags)


@pytest.fixture
def cell(cells):
    return lambda *flags: cells("colored-mnist", *flags)["erm", "minus90"]


def snapshot(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}


def test_the_real_sample_gives_domainbeds_own_means(real_data, cli, cells):
    sample = real_data.parent / "samples" / "domainbed_sweep"
    if not sample.is_dir():
        pytest.skip(f"there is no {sample}")
    assert cli("import", "domainbed", sample).out == "Imported 40 new runs.\n"
    for select, means in DOMAINBED["means of the sample"].items():
        table = cells("vlcs", "--select", select)
        assert [(method, target[0]) for method, target in table] == [("erm", letter) for letter in "clsva"]
        assert [record["mean"] for record in table.values()] == pytest.approx([*means, sum(means) / 4])


def write_sweep_with_ties(folder):
    """Two seeds of three trials. What selects has only two values, so the target's mean shows how ties are broken."""
    draw = random.Random(0).random
    for seed, trial, held in product(range(2), range(3), ([0], [1], [2], [0, 1], [0, 2], [1, 2])):
        run = folder / f"{seed}-{trial}-{'-'.join(map(str, held))}"
        run.mkdir(parents=True)
        with (run / "results.jsonl").open("w") as log:
            for step in (0, 100, 200):
                accuracies = {split: [0.7 if draw() < 0.7 else 0.6 for _ in range(3)] for split in ("in", "out")}
                if len(held) == 1:
                    accuracies["in"][held[0]] = draw()
                log.write(line(step, accuracies, test_envs=held, trial_seed=seed, hparams_seed=trial))
        (run / "done").write_text("done")


def test_a_sweep_with_ties_gives_domainbeds_own_means(load, cells, tmp_path):
    write_sweep_with_ties(tmp_path / "sweep")
    assert load().json["new"] == 36
    for select in ("source", "leave-one-out", "oracle"):
        *found, _ = (record["mean"] for record in cells("colored-mnist", "--select", select).values())
        assert found == pytest.approx(DOMAINBED["means of the sweep with ties"][select])


@pytest.mark.parametrize(("select", "score"), [("source", 11), ("leave-one-out", 22), ("oracle", 23)])
def test_each_rule_chooses_its_checkpoint_and_trial(sweep, load, cell, select, score):
    sweep("a", line(0, at(0.11, source=0.9)), line(100, at(0.12, oracle=1)), line(200, at(0.13, oracle=0.1)))
    sweep("b", *(line(100 * n, at(0.21 + n / 100, oracle=0.2), hparams_seed=1) for n in range(3)))
    for trial, curve in enumerate([(0.6, 0.6, 0.6), (0.1, 0.7, 0.1)]):
        for held_out in (0, 1):
            # Everything but the held-out source's in-split points the other way.
            steps = [{"in": [v if n == held_out else 1 - v for n in range(3)], "out": [1 - v] * 3} for v in curve]
            lines = (line(100 * n, step, hparams_seed=trial, test_envs=[held_out, 2]) for n, step in enumerate(steps))
            sweep(f"helper{trial}{held_out}", *lines)
    assert load().json["new"] == 6
    assert cell("--select", select)["mean"] == pytest.approx(score)


def test_ties_go_to_the_earlier_checkpoint_and_the_later_trial(sweep, load, cell):
    sweep("a", line(0, at(0.1), hparams_seed=2), line(100, at(0.2), hparams_seed=2))
    sweep("b", line(0, at(0.3), hparams_seed=10), line(100, at(0.4), hparams_seed=10))
    load()
    assert cell()["mean"] == 30


def test_leave_one_out_without_its_runs_says_so(sweep, load, cell):
    sweep("a", line(0))
    sweep("b", line(0, test_envs=[0, 2]))
    load()
    record = cell("--select", "leave-one-out")
    assert record["mean"] is None and "no trial has all its leave-one-out runs" in record["notes"]
    sweep("c", line(0, test_envs=[1, 2]))
    sweep("d", line(0, at(0.9), hparams_seed=1))
    load()
    record = cell("--select", "leave-one-out")
    assert record["mean"] == 50 and "passed over (seed 0 on −90%)" in record["notes"]


def test_imported_rows_are_marked_and_apart_from_ours(sweep, load, runs, sheet, cli, workspace):
    sweep("a", line(0, at(0.6)))
    sweep("b", line(0, at(0.7), trial_seed=1))
    load()
    assert Store(workspace.results).runs() == []
    runs.add("erm", "minus90", 10, dataset="colored-mnist", domains=("plus90", "plus80", "minus90"))
    rows = [row for row in sheet("ColoredMNIST") if row["mean"]]
    assert [(row["protocol"], row["mean"], row["stderr"]) for row in rows] == [
        ("quick", "10.0", ""),
        ("imported", "65.0", "5.0"),
    ]
    text = cli("table", "colored-mnist", "--protocol", "imported").out
    assert "imported from DomainBed" in text and "by n and we by n - 1" in text and "10.0" not in text


@pytest.mark.parametrize(
    "other", [{"steps": 1}, {"holdout_fraction": 0.1}, {"hparams": {"resnet18": True}}, {"task": "domain_adaptation"}]
)
def test_other_arguments_get_another_table(sweep, load, sheet, other):
    sweep("a", line(0, at(0.6)))
    sweep("b", line(0, at(0.7), trial_seed=1, **other))
    load()
    assert len({row["conditions"] for row in sheet("colored-mnist") if row["mean"]}) == 2


def test_an_algorithms_own_fixed_hyperparameter_is_a_row(sweep, load, grid):
    sweep("a", line(0, algorithm="CORAL", dataset="Farm"))
    sweep("b", line(0, algorithm="CORAL", dataset="Farm", hparams={"mmd_gamma": 2}, task="domain_generalization"))
    load()
    assert [row[:2] for row in grid("farm")] == [["Method", "env0"], ["CORAL", "-"], ["CORAL (mmd_gamma=2)", "-"]]


def test_domainbeds_rotated_mnist_is_our_70k_one(sweep, load, sheet):
    sweep("a", line(0, {"in": [0.5] * 6, "out": [0.8] * 6}, dataset="RotatedMNIST"))
    assert load().json["datasets"] == ["rotated-mnist-70k"]
    assert [row["target"] for row in sheet("rotated-mnist-70k") if row["mean"]] == ["30"]
    sweep("b", line(0, {"in": [0.5] * 5, "out": [0.8] * 5}, dataset="WILDSCamelyon"))
    load()
    assert {(row["dataset"], row["target"]) for row in sheet("camelyon17") if row["mean"]} == {
        ("wilds-camelyon", "hospital_2")
    }


def test_unfinished_runs_are_counted_and_come_in_once_done(sweep, load, cell, tmp_path):
    sweep("a", line(0, at(0.1)))
    running = line(0, at(0.9, source=0.9), hparams_seed=1)
    sweep("b", running, running[:40], done=False)
    (tmp_path / "sweep" / ("0a" * 16)).mkdir()
    assert load().json["unfinished"] == 2
    assert cell()["mean"] == 10 and "1 unfinished run" in cell()["notes"]
    sweep("b", running)
    assert load().json["new"] == 1
    assert cell()["mean"] == 90 and "unfinished" not in cell()["notes"]


def test_a_restarted_run_keeps_its_last_attempt(sweep, load, cell):
    first = [line(0, at(0.1, source=0.99)), line(100, at(0.2), loss=math.nan), line(200)[:50] + "\n"]
    sweep("a", *first, line(0, at(0.3), output_dir="elsewhere"), line(100, at(0.4, source=0.9)))
    assert load().json["diverged"] == 0
    assert cell()["mean"] == 40


@pytest.mark.parametrize("steps", [None, 101])
def test_an_earlier_attempts_done_does_not_finish_a_restart(sweep, load, steps):
    sweep("a", *(line(step, steps=steps) for step in (0, 100, 0)))
    assert load().json["unfinished"] == 1


@pytest.mark.parametrize("done", [True, False])
def test_a_nan_loss_is_divergence(sweep, load, grid, cli, done):
    sweep("a", line(0, at(0.6)))
    sweep("b", line(0, at(0.9), trial_seed=1), line(100, loss=math.nan, trial_seed=1), done=done)
    assert load().json["diverged"] == 1
    row = grid("colored-mnist")[1]
    assert row[0].startswith("ERM [a") and row[3] == "60.0"
    assert "[a] This has 1 of 2 seeds (1 diverged)." in cli("table", "colored-mnist").out


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ([line(0, trial_seed=1), line(0, trial_seed=2)], "mixes the logs of two runs, which differ in trial_seed"),
        ([line(0, trial_seed=1), "{oops\n", line(9, trial_seed=1)], "line 2"),
        ([], "missing or empty"),
        (['{"loss": 1}\n'], "not as DomainBed writes it"),
        ([line(0, at(75.0), trial_seed=1)], "env2_in_acc at step 0 is 75.0"),
        ([line(0, test_envs=[3])], "there are 3 domains"),
    ],
)
def test_an_unusable_folder_is_named_and_skipped(sweep, load, cell, lines, cause):
    sweep("a", line(0))
    folder = sweep("b", *lines)
    result = load()
    assert result.json["skipped"] == [str(folder)]
    assert str(folder) in result.err and cause in result.err
    assert cell()["n"] == 1


def test_importing_twice_changes_nothing(sweep, load, workspace, tmp_path):
    folder = sweep("a", line(0, hparams={"clip": math.inf, "floor": math.nan, "widths": [1, 2]}))
    sweep("b", line(0, trial_seed=1), done=False)
    sweep("c", line(0, trial_seed=2, loss=math.nan))
    load()
    before = snapshot(workspace.results)
    shutil.copytree(folder, tmp_path / "sweep" / "deeper" / "copy")
    summary = load().json
    assert (summary["new"], summary["unchanged"], summary["skipped"]) == (0, 3, [])
    assert snapshot(workspace.results) == before


def test_other_results_for_an_imported_run_need_force(sweep, load, cell):
    sweep("a", line(0, at(0.1)))
    load()
    sweep("a", line(0, at(0.2)))
    refused = load()
    assert refused.code == 2 and "--force" in refused.err and cell()["mean"] == 10
    assert load("--force").json["new"] == 1 and cell()["mean"] == 20


def test_a_damaged_stored_record_is_named_and_importing_mends_it(sweep, load, cli, cell, workspace):
    sweep("a", line(0))
    sweep("b", line(0, trial_seed=1))
    load()
    path = next((workspace.results / "imported" / "domainbed").iterdir())
    assert json.loads(path.read_text())["format"] == 1
    path.write_text("{")
    assert f"{path} is damaged" in cli("table", "colored-mnist").err and cell()["n"] == 1
    assert load().json["new"] == 1 and cell()["n"] == 2


def test_bad_input(sweep, load, cli, tmp_path):
    assert "does not exist" in load().err
    (tmp_path / "sweep").mkdir()
    assert "has a results.jsonl" in load().err
    sweep("a", line(0))
    load()
    result = cli("table", "colored-mnist", "--metric", "macro-f1")
    assert result.code == 2 and "logs only accuracy" in result.err


def test_explain_gives_domainbeds_command(sweep, load, cli):
    sweep("a", line(0, steps=1, hparams_seed=3))
    load()
    (record,) = cli("table", "colored-mnist", "--explain", "ERM:minus", "--format", "json").json
    assert record["settings"] == "lr=0.004"
    assert "--algorithm ERM --test_envs 2 --trial_seed 0 --hparams_seed 3 --seed 1 --steps 1 " in record["command"]


def test_import_and_table_need_no_torch(sweep):
    script = f"""
import sys
from contextlib import suppress
from dgbench.cli import main
for words in (["import", "domainbed", {str(sweep("a", line(0, at(0.625))))!r}], ["table", "colored-mnist"]):
    with suppress(SystemExit):
        main(words)
sys.exit("torch" in sys.modules)
"""
    result = subprocess.run(
        [sys.executable, "-c", script], env=subprocess_environment(), capture_output=True, text=True
    )
    assert result.returncode == 0 and "62.5" in result.stdout, result.stderr


def test_an_imported_row_keeps_its_name_answers_to_ours_and_gets_the_published_rows(sweep, load, cli):
    sweep("a", line(0, at(0.3), algorithm="IB_ERM"))
    assert load().code == 0
    records = cli("table", "colored-mnist", "--methods", "ib-erm", "--published", "--format", "json").json
    found = {(r["protocol"], r["method"]): r["mean"] for r in records if r["target"] == "minus90"}
    assert (found["imported", "ib_erm"], found["published", "bn"]) == pytest.approx((30, 10))
