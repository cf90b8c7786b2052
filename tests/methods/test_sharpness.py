"""+sam and +sagm."""

from copy import deepcopy
from dataclasses import replace
from functools import partial

import pytest
import torch
from torch.nn.functional import cross_entropy, dropout
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from dgbench import Method, Runtime, Unsupported, UserError, Workspace, run
from plain_trainer import PlainTrainer
from support import make_batch, make_method, stepper_of, tiny

CPU = Runtime("cpu", precision="fp32")


def wrap(inner, name, **options):
    cls = Workspace().registry.get("methods", name).cls
    return cls(inner.task, cls.Options(**options), inner)


def gradient_at(method, theta, batch):
    copy = deepcopy(method)
    vector_to_parameters(theta.clone(), copy.parameters())
    loss = cross_entropy(copy.head(copy.backbone(batch.images)), batch.labels)
    return loss.item(), torch.cat([each.flatten() for each in torch.autograd.grad(loss, list(copy.parameters()))])


@pytest.mark.parametrize("name", ["sam", "sagm"])
def test_a_step_follows_the_equation(name):
    inner = make_method("bn", size=16).double()
    batch, theta = make_batch(inner, dtype=torch.float64), parameters_to_vector(inner.parameters()).detach()
    loss, g = gradient_at(inner, theta, batch)
    higher, direction = gradient_at(inner, theta + 0.2 * g / g.norm() - (0.01 * g if name == "sagm" else 0), batch)
    if name == "sagm":
        direction = (g + direction) / 2

    method = wrap(inner, name, rho=0.2, **{"alpha": 0.01} if name == "sagm" else {})
    assert PlainTrainer(method).advance(batch) == pytest.approx(loss)
    torch.testing.assert_close(parameters_to_vector(inner.parameters()), theta - 0.1 * direction)
    assert method.observations["logged:sharpness"].item() == pytest.approx(higher - loss)


@pytest.mark.parametrize("name", ["bn", "dson", "groupdro", "fact"])
def test_statistics_and_observations_are_those_of_one_pass(name):
    plain, inner = make_method(name, size=16), make_method(name, size=16)
    for method in (plain, wrap(inner, "sam", rho=1.0)):
        torch.manual_seed(0)
        PlainTrainer(method).advance(make_batch(plain))
    torch.testing.assert_close(dict(inner.named_buffers()), dict(plain.named_buffers()))
    torch.testing.assert_close({key: inner.observations[key] for key in plain.observations}, plain.observations)
    assert not inner.head.weight.allclose(plain.head.weight)


@pytest.mark.parametrize("name", ["irm", "eqrm", "fishr", "ssn", "dann", "groupdro", "mldg", "dsu", "bn+tcl"])
def test_at_distance_0_it_is_the_method_itself(name):
    """So that method's reset or clipping, its random draws and its running state all stay as they are."""
    settings = {"protocol.image_size": 16} | ({"anneal": 0.2} if name in ("irm", "eqrm", "fishr") else {})
    plain = stepper_of(tiny(name, settings), CPU)
    wrapped = stepper_of(tiny(f"{name}+sam", settings | {"sam.rho": 0}), CPU)
    for _ in range(2):
        torch.testing.assert_close(wrapped.advance(), plain.advance())
    assert "logged:sharpness" in wrapped.method.observations
    torch.testing.assert_close(wrapped.method.inner.state_dict(), plain.method.state_dict())


def test_both_passes_see_one_view_mask_and_state_and_an_unused_weight_does_not_decay():
    seen = []

    class Restless(Method):
        def setup(self):
            self.register_buffer("past", torch.empty(0))
            self.unused = torch.nn.Parameter(torch.ones(1))

        def loss(self, batch):
            images = dropout(batch.view() + batch.view())
            seen.append((images, self.past.clone()))
            self.past = torch.cat([self.past, torch.ones(1)])
            return cross_entropy(self.head(self.backbone(images)), batch.labels)

    like = make_method("bn", size=16)
    inner, batch = Restless(like.task, None, like.backbone), make_batch(like)
    trainer = PlainTrainer(wrap(inner, "sagm"), partial(torch.optim.SGD, lr=0.1, weight_decay=0.1))
    trainer.advance(replace(batch, view=(batch.images + shift for shift in range(4)).__next__))
    torch.testing.assert_close(*seen)
    assert (inner.past.tolist(), inner.unused.item()) == ([1], 1)


def test_it_stacks_with_swad_in_either_order():
    settings = {"protocol.image_size": 16, "protocol.steps": 2}
    states = []
    for name in ("bn+sam+swad", "bn+swad+sam", "bn+swad"):
        stepper = stepper_of(tiny(name, settings), CPU)
        stepper.advance(), stepper.advance()
        states.append(torch.cat([weight.flatten() for weight in stepper.method.parameters()]))
    assert states[0].equal(states[1]) and not states[0].allclose(states[2])


@pytest.mark.parametrize(
    ("name", "settings", "reason"),
    [
        ("sagnet+sam", {}, "sam needs each step to be one update from one loss, and sagnet trains in a way of its own"),
        ("dann+swad+sagm", {"alternate": True}, r"dann trains in a way .* without \+sagm"),
        ("dica+sam", {}, "dica trains in a way"),
        ("bn+sam+sagm", {}, "sam trains in a way"),
    ],
)
def test_it_refuses_before_a_run_is_stored(name, settings, reason, workspace):
    with pytest.raises(UserError, match=reason):
        run(tiny(name, settings))
    assert not list(workspace.results.rglob("run.json"))


def test_it_refuses_a_step_that_is_not_declared_to_descend_the_loss():
    class Twice(Method):
        name = "twice"

        def step(self, batch):
            return super().step(batch) + super().step(batch)

    like = make_method("bn")
    with pytest.raises(Unsupported, match="twice trains in a way"):
        wrap(Twice(like.task, None, like.backbone), "sam")
