"""Epi-FCR: the features and the classifier each train with partners that have never seen the image's domain.

The partners are one expert network for each source, and a random classifier that never learns. Only the main network
predicts. Li et al., Episodic Training for Domain Generalization (ICCV 2019).

Departures: the protocol decides on augmentation and frozen BN, where the released code has none of the first and
always the second. An expert that reads another source uses its own running statistics, as it would there. The main
loss is divided by the number of sources, to be a mean.
"""

from copy import deepcopy
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from dgbench import Batch, LogUniform, Method, Optimized, option, register
from dgbench.nn import freeze, set_mode
from dgbench.nn.episodes import draw_pair, require_batch_statistics

BIBTEX = """@inproceedings{li2019episodic,
  author = {Li, D. and Zhang, J. and Yang, Y. and Liu, C. and Song, Y.-Z. and Hospedales, T. M.},
  title = {Episodic Training for Domain Generalization},
  booktitle = {ICCV}, year = 2019}"""


@register("epi-fcr", version=1, title="Epi-FCR", bibtex=BIBTEX, family="meta-learning")
class EpiFCR(Method):
    @dataclass(frozen=True)
    class Options:
        feature_weight: float = option(2.0, min=0, search=LogUniform(0.2, 5))
        """λ_F: the main features, under another source's classifier."""
        classifier_weight: float = option(0.05, min=0, search=LogUniform(0.01, 0.5))
        """λ_C: the main classifier, on another source's features."""
        random_weight: float = option(0.1, min=0, search=LogUniform(0.01, 1))
        """λ_R: the main features, under the random classifier."""
        warmup: float = option(1 / 6, min=0, below=1)
        """The share of the run before those three terms begin: 500 of 3,000 steps in the released code."""

    options: Options

    def setup(self) -> None:
        task, backbone = self.task, self.backbone
        task.require_sources(2)
        backbone.require_trainable("needs features for each source")
        require_batch_statistics(backbone, task.batch_size)
        self.expert_backbones = nn.ModuleList(deepcopy(backbone) for _ in task.sources)
        self.expert_heads = nn.ModuleList(backbone.new_head(task.num_classes) for _ in task.sources)
        self.random_head = freeze(backbone.new_head(task.num_classes))

    def optimizers(self) -> dict[str, Optimized]:
        return {
            "main": Optimized([*self.backbone.parameters(), *self.head.parameters()]),
            "experts": Optimized([*self.expert_backbones.parameters(), *self.expert_heads.parameters()]),
        }

    def idea_starts(self) -> float:
        return self.options.warmup

    def step(self, batch: Batch) -> Tensor:
        own = self.trainer.draw()
        for source, (images, labels) in enumerate(zip(*map(own.per_domain, (own.images, own.labels)), strict=True)):
            logits = self.expert_heads[source](self.expert_backbones[source](images))
            self.trainer.backward(cross_entropy(logits, labels), "experts")
        self.trainer.apply("experts")
        return super().step(batch)

    def loss(self, batch: Batch) -> Tensor:
        options = self.options
        features = self.backbone(batch.images)
        loss = cross_entropy(self.head(features), batch.labels)
        if self.trainer.progress < options.warmup:
            return loss
        i, j = draw_pair(batch.num_domains)
        images_i, features_i, labels_i = (batch.per_domain(t)[i] for t in (batch.images, features, batch.labels))
        epi_f = cross_entropy(self.expert_heads[j](features_i), labels_i)
        epi_c = cross_entropy(self.head(self.expert_features(j, images_i)), labels_i)
        epi_r = cross_entropy(self.random_head(features), batch.labels)
        pair = options.feature_weight * epi_f + options.classifier_weight * epi_c
        return loss + pair / batch.num_domains + options.random_weight * epi_r

    @torch.no_grad()
    def expert_features(self, source: int, images: Tensor) -> Tensor:
        # The batch's own statistics would remove much of the domain shift that the episode is there to show.
        expert = self.expert_backbones[source]
        features = expert.eval()(images)
        set_mode(expert, self.training)
        return features
