import math

import pytest
import torch

from dgbench import Optimized, Rate, protocols
from dgbench.engine.optimise import create_optimizers, schedule_factor
from dgbench.protocols.schema import Optimizer, Protocol, Schedule
from support import make_method


def test_schedules_by_hand():
    assert schedule_factor(Schedule("inverse"), 10_000, 10_000) == pytest.approx(0.1656, abs=1e-4)
    assert schedule_factor(Schedule("inverse", gamma=1), 5000, 10_000) == pytest.approx((1 + 1e-4 * 5000) ** -0.75)
    bsf = protocols.load("bsf", "pacs").protocol
    assert [schedule_factor(bsf.schedule, step, bsf.steps) for step in (0, 2499, 2500)] == [1, 1, 0.1]
    fmow = protocols.load("wilds", "fmow-official").protocol  # WILDS multiplies the rate by 0.96 after each epoch
    assert schedule_factor(fmow.schedule, 30 * fmow.validate_every, fmow.steps) == pytest.approx(0.96**30, rel=1e-4)
    quick = protocols.load("quick").protocol.schedule
    factors = [schedule_factor(quick, step, 200) for step in (0, 4, 9, 10, 105, 199)]
    assert factors == pytest.approx([0.1, 0.5, 1, 1, 0.5, (1 + math.cos(math.pi * 189 / 190)) / 2])
    assert schedule_factor(quick, 1050, 2000) == pytest.approx(0.5)


@pytest.mark.parametrize("pretrained", [True, False])
def test_the_dson_protocol_gives_each_parameter_its_rate_and_decay(pretrained):
    method = make_method("dson")
    method.backbone.pretrained = pretrained
    (optimizer,) = create_optimizers(method, protocols.load("dson").protocol).values()
    for parameter in method.parameters():
        parameter.data.fill_(100)
        parameter.grad = torch.ones_like(parameter)
    optimizer.apply(0, 100)
    trunk = 0.002 if pretrained else 0.02
    moved = [100 - p.flatten()[0].item() for p in (method.backbone.conv1.weight, method.head.weight, method.logits)]
    assert moved == pytest.approx([trunk * 1.05, 0.02 * 1.05, 0.02], abs=1e-5)


def test_a_method_can_scale_rates_and_give_an_optimiser_its_own_span():
    method = make_method("bn")
    method.rates = lambda: [Rate(method.head.bias, factor=10), Rate(method.head.weight, pretrained=True)]
    method.optimizers = lambda: {"late": Optimized(method.head, span=(0.5, 1.0))}
    protocol = Protocol(optimizer=Optimizer(lr=1.0, pretrained_factor=0.1), schedule=Schedule("cosine"))
    late = create_optimizers(method, protocol)["late"]
    assert [late.rate(method.head.bias, step, 100) for step in (50, 75)] == pytest.approx([10, 5])
    assert late.rate(method.head.weight, 50, 100) == pytest.approx(0.1)
