"""sma and erm-plus-plus."""

from copy import deepcopy

import pytest
import torch
from torch.nn.utils import parameters_to_vector

import dgbench
from dgbench import Runtime, UserError, run
from plain_trainer import PlainTrainer
from support import make_batch, make_method, stepper_of, tiny

SMALL = {"protocol.image_size": 8}


def floats(method):
    return {name: value.clone() for name, value in method.state_dict().items() if value.is_floating_point()}


def trajectory(name):
    """The weights and statistics after each step, of a run that is never validated."""
    stepper = stepper_of(tiny(name, SMALL), Runtime("cpu", precision="fp32"))
    return [(stepper.advance(), floats(stepper.method))[1] for _ in range(stepper.steps)]


def mean(states):
    return {name: torch.stack([state[name] for state in states]).mean(0) for name in states[0]}


@pytest.mark.parametrize("name", ["bn", "dson"])
def test_sma_validates_with_the_mean_and_trains_as_without_it(name):
    states = trajectory(name)
    stepper = stepper_of(tiny(f"{name}+sma", SMALL | {"sma.start": 1 / 3}), Runtime("cpu", precision="fp32"))
    for done in range(1, 6):
        stepper.advance()
        expected = mean(states[2:done] or [states[done - 1]])
        torch.testing.assert_close(floats(stepper.method.eval().inner), expected)
        torch.testing.assert_close(floats(stepper.method.train().inner), states[done - 1], rtol=0, atol=0)
    stepper.advance()
    torch.testing.assert_close(floats(stepper.method.inner), mean(states[2:]))


def test_a_checkpoint_selected_before_the_end_stores_the_mean_alone(monkeypatch):
    monkeypatch.setattr("dgbench.results.records.Validation.mean", lambda self, metric=None: -self.step)
    (outcome,) = run(tiny("bn+sma", SMALL), runtime=Runtime("cpu", precision="fp32"))
    assert outcome.as_dict()["selected_step"] == 3
    method = dgbench.load(outcome.run).method
    torch.testing.assert_close(floats(method.inner), mean(trajectory("bn")[:3]))
    assert not method.average.mean.numel() and not method.average.set_aside.numel()


@pytest.mark.parametrize(("name", "steps"), [("metareg+sma", 5), ("bn+tcl+sma", 6), ("bn+sma+tcl", 6)])
def test_sma_leaves_out_a_preparatory_phase_unless_it_is_the_whole_run(name, steps):
    stepper = stepper_of(tiny(name, SMALL), Runtime("cpu"))
    for _ in range(stepper.steps):
        stepper.advance()
    assert stepper.method.diagnostics()["steps_in_mean"] == steps


@pytest.mark.parametrize("name", ["bn+sma+swad", "bn+swad+sma", "erm-plus-plus+sma", "erm-plus-plus+swad"])
def test_averaging_twice_is_refused(name):
    with pytest.raises(UserError, match="averaged already"):
        run(tiny(name, SMALL))


def test_erm_plus_plus_gives_the_mean_statistics_of_its_own():
    method = make_method("erm-plus-plus", size=16, steps=4, warmup=0.25, start=0.25)
    before, trainer = parameters_to_vector(method.backbone.parameters()), PlainTrainer(method)
    trainer.advance(make_batch(method))
    assert parameters_to_vector(method.backbone.parameters()).equal(before)

    averaged = deepcopy(method.backbone)
    for count in (1, 2):
        batch = make_batch(method, count)
        trainer.advance(batch)
        for name, now in floats(method.backbone).items():
            so_far = averaged.state_dict()[name]
            so_far.copy_((so_far * (count - 1) + now) / count)
        averaged(batch.images)
    torch.testing.assert_close(floats(method.eval().backbone), floats(averaged))
