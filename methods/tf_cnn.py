"""Low-rank parameterised CNN: a layer's weight is a shared part plus a part for each source, stored in Tucker form.

Each source trains through the sum of the two, and an unseen domain gets the shared part alone. Li et al., Deeper,
Broader and Artier Domain Generalization (ICCV 2017).

No code was found, and only the paper's abstract was at hand. It confirms a low-rank parameterisation that is trained
end to end; the rest is recalled, as is the reading of "no fine-tuning" as a frozen backbone under a factorised head.

Departures: the decomposition starts from the backbone's own weights, with the sources' parts near 0, not from a network
fine-tuned on each source; the domain axis keeps its full rank; the factors learn more slowly than the core; biases
and BN are shared; in a ResNet only stage 4 and the head are factorised, and in AlexNet and LeNet every layer.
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


class Tucker(nn.Module):
    """A convolution or linear layer whose weight has a last axis for the domain: one slice a source, and a shared one.

    In training the input is an equal block for each source. A direction that the truncation drops is 0 in both the core
    and its factor, so it never gets a gradient, and the shapes do not depend on the weights.
    """

    codes: Tensor
    geometry: tuple[Any, ...] | None

    def __init__(self, layer: nn.Conv2d | nn.Linear, sources: int, tolerance: float) -> None:
        super().__init__()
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
        # Row d is [one-hot(d); 1], and the last row is [0; 1].
        self.register_buffer("codes", torch.eye(sources + 1).index_fill(1, torch.tensor(sources), 1), persistent=False)
        self.branch = sources

    def forward(self, x: Tensor) -> Tensor:
        outputs, inputs, *spatial, domain = self.factors
        codes = self.codes[:-1] if self.training else self.codes[self.branch : self.branch + 1]
        kernels = self.core.flatten(2) @ reduce(torch.kron, [*spatial, codes @ domain]).T
        kernels = kernels.unflatten(2, (*self.kernel_size, len(codes))).unbind(-1)
        # Passing the input through the two large factors costs far less than building the whole weight from them.
        if self.geometry is None:
            blocks = linear(x, inputs.T).chunk(len(codes))
            return linear(torch.cat([linear(*pair) for pair in zip(blocks, kernels, strict=True)]), outputs, self.bias)
        blocks = conv2d(x, inputs.T[..., None, None]).chunk(len(codes))
        y = torch.cat([conv2d(*pair, None, *self.geometry) for pair in zip(blocks, kernels, strict=True)])
        return conv2d(y, outputs[..., None, None], self.bias)


@register("tf-cnn", version=1, title="TF-CNN", bibtex=BIBTEX, family="baseline and normalisation")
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
        self.head = Tucker(self.head, self.task.num_sources, self.options.tolerance)

    def plain_network(self) -> nn.Module:
        if not isinstance(self.backbone, AlexNet | LeNet):
            raise Unsupported(
                f"can factorise a ResNet, AlexNet or LeNet, but not {self.backbone.name}. Try --backbone resnet18, "
                "or --set finetune=false to factorise the head alone."
            )
        return self.backbone

    def factorise(self, network: nn.Module) -> None:
        for name, layer in list(network.named_modules()):
            if isinstance(layer, nn.Conv2d | nn.Linear) and getattr(layer, "groups", 1) == 1:
                network.set_submodule(name, Tucker(layer, self.task.num_sources, self.options.tolerance))

    def rates(self) -> Iterator[Rate]:
        for layer in self.layers():
            pretrained = self.backbone.pretrained and layer is not self.head
            yield Rate(layer.factors, self.options.factor_rate, decay=False, pretrained=pretrained)

    def layers(self) -> list[Tucker]:
        return [layer for layer in self.modules() if isinstance(layer, Tucker)]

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
