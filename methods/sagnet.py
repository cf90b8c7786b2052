"""Style-agnostic networks: classify with randomised styles, and make the style useless to a second classifier.

The network is split after stage 2. A style network, a copy of the later stages, learns the class from an image's style
on another's content, and the early BN layers learn to leave it guessing. Nam et al., Reducing Domain Gap by Reducing
Style Bias (CVPR 2021). DomainBed's method of this name acts on pooled vectors, and is a different one.

Departures: all three gradients are taken before any update, where the authors' code updates in between. Their dropout
of 0.5 before the heads is off by default, because their baseline has it too and the baseline here does not.
"""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, dropout

from dgbench import Batch, LogUniform, Method, Optimized, Rate, Unsupported, option, register
from dgbench.nn import split_style, to_device

BIBTEX = """@inproceedings{nam2021reducing,
  author = {Nam, H. and Lee, H. and Park, J. and Yoon, W. and Yoo, D.},
  title = {Reducing Domain Gap by Reducing Style Bias},
  booktitle = {CVPR}, year = 2021}"""

EPS = 1e-5


def randomise(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each image's content in a style blended with another's, and its style on another's content."""
    centred, mean, var = split_style(x)
    content = centred * (var + EPS).rsqrt()
    other_style, other_content = (to_device(torch.randperm(len(x)), x.device) for _ in range(2))
    a = torch.rand_like(mean[:, :1])
    restyled = torch.addcmul(mean[other_style].lerp(mean, a), content, (var[other_style].lerp(var, a) + EPS).sqrt())
    refilled = torch.addcmul(mean, content.detach()[other_content], (var + EPS).sqrt())
    return restyled.to(x.dtype), refilled.to(x.dtype)


@register("sagnet", version=1, title="SagNet", bibtex=BIBTEX, family="augmentation and style")
class SagNet(Method):
    @dataclass(frozen=True)
    class Options:
        weight: float = option(0.1, min=0, search=LogUniform(0.01, 10))
        """λ_adv."""
        clip: float = option(0.1, above=0)
        """The largest norm of the adversarial gradient."""
        dropout: float = option(0.0, min=0, below=1)

    options: Options

    def setup(self) -> None:
        resnet = self.backbone.as_resnet()
        if self.task.num_sources * self.task.batch_size < 2:
            raise Unsupported("needs two images to exchange styles. Raise --batch-size, or add to --source.")
        self.style_stages = deepcopy(nn.Sequential(resnet.layer3, resnet.layer4))
        self.style_head = resnet.new_head(self.task.num_classes)
        early = nn.Sequential(resnet.bn1, resnet.layer1, resnet.layer2).modules()
        self.early_affine = [p for layer in early if isinstance(layer, nn.BatchNorm2d) for p in layer.parameters()]

    def losses(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """The content, style and adversarial losses."""
        resnet = self.backbone.as_resnet()

        def pooled(maps: Tensor) -> Tensor:
            return dropout(resnet.pool(maps), self.options.dropout, self.training)

        restyled, refilled = randomise(resnet.layer2(resnet.layer1(resnet.stem(batch.images))))
        by_content = self.head(pooled(resnet.layer4(resnet.layer3(restyled))))
        by_style = self.style_head(pooled(self.style_stages(refilled))).float()
        confusion = -(by_style.softmax(1) + EPS).log().mean()
        content, style = (cross_entropy(logits, batch.labels) for logits in (by_content, by_style))
        return content, style, self.options.weight * confusion

    def step(self, batch: Batch) -> Tensor:
        content, style, adversarial = self.losses(batch)
        self.trainer.backward(adversarial, "adversary", retain_graph=True)
        nn.utils.clip_grad_norm_(self.early_affine, self.options.clip)
        # The main optimiser has these parameters too, so their adversarial gradient is set aside until it has stepped.
        held = [parameter.grad for parameter in self.early_affine]
        self.backbone.zero_grad()
        self.trainer.update(style, "style")
        self.trainer.update(content)
        for parameter, gradient in zip(self.early_affine, held, strict=True):
            parameter.grad = gradient
        self.trainer.apply("adversary")
        return content

    def optimizers(self) -> dict[str, Optimized]:
        return {
            "main": Optimized([*self.backbone.parameters(), *self.head.parameters()]),
            "style": Optimized([*self.style_stages.parameters(), *self.style_head.parameters()]),
            "adversary": Optimized(self.early_affine),
        }

    def rates(self) -> Iterator[Rate]:
        yield Rate(self.style_stages, pretrained=self.backbone.pretrained)
