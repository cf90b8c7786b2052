"""Averaging a method's weights over the steps of one run."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Self

import torch
from torch import Tensor, nn

from dgbench.errors import Unsupported
from dgbench.method import Batch, Method
from dgbench.nn.fitted import Fitted
from dgbench.nn.norm import Norm
from dgbench.nn.statistics import live_layers, norm_layers
from dgbench.wrapper import Wrapper, innermost


class Averaging(Wrapper):
    """A wrapper that only averages the weights. It refuses a method that has none, or that averages them already."""

    compiles = True

    def setup(self) -> None:
        if isinstance(innermost(self), Fitted) or not self.weights():
            raise Unsupported(f"averages trained weights, and this method has none. Train it without +{self.name}.")
        if any(isinstance(part, Averaging | WeightAverage) for part in self.inner.modules()):
            raise Unsupported(f"would average weights that are averaged already. Train it without +{self.name}.")

    def weights(self) -> list[Tensor]:
        """The wrapped method's parameters, but for those of a backbone that gives fixed features."""
        return _weights(self.inner)

    def current_weights(self) -> Tensor:
        """A copy of `weights` as one vector."""
        return _joined(self.weights())

    def set_weights(self, vector: Tensor) -> None:
        """Overwrite `weights` with a vector that is laid out as `current_weights` is."""
        _overwrite(self.weights(), vector)


class WeightAverage(nn.Module):
    """The uniform mean of a method's weights and BN statistics, which takes their place in eval mode.

    So validation, selection and the stored weights all have the mean, while training goes on from its own weights.

    Args:
        method: The method to average. Keep this as an attribute of it or of its wrapper, so that their modes agree.

    Example:
        def setup(self):
            self.average = WeightAverage(self)

        def after_step(self):
            self.average.add()

        def finish(self):
            self.average.settle()
    """

    count: Tensor
    """How many steps are in the mean. Setting it to 0 starts again."""
    mean: Tensor
    set_aside: Tensor

    def __init__(self, method: Method) -> None:
        super().__init__()
        self._tensors = partial(_weights_and_statistics, method)
        self.register_buffer("count", torch.zeros(()))
        self.register_buffer("mean", torch.empty(0))
        self.register_buffer("set_aside", torch.empty(0), persistent=False)

    @torch.no_grad()
    def add(self) -> None:
        """Take the present weights into the mean."""
        now = _joined(self._tensors())
        self.count += 1
        self.mean = self.mean.lerp_(now, 1 / self.count) if self.mean.numel() else now

    def settle(self) -> None:
        """Make the mean the method's weights for good."""
        if self.mean.numel():
            _overwrite(self._tensors(), self.mean)
            self.mean = self.mean.new_empty(0)

    def train(self, mode: bool = True) -> Self:
        """Eval mode puts the mean in place. Leaving it keeps in the mean what has happened to the weights since."""
        if mode and self.set_aside.numel():
            self.mean = _joined(self._tensors())
            _overwrite(self._tensors(), self.set_aside)
            self.set_aside = self.set_aside.new_empty(0)
        elif not mode and self.mean.numel():
            self.set_aside = _joined(self._tensors())
            self.settle()
        return super().train(mode)


def pass_through(method: Method, batch: Batch) -> Tensor:
    """Show a method's normalisation layers a batch as training does, to estimate their statistics for new weights.

    Example:
        batch_average(self.inner, partial(pass_through, self.inner), (self.trainer.draw() for _ in range(50)))
    """
    images = batch.images if batch.unlabelled is None else torch.cat([batch.images, batch.unlabelled])
    # Predicting would send every source through every branch.
    branched = any(isinstance(layer, Norm) and len(layer.weight) > 1 for layer in live_layers(method))
    return innermost(method).backbone(images) if branched else method.predict(images)


def _weights(method: Method) -> list[Tensor]:
    """Frozen ones too, since a method may move those itself, as it does an averaged teacher's."""
    backbone = innermost(method).backbone
    constant = set(backbone.parameters() if backbone.fixed else ())
    return [parameter for parameter in method.parameters() if parameter not in constant]


def _weights_and_statistics(method: Method) -> list[Tensor]:
    statistics = (tensor for layer in norm_layers(method) for tensor in (layer.running_mean, layer.running_var))
    return [*_weights(method), *statistics]


def _joined(tensors: Iterable[Tensor]) -> Tensor:
    # PyTorch's parameters_to_vector refuses channels-last weights.
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


def _overwrite(tensors: Sequence[Tensor], vector: Tensor) -> None:
    """In place, since optimisers and CUDA graphs hold on to the tensors, and unseen by a graph that awaits backward."""
    for tensor, values in zip(tensors, vector.split([tensor.numel() for tensor in tensors]), strict=True):
        tensor.data.copy_(values.view_as(tensor))
