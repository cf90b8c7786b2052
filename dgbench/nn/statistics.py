"""Estimating BN statistics anew, for weights that are already trained."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
from torch import nn

from dgbench.errors import Unsupported
from dgbench.nn.fixed import Fixed
from dgbench.nn.norm import Norm

T = TypeVar("T")


def norm_layers(network: nn.Module) -> list[Any]:
    """The layers that keep running statistics."""
    kinds = (Norm, nn.BatchNorm1d, nn.BatchNorm2d)
    return [m for m in network.modules() if isinstance(m, kinds) and m.running_mean is not None]


def live_layers(network: nn.Module) -> list[Any]:
    """The network's BN and `Norm` layers that would now update their running statistics."""
    return [layer for layer in norm_layers(network) if layer.training]


def use_batch_statistics(network: nn.Module, user: str) -> list[Any]:
    """Make every BN and `Norm` layer normalise by its batch, those that training kept frozen too, and return them.

    Args:
        network: Holds the layers. All its other layers keep their mode.
        user: The adaptation's name, for the `Unsupported` that is raised if there is no such layer to adapt.

    Example:
        layers = use_batch_statistics(self.method, self.name)
    """
    fixed = next((module for module in network.modules() if isinstance(module, Fixed)), None)
    if fixed or not (layers := norm_layers(network)):
        trained = f"trained on {fixed.name}, with" if fixed else "has"
        raise Unsupported(f"{trained} no BN layers for {user} to adapt. Try t3a, which needs none.")
    for layer in layers:
        layer.training = True
    return layers


@torch.no_grad()
def batch_average(network: nn.Module, forward: Callable[[T], object], batches: Iterable[T]) -> None:
    """Store in each live layer the moments of all the batches together, the variance between batches included.

    Args:
        network: Holds the layers. Those in eval mode are left alone.
        forward: Sends one batch through them.
        batches: At least one, and all of about the same size.

    Example:
        batch_average(self.backbone, self.backbone, (self.trainer.draw().images for _ in range(50)))
    """
    layers = live_layers(network)
    momenta = [layer.momentum for layer in layers]
    # Running means, so that memory does not grow with the batches: of their means, variances and squared deviations.
    totals = [layer.running_mean.new_zeros(3, *layer.running_mean.shape) for layer in layers]
    try:
        for layer in layers:
            layer.momentum = 1.0  # its running statistics are then the last batch's
        for count, batch in enumerate(batches if layers else (), 1):
            forward(batch)
            for layer, (mean, within, between) in zip(layers, totals, strict=True):
                deviation = layer.running_mean - mean
                mean += deviation / count
                within += (layer.running_var - within) / count
                between += (deviation * (layer.running_mean - mean) - between) / count
    finally:
        for layer, momentum in zip(layers, momenta, strict=True):
            layer.momentum = momentum
    for layer, (mean, within, between) in zip(layers, totals, strict=True):
        layer.running_mean.copy_(mean)
        layer.running_var.copy_(within + between)
