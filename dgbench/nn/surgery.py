"""Replacing and freezing a network's layers."""

from collections.abc import Callable
from typing import TypeVar

from torch import nn

from dgbench.errors import Unsupported
from dgbench.nn.networks import Backbone

M = TypeVar("M", bound=nn.Module)
_HELD = "_held_in_eval"


def replace_batch_norm(backbone: nn.Module, make: Callable[[nn.BatchNorm2d], M]) -> list[M]:
    """Put `make(layer)` in the place of every BN layer, shortcuts included, and return the new layers.

    It raises `Unsupported` if the backbone has no BN layers, or is fixed.

    Example:
        self.layers = replace_batch_norm(self.backbone, lambda bn: Norm(bn, self.task.num_sources))
    """
    made = []
    for name, layer in _batch_norms(backbone):
        made.append(make(layer))
        backbone.set_submodule(name, made[-1])
    return made


def freeze_batch_norm(backbone: nn.Module, *, affine: bool = False) -> None:
    """Fix the BN layers' statistics, and with `affine` their γ and β too.

    It raises `Unsupported` if the backbone has no BN layers, or is fixed.
    """
    for _, layer in _batch_norms(backbone):
        hold_in_eval(freeze(layer) if affine else layer)


def freeze(module: M) -> M:
    """Stop a module's parameters from training, keep it in eval mode, and return it.

    Example:
        self.teacher = freeze(copy.deepcopy(self.backbone))
    """
    return hold_in_eval(module.requires_grad_(False))


def hold_in_eval(module: M) -> M:
    """Keep a module, and its copies, in eval mode while the method around it trains."""
    setattr(module, _HELD, True)
    return module.eval()


def held_in_eval(network: nn.Module) -> set[nn.Module]:
    """The layers that stay in eval mode while the network trains."""
    return {layer for module in network.modules() if getattr(module, _HELD, False) for layer in module.modules()}


def set_mode(method: nn.Module, training: bool) -> None:
    """`method.train(training)` for any module, sparing the layers that `freeze` or the protocol holds in eval mode."""
    nn.Module.train(method, training)
    for module in method.modules():
        if getattr(module, _HELD, False):
            module.eval()


def _batch_norms(backbone: nn.Module) -> list[tuple[str, nn.BatchNorm2d]]:
    layers = [(name, layer) for name, layer in backbone.named_modules() if type(layer) is nn.BatchNorm2d]
    name = getattr(backbone, "name", type(backbone).__name__)
    if isinstance(backbone, Backbone):
        backbone.require_trainable("alters BN layers")
    if not layers:
        raise Unsupported(f"needs a backbone with BN layers, and {name} has none. Try --backbone resnet18.")
    return layers
