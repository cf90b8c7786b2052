"""Methods that differentiate a gradient get the right answer through the fast path's own autograd functions."""

import copy
from dataclasses import replace

import pytest
import torch
from torch import nn

from dgbench import Task
from dgbench.nn import Backbone, normalise, pool_moments
from dgbench.nn.winograd import WinogradConv2d, use_winograd
from five_steps import REGISTRY
from support import make_batch

OPTIONS = {"iga": {"weight": 1.0}, "mldg": {"second_order": True, "alpha": 0.5}}


class PrimitiveBN(nn.Module):
    def forward(self, x):
        def coefficients(mean, var):
            mean, var = pool_moments(mean, var, dim=1)
            return mean, (var + 1e-5).rsqrt(), torch.zeros(())

        return normalise(x, coefficients)


class Convolutions(Backbone):
    """It is smooth, so that central differences hold."""

    def __init__(self):
        super().__init__(64, 64)
        self.layers = nn.Sequential(
            *(nn.Conv2d(3, 64, 1), nn.Tanh()),
            *(nn.Conv2d(64, 64, 3, padding=1, bias=False), nn.BatchNorm2d(64, affine=False), nn.Tanh()),
        )

    def trunk(self, images):
        return self.layers(images)


class Attention(Backbone):
    def __init__(self):
        super().__init__(8, 8)
        self.tokens = nn.Conv2d(3, 8, 1)

    def forward(self, images):
        tokens = self.tokens(images).flatten(2).mT[:, None].contiguous()
        return nn.functional.scaled_dot_product_attention(tokens, tokens, tokens).mean((1, 2))


def built(name, backbone):
    torch.manual_seed(0)
    cls = REGISTRY.get("methods", name).cls
    return cls(Task(("a", "b", "c"), 4, (3,) * 3, (5, 5), 3, 5), cls.Options(**OPTIONS[name]), backbone())


def loss_of(method, dtype):
    torch.manual_seed(0)
    batch = make_batch(method)
    return method.loss(replace(batch, images=batch.images.to(dtype)))


def slope_of(method, dtype):
    return torch.cat([each.flatten() for each in torch.autograd.grad(loss_of(method, dtype), [*method.parameters()])])


@pytest.mark.parametrize("backbone", [Convolutions, Attention])
@pytest.mark.parametrize("name", OPTIONS)
def test_the_gradient_is_that_of_the_loss(name, backbone):
    method = built(name, backbone).double()
    start, slope = nn.utils.parameters_to_vector(method.parameters()).detach(), slope_of(method, torch.float64)
    direction, ends = torch.randn_like(start), []
    for step in (1e-7, -1e-7):
        nn.utils.vector_to_parameters(start + step * direction, method.parameters())
        ends.append(loss_of(method, torch.float64).item())
    assert (slope @ direction).item() == pytest.approx((ends[0] - ends[1]) / 2e-7, rel=1e-5)


@pytest.mark.parametrize("name", OPTIONS)
def test_winograd_and_the_primitive_give_the_gradient_of_pytorchs_layers(name):
    method = built(name, Convolutions)
    exact = slope_of(copy.deepcopy(method).double(), torch.float64)
    method.backbone.layers[3] = PrimitiveBN()
    use_winograd(method.to(memory_format=torch.channels_last))
    assert type(method.backbone.layers[2]) is WinogradConv2d
    assert (slope_of(method, torch.float32) - exact).norm() < 1e-4 * exact.norm()
