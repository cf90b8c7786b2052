"""SAM and SAGM: step by the gradient at nearby weights where the loss is higher, so as to end in a flat minimum.

They go around a method, as in `coral+sam` or `bn+sagm+swad`. With g the gradient at θ, SAM steps by the gradient at
θ + ρ g/‖g‖. Foret et al., Sharpness-Aware Minimization for Efficiently Improving Generalization (ICLR 2021). SAGM steps
by the mean of g and the gradient at θ + (ρ/‖g‖ − α) g. Wang et al., Sharpness-Aware Gradient Matching for Domain
Generalization (CVPR 2023).

The second pass takes the same loss at other weights: it starts from the first's buffers, and repeats its random draws
and views. It leaves no trace, so BN's running statistics and a method's own averages move once in a step.

Departure: SAGM's code draws a new dropout mask for the second pass.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count, tee

import torch
from torch import Tensor, nn
from torch.nn.utils import get_total_norm

from dgbench import Batch, Choice, LogUniform, Wrapper, option, register
from dgbench.nn import in_float32
from dgbench.nn.episodes import trainable, with_gradient

SAM_BIBTEX = """@inproceedings{foret2021sharpness,
  author = {Foret, P. and Kleiner, A. and Mobahi, H. and Neyshabur, B.},
  title = {Sharpness-Aware Minimization for Efficiently Improving Generalization},
  booktitle = {ICLR}, year = 2021}"""
SAGM_BIBTEX = """@inproceedings{wang2023sharpness,
  author = {Wang, P. and Zhang, Z. and Lei, Z. and Zhang, L.},
  title = {Sharpness-Aware Gradient Matching for Domain Generalization},
  booktitle = {CVPR}, year = 2023}"""

Named = dict[str, Tensor]
Buffers = dict[tuple[nn.Module, str], Tensor]


@in_float32
def slopes(loss: Tensor, theta: Named) -> Named:
    """The gradient, without the parameters that the loss does not use: an optimiser does not even decay those."""
    values = torch.autograd.grad(loss, list(theta.values()), allow_unused=True)
    return {name: value for name, value in zip(theta, values, strict=True) if value is not None}


def buffers_of(network: nn.Module) -> Buffers:
    return {(layer, name): value for layer in network.modules() for name, value in layer.named_buffers(recurse=False)}


def put_buffers(buffers: Buffers) -> None:
    for (layer, name), value in buffers.items():
        setattr(layer, name, value)


@register("sam", version=1, title="SAM", family="weight averaging and flatness", bibtex=SAM_BIBTEX)
class SAM(Wrapper):
    """Step by the gradient at the nearby weights where the loss is highest."""

    @dataclass(frozen=True)
    class Options:
        rho: float = option(0.05, min=0, search=Choice((0.01, 0.02, 0.05, 0.1)))
        """ρ, the distance to the weights of the second pass."""

    options: Options

    def setup(self) -> None:
        self.require_one_loss()

    def reach(self, norm: Tensor) -> Tensor:
        """The multiple of g that leads to the second pass's weights."""
        return self.options.rho / (norm + 1e-12)

    def direction(self, here: Named, there: Named) -> Named:
        return there

    def step(self, batch: Batch) -> Tensor:
        return self.step_around_loss(batch, self.sharpness_aware)

    def sharpness_aware(self, loss: Callable[[Batch], Tensor], batch: Batch) -> Tensor:
        theta, device = trainable(self.inner), batch.images.device
        first, second = (replace(batch, view=views.__next__) for views in tee(batch.view() for _ in count()))
        buffers = {place: value.clone() for place, value in buffers_of(self.inner).items()}
        with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
            value = loss(first)
            here = slopes(value, theta)
        with self.moved(here, buffers):
            perturbed = loss(second)
            there = slopes(perturbed, theta)
        self.log("sharpness", perturbed - value)
        direction = self.direction(here, there)
        return with_gradient(value, {name: theta[name] for name in direction}, direction)

    @contextmanager
    def moved(self, g: Named, buffers: Buffers) -> Iterator[None]:
        """For a while the weights are moved along g, and the method has these buffers."""
        weights = [self.inner.get_parameter(name).detach() for name in g]
        kept = [weight.clone() for weight in weights]
        own, observations = buffers_of(self.inner), dict(self.observations)
        reach = self.reach(get_total_norm(g.values()))
        for weight, slope in zip(weights, g.values(), strict=True):
            weight.addcmul_(slope, reach)
        put_buffers(buffers)
        try:
            yield
        finally:
            for weight, before in zip(weights, kept, strict=True):
                weight.copy_(before)
            put_buffers(own)
            self.observations.update(observations)

    def notes(self) -> Iterator[str]:
        yield from self.inner.notes()
        yield "Takes two gradients of each batch, so a step costs about twice as much."


@register("sagm", version=1, title="SAGM", family="weight averaging and flatness", bibtex=SAGM_BIBTEX)
class SAGM(SAM):
    """Lower the loss and SAM's perturbed loss together, and bring their gradients into line."""

    @dataclass(frozen=True)
    class Options(SAM.Options):
        alpha: float = option(0.001, min=0, search=LogUniform(0.0005, 0.002))
        """α, the weight of the gradients' agreement. The authors take 0.0005 for Office-Home and DomainNet."""

    options: Options

    def reach(self, norm: Tensor) -> Tensor:
        return super().reach(norm) - self.options.alpha

    def direction(self, here: Named, there: Named) -> Named:
        return {name: (here.get(name, 0) + slope) / 2 for name, slope in there.items()}
