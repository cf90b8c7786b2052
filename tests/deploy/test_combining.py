"""`dgbench average`, `sweep --combine` and `train --init`."""

import shlex

import pytest
import torch

import dgbench
from dgbench import Runtime, UserError
from dgbench.engine.derived import combining
from dgbench.engine.train import train
from dgbench.results.records import Scores, Validation
from dgbench.results.store import Store
from support import stepper_of, tiny

SMALL = {"protocol.image_size": 8, "protocol.steps": 3}


def trained(method="bn", lr=0.01, settings=None, **fields):
    return dgbench.run(tiny(method, SMALL | {"protocol.optimizer.lr": lr} | (settings or {}), **fields))[0].run


def state(run):
    return dgbench.load(run).method.state_dict()


@pytest.mark.parametrize("method", ["bn", "dsbn", "bn+sma"])
def test_the_average_has_the_mean_weights_and_its_own_statistics(method, workspace):
    runs = [trained(method, lr) for lr in (0.01, 0.02, 0.05)]
    (outcome,) = dgbench.average(runs)
    assert outcome.evaluation.domain.name == "ink" and dgbench.average(runs[::-1])[0].run == outcome.run
    averaged, members = dgbench.load(outcome.run).method, [state(run) for run in runs]
    for name, value in averaged.named_parameters():
        torch.testing.assert_close(value.data, sum(member[name] for member in members) / 3)
    backbone, feed = getattr(averaged, "inner", averaged).backbone, stepper_of(tiny("bn", SMALL), Runtime("cpu"))
    maps = torch.stack([backbone.conv1(feed._inputs.feed.batch(step).images) for step in range(3)])
    # Each of dsbn's branches has its own source's.
    expected = maps.unflatten(1, (3 if method == "dsbn" else 1, -1)).mean((0, 2, 4, 5))
    torch.testing.assert_close(backbone.bn1.running_mean.view_as(expected), expected, rtol=1e-3, atol=1e-4)


def test_greedy_keeps_a_run_only_if_validation_does_not_fall(monkeypatch, workspace):
    runs = [trained(lr=lr) for lr in (0.01, 0.02, 0.05, 0.1)]
    accuracies = iter([50, 49, 50, 49.9, 50])

    def validate(*_):
        return Validation(0, 1.0, {"any": Scores(1, *[next(accuracies)] * 3)}), set()

    monkeypatch.setattr(combining, "validate", validate)
    (outcome,) = dgbench.average(runs, greedy=True)
    parents = [parent.run for parent in outcome.record.spec.made.parents]
    ranked = sorted(parents, key=lambda run: -dgbench.describe_run(run)["val_accuracy"])
    assert outcome.record.selected.validation.diagnostics["averaged"] == [ranked[0], ranked[2]]
    expected = (state(ranked[0])["head.weight"] + state(ranked[2])["head.weight"]) / 2
    torch.testing.assert_close(state(outcome.run)["head.weight"], expected)


def test_an_ensemble_averages_logits_and_has_seen_what_any_member_has(cli, workspace):
    domains = [domain.name for domain in workspace.registry.get("datasets", "demo").cls.domains]
    runs = [trained("bn", source=domains[:2], target=None), trained("dson", seed=1, source=domains[1:3], target=None)]
    made = cli("average", *runs, "--ensemble", "--json").json
    assert (made["method"], made["sources"], made["target"]) == ("bn+ensemble", domains[:3], domains[3])
    images = torch.rand(2, 3, 8, 8)
    expected = sum(dgbench.load(run)(images) for run in runs) / 2
    assert "is a source" in cli("eval", made["run"], "--target", domains[2]).err
    command = cli("show", made["run"], "--json").json["command"]
    assert cli(*shlex.split(command)[1:], "--json").json["run"] == made["run"]
    cli("clean", "--runs", *runs, "--yes")
    torch.testing.assert_close(dgbench.load(made["run"])(images), expected)


def test_runs_that_cannot_be_averaged_are_refused_with_the_reason(workspace):
    first = trained()
    for other, message in (
        (first, "at least two different runs"),
        (trained(seed=1), "did not start from the same weights"),
        (trained("dson"), "differ in their layers"),
        (trained(settings={"protocol.backbone": "lenet", "protocol.image_size": 16}), "differ in their backbone"),
    ):
        with pytest.raises(UserError, match=message):
            dgbench.average([first, other])
    assert len(Store(workspace.results).ids()) == 4


def test_validation_images_that_a_member_trained_on_choose_nothing(workspace):
    drawn = {"protocol.holdout": 0.2}
    start = trained(settings=drawn)
    runs = [trained(settings=drawn, seed=seed, init=start) for seed in (1, 2)]
    with pytest.raises(UserError, match="different validation splits"):
        dgbench.average(runs, greedy=True)
    (outcome,) = dgbench.average(runs)
    assert any("validation scores may be too high" in note for note in outcome.record.notes)
    with pytest.raises(UserError, match="other validation splits"):
        dgbench.calibrate(outcome.run)


def test_a_sweep_makes_rows_from_its_trials(cli, workspace):
    words = ["sweep", "demo", "--methods", "bn", "--targets", "ink", "--steps", 2, "--image-size", 8, "--workers", 0]
    words += ["--seeds", 2, "--json", "--combine", "greedy,ensemble"]
    assert "Add --trials" in cli(*words).err
    rows = {row["method"]: row["n"] for row in cli(*words, "--trials", 2).json if row["target"] == "ink"}
    assert rows == {"bn": 2, "bn+greedy": 2, "bn+ensemble": 2}
    assert cli(*words, "--trials", 2).err.count("0 to do") == 2
    (table,) = dgbench.tables("demo")
    assert not [mark for row in table.rows for mark in row.marks if "budgets" in mark]
    command = next(row for row in table.rows if row.method == "bn+greedy").cells["ink"].commands()[1]
    assert cli(*shlex.split(command)[1:]).err.count("0 to do") == 2


def test_an_adaptation_that_refuses_a_run_does_not_cost_it_the_others(cli, workspace):
    words = ["demo", "--methods", "bn", "--targets", "ink", "--steps", 1, "--image-size", 8, "--workers", 0]
    result = cli("sweep", *words, "--adapt", "t3a,adabn", "--trials", 2, "--combine", "ensemble")
    assert result.code == 1 and "bn+ensemble does not predict with one linear head" in result.err
    (table,) = (table for table in dgbench.tables("demo") if "adabn" in table.heading.adaptation)
    assert [row.method for row in table.rows] == ["bn", "bn+ensemble"]


@pytest.mark.parametrize(("earlier", "method"), [("bn", "bn"), ("bn", "dson"), ("dson+sma", "dson+swad")])
def test_init_starts_from_the_earlier_weights(earlier, method, workspace):
    start = trained(earlier, lr=0.1)
    theirs = {name.removeprefix("inner."): value for name, value in state(start).items()}
    own = {
        name.removeprefix("inner."): value for name, value in state(trained(method, 1e-9, seed=1, init=start)).items()
    }
    for name in ("backbone.conv1.weight", "backbone.bn1.weight", "head.weight"):
        torch.testing.assert_close(*torch.broadcast_tensors(own[name].squeeze(), theirs[name].squeeze()))


def test_what_the_start_trained_on_is_never_a_target(cli, workspace):
    domains = [domain.name for domain in workspace.registry.get("datasets", "demo").cls.domains]
    start = trained(target=domains[3])
    with pytest.raises(UserError, match=f"has trained on {domains[1]}"):
        trained(init=start, target=domains[1])
    (outcome,) = dgbench.run(tiny("bn", SMALL, source=domains[0], target=None, init=start))
    assert outcome.evaluation.domain.name == domains[3]
    assert "made from a run that trained on" in cli("eval", outcome.run, "--target", domains[1]).err
    assert f"also trained on {', '.join(sorted(domains[1:3]))}" in cli("table", "demo").out
    assert cli("train", "--like", outcome.run, "--json").json["run"] == outcome.run
    with pytest.raises(UserError, match="Name a run of bn"):
        trained("bn", init=trained("dson"))


def test_clean_keeps_the_start_of_an_unfinished_run(cli, workspace, monkeypatch):
    start = trained()
    spec = dgbench.engine.plan.plan(tiny("bn", SMALL, init=start), workspace).spec
    monkeypatch.setattr("dgbench.engine.loop.Loop.run", lambda *_: (_ for _ in ()).throw(KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        train(spec, workspace)
    refused = cli("clean", "--runs", start, "--yes")
    assert refused.code == 2 and "could not resume" in refused.err and start in Store(workspace.results).ids()


def test_fixed_features_come_from_the_start(workspace, tmp_path):
    file = tmp_path / "small.pt"
    torch.save(dgbench.load(trained()).method.backbone.state_dict(), file)
    pretrained = {"protocol.weights": str(file)}
    start, fixed = trained(lr=0.1, settings=pretrained), pretrained | {"protocol.fixed_features": True}
    trained(settings=fixed)
    assert len(list((workspace.cache / "features").glob("*.npy"))) == 4
    probe = trained(settings=fixed, init=start)
    assert len(list((workspace.cache / "features").glob("*.npy"))) == 8
    assert state(probe)["backbone.network.conv1.weight"].equal(state(start)["backbone.conv1.weight"])
    # LP-FT: the probe's head goes on into a run that trains everything.
    tuned = trained(lr=1e-9, settings=pretrained, init=probe)
    torch.testing.assert_close(state(tuned)["head.weight"], state(probe)["head.weight"])
