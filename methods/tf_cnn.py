"""Low-rank parameterised CNN: a layer's weight is a shared part plus a part for each source, stored in Tucker form.

Each source trains through the sum of the two, and an unseen domain gets the shared part alone. Li et al., Deeper,
Broader and Artier Domain Generalization (ICCV 2017).

Only the low-rank parameterisation, trained end to end, is confirmed, from the paper's abstract. The rest is recalled,
and so is the reading of "no fine-tuning" as a frozen backbone under such a head.

Departures: the decomposition starts from the backbone's own weights, with the sources' parts near 0, not from a network
fine-tuned on each source; the domain axis keeps its full rank; the factors learn more slowly than the core; biases
and BN are shared; in a ResNet only stage 4 is factorised, and in AlexNet and LeNet every layer of the backbone. The
head has its shared and its sources' parts whole: it starts from random weights, whose few directions mean nothing.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, linear

from dgbench import LogUniform, Method, Rate, Unsupported, option, register
from dgbench.nn import AlexNet, LeNet, ResNet, freeze

BIBTEX = """@inproceedings{li2017deeper,
  author = {Li, D. and Yang, Y. and Song, Y.-Z. and Hospedales, T. M.},
  title = {Deeper, Broader and Artier Domain Generalization},
  booktitle = {ICCV}, year = 2017}"""


def principal_directions(matrix: Tensor, tolerance: float) -> Tensor:
    """The left singular vectors, with zeros for the last ones that together hold under `tolerance` of the norm."""
    tall = matrix.shape[0] > matrix.shape[1]
    energy, vectors = torch.linalg.eigh(matrix.T @ matrix if tall else matrix @ matrix.T)  # far faster than an SVD
    kept = energy.clamp(min=0).cumsum(0) >= tolerance**2 * energy.sum()
    vectors = torch.linalg.qr(matrix @ vectors.flip(1)).Q if tall else vectors.flip(1)
    return (vectors * kept.flip(0)).contiguous()


class Sliced(nn.Module):
    """A layer whose weight has a last axis for the domain: one slice a source, and a shared one.

    In training the input is an equal block for each source.
    """

    codes: Tensor

    def __init__(self, sources: int) -> None:
        super().__init__()
        # Row d is [one-hot(d); 1], and the last row is [0; 1].
        self.register_buffer("codes", torch.eye(sources + 1).index_fill(1, torch.tensor(sources), 1), persistent=False)
        self.branch = sources

    def codes_in_use(self) -> Tensor:
        return self.codes[:-1] if self.training else self.codes[self.branch : self.branch + 1]


class Head(Sliced):
    def __init__(self, layer: nn.Linear, sources: int) -> None:
        super().__init__(sources)
        shared = layer.weight.detach().unsqueeze(-1)
        self.core = nn.Parameter(torch.cat([1e-4 * torch.randn(*layer.weight.shape, sources), shared], -1))
        self.bias = layer.bias
        self.register_load_state_dict_pre_hook(multiply_out)

    def forward(self, x: Tensor) -> Tensor:
        weights = (self.core @ self.codes_in_use().T).unbind(-1)
        return torch.cat([linear(*pair, self.bias) for pair in zip(x.chunk(len(weights)), weights, strict=True)])


def multiply_out(_: nn.Module, state: dict[str, Tensor], prefix: str, *unused: Any) -> None:
    """Version 1 stored its head in Tucker form."""
    if f"{prefix}factors.0" in state:
        factors = [state.pop(f"{prefix}factors.{axis}") for axis in range(3)]
        state[f"{prefix}core"] = torch.einsum("abc,ia,jb,kc->ijk", state[f"{prefix}core"], *factors)


class Tucker(Sliced):
    """A convolution or linear layer, with its weight in Tucker form.

    A direction that the truncation drops is 0 in both the core and its factor, so it never gets a gradient, and the
    shapes do not depend on the weights.
    """

    geometry: tuple[Any, ...] | None

    def __init__(self, layer: nn.Conv2d | nn.Linear, sources: int, tolerance: float) -> None:
        super().__init__(sources)
        weight = layer.weight.detach()
        self.kernel_size = weight.shape[2:]
        self.geometry = (layer.stride, layer.padding, layer.dilation) if isinstance(layer, nn.Conv2d) else None
        weight = weight.squeeze(tuple(range(2, weight.dim())))
        factors = [principal_directions(weight.movedim(axis, 0).flatten(1), tolerance) for axis in range(weight.dim())]
        shared, kept = weight, torch.ones(())
        for factor in factors:
            shared, kept = torch.tensordot(shared, factor, ([0], [0])), kept.unsqueeze(-1) * factor.any(0)
        specific = 1e-4 * torch.randn(*shared.shape, sources) * kept.unsqueeze(-1)
        self.core = nn.Parameter(torch.cat([specific, shared.unsqueeze(-1)], -1))
        self.factors = nn.ParameterList([*factors, torch.eye(sources + 1)])
        self.bias = layer.bias

    def forward(self, x: Tensor) -> Tensor:
        outputs, inputs, *spatial, domain = self.factors
        codes = self.codes_in_use()
        kernels = self.core.flatten(2) @ reduce(torch.kron, [*spatial, codes @ domain]).T
        kernels = kernels.unflatten(2, (*self.kernel_size, len(codes))).unbind(-1)
        # Passing the input through the two large factors costs far less than building the whole weight from them.
        if self.geometry is None:
            blocks = linear(x, inputs.T).chunk(len(codes))
            return linear(torch.cat([linear(*pair) for pair in zip(blocks, kernels, strict=True)]), outputs, self.bias)
        blocks = conv2d(x, inputs.T[..., None, None]).chunk(len(codes))
        y = torch.cat([conv2d(*pair, None, *self.geometry) for pair in zip(blocks, kernels, strict=True)])
        return conv2d(y, outputs[..., None, None], self.bias)


@register("tf-cnn", version=2, loads=[1], title="TF-CNN", bibtex=BIBTEX, family="baseline and normalisation")
class TFCNN(Method):
    @dataclass(frozen=True)
    class Options:
        tolerance: float = option(0.1, min=0, below=1, search=LogUniform(0.02, 0.3))
        """The relative error that truncating each axis may cause."""
        factor_rate: float = option(0.1, min=0, search=LogUniform(0.01, 1))
        """Multiplies the protocol's rate for the factors, one step of which moves the whole weight."""
        finetune: bool = True

    from_memory = True
    options: Options

    def setup(self) -> None:
        self.task.require_sources(2)
        if not self.options.finetune:
            freeze(self.backbone)
        elif not self.backbone.fixed:
            self.factorise(self.backbone.layer4 if isinstance(self.backbone, ResNet) else self.plain_network())
        assert isinstance(self.head, nn.Linear)
        self.head = Head(self.head, self.task.num_sources)

    def plain_network(self) -> nn.Module:
        if not isinstance(self.backbone, AlexNet | LeNet):
            raise Unsupported(
                f"can factorise a ResNet, AlexNet or LeNet, but not {self.backbone.name}. Try --backbone resnet18, "
                "or --set finetune=false to train the head alone."
            )
        return self.backbone

    def factorise(self, network: nn.Module) -> None:
        for name, layer in list(network.named_modules()):
            if isinstance(layer, nn.Conv2d | nn.Linear) and getattr(layer, "groups", 1) == 1:
                network.set_submodule(name, Tucker(layer, self.task.num_sources, self.options.tolerance))

    def rates(self) -> Iterator[Rate]:
        for layer in self.layers():
            if isinstance(layer, Tucker):
                yield Rate(layer.factors, self.options.factor_rate, decay=False, pretrained=self.backbone.pretrained)

    def layers(self) -> list[Sliced]:
        return [layer for layer in self.modules() if isinstance(layer, Sliced)]

    def predict_branch(self, images: Tensor, branch: int) -> Tensor:
        layers = self.layers()
        for layer in layers:
            layer.branch = branch
        try:
            return self.predict(images)
        finally:
            for layer in layers:
                layer.branch = self.task.num_sources

    def notes(self) -> Iterator[str]:
        if not self.options.finetune:
            yield "The backbone is frozen."
