"""Methods that learn a code by reconstructing fixed features, and then classify that code."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from dgbench.method import Batch, Method, Optimized, Rate
from dgbench.nn.fitted import training_set
from dgbench.nn.precision import in_float32
from dgbench.nn.svm import fit_svm
from dgbench.options import LogUniform, option

_FINE_TUNE_FROM = 0.5
_REFERENCE_INPUTS = 256
"""The width of the digits for which Ghifary et al. chose their rate."""


class Autoencoder(Method):
    """A sigmoid encoder h = σ(Wx + b) and a classifier on h, as in Ghifary et al. (ICCV 2015).

    A subclass gives `decoder` and `reconstruction_loss`. The encoder reads its input less the training mean. Pixels
    are decoded through a sigmoid; a network's features are unbounded, so they are scaled to a mean variance of 1 and
    decoded linearly.
    """

    @dataclass(frozen=True)
    class Options:
        hidden: int | None = option(None, min=1)
        """By default 500 on pixels, and 2,000 on a network's features."""
        classifier: Literal["auto", "svm", "network"] = "auto"
        """`svm` fits a linear SVM to h at the end; `network` spends the second half of the run on training the encoder
        and a linear layer as a classifier. `auto` is the former on pixels, and the latter on a network's features."""
        rate: float = option(3e-3, above=0, search=LogUniform(3e-4, 1e-2))
        """RMSprop's, for a layer with up to 256 inputs. A wider layer gets less in proportion."""
        svm_c: float = option(10.0, above=0, search=LogUniform(0.1, 100))

    fixed_features = True
    options: Options
    head: nn.Linear
    decoder: nn.Module
    centre: Tensor
    scale: Tensor

    def setup(self) -> None:
        self.on_pixels, classifier = not self.backbone.pretrained, self.options.classifier
        self.uses_svm = self.on_pixels if classifier == "auto" else classifier == "svm"
        self.encoder = nn.Linear(self.backbone.width, self.options.hidden or (500 if self.on_pixels else 2000))
        self.head = nn.Linear(self.encoder.out_features, self.task.num_classes)
        self.register_buffer("centre", torch.zeros(self.backbone.width))
        self.register_buffer("scale", torch.ones(()))

    def reconstruction_loss(self, batch: Batch) -> Tensor:
        """The batch's mean loss while the autoencoder trains. `encode` and `error` are its parts."""
        raise NotImplementedError

    def standardise(self, features: Tensor) -> Tensor:
        """The features as the encoder reads them."""
        return (features - self.centre) / self.scale

    def encode(self, features: Tensor) -> Tensor:
        """The code h of fixed features."""
        return self.encoder(self.standardise(features)).float().sigmoid()

    def error(self, decoded: Tensor, features: Tensor) -> Tensor:
        """The mean squared distance from the features of what a decoder's linear layer gave."""
        decoded = decoded.float()
        difference = decoded.sigmoid() - features if self.on_pixels else decoded - self.standardise(features)
        return difference.square().sum(-1).mean()

    def predict(self, images: Tensor) -> Tensor:
        return self.head(self.encode(self.backbone(images)))

    def fine_tuning(self, step: int) -> bool:
        """Whether this step trains the classifier, and no longer the autoencoder."""
        return not self.uses_svm and step >= round(_FINE_TUNE_FROM * self.task.steps)

    def loss(self, batch: Batch) -> Tensor:
        if self.fine_tuning(self.trainer.step):
            return cross_entropy(self.predict(batch.images), batch.labels)
        return self.reconstruction_loss(batch)

    def step(self, batch: Batch) -> Tensor:
        if self.trainer.step == 0:
            variance, self.centre[:] = torch.var_mean(training_set(self.trainer)[0], 0, correction=0)
            if not self.on_pixels:
                self.scale.copy_(variance.mean().sqrt().clamp(min=1e-6))
        loss = self.loss(batch)
        self.trainer.update(loss, "classifier" if self.fine_tuning(self.trainer.step) else "autoencoder")
        return loss

    def finish(self) -> None:
        if self.uses_svm:
            codes, labels = zip(*((in_float32(self.encode)(x), y) for x, y, _ in self.trainer.scan()), strict=True)
            fit_svm(self.head, torch.cat(codes), torch.cat(labels), self.options.svm_c)

    def optimizers(self) -> dict[str, Optimized]:
        rmsprop = partial(torch.optim.RMSprop, lr=self.options.rate, alpha=0.9, eps=1e-6)
        autoencoder = nn.ModuleList([self.encoder, self.decoder])
        if self.uses_svm:
            return {"autoencoder": Optimized(autoencoder, make=rmsprop)}
        return {
            "autoencoder": Optimized(autoencoder, (0.0, _FINE_TUNE_FROM), rmsprop),
            "classifier": Optimized(nn.ModuleList([self.encoder, self.head]), (_FINE_TUNE_FROM, 1.0), rmsprop),
        }

    def rates(self) -> Iterator[Rate]:
        # RMSprop moves each weight by about the rate, so a unit's input moves in proportion to the layer's width.
        for layer in nn.ModuleList([self.encoder, self.decoder, self.head]).modules():
            if isinstance(layer, nn.Linear):
                yield Rate(layer, min(1.0, _REFERENCE_INPUTS / layer.in_features))

    def idea_starts(self) -> float:
        return 1.0 if self.uses_svm else _FINE_TUNE_FROM

    def selectable(self) -> bool:
        return self.fine_tuning(self.trainer.step - 1)

    def notes(self) -> Iterator[str]:
        yield "Uses RMSprop at a rate of its own, on the protocol's schedule."
        if self.uses_svm:
            yield "Has no classifier until an SVM is fitted to its last weights, so earlier validations are at chance."
        else:
            yield "Trains the autoencoder in the first half of the run, and the classifier in the second."
