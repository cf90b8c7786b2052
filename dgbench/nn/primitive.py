"""The one normalisation primitive.

Every layer here is y = (x − centre) · scale + bias, where the three are small functions of each image's per-channel
mean and variance. So the feature map is touched only to measure it and to transform it, whatever the layer's formula.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d

Coefficients = Callable[[Tensor, Tensor], tuple[Tensor, Tensor, Tensor]]
_PIXELS = (2, 3)
_LEAST_VALUES_TO_MEASURE_SINGLY = 2**16
"""In one image's maps. With fewer, a call for each image costs a CPU more than it saves."""


def normalise(x: Tensor, coefficients: Coefficients, blocks: int = 1) -> Tensor:
    """Normalise N × C × H × W maps that hold `blocks` equal sub-batches.

    `coefficients` gets the instance mean and biased variance, blocks × B × C and at least float32, and returns
    (centre, scale, bias) in shapes that broadcast to that. Autograd differentiates it.

    Example, which is instance normalisation:
        normalise(x, lambda mean, var: (mean, (var + 1e-5).rsqrt(), torch.zeros_like(mean)))
    """
    shape = (blocks, -1, x.shape[1])
    if torch.compiler.is_compiling():  # a compiler fuses the formula itself, and an export needs ordinary operators
        wide = x.to(_exact(x))
        mean = wide.mean(_PIXELS)
        deviation = wide - mean[..., None, None]
        mean, var = mean.view(shape), deviation.square().mean(_PIXELS).view(shape)
        centre, scale, bias = coefficients(mean, var)
        shift = ((mean - centre) * scale + bias).flatten(0, 1)
        return (deviation * spread(scale.expand_as(mean).flatten(0, 1), wide) + spread(shift, wide)).to(x.dtype)

    large = x.is_cpu and x[:1].numel() >= _LEAST_VALUES_TO_MEASURE_SINGLY
    if large and x.dtype == _exact(x) and not torch.is_grad_enabled():  # bf16 cannot do without the pivot
        mean, var = (moment.view(shape) for moment in _moments_singly(x))
        centre, scale, bias = coefficients(mean, var)
        scale, shift = (each.expand_as(mean).flatten(0, 1) for each in (scale, bias - centre * scale))
        return torch.addcmul(spread(shift, x), x, spread(scale, x))

    centred, pivot = about_pivot(x)
    offset, square, relay, scale_relay = _Moments.apply(centred)
    mean, var = offset + pivot, (square - offset.square()).clamp_min(0)

    centre, scale, bias = coefficients(mean.view(shape), var.view(shape))
    shift = (pivot.view(shape) - centre) * scale + bias
    return _Transform.apply(centred, scale.expand_as(shift).flatten(0, 1), shift.flatten(0, 1), relay, scale_relay)


def _moments_singly(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each map's mean and biased variance by BN's own kernel, which reads an image twice while it is in the cache."""
    moments = (torch.batch_norm_update_stats(image, None, None, 0.0) for image in x.split(1))
    means, variances = zip(*moments, strict=True)
    return torch.stack(means), torch.stack(variances)


def pool_moments(mean: Tensor, var: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """The mean and biased variance of equal groups taken together, by the law of total variance.

    For instance moments, dim=1 gives the batch's and dim=2 the layer's.
    """
    pooled = mean.mean(dim, keepdim=True)
    return pooled, (var + (mean - pooled).square()).mean(dim, keepdim=True)


def about_pivot(x: Tensor) -> tuple[Tensor, Tensor]:
    """x − pivot, and the N × C pivots, which are the maps' means as nearly as x's type holds them.

    Working on x − pivot keeps the variance exact when the mean is far larger than the spread. The pivot is a constant,
    so it changes neither the function nor its gradient.
    """
    pivot = average(x.detach()).to(x.dtype)
    return x - pivot[..., None, None], pivot


def total(maps: Tensor) -> Tensor:
    """The sum of each map, in at least float32."""
    if maps.dtype == torch.bfloat16 and maps.is_cpu:
        return average(maps) * (maps.shape[2] * maps.shape[3])
    return maps.sum(_PIXELS, dtype=_exact(maps))


def average(maps: Tensor) -> Tensor:
    """The mean of each map, in at least float32."""
    if maps.dtype == torch.bfloat16 and maps.is_cpu:
        # A CPU's mean would first copy the whole map to float32. Pooling adds in float32 too, and rounds each row once.
        maps = avg_pool2d(maps, (1, maps.shape[3]))
    return maps.mean(_PIXELS, dtype=_exact(maps))


def _exact(like: Tensor) -> torch.dtype:
    return torch.float64 if like.dtype == torch.float64 else torch.float32


def spread(values: Tensor, like: Tensor) -> Tensor:
    """N × C values, ready to broadcast over the maps `like`."""
    return values.to(like.dtype)[..., None, None]


class _Moments(torch.autograd.Function):
    """The mean and mean square of each map, and the whole gradient of x.

    The gradient has a direct part, g · scale, and a part through the moments. Autograd would write each to a map of
    its own and then add them. The two relay outputs let `_Transform` send g and scale here instead, as if they were
    the relays' gradients, and one map is written.
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        ctx.save_for_backward(x)
        mean = average(x)
        return mean, average(x * x), x.new_empty(()).expand_as(x), torch.empty_like(mean)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        d_mean, d_square, d_y, scale = gradients
        (x,) = ctx.saved_tensors
        pixels = x.shape[2] * x.shape[3]
        through_moments = torch.addcmul(spread(d_mean / pixels, x), x, spread(d_square * (2 / pixels), x))
        return through_moments.addcmul_(d_y, spread(scale, x))


class _Transform(torch.autograd.Function):
    """x · scale + shift. The gradient of x goes through the relays."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, scale: Tensor, shift: Tensor, relay: Tensor, scale_relay: Tensor) -> Tensor:
        ctx.save_for_backward(x, scale)
        return torch.addcmul(spread(shift, x), x, spread(scale, x))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, Tensor, Tensor, Tensor, Tensor]:
        (d_y,) = gradients
        x, scale = ctx.saved_tensors
        pixels = x.shape[2] * x.shape[3]
        return None, average(d_y * x) * pixels, average(d_y) * pixels, d_y, scale
