"""Augmentation of whole batches on the device, with independent parameters for each image.

Parameters are drawn on the host, so every device sees the same ones and nothing waits for a result.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from dgbench.plumbing.tensors import to_device
from dgbench.protocols.schema import Augment

_ASPECT = 4 / 3
_ATTEMPTS = 10
_CONTRAST, _SATURATION, _HUE = 1, 2, 3
_LEAST_PIXELS_TO_RESAMPLE_SINGLY = 100 * 100
"""From here on, the matrices' zeros cost a CPU more than a call for each image does."""


@dataclass(frozen=True)
class Draw:
    """One row for each image."""

    boxes: np.ndarray
    """top, left, height, width, in pixels."""
    flips: np.ndarray
    factors: np.ndarray
    """Brightness, contrast and saturation factors, and the hue shift in turns."""
    orders: np.ndarray
    """The order in which those four apply."""
    greys: np.ndarray


def draw(settings: Augment, count: int, size: tuple[int, int], random: np.random.Generator) -> Draw:
    """Parameters distributed as those of torchvision's RandomResizedCrop, ColorJitter and RandomGrayscale."""
    spans = np.array([settings.brightness, settings.contrast, settings.saturation, settings.hue])
    return Draw(
        boxes=_boxes(settings.crop, count, size, random),
        flips=random.random(count) < 0.5 * settings.flip,
        factors=np.array([1, 1, 1, 0]) + spans * random.uniform(-1, 1, (count, 4)),
        orders=random.random((count, 4)).argsort(1),
        greys=random.random(count) < settings.greyscale,
    )


def _boxes(least_area: float, count: int, size: tuple[int, int], random: np.random.Generator) -> np.ndarray:
    """The first of ten attempts that fits, else the whole image. Aspect ratios are relative to the image's."""
    area = random.uniform(least_area, 1, (count, _ATTEMPTS, 1))
    aspect = _ASPECT ** random.uniform(-1, 1, (count, _ATTEMPTS, 1))
    attempts = (np.sqrt(area * aspect ** np.array([-1, 1])) * size).round()
    fits = ((attempts >= 1) & (attempts <= size)).all(2) & (least_area < 1)
    sides = np.where(fits.any(1)[:, None], attempts[np.arange(count), fits.argmax(1)], size)
    return np.hstack([np.floor(random.random((count, 2)) * (size - sides + 1)), sides])


def augment(images: Tensor, parameters: Draw, size: tuple[int, int]) -> Tensor:
    """From uint8 N × H × W × 3 to float32 N × 3 × height × width in [0, 1]."""
    x = _jitter(_crop(images, parameters.boxes, parameters.flips, size), parameters.factors, parameters.orders)
    if parameters.greys.any():
        rows = to_device(np.flatnonzero(parameters.greys), x.device)
        x.index_copy_(0, rows, greyscale(x.index_select(0, rows)).expand(-1, 3, -1, -1))
    return x


def resize(images: Tensor, size: tuple[int, int]) -> Tensor:
    """As `augment` with nothing to do: the whole image, for evaluation."""
    return _crop(images, np.array([[0, 0, *images.shape[1:3]]]), np.array([False]), size)


def greyscale(x: Tensor) -> Tensor:
    """The luma of N × 3 × H × W images, as one channel."""
    red, green, blue = x.split(1, dim=1)
    return (red * 0.2989).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def _crop(images: Tensor, boxes: np.ndarray, flips: np.ndarray, size: tuple[int, int]) -> Tensor:
    """Crop, resize and flip at once: each is linear along one axis, so an image needs two matrix products.

    A CPU resamples large images one at a time instead.
    """
    count, height, width, _ = images.shape
    if (height, width) == size and (boxes[:, 2:] == size).all() and not flips.any():
        return _planes(images)
    if images.is_cpu and height * width >= _LEAST_PIXELS_TO_RESAMPLE_SINGLY:
        return _crop_singly(images, np.broadcast_to(boxes, (count, 4)), np.broadcast_to(flips, count), size)
    x = _planes(images)
    top, left, box_height, box_width = boxes.astype(np.float32).T[..., None]
    down = _resampler(top, box_height, np.zeros_like(flips), height, size[0], x.device)
    across = _resampler(left, box_width, flips, width, size[1], x.device)
    x = (x.view(count, 3 * height, width) @ across.mT).view(count, 3, height, size[1])
    return (down.unsqueeze(1) @ x).clamp_(0, 1)


def _crop_singly(images: Tensor, boxes: np.ndarray, flips: np.ndarray, size: tuple[int, int]) -> Tensor:
    x = torch.empty(len(images), 3, *size, device=images.device)
    for row, (top, left, height, width) in enumerate(boxes.astype(int)):
        part = _planes(images[row : row + 1, top : top + height, left : left + width])
        part = interpolate(part.flip(3) if flips[row] else part, size, mode="bilinear", antialias=True)
        torch.clamp(part[0], 0, 1, out=x[row])
    return x


def _planes(images: Tensor) -> Tensor:
    return images.permute(0, 3, 1, 2).to(torch.float32, memory_format=torch.contiguous_format).div_(255)


def _resampler(
    start: np.ndarray, length: np.ndarray, flips: np.ndarray, inputs: int, outputs: int, device: torch.device
) -> Tensor:
    """N × outputs × inputs weights of antialiased bilinear resampling, which read nothing outside the crop."""
    step = length / outputs
    sources = np.arange(inputs, dtype=np.float32) + 0.5 - start
    sources[(sources < 0) | (sources > length)] = np.inf
    centres = (np.arange(outputs, dtype=np.float32) + 0.5) * step
    centres[flips] = centres[flips, ::-1]
    sent = to_device(np.hstack([sources, centres, -step.clip(1)]), device)
    source, centre, slope = sent[:, None].split([inputs, outputs, 1], dim=2)
    weights = (source - centre.mT).abs_().div_(slope).add_(1).clamp_min_(0)
    return weights.div_(weights.sum(2, keepdim=True))


def _jitter(x: Tensor, factors: np.ndarray, orders: np.ndarray) -> Tensor:
    """Each image's four colour adjustments, in its own order.

    All images turn their hue at once, after up to three blends and before the rest. They are sorted by how many come
    first, so that each round of blends is one slice of the batch.
    """
    if not factors[:, _HUE].any():
        for kinds in orders[orders != _HUE].reshape(-1, 3).T:
            _blend(x, factors, kinds)
        return x
    hue_at = (orders == _HUE).argmax(1)
    rows = hue_at.argsort(kind="stable")
    factors, orders, hue_at = factors[rows], orders[rows], hue_at[rows]
    there, back = to_device(np.stack([rows, rows.argsort()]), x.device)
    x = x.index_select(0, there)
    for position in range(3):
        first = np.count_nonzero(hue_at <= position)
        _blend(x[first:], factors[first:], orders[first:, position])
    x = _hue(x, to_device(factors[:, _HUE].astype(np.float32), x.device).view(-1, 1, 1, 1))
    for position in range(1, 4):
        end = np.count_nonzero(hue_at < position)
        _blend(x[:end], factors[:end], orders[:end, position])
    return x.index_select(0, back)


def _blend(x: Tensor, factors: np.ndarray, kinds: np.ndarray) -> None:
    """In place, blend each image with black (brightness), its mean luma (contrast) or its luma (saturation)."""
    amounts = factors[np.arange(len(kinds)), kinds].astype(np.float32)
    if (amounts == 1).all():
        return
    weights = np.stack([amounts, (1 - amounts) * (kinds == _CONTRAST), (1 - amounts) * (kinds == _SATURATION)])
    own, of_mean, of_luma = to_device(weights, x.device).view(3, -1, 1, 1, 1)
    if weights[1:].any():
        luma = greyscale(x)
        x.mul_(own).add_(torch.addcmul(luma.mean((2, 3), keepdim=True).mul_(of_mean), luma, of_luma))
    else:
        x.mul_(own)
    x.clamp_(0, 1)


def _hue(x: Tensor, turns: Tensor) -> Tensor:
    """Rotate the HSV hue. Value and chroma stay, so each channel is a trapezoid function of the new hue."""
    red, green, blue = x.split(1, dim=1)
    value = x.amax(1, keepdim=True)
    chroma = value - x.amin(1, keepdim=True)
    around = torch.where(
        red == value, green - blue, torch.where(green == value, blue - red + 2 * chroma, red - green + 4 * chroma)
    )
    sixths = around.div_(chroma.clamp_min(1e-12)).add_(6 * turns)
    position = torch.cat([sixths + 5, sixths + 3, sixths + 1], dim=1)
    position -= (position / 6).floor_().mul_(6)
    return torch.addcmul(value, chroma, position.sub_(2).abs_().sub_(2).clamp_(-1, 0))
