"""Saying at the start that training will take hours on a CPU."""

import logging
import time
from collections import Counter
from collections.abc import Sequence
from math import prod

import torch

from dgbench.engine import model
from dgbench.engine.device import Device, Runtime, explaining_out_of_memory
from dgbench.nn import backbones
from dgbench.plugins import Registry
from dgbench.plumbing.progress import duration
from dgbench.spec import RunSpec

log = logging.getLogger(__name__)

_LONG_SECONDS = 3600
_FEW_PIXELS = 2e8
"""Work below this, such as one run of `quick`, takes minutes, and is not worth timing."""
_PIXELS_TO_TIME = 8 * 224 * 224


def warn_if_long(specs: Sequence[RunSpec], runtime: Runtime, registry: Registry, share: float = 1) -> None:
    """The estimate is the backbone's share of whole runs, on all of this process's threads.

    `share` is how much of those runs will be trained.
    """
    images: Counter[tuple[str, tuple[int, int]]] = Counter()
    for spec in specs:
        protocol = spec.conditions
        if not (protocol.fixed_features or registry.get("methods", spec.method.name).cls.fixed_features):
            images[protocol.backbone, protocol.image_size] += protocol.steps * protocol.batch_size * len(spec.sources)
    pixels = sum(count * prod(size) for (_, size), count in images.items())
    if pixels < _FEW_PIXELS or runtime.torch_device().type != "cpu":
        return
    device = runtime.open()
    seconds = share * sum(count * _seconds_per_image(name, size, device) for (name, size), count in images.items())
    if seconds < _LONG_SECONDS:
        return
    shorter = "--protocol short is meant for a CPU"
    if specs[0].labels.protocol in ("short", "quick"):
        shorter = "fewer runs or --steps finish sooner"
    log.warning(
        "Training will take about %s on this CPU, besides validation and scoring. Ctrl-C keeps what is done. "
        "A GPU is far faster, and %s.",
        duration(seconds),
        shorter,
    )


@explaining_out_of_memory()
def _seconds_per_image(backbone: str, size: tuple[int, int], device: Device) -> float:
    network = model.place(backbones.create(backbone, size), device.torch_device)
    images = network.normalise(torch.rand(max(2, _PIXELS_TO_TIME // prod(size)), 3, *size))
    for _ in range(2):  # the first pass chooses kernels and claims memory
        started = time.perf_counter()
        with device.autocast():
            features = network(images)
        features.sum().backward()
    return (time.perf_counter() - started) / len(images)
