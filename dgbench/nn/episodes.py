"""For methods that rehearse a domain shift within a step: drawing sources, and looking one gradient step ahead."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from dgbench.errors import Unsupported


def draw_pair(sources: int) -> tuple[int, int]:
    """Two different numbers below `sources`. They are drawn on the host, so nothing waits for the device."""
    first, second = torch.randperm(sources)[:2].tolist()
    return first, second


def hold_out(sources: int) -> tuple[list[int], int]:
    """Of the numbers below `sources`, those to train on, and the one drawn to stand for an unseen domain."""
    held = int(torch.randint(sources, ()))
    return [source for source in range(sources) if source != held], held


def gather(blocks: Sequence[Tensor], sources: Sequence[int]) -> Tensor:
    """The blocks of some sources as one batch, as in `gather(batch.per_domain(batch.images), [0, 2])`."""
    return torch.cat([blocks[source] for source in sources])


def require_batch_statistics(backbone: nn.Module, batch_size: int) -> None:
    """Raise `Unsupported` if `batch_size`, the images in one of the method's passes, is too small for live BN."""
    if batch_size < 2 and any(isinstance(layer, nn.BatchNorm2d) and layer.training for layer in backbone.modules()):
        raise Unsupported("passes one source at a time through BN, which one image cannot fill. Raise --batch-size.")


def trainable(module: nn.Module) -> dict[str, Tensor]:
    """The module's parameters that are not frozen, by name, as `gradient` and `call_at` take them."""
    return {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}


def gradient(loss: Tensor, parameters: Mapping[str, Tensor], *, create_graph: bool = False) -> dict[str, Tensor]:
    """The loss's gradient by name. It is 0 for a parameter that the loss does not depend on."""
    with torch.autocast(loss.device.type, enabled=False):
        values = torch.autograd.grad(loss, list(parameters.values()), create_graph=create_graph, materialize_grads=True)
    return dict(zip(parameters, values, strict=True))


def twice_differentiable() -> AbstractContextManager[object]:
    """For a pass whose gradient will be differentiated. A transformer's fused attention has no second derivative.

    Example:
        with twice_differentiable():
            loss = cross_entropy(network(images), labels)
        slope = gradient(loss, trainable(network), create_graph=True)
    """
    return sdpa_kernel(SDPBackend.MATH)


def call_at(module: nn.Module, parameters: Mapping[str, Tensor], x: Tensor) -> Any:
    """`module(x)` with these parameters in place of its own. Its running statistics stay as they are.

    Example, which looks one step ahead:
        theta = trainable(network)
        slope = gradient(loss, theta)
        logits = call_at(network, {name: theta[name] - 0.1 * slope[name] for name in theta}, images)
    """
    buffers = {name: buffer.clone() for name, buffer in module.named_buffers()}
    return torch.func.functional_call(module, {**parameters, **buffers}, (x,))


def with_gradient(loss: Tensor, parameters: Mapping[str, Tensor], known: Mapping[str, Tensor]) -> Tensor:
    """The loss's value, with `known` as its gradient. It spares a second backward pass, and allows clipping.

    `known` has a tensor for each name in `parameters`. Return the result from `Method.loss`.
    """
    return _Known.apply(loss.detach(), [known[name].detach() for name in parameters], *parameters.values())


class _Known(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, value: Tensor, known: list[Tensor], *parameters: Tensor) -> Tensor:
        ctx.known = known
        return value.clone()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, *(known * gradients[0] for known in ctx.known)
