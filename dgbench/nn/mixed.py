"""Normalisation by a mix of batch and instance statistics.

Autograd needs about a hundred small operators to train one such layer, and a card would wait for the host to launch
them. So training takes the derivative as worked out by hand, in under half as many.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from dgbench.nn.norm import Norm
from dgbench.nn.primitive import about_pivot, average, normalise, pool_moments, spread, total


class MixedNorm(Norm):
    """Normalises by w · the batch's moments + (1 − w) · each image's. A subclass gives w in `shares`.

    Example:
        class Half(MixedNorm):
            def shares(self):
                return self.weight.new_full((1, 1), 0.5)

        replace_batch_norm(self.backbone, Half)
    """

    def shares(self) -> Tensor:
        """w, with a row for each branch or one for all, and a column each for mean and variance or one for both."""
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        formula = ("coefficients", "moments", "batch_moments")
        overridden = any(getattr(type(self), name) is not getattr(MixedNorm, name) for name in formula)
        if overridden or not self.training or torch.compiler.is_compiling():
            return super().forward(x)
        weight, bias = self.active(self.weight), self.active(self.bias)
        return _Mixed.apply(*about_pivot(x), self._active_shares(), weight, bias, self.eps, self._track)

    def moments(self, mean: Tensor, var: Tensor) -> tuple[Tensor, Tensor]:
        return _mix((mean, var), self.batch_moments(mean, var), self._active_shares())

    def _active_shares(self) -> Tensor:
        """Shaped moments × blocks × 1 × 1."""
        shares = self.shares()
        return (shares if len(shares) == 1 else self.active(shares)).T[..., None, None]


def _mix(own: tuple[Tensor, Tensor], batch: tuple[Tensor, Tensor], shares: Tensor) -> tuple[Tensor, Tensor]:
    return own[0].lerp(batch[0], shares[0]), own[1].lerp(batch[1], shares[-1])


class _Mixed(torch.autograd.Function):
    """(x − μ) · γ / √(v + ε) + β, where (μ, v) = own − w · excess, and excess = own moments − the batch's."""

    @staticmethod
    def forward(
        ctx: Any,
        centred: Tensor,
        pivot: Tensor,
        shares: Tensor,
        weight: Tensor,
        bias: Tensor,
        eps: float,
        track: Callable[[Tensor, Tensor], None],
    ) -> Tensor:
        shape = (len(weight), -1, centred.shape[1])
        offset = average(centred).view(shape)
        mean = offset + pivot.view(shape)
        var = average(centred * centred).view(shape).addcmul_(offset, offset, value=-1)
        excess = mean.new_empty(2, *mean.shape)
        batch_mean = mean.mean(1, keepdim=True)
        torch.sub(mean, batch_mean, out=excess[0])
        batch_var = torch.addcmul(var, excess[0], excess[0]).mean(1, keepdim=True)
        torch.sub(var, batch_var, out=excess[1])
        track(batch_mean, batch_var)

        centre = torch.addcmul(offset, shares[0], excess[0], value=-1)  # μ − pivot
        inverse_std = var.addcmul_(shares[-1], excess[1], value=-1).add_(eps).rsqrt_()
        scale = weight * inverse_std
        shift = torch.addcmul(bias, centre, scale, value=-1)
        factor = spread(scale.flatten(0, 1), centred)
        ctx.save_for_backward(centred, pivot, shares, weight, bias, offset, excess, centre, inverse_std, scale, factor)
        ctx.eps = eps
        return torch.addcmul(spread(shift.flatten(0, 1), centred), centred, factor)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (d_y,) = gradients
        centred, pivot, shares, weight, bias, offset, excess, centre, inverse_std, scale, factor = ctx.saved_tensors
        if torch.is_grad_enabled():
            return *_by_autograd(d_y, ctx.eps, centred, pivot, shares, weight, bias), None, None

        d_shift = total(d_y).view_as(scale)
        d_gain = total(d_y * centred).view_as(scale).addcmul_(d_shift, centre, value=-1).mul_(inverse_std)
        sums = torch.stack([d_shift, d_gain])
        d_bias, d_weight = sums.sum(2, keepdim=True)

        # `pull` is minus the gradient: first of (μ, v), then of each image's own moments.
        pull = sums.mul_(scale)
        pull[1].mul_(inverse_std).mul_(0.5)
        d_shares = (pull * excess).sum_to_size(shares.shape)
        pooled = pull.mean(2, keepdim=True)
        pull.lerp_(pooled, shares)
        pull[0].addcmul_(shares[-1] * pooled[1], excess[0], value=2)  # the batch's variance holds that of the means

        # A pixel moves its map's mean by 1 / pixels, and its variance by 2 · (centred − offset) / pixels.
        pull[0].addcmul_(pull[1], offset, value=-2)
        constant, slope = spread(pull.div_(-centred.shape[2] * centred.shape[3]).flatten(1, 2), centred)
        d_x = torch.addcmul(constant, centred, slope, value=2).addcmul_(d_y, factor)
        return d_x, None, d_shares, d_weight, d_bias, None, None


def _by_autograd(d_y: Tensor, eps: float, *inputs: Tensor) -> list[Tensor | None]:
    """The same gradients from the formula, for a method that differentiates them again."""
    # Through aliases, so that a weight which also shaped this layer's input is not counted twice.
    centred, pivot, shares, weight, bias = aliases = [tensor.view_as(tensor) for tensor in inputs]

    def coefficients(offset: Tensor, var: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        origin = pivot.view_as(offset)
        own = offset + origin, var
        mean, var = _mix(own, pool_moments(*own, dim=1), shares)
        return mean - origin, weight * (var + eps).rsqrt(), bias

    y = normalise(centred, coefficients, len(weight))
    found = iter(torch.autograd.grad(y, [a for a in aliases if a.requires_grad], d_y, create_graph=True))
    return [next(found) if alias.requires_grad else None for alias in aliases]
