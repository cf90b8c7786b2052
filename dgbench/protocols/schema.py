"""The conditions of an experiment.

A run's id covers the fields that differ from the defaults here. So a default never changes, and a new field's
default must mean what dgbench did before the field existed.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

from dgbench.metrics import MetricName
from dgbench.options import option, show


@dataclass(frozen=True)
class Augment:
    crop: float = option(1.0, above=0, max=1)
    """The smallest share of the area that a random resized crop keeps; 1 is no crop."""
    flip: bool = False
    brightness: float = option(0.0, min=0, max=1)
    contrast: float = option(0.0, min=0, max=1)
    saturation: float = option(0.0, min=0, max=1)
    hue: float = option(0.0, min=0, max=0.5)
    greyscale: float = option(0.0, min=0, max=1)

    def __str__(self) -> str:
        steps = [f"crop to {self.crop:.0%}-100% of the area"] if self.crop < 1 else []
        steps += ["horizontal flip"] if self.flip else []
        amounts = ("brightness", "contrast", "saturation", "hue", "greyscale")
        steps += [f"{name} {show(getattr(self, name))}" for name in amounts if getattr(self, name)]
        return ", ".join(steps) or "none"


@dataclass(frozen=True)
class Optimizer:
    name: Literal["sgd", "adam", "adamw"] = "sgd"
    lr: float = option(0.01, above=0)
    pretrained_factor: float = option(1.0, min=0)
    """Multiplies the rate of the parameters that start from pretrained weights."""
    momentum: float = option(0.9, min=0, below=1)
    """SGD's momentum, or Adam's β₁."""
    weight_decay: float = option(0.0, min=0)


@dataclass(frozen=True)
class Schedule:
    name: Literal["constant", "cosine", "inverse", "exponential", "step"] = "constant"
    warmup: float = option(0.0, min=0, below=1)
    gamma: float = option(10.0, min=0)
    """`inverse` is (1 + gamma × progress)^−0.75, and `exponential` is exp(−gamma × progress)."""
    drop_at: float = option(0.8, min=0, max=1)
    """`step` divides the rate by 10 from this fraction of the run."""


def _size(value: Any) -> Any:
    sides = value.lower().replace("×", "x").split("x") if isinstance(value, str) else value
    sides = list(sides) if isinstance(sides, list | tuple) else [sides]
    return sides * 2 if len(sides) == 1 else sides


@dataclass(frozen=True)
class Protocol:
    backbone: str = "resnet18"
    weights: str = field(default="default", compare=False)
    """A name, a file, `none`, or the backbone's `default`. Runs are compared by the tensors, never by this."""
    freeze_bn: bool = False
    fixed_features: bool = False
    """Freeze the backbone, and train on its features of the unaugmented images, computed once."""
    image_size: tuple[int, int] = field(
        default=(224, 224),
        metadata={"parse": _size, "bounds": {"at least": 8, "at most": 2048}, "expected": "N or HxW, from 8 to 2048"},
    )
    resize: Literal["stretch", "pad", "crop"] = "stretch"
    cache_scale: float = option(1.0, min=1, max=4)
    """The cache's resolution, as a multiple of the image size."""
    holdout: float = option(0.0, min=0, below=1)
    """Above 0, each seed draws this share of every domain for validation, and the target is scored on the rest."""
    label_noise: float = option(0.0, min=0, max=1)
    batch_size: int = option(32, min=1)
    sampling: Literal["natural", "class-balanced"] = "natural"
    steps: int = option(1000, min=1)
    reduction: Literal["mean", "sum"] = "mean"
    """How the sources' losses are combined."""
    validate_every: int = option(100, min=1)
    select: Literal[MetricName, "last"] = "accuracy"
    augment: Augment = Augment()
    optimizer: Optimizer = Optimizer()
    schedule: Schedule = Schedule()
    # Tables name a protocol file by a hash of the repr, which must stay what it was before this field.
    scoring: Literal["fp32", "bf16"] = field(default="fp32", repr=False)
    """The precision in which the run validates, scores and predicts."""

    @property
    def cache_size(self) -> tuple[int, int]:
        height, width = self.image_size
        return round(height * self.cache_scale), round(width * self.cache_scale)

    @property
    def pixels(self) -> str:
        height, width = self.image_size
        return f"{height} px" if height == width else f"{height}x{width} px"
