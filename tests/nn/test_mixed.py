"""The derivative that is worked out by hand, against the plain formula."""

import pytest
import torch
from torch import nn
from torch.autograd import grad

from dgbench.nn import MixedNorm, on_branch
from support import scramble


class Layer(MixedNorm):
    def __init__(self, shape):
        torch.manual_seed(0)
        super().__init__(scramble(nn.BatchNorm2d(3)), 2)
        self.w = nn.Parameter(torch.rand(shape))
        self.weight.data[1] *= 2

    def shares(self):
        return self.w


def plainly(layer, x, branches=(0, 1)):
    blocks = []
    for branch, block in zip(branches, x.chunk(len(branches)), strict=True):
        w_mean, w_var = layer.w.expand(2, 2)[branch]
        var, mean = torch.var_mean(block, (2, 3), correction=0, keepdim=True)
        batch_var, batch_mean = torch.var_mean(block, (0, 2, 3), correction=0, keepdim=True)
        mean, var = w_mean * batch_mean + (1 - w_mean) * mean, w_var * batch_var + (1 - w_var) * var
        weight, bias = (rows[branch].view(3, 1, 1) for rows in (layer.weight, layer.bias))
        blocks.append((block - mean) / (var + layer.eps).sqrt() * weight + bias)
    return torch.cat(blocks)


def derivatives(forward, layer, x, second=False):
    inputs = [x.requires_grad_(), *(p for p in layer.parameters() if p.requires_grad)]
    y = forward(x)
    found = grad(y, inputs, torch.arange(y.numel()).sin().view_as(y).to(y), create_graph=second)
    if second:
        found += grad(sum(each.square().sum() for each in found), inputs)
    return [each.double() for each in (y, *found)]


def maps(dtype=torch.float64):
    return torch.randn(6, 3, 4, 5, dtype=dtype) + torch.randn(6, 3, 1, 1, dtype=dtype)


@pytest.mark.parametrize("second", [False, True], ids=["first", "second"])
@pytest.mark.parametrize("shape", [(1, 1), (2, 1), (1, 2), (2, 2)])
def test_derivatives_of_a_layer_that_is_used_twice(shape, second):
    layer, x = Layer(shape).double(), maps()
    expected = derivatives(lambda x: plainly(layer, plainly(layer, x).sin()), layer, x, second)
    torch.testing.assert_close(derivatives(lambda x: layer(layer(x).sin()), layer, x, second), expected)


@pytest.mark.parametrize("second", [False, True], ids=["first", "second"])
@pytest.mark.parametrize("shape", [(1, 1), (2, 2)])
def test_one_branch_with_a_frozen_bias(shape, second):
    layer, x = Layer(shape).double(), maps()
    layer.bias.requires_grad_(False)
    before = layer.running_var.clone()
    with on_branch(layer, 1):
        found = derivatives(layer, layer, x, second)
    torch.testing.assert_close(found, derivatives(lambda x: plainly(layer, x, [1]), layer, x, second))
    before[1, 0] = 0.9 * before[1, 0] + 0.1 * x.detach().var((0, 2, 3), correction=0)
    torch.testing.assert_close(layer.running_var, before)


@pytest.mark.parametrize(("dtype", "mean", "error"), [(torch.float32, 10_000, 0.005), (torch.bfloat16, 20, 0.02)])
def test_a_mean_far_larger_than_the_spread(dtype, mean, error):
    layer, exact, x = Layer((2, 2)), Layer((2, 2)).double(), (maps() + mean).to(dtype)
    assert layer(x).dtype == dtype
    expected = derivatives(lambda x: plainly(exact, x), exact, x.double())
    for ours, theirs in zip(derivatives(layer, layer, x), expected, strict=True):
        assert (ours - theirs).norm() < error * theirs.norm()


def test_a_subclass_may_still_change_the_formula():
    class Doubled(Layer):
        def coefficients(self, mean, var):
            centre, scale, bias = super().coefficients(mean, var)
            return centre, 2 * scale, 2 * bias

    layer, x = Doubled((2, 2)).double(), maps()
    torch.testing.assert_close(layer(x), 2 * plainly(layer, x))
