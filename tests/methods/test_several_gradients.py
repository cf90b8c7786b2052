"""and-mask, sand-mask, iga, fish, cdann, urm and transfer, beyond the five steps that they share with DomainBed."""

import copy
import math
from dataclasses import replace

import pytest
import torch
from torch.nn.functional import cross_entropy

from dgbench import Unsupported, UserError, options
from five_steps import REGISTRY, fixed_batch, fixed_method
from plain_trainer import PlainTrainer
from support import make_batch, make_method


def losses_by_source(logits, batch):
    return list(map(cross_entropy, batch.per_domain(logits), batch.per_domain(batch.labels)))


@pytest.mark.parametrize(("tau", "least"), [(0, 0), (0.2, 2), (0.21, 4), (0.6, 6), (0.8, 8), (1, 10)])
def test_and_mask_keeps_an_agreement_of_exactly_tau(tau, least):
    slopes = torch.where(torch.arange(10)[:, None] < torch.arange(11), 0.5, -3.0)  # column n has n votes for
    assert fixed_method("and-mask", tau=tau).mask(slopes).tolist() == [abs(2 * n - 10) >= least for n in range(11)]


def test_sand_mask_by_hand():
    # The columns agree with a variance of 1, disagree, are all equal, are all 0, and have a variance that underflows.
    slopes = torch.tensor([[1, 1, 2, 0, 1e-30], [2, -1, 2, 0, 2e-30], [3, 1, 2, 0, 3e-30]])
    assert fixed_method("sand-mask", k=2).mask(slopes).tolist() == pytest.approx([math.tanh(1), 0, 1, 0, 1])


def test_sand_mask_refuses_the_threshold_at_which_nothing_learns():
    with pytest.raises(UserError, match="below 1"):
        options.apply(REGISTRY.get("methods", "sand-mask").cls.Options(), {"tau": 1}, "option")


@pytest.mark.parametrize("name", ["and-mask", "sand-mask"])
def test_a_tensor_that_is_masked_whole_gets_no_gradient(name):
    method = fixed_method(name)
    method.backbone.linear.weight.data.zero_()
    method.backbone.linear.bias.data.zero_()  # so the features are 0
    method.loss(fixed_batch(0)).backward()
    assert method.head.weight.grad.eq(0).all()


def test_fish_draws_its_order_and_takes_bn_statistics_back_with_the_weights(monkeypatch):
    monkeypatch.setattr(torch, "randperm", lambda count: torch.tensor([2, 0, 1]))
    method = make_method("fish", size=16, epsilon=0.25)
    batch, start, inner = make_batch(method), copy.deepcopy(method.state_dict()), copy.deepcopy(method)
    descent = torch.optim.SGD(inner.parameters(), 0.1)
    for source in (2, 0, 1):
        rows = batch.domains == source
        descent.zero_grad()
        cross_entropy(inner.predict(batch.images[rows]), batch.labels[rows]).backward()
        descent.step()
    PlainTrainer(method).advance(batch)
    for name, moved in inner.state_dict().items():
        if moved.is_floating_point():
            torch.testing.assert_close(method.state_dict()[name], 0.75 * start[name] + 0.25 * moved)


def test_cdann_averages_over_the_classes_that_a_batch_has():
    method = fixed_method("cdann", width=8)
    batch = replace(fixed_batch(0), labels=torch.tensor([3, 3, 3, 3, 1, 3] * 3))
    features = method.backbone(batch.images)
    by_class = [
        cross_entropy(method.discriminator(features[rows] + method.class_vectors.weight[label]), batch.domains[rows])
        for label, rows in ((1, batch.labels == 1), (3, batch.labels == 3))
    ]
    torch.testing.assert_close(method.domain_loss(features, batch), sum(by_class) / 2)


def test_cdann_in_one_update_has_the_gradients_of_its_two_turns():
    shared, batch = {"width": 8, "gradient_penalty": 0.5}, fixed_batch(0)
    method = fixed_method("cdann", weight=0.7, **shared)
    PlainTrainer(method).step = 1
    method.loss(batch).backward()

    turns = fixed_method("cdann", weight=0.7 * math.tanh(1), alternate=True, **shared)
    trainer = PlainTrainer(turns)
    trainer.backward(turns.loss(batch))
    trainer.backward(turns.domain_loss(turns.backbone(batch.images), batch), "discriminator")
    torch.testing.assert_close(*([value.grad for value in each.parameters()] for each in (method, turns)))


def test_turns_without_alternation_are_refused():
    with pytest.raises(Unsupported, match="alternate=true"):
        fixed_method("cdann", turns=2)


def test_urm_predicts_from_the_features_that_it_trains_on():
    method, batch = fixed_method("urm", weight=0), fixed_batch(0)
    expected = cross_entropy(method.predict(batch.images), batch.labels).item()
    assert PlainTrainer(method).advance(batch) == pytest.approx(expected)


@pytest.mark.parametrize("delta", [0, 0.05])
def test_transfers_rival_widens_the_gap_up_to_the_edge_of_its_ball(delta):
    method, batch = fixed_method("transfer", weight=1, delta=delta, rival_rate=0.1), fixed_batch(0)
    features = method.backbone(batch.images).detach()
    losses, shift = losses_by_source(method.head(features), batch), method.climb(features, batch)
    widened = method.gap(method.flat_head() + shift, features, batch) - (max(losses) - min(losses))
    assert shift.norm().item() == pytest.approx(delta)
    assert widened > 0.01 if delta else abs(widened) < 1e-6
