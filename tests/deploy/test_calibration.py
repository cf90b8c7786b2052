import math

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

import dgbench
from dgbench import UserError
from dgbench.engine.derived.calibrating import _fitted, fit_temperature
from support import tiny


def test_the_temperature_of_a_case_worked_by_hand():
    # Right three times in four with a margin of 4, so the margin should be log 3.
    assert fit_temperature(np.array([[4.0, 0]] * 4), np.array([0, 0, 0, 1])) == pytest.approx(4 / math.log(3))


@pytest.mark.parametrize("scale", [0.3, 5])
def test_the_temperature_is_where_the_likelihood_has_no_gradient(scale):
    torch.manual_seed(0)
    logits = torch.randn(300, 5, dtype=torch.float64) * 2
    labels = torch.distributions.Categorical(logits=logits).sample()
    fitted = torch.tensor(fit_temperature((scale * logits).numpy(), labels.numpy()), requires_grad=True)
    cross_entropy(scale * logits / fitted, labels).backward()
    assert abs(fitted.grad) < 1e-5 and fitted.item() == pytest.approx(scale, rel=0.2)


def test_a_run_without_mistakes_is_not_made_certain():
    with pytest.raises(UserError, match="makes no mistake"):
        _fitted(np.eye(3), np.arange(3), "these")


def test_calibrating_on_the_sources_divides_the_logits_and_reads_no_target(cli, workspace):
    (plain,) = dgbench.run(tiny("dson", {"protocol.image_size": 8}))
    result = cli("calibrate", plain.run, "--json")
    made = result.json
    assert "degrades under shift" in result.err and not made["reads_target"]
    assert made["after"]["nll"] < made["before"]["nll"] and made["val_accuracy"] == plain.val_accuracy
    images = torch.rand(2, 3, 8, 8)
    torch.testing.assert_close(dgbench.load(made["run"])(images), dgbench.load(plain.run)(images) / made["temperature"])
    assert dgbench.evaluate(made["run"])[0].target_accuracy == plain.target_accuracy
    assert dgbench.calibrate(made["run"]).record.temperature == pytest.approx(made["temperature"], rel=1e-3)
    assert [row.method for table in dgbench.tables("demo") for row in table.rows] == ["dson", "dson+calibrate"]
