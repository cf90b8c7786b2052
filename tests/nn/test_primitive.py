import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.nn.functional import batch_norm, instance_norm

from dgbench.nn import normalise, pool_moments


def as_instance_norm(mean, var):
    return mean, (var + 1e-5).rsqrt(), torch.zeros(())


def as_batch_norm(mean, var):
    return as_instance_norm(*pool_moments(mean, var, dim=1))


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(
    ("coefficients", "reference"),
    [(as_instance_norm, instance_norm), (as_batch_norm, lambda x: batch_norm(x, None, None, training=True))],
)
def test_value_and_gradient_match_pytorch(coefficients, reference, memory_format):
    torch.manual_seed(0)
    x = (torch.randn(4, 3, 5, 6, dtype=torch.float64) + 2).contiguous(memory_format=memory_format).requires_grad_()
    upstream = torch.randn(4, 3, 5, 6, dtype=torch.float64)
    ours, theirs = normalise(x, coefficients), reference(x)
    assert ours.is_contiguous(memory_format=memory_format)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(*(torch.autograd.grad(y, x, upstream) for y in (ours, theirs)))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-9), (torch.float32, 1e-3), (torch.bfloat16, 0.06)])
@pytest.mark.parametrize(
    ("coefficients", "reference"),
    [(as_instance_norm, instance_norm), (as_batch_norm, lambda x: batch_norm(x, None, None, training=True))],
)
@torch.no_grad()
def test_large_maps_without_a_gradient_match_pytorch(coefficients, reference, dtype, tolerance):
    torch.manual_seed(0)
    x = torch.randn(4, 16, 64, 64) * (1 + torch.rand(4, 16, 1, 1)) + 30 * torch.randn(4, 16, 1, 1)
    x, given = x.to(dtype, memory_format=torch.channels_last), []
    ours = normalise(x, lambda *moments: given.extend(moments) or coefficients(*moments), blocks=2)
    assert ours.dtype == dtype and ours.is_contiguous(memory_format=torch.channels_last)
    expected = torch.cat([reference(block) for block in x.double().chunk(2)])
    torch.testing.assert_close(ours.double(), expected, atol=tolerance, rtol=0)
    torch.testing.assert_close(
        given[1].flatten(0, 1).double(), x.double().var((2, 3), correction=0), atol=0, rtol=tolerance
    )


def test_first_and_second_derivatives():
    torch.manual_seed(0)
    x = torch.randn(4, 2, 2, 3, dtype=torch.float64, requires_grad=True)
    w = torch.rand(2, 1, 2, dtype=torch.float64, requires_grad=True)

    def layer(x, w):
        def coefficients(mean, var):
            batch_mean, batch_var = pool_moments(mean, var, dim=1)
            return mean.lerp(batch_mean, w), w * var.lerp(batch_var, w).rsqrt(), w

        return normalise(x, coefficients, blocks=2)

    assert gradcheck(layer, (x, w))
    assert gradgradcheck(layer, (x, w))


def test_gradient_of_coefficients_that_ignore_the_moments():
    x = torch.randn(2, 3, 2, 2, requires_grad=True)
    normalise(x, lambda mean, var: (torch.zeros(()), torch.full((3,), 2.5), torch.ones(()))).sum().backward()
    torch.testing.assert_close(x.grad, torch.full_like(x, 2.5))


@pytest.mark.parametrize("coefficients", [as_instance_norm, as_batch_norm])
def test_a_mean_far_larger_than_the_spread(coefficients):
    torch.manual_seed(0)
    x = (torch.randn(8, 4, 14, 14) + 10_000).requires_grad_()
    exact = x.detach().double().requires_grad_()
    upstream = torch.randn(8, 4, 14, 14)
    dims = (2, 3) if coefficients is as_instance_norm else (0, 2, 3)
    var, mean = torch.var_mean(exact, dims, correction=0, keepdim=True)
    expected, y = (exact - mean) / (var + 1e-5).sqrt(), normalise(x, coefficients)
    (y * upstream).sum().backward()
    (expected * upstream).sum().backward()
    # float32 holds 10,000 to about 0.001; E[x²] − E[x]² would be wrong by several times the variance.
    torch.testing.assert_close(y, expected.float(), atol=3e-3, rtol=0)
    torch.testing.assert_close(x.grad, exact.grad.float(), atol=3e-3, rtol=0)


def test_bf16_maps_keep_their_type_and_get_float32_statistics():
    torch.manual_seed(0)
    x = (torch.randn(4, 3, 32, 32) * 3 + 20).bfloat16()
    seen = []

    def coefficients(mean, var):
        seen.extend([mean[0], var[0]])
        return as_instance_norm(mean, var)

    y = normalise(x, coefficients)
    var, mean = torch.var_mean(x.float(), (2, 3), correction=0)
    assert y.dtype == torch.bfloat16
    torch.testing.assert_close(seen, [mean, var], atol=0, rtol=2e-3)
    torch.testing.assert_close(y.float(), instance_norm(x.float()), atol=0.04, rtol=0)


def test_backward_keeps_one_feature_map():
    x = torch.randn(4, 3, 8, 8, requires_grad=True)
    kept = set()

    def pack(tensor):
        if tensor.numel() == x.numel():
            kept.add(tensor.data_ptr())
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        normalise(x, as_batch_norm)
    assert len(kept) == 1


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
def test_bf16_gradients_are_as_exact_as_their_type(memory_format):
    torch.manual_seed(0)
    x, upstream = ((torch.randn(4, 3, 9, 600) + 3).bfloat16().contiguous(memory_format=memory_format) for _ in range(2))
    exact = x.double().requires_grad_()
    (expected,) = torch.autograd.grad(batch_norm(exact, None, None, training=True), exact, upstream.double())
    (found,) = torch.autograd.grad(normalise(x.requires_grad_(), as_batch_norm), x, upstream)
    # Adding a row of 600 in bf16 itself would stall at 1,024, and miss by more than 1.
    torch.testing.assert_close(found.double(), expected, atol=0.06, rtol=0)
