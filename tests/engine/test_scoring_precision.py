"""`protocol.scoring`, which lets a run validate and score in bf16."""

import pytest
import safetensors.torch
import torch

from dgbench import Runtime, evaluate, run
from dgbench.results.store import Store
from support import TINY_FLAGS, tiny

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
