"""Synthetic shapes in four styles, generated on the spot: for trying dgbench out, not for comparing methods."""

from dataclasses import dataclass
from functools import cache, partial
from typing import Literal

import numpy as np

from dgbench import Arrays, Dataset, Domain, Generated, register

SIZE = 32
PER_CLASS = 100


@register("demo", version=1, title="Demo")
class Demo(Dataset):
    @dataclass(frozen=True)
    class Options:
        shift: Literal["mild", "strong"] = "mild"
        """The mild styles differ mostly in their colours. The strong ones also draw a shape in ways of their own."""

    domains = (
        Domain("chalk", "C", title="Chalk"),
        Domain("ink", "I", title="Ink"),
        Domain("neon", "N", title="Neon"),
        Domain("pastel", "P", title="Pastel"),
    )
    classes = ("bars", "cross", "disc", "ring", "triangle")
    synthetic = True
    licence = "generated"

    def read(self, domain: str) -> Generated:
        strong = self.options.shift == "strong"
        return Generated({"version": 1, "strong": 1} if strong else {"version": 1}, partial(_draw, domain, strong))


@cache
def _draw(domain: str, strong: bool) -> Arrays:
    # NumPy never changes RandomState's stream, so the recipe gives these images everywhere.
    random = np.random.RandomState([d.name for d in Demo.domains].index(domain))
    labels = np.arange(PER_CLASS * len(Demo.classes)) % len(Demo.classes)
    depth = _shapes(labels, random)
    mask = _strokes(domain, depth, random) if strong else (depth + 0.5).clip(0, 1)
    images = _paint(domain, mask[..., None], random)
    return Arrays((images.clip(0, 1) * 255).round().astype(np.uint8), labels)


def _shapes(labels: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """How many pixels each point lies inside a shape that is moved, scaled and tilted at random, as N × H × W."""

    def each(low: float, high: float) -> np.ndarray:
        return random.uniform(low, high, (len(labels), 1, 1))

    rows, columns = np.indices((SIZE, SIZE)) * 2 / (SIZE - 1) - 1
    down, across, scale, tilt = rows - each(-0.2, 0.2), columns - each(-0.2, 0.2), each(0.5, 0.75), each(-0.3, 0.3)
    x = (across * np.cos(tilt) + down * np.sin(tilt)) / scale
    y = (down * np.cos(tilt) - across * np.sin(tilt)) / scale
    distances = [  # negative inside the shape
        np.maximum(abs(abs(y) - 0.55) - 0.22, abs(x) - 1),
        np.maximum(np.minimum(abs(x), abs(y)) - 0.25, np.maximum(abs(x), abs(y)) - 1),
        np.hypot(x, y) - 0.9,
        abs(np.hypot(x, y) - 0.8) - 0.2,
        np.maximum(y - 0.75, 0.87 * abs(x) - 0.5 * y - 0.52),
    ]
    return -np.choose(labels[:, None, None], distances) * scale * SIZE / 2


def _strokes(domain: str, depth: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    """How much paint each pixel gets under the strong shift, from 0 to 1."""

    def waves(length: float) -> np.ndarray:
        """Parallel stripes from 0 to 1, in a random direction for each image."""
        angle, phase = random.uniform(0, 2 * np.pi, (2, len(depth), 1, 1))
        rows, columns = np.indices((SIZE, SIZE))
        return 0.5 + 0.5 * np.sin(2 * np.pi * (rows * np.sin(angle) + columns * np.cos(angle)) / length + phase)

    inside, outline = (depth + 0.5).clip(0, 1), (1.25 - abs(depth)).clip(0, 1)
    if domain == "chalk":  # filled in, among the smears of a wiped board
        return np.maximum(inside, 0.6 * waves(11) * waves(17))
    if domain == "ink":  # hatched
        return inside * (0.3 + 0.7 * waves(4))
    if domain == "neon":  # a tube along the edge, with a glow inside
        return np.maximum(outline, 0.35 * inside)
    return (0.5 + depth / 4).clip(0, 1) * (0.6 + 0.4 * waves(13))  # blurred and uneven


def _paint(domain: str, mask: np.ndarray, random: np.random.RandomState) -> np.ndarray:
    def colour(low: float, high: float, channels: int = 3) -> np.ndarray:
        return random.uniform(low, high, (len(mask), 1, 1, channels))

    grain = random.standard_normal(mask.shape)
    height = np.linspace(0, 1, SIZE)[:, None, None]
    if domain == "chalk":  # grainy white on a green board
        ground, figure = np.array([0.15, 0.35, 0.25]) + 0.05 * grain, colour(0.7, 0.9, 1) + 0.15 * grain
    elif domain == "ink":  # dark blue on ruled paper
        ruled = (np.arange(SIZE)[:, None, None] + random.randint(6, size=(len(mask), 1, 1, 1))) % 6 == 0
        ground, figure = np.array([0.95, 0.93, 0.85]) - 0.15 * ruled, colour(0, 0.15) + np.array([0, 0, 0.25])
    elif domain == "neon":  # one vivid colour on black
        vivid = colour(0, 1)
        ground, figure = colour(0, 0.1), vivid / vivid.max(-1, keepdims=True)
    else:  # a muted colour on a pale gradient
        ground, figure = colour(0.7, 1) * height + colour(0.7, 1) * (1 - height), colour(0.25, 0.6)
    return ground * (1 - mask) + figure * mask
