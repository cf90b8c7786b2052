"""What five steps beside DomainBed cannot show of the methods that only change the loss."""

import inspect
import math
from dataclasses import replace
from statistics import NormalDist

import numpy as np
import pytest
import torch
from scipy.optimize import brentq
from scipy.stats import norm
from torch.nn.functional import cross_entropy

from dgbench import Runtime
from dgbench.nn import squared_mmd
from five_steps import REGISTRY, SIZE, fixed_batch, fixed_method, scattered
from plain_trainer import PlainTrainer
from support import stepper_of, tiny

quantile = inspect.getmodule(REGISTRY.get("methods", "eqrm").cls).quantile
classmates = inspect.getmodule(REGISTRY.get("methods", "selfreg").cls).classmates


@pytest.mark.parametrize(("scale", "shift"), [(0.02, 0), (1, 0), (0.02, 30), (30, 0)])
def test_mmd_is_the_sum_over_pairs_however_long_the_rows(scale, shift):
    x, y, gammas = scattered((4, 50), 0) * scale + shift, scattered((3, 50), 1) * scale + shift, (0.01, 1, 1000)

    def kernel(first, second):
        squares = [(a.double() - b).square().sum().item() for a in first for b in second]
        return sum(math.exp(-gamma * square) for square in squares for gamma in gammas) / len(squares)

    assert squared_mmd(x, y, gammas).item() == pytest.approx(kernel(x, x) + kernel(y, y) - 2 * kernel(x, y), rel=1e-5)


@pytest.mark.parametrize("alpha", [0.5, 0.75, 0.99, 1 - 1e-9])
@pytest.mark.parametrize("risks", [[0.5, 2.0], [0.5, 0.9, 1.0], [0.2, 0.5, 0.6, 0.7, 3.0]])
def test_eqrms_quantile_and_its_gradient_are_scipys(risks, alpha):
    def root(r):
        bandwidth = 1.06 * r.std(ddof=1) * len(r) ** -0.2
        return brentq(lambda x: norm.sf(x, r, bandwidth).mean() - (1 - alpha), -20, 20)

    given = torch.tensor(risks, requires_grad=True)
    found = quantile(given, alpha)
    slopes = [(root(risks + step) - root(risks - step)) / 2e-5 for step in 1e-5 * np.eye(len(risks))]
    assert found.item() == pytest.approx(root(np.array(risks)), rel=1e-5)
    assert torch.autograd.grad(found, given)[0].tolist() == pytest.approx(slopes, abs=1e-3)


def test_eqrm_on_equal_risks_is_their_mean():
    risks = torch.full((4,), 0.5, requires_grad=True)
    found = quantile(risks, NormalDist().cdf(1))
    assert found.item() == pytest.approx(0.5, abs=1e-5)
    assert torch.autograd.grad(found, risks)[0].tolist() == pytest.approx([0.25] * 4)


@pytest.mark.parametrize("name", ["cad", "condcad"])
def test_cad_is_a_loop_over_anchors_when_some_have_no_classmate(name):
    labels = torch.tensor([0, 1, 1, 2, 2, 2] + [2] * 11 + [3])
    method, batch = fixed_method(name, temperature=0.5), replace(fixed_batch(0), labels=labels)
    features, terms = scattered((3 * SIZE, 4), 0).requires_grad_(), []
    for i, anchor in enumerate(features):
        others = [j for j in range(3 * SIZE) if j != i and (name == "cad" or labels[j] == labels[i])]
        mass = {j: (anchor @ features[j] / 0.5).exp() for j in others}
        if foreign := [mass[j] for j in others if j // SIZE != i // SIZE]:
            terms.append(-0.5 / 0.07 * (sum(foreign) / sum(mass.values())).log())
    assert len(terms) == (18 if name == "cad" else 14)
    found, expected = method.penalty(features, batch), sum(terms) / len(terms)
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(torch.autograd.grad(found, features), torch.autograd.grad(expected, features))


def test_condcad_has_no_penalty_if_no_class_spans_two_sources():
    features, batch = scattered((3 * SIZE, 4), 0).requires_grad_(), fixed_batch(0)
    penalty = fixed_method("condcad").penalty(features, replace(batch, labels=batch.domains))
    assert penalty == 0 and not torch.autograd.grad(penalty, features)[0].any()


def test_selfregs_partners_are_a_permutation_within_each_class():
    torch.manual_seed(0)
    labels = torch.randint(345, (1000,))
    partners = classmates(labels)
    assert labels[partners].equal(labels) and partners.sort().values.equal(torch.arange(1000))
    assert not partners.equal(classmates(labels))


def test_vrex_divides_the_whole_loss_by_a_large_weight():
    method, batch = fixed_method("vrex", weight=50, anneal=0), fixed_batch(0)
    blocks = batch.per_domain(method.predict(batch.images)), batch.per_domain(batch.labels)
    risks = [risk.item() for risk in map(cross_entropy, *blocks)]
    assert PlainTrainer(method).advance(batch) == pytest.approx(np.mean(risks) / 50 + np.var(risks), rel=1e-5)


@pytest.mark.parametrize(
    ("name", "options", "plain_steps"),
    [
        *((name, {"anneal": 0.4}, 2) for name in ("ib-erm", "eqrm", "rdm", "fishr")),
        ("ib-irm", {"anneal": 0.2, "ib_anneal": 0.6}, 3),
        ("trm", {"start": 0.4}, 2),
        *((name, {"anneal": 0.4}, 0) for name in ("irm", "vrex")),
    ],
)
def test_weights_that_never_met_the_penalty_cannot_be_selected(name, options, plain_steps):
    method = fixed_method(name, **options)
    trainer = PlainTrainer(method)
    for step in range(trainer.steps):
        trainer.advance(fixed_batch(step))
        assert method.selectable() == (step >= plain_steps)


def test_the_engine_starts_the_later_phase_at_its_own_rate_without_momentum():
    settings = {"anneal": 0.34, "protocol.schedule.name": "constant", "protocol.optimizer.weight_decay": 0}
    stepper = stepper_of(tiny("eqrm", settings | {"late_rate": 0.25}), Runtime("cpu", precision="fp32"))
    stepper.advance(), stepper.advance()
    bias, gradients = stepper.method.head.bias, []
    before = bias.detach().clone()
    bias.register_hook(lambda gradient: gradients.append(gradient.clone()))
    stepper.advance()
    torch.testing.assert_close(before - bias, 0.25 * 0.1 * gradients[0], atol=1e-7, rtol=1e-4)
