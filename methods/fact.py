"""FACT: blend the images' Fourier amplitudes, and match an averaged teacher across the plain and the blended view.

An image keeps its phases, which hold its shapes. The student classifies both views, and predicts. Xu et al., A
Fourier-Based Framework for Domain Generalization (CVPR 2021).

Departures: an image takes its partner from the batch, where the authors' code loads a further image and trains on that
too. The blend is not rounded to 8 bits, and the weight rises with each step and not with each epoch. Where the data set
forbids a change of colour, only the brightness is blended.
"""

import math
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, kl_div

from dgbench import Batch, LogUniform, Method, Uniform, Unsupported, option, register
from dgbench.nn import in_float32, to_device

BIBTEX = """@inproceedings{xu2021fourier,
  author = {Xu, Q. and Zhang, R. and Zhang, Y. and Wang, Y. and Tian, Q.},
  title = {A {Fourier}-Based Framework for Domain Generalization},
  booktitle = {CVPR}, year = 2021}"""


@in_float32
def mix_amplitudes(raw: Tensor, partners: Tensor, shares: Tensor) -> Tensor:
    """Image n takes the part shares[n] of its amplitudes from image partners[n]."""
    spectrum = torch.fft.rfft2(raw)
    own = spectrum.abs()
    amplitude = own.lerp(own[partners], shares.view(-1, 1, 1, 1))
    return torch.fft.irfft2(torch.polar(amplitude, spectrum.angle()), raw.shape[2:])


@in_float32
def co_teaching(student: Tensor, teacher: Tensor, temperature: float) -> Tensor:
    """KL(teacher on one view ‖ student on the other), summed over both ways. A view is a half of the logits."""
    log_p, log_q = ((logits / temperature).log_softmax(1) for logits in (student, teacher.roll(len(teacher) // 2, 0)))
    return 2 * kl_div(log_p, log_q, reduction="batchmean", log_target=True)


@register("fact", version=1, title="FACT", family="augmentation and style", bibtex=BIBTEX)
class FACT(Method):
    @dataclass(frozen=True)
    class Options:
        eta: float = option(1.0, min=0, max=1, search=Uniform(0.2, 1))
        """Each image's share of its partner's amplitudes is drawn from U(0, η)."""
        weight: float = option(2.0, min=0, search=LogUniform(0.5, 200))
        """The weight of the teacher's loss."""
        warmup: float = option(0.1, min=0, max=1)
        """The share of the run over which that weight rises."""
        temperature: float = option(10.0, above=0)
        decay: float = option(0.9995, min=0, max=1)
        """The teacher is the plain mean of the students so far, until it would keep more of itself than this."""

    options: Options

    def setup(self) -> None:
        self.backbone.require_trainable("blends images")
        if self.task.num_sources * self.task.batch_size < 2:
            raise Unsupported("needs two images to mix. Raise --batch-size, or add to --source.")
        self.keeps_colour = not self.task.forbids.isdisjoint({"hue", "saturation", "greyscale"})
        # It stays in training mode, and so normalises by the batch as the student does.
        self.teacher = deepcopy(self.student()).requires_grad_(False)

    def student(self) -> nn.Module:
        return nn.Sequential(self.backbone, self.head)

    def idea_starts(self) -> float:
        return self.options.warmup

    def weight(self) -> float:
        progress, warmup = self.trainer.progress, self.options.warmup
        return self.options.weight * (math.exp(-5 * (1 - progress / warmup) ** 2) if progress < warmup else 1)

    def blend(self, raw: Tensor) -> Tensor:
        drawn = torch.randperm(len(raw)), self.options.eta * torch.rand(len(raw), dtype=raw.dtype)
        partners, shares = (to_device(values, raw.device) for values in drawn)
        if not self.keeps_colour:
            return mix_amplitudes(raw, partners, shares).clamp(0, 1)
        brightness = raw.amax(1, keepdim=True)  # HSV's value: scaling a pixel keeps its hue and saturation
        return raw / brightness.clamp_min(1e-6) * mix_amplitudes(brightness, partners, shares).clamp(0, 1)

    def loss(self, batch: Batch) -> Tensor:
        views = torch.cat([batch.images, self.backbone.normalise(self.blend(batch.raw))])
        logits = self.student()(views)
        consistency = co_teaching(logits, self.teacher(views), self.options.temperature)
        self.log("consistency", consistency)
        return cross_entropy(logits, batch.labels.repeat(2)) + self.weight() * consistency

    def after_step(self) -> None:
        rate = max(1 / (self.trainer.step + 2), 1 - self.options.decay)
        for average, now in zip(self.teacher.parameters(), self.student().parameters(), strict=True):
            average.lerp_(now, rate)

    def notes(self) -> Iterator[str]:
        if self.keeps_colour:
            yield "Blends only the amplitudes of the brightness, since colour may carry the label in this data."
