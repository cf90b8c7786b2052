"""T3A replaces each class's row of the head by the mean direction of the site's features that the head is surest of.

Iwasawa and Matsuo, Test-Time Classifier Adjustment Module for Model-Agnostic Domain Generalization, NeurIPS 2021. It
needs no gradient and no BN layer. The head's own rows are the first supports, and each batch joins the supports before
it is answered. Where branches share the head, an image's features are their mean.
"""

from contextlib import ExitStack
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.distributions import Categorical
from torch.nn.functional import normalize, one_hot

from dgbench import Adaptation, Unsupported, option, register
from dgbench.wrapper import innermost


@register("t3a", version=1, title="T3A")
class T3A(Adaptation):
    @dataclass(frozen=True)
    class Options:
        keep: int = option(100, min=0)
        """The paper's M: how many supports a class keeps. 0 keeps all."""
        batch_size: int = option(64, min=1)

    def setup(self) -> None:
        like = innermost(self.method).backbone.input_mean
        probes = torch.linspace(-1, 1, 6, device=like.device).view(2, 3, 1, 1)
        probes = probes.expand(2, 3, *self.method.task.image_size).contiguous()
        self.head, _ = self.features(probes)
        self.supports, self.total = self.head.weight[:0], torch.zeros_like(self.head.weight)
        self.add(self.head.weight)

    def features(self, images: Tensor) -> tuple[nn.Linear, Tensor]:
        """The linear layer that makes the predictions, and what it is given."""
        given: dict[nn.Linear, list[Tensor]] = {}
        with ExitStack() as hooks:
            for layer in self.method.modules():
                if isinstance(layer, nn.Linear) and layer.out_features == self.method.task.num_classes:
                    hook = layer.register_forward_pre_hook(lambda own, x: given.setdefault(own, []).append(x[0]))
                    hooks.enter_context(hook)
            self.predict(images)
        if len(given) != 1 or any(x.shape[:-1] != (len(images),) for inputs in given.values() for x in inputs):
            raise Unsupported("does not predict with one linear head, which t3a would replace. Try another adaptation.")
        ((head, inputs),) = given.items()
        return head, torch.stack(inputs).mean(0)

    def add(self, features: Tensor) -> None:
        """Make `total` the sum of each class's supports as unit vectors."""
        supports = torch.cat([self.supports, features])
        logits = self.head(supports)
        members = one_hot(logits.argmax(1), logits.shape[1]).to(logits.dtype)
        if not self.options.keep:
            self.total += members.T @ normalize(supports)
            return
        order = Categorical(logits=logits, validate_args=False).entropy().argsort(stable=True)
        ranks = (members[order].cumsum(0) * members[order]).sum(1)
        kept = order[ranks <= self.options.keep]
        self.supports, self.total = supports[kept], members[kept].T @ normalize(supports[kept])

    def step(self, images: Tensor) -> Tensor:
        _, features = self.features(images)
        self.add(features)
        return features @ normalize(self.total).T

    def adapt(self) -> None:
        super().adapt()
        self.head.weight.copy_(normalize(self.total))
        if self.head.bias is not None:
            self.head.bias.zero_()
