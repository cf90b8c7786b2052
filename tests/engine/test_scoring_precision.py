"""`protocol.scoring`, which lets a run validate and score in bf16."""

from dataclasses import replace

import pytest
import safetensors.torch
import torch

from dgbench import Runtime, UserError, Workspace, Wrapper, average, calibrate, embed, evaluate, run
from dgbench.engine.predict import predict_batches
from dgbench.results.store import Store
from support import TINY_FLAGS, make_batch, make_method, tiny

BF16 = {"protocol.scoring": "bf16"}


def logits_of(outcome, workspace):
    folder = Store(workspace.results).folder(outcome.run)
    return safetensors.torch.load(folder.read_file(outcome.evaluation.predictions))["logits"]


def test_it_changes_the_scores_a_little_and_the_training_not_at_all(workspace):
    settings = {"protocol.select": "last", "protocol.image_size": 16}
    (exact,), (fast,) = (run(tiny("bn", settings | more), runtime=Runtime(precision="bf16")) for more in ({}, BF16))
    assert exact.run != fast.run
    assert exact.record.selected.weights_sha256 == fast.record.selected.weights_sha256
    assert exact.record.selected.validation.loss != fast.record.selected.validation.loss
    wide, narrow = logits_of(exact, workspace), logits_of(fast, workspace)
    assert narrow.bfloat16().float().equal(narrow) and not wide.bfloat16().float().equal(wide)
    torch.testing.assert_close(narrow, wide, atol=0.03, rtol=0.03)
    assert fast.evaluation.adapted_itself is False


def test_such_scores_have_a_table_of_their_own_that_says_so(cli):
    for precision in ("fp32", "bf16"):
        flags = ["--target", "ink", "--image-size", "16", "--set", f"protocol.scoring={precision}"]
        assert cli("train", "bn", *TINY_FLAGS, *flags).code == 0
    printed = cli("table", "demo").out
    assert printed.count("| ERM") == 2 and printed.count("scored in bf16") == 1


@pytest.mark.parametrize("adaptation", ["adabn", "tent", "t3a"])
def test_such_a_run_adapts(adaptation):
    (outcome,) = run(tiny("dson", BF16 | {"protocol.image_size": 16}))
    (adapted,) = evaluate(outcome.run, adapt=adaptation)
    assert adapted.evaluation.adaptation == adaptation
    assert adapted.evaluation.predictions.sha256 != outcome.evaluation.predictions.sha256


@pytest.mark.parametrize(
    "name",
    [p.name for p in Workspace().registry.all("methods") if not (issubclass(p.cls, Wrapper) or p.cls.fixed_features)],
)
def test_every_method_gives_nearly_the_same_logits(name):
    method = make_method(name).eval()
    images, logits = make_batch(method).images, []
    for precision in ("fp32", "bf16"):
        method.task = replace(method.task, scoring=precision)
        logits.append(predict_batches(method, method.predict, [images], images.device)[0])
    assert (logits[1] - logits[0]).norm() < 0.05 * logits[0].norm()


def test_fixed_features_stay_in_float32(workspace):
    small = {"protocol.image_size": 8, "protocol.steps": 2}
    (exact,), (asked,) = (run(tiny("dica", small | more)) for more in ({}, BF16))
    assert logits_of(asked, workspace).equal(logits_of(exact, workspace))


def test_runs_that_score_differently_are_not_combined():
    runs = [run(tiny("bn", {"protocol.image_size": 8} | more))[0].run for more in ({}, BF16)]
    with pytest.raises(UserError, match="differ in their precision of scoring"):
        average(runs, ensemble=True)


def test_a_temperature_and_the_features_are_not_rounded_to_bf16(workspace):
    (outcome,) = run(tiny("bn", BF16 | {"protocol.image_size": 8}))
    calibrated = evaluate(calibrate(outcome.run).run)[0]
    expected = logits_of(outcome, workspace) / calibrated.record.temperature
    torch.testing.assert_close(logits_of(calibrated, workspace), expected)
    features = torch.from_numpy(embed(outcome.run, per_domain=4).features)
    assert not features.bfloat16().float().equal(features)
