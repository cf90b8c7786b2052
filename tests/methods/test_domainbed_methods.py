"""coral, dann, groupdro, irm, mixup and rsc."""

import math
from functools import partial

import pytest
import torch
from torch.distributions import Beta
from torch.nn.functional import cross_entropy

from five_steps import STEPS, fixed_batch, fixed_method
from plain_trainer import PlainTrainer
from support import make_batch, make_method


@pytest.mark.parametrize(("joint", "passes"), [(False, 3), (True, 1)])
def test_coral_shares_bn_statistics_only_when_joint(joint, passes):
    method = make_method("coral", joint=joint)
    method.loss(make_batch(method))
    assert method.backbone.bn1.num_batches_tracked == passes


def test_dann_trains_the_discriminator_down_its_loss_and_the_features_up_it():
    method, batch = fixed_method("dann", weight=0.7, width=8), fixed_batch(0)
    PlainTrainer(method).step = 1
    features = method.backbone(batch.images)
    error = cross_entropy(method.head(features), batch.labels)
    domain = cross_entropy(method.discriminator(features), batch.domains)
    strength = 0.7 * (2 / (1 + math.exp(-10 / STEPS)) - 1)
    for part, loss in (
        (method.backbone, error - strength * domain),
        (method.head, error),
        (method.discriminator, domain),
    ):
        gradients = partial(torch.autograd.grad, inputs=list(part.parameters()), retain_graph=True)
        torch.testing.assert_close(gradients(method.loss(batch)), gradients(loss))


def test_groupdro_survives_a_step_that_would_overflow():
    method, batch = fixed_method("groupdro", eta=1e4), fixed_batch(0)
    losses = map(cross_entropy, batch.per_domain(method.predict(batch.images)), batch.per_domain(batch.labels))
    torch.testing.assert_close(method.loss(batch), max(losses))
    assert method.log_q.isfinite().all()


@pytest.mark.parametrize(("weight", "divisor"), [(100, 100), (0.5, 1)])
def test_irm_rescales_only_a_weight_above_one(weight, divisor):
    rescaled, plain = (
        PlainTrainer(fixed_method("irm", weight=weight, anneal=0, rescale=rescale)).advance(fixed_batch(0))
        for rescale in (True, False)
    )
    assert rescaled == pytest.approx(plain / divisor)


def test_mixup_blends_a_single_source_with_itself(monkeypatch):
    monkeypatch.setattr(Beta, "sample", lambda self, shape: torch.tensor([0.25]))
    method = make_method("mixup", sources=1, batch_size=2).eval()
    batch = make_batch(method)
    logits = method.predict(0.25 * batch.images + 0.75 * batch.images[[1, 0]])
    targets = torch.eye(5)[batch.labels]
    torch.testing.assert_close(method.loss(batch), cross_entropy(logits, 0.25 * targets + 0.75 * targets[[1, 0]]))


@pytest.mark.parametrize("share", ["feature_share", "batch_share"])
def test_rsc_with_a_share_of_zero_is_the_baseline(share):
    batch = fixed_batch(0)
    torch.testing.assert_close(fixed_method("rsc", **{share: 0}).loss(batch), fixed_method("bn").loss(batch))
