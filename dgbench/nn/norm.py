"""The base of the layers that take a BN layer's place."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.functional import batch_norm

from dgbench.nn.primitive import normalise, pool_moments


class Norm(nn.Module):
    """Batch normalisation with `branches` copies of a BN layer's γ, β and running statistics.

    The input is one equal block for each branch, unless `on_branch` picks one. Subclasses override `moments` to
    normalise by other statistics, or `coefficients` to do anything else that is affine for each image and channel.

    Args:
        bn: The layer whose values every branch starts from.
        branches: Usually 1, or the number of sources.

    Example:
        class Instance(Norm):
            def moments(self, mean, var):
                return mean, var

        replace_batch_norm(self.backbone, Instance)
    """

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, bn: nn.BatchNorm2d, branches: int = 1) -> None:
        super().__init__()
        assert bn.running_mean is not None and bn.running_var is not None

        def copies(values: Tensor) -> Tensor:
            return values.detach().repeat(branches, 1, 1)

        self.weight = nn.Parameter(copies(bn.weight))
        self.bias = nn.Parameter(copies(bn.bias))
        self.register_buffer("running_mean", copies(bn.running_mean))
        self.register_buffer("running_var", copies(bn.running_var))
        self.eps = bn.eps
        self.momentum = 0.1
        self.branch: int | None = None

    def forward(self, x: Tensor) -> Tensor:
        if type(self) is Norm and not self.training and self.branch is not None:  # needs no moments of x
            rows = (self.running_mean, self.running_var, self.weight, self.bias)
            mean, var, weight, bias = (per_branch[self.branch, 0] for per_branch in rows)
            return batch_norm(x, mean, var, weight, bias, eps=self.eps)
        return normalise(x, self.coefficients, len(self.weight) if self.branch is None else 1)

    def coefficients(self, mean: Tensor, var: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(centre, scale, bias), from instance moments shaped blocks × B × C."""
        mean, var = self.moments(mean, var)
        return mean, self.active(self.weight) * (var + self.eps).rsqrt(), self.active(self.bias)

    def moments(self, mean: Tensor, var: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and variance to normalise by, from the instance moments."""
        return self.batch_moments(mean, var)

    def batch_moments(self, mean: Tensor, var: Tensor) -> tuple[Tensor, Tensor]:
        """Each block's moments in training, where it also updates the running ones; the running ones otherwise."""
        if not self.training:
            return self.active(self.running_mean), self.active(self.running_var)
        mean, var = pool_moments(mean, var, dim=1)
        self._track(mean, var)
        return mean, var

    def _track(self, mean: Tensor, var: Tensor) -> None:
        with torch.no_grad():
            self.active(self.running_mean).lerp_(mean, self.momentum)
            self.active(self.running_var).lerp_(var, self.momentum)

    def active(self, per_branch: Tensor) -> Tensor:
        """The rows of a tensor with one row for each branch that the current input needs."""
        return per_branch if self.branch is None else per_branch[self.branch : self.branch + 1]


@contextmanager
def on_branch(network: nn.Module, branch: int) -> Iterator[None]:
    """Send whole inputs through one branch of the network's `Norm` layers.

    Example:
        with on_branch(self.backbone, 0):
            features = self.backbone(images)  # normalised as the first source is
    """
    layers = [layer for layer in network.modules() if isinstance(layer, Norm) and len(layer.weight) > 1]
    for layer in layers:
        layer.branch = branch
    try:
        yield
    finally:
        for layer in layers:
            layer.branch = None
