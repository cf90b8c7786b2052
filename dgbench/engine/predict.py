"""Running a method over stored images. The protocol sets the precision, so no score depends on --precision."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dgbench.data.feed.randomness import generator
from dgbench.data.feed.samples import Samples
from dgbench.engine.device import cuda_settings
from dgbench.method import Method
from dgbench.method.logs import LOGGED
from dgbench.plumbing.progress import Update
from dgbench.wrapper import a_wrapper_overrides, innermost


class Shuffle:
    """A seeded order of `count` images, since they are often sorted by class, and such a batch gives its class away.

    `parts` are positions, of nearly equal number: a last batch of a few images would have poor statistics.
    """

    def __init__(self, method: Method, count: int, batch_size: int) -> None:
        self._size, self._normalise = method.task.image_size, innermost(method).backbone.normalise
        self._order = generator(method.task.seed, "adapt").permutation(count)
        self.parts = np.array_split(self._order, math.ceil(count / batch_size)) if count else []

    def batches(self, samples: Samples, rows: np.ndarray) -> Iterator[Tensor]:
        return (torch.cat(list(samples.plain(rows[part], self._size, self._normalise))) for part in self.parts)

    def undone(self, logits: Tensor, observed: dict[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        back = torch.from_numpy(self._order.argsort())
        return logits[back], {name: values[back] for name, values in observed.items()}


def context_size(method: Method) -> int | None:
    """The most images in a test batch, if the method or a wrapper declares that its predictions depend on them."""
    parts = (part for part in method.modules() if isinstance(part, Method) and part.adapts_in_predict)
    return min((part.test_batch_size for part in parts), default=None)


def predict_rows(
    method: Method,
    forward: Callable[[Tensor], Tensor],
    samples: Samples,
    rows: np.ndarray,
    update: Update | None = None,
) -> tuple[Tensor, dict[str, Tensor]]:
    """The rows' logits, and what the method observed of each row, on the CPU."""
    if size := context_size(method):
        shuffle = Shuffle(method, len(rows), size)
        batches = reported(shuffle.batches(samples, rows), update)
        return shuffle.undone(*predict_batches(method, forward, batches, samples.device))
    batches = samples.plain(rows, method.task.image_size, innermost(method).backbone.normalise)
    return predict_batches(method, forward, reported(batches, update), samples.device)


@torch.no_grad()
@cuda_settings()
def predict_batches(
    method: Method, forward: Callable[[Tensor], Tensor], batches: Iterable[Tensor], device: torch.device
) -> tuple[Tensor, dict[str, Tensor]]:
    logits, observed = [], defaultdict(list)
    of_the_step = dict(method.observations)  # a method may validate in the middle of one
    method.observations.clear()
    with torch.autocast(device.type, enabled=False):  # resizing is a matrix product too
        for images in batches:
            with torch.autocast(device.type, torch.bfloat16, method.task.scoring == "bf16", cache_enabled=False):
                logits.append(forward(images).float())
            for name, values in method.observations.items():
                if not name.startswith(LOGGED):  # a curve is about training
                    observed[name].append(values.float())
    method.observations.clear()
    method.observations.update(of_the_step)
    return torch.cat(logits).cpu(), {name: torch.cat(values).cpu() for name, values in observed.items()}


@contextmanager
def leaving_no_trace(method: Method) -> Iterator[None]:
    """Undo what a wrapper's `predict` does to the weights, so that training goes on from its own."""
    if not a_wrapper_overrides(method, "predict"):
        yield
        return
    kept = {name: tensor.clone() for name, tensor in method.state_dict().items()}
    gradients = [(p, p.requires_grad, p.grad) for p in method.parameters()]
    yield
    for name, tensor in method.state_dict(keep_vars=True).items():
        if name in kept and not tensor.equal(kept[name]):
            tensor.data = kept[name]
    for parameter, required, gradient in gradients:
        parameter.requires_grad, parameter.grad = required, gradient


def reported(batches: Iterable[Tensor], update: Update | None, detail: str = "") -> Iterator[Tensor]:
    """The batches, with a report of the images done after each."""
    done = 0
    for images in batches:
        yield images
        done += len(images)
        if update:
            update(done, detail)


def plain_values(value: Any) -> Any:
    """A method's diagnostics as JSON values."""
    if isinstance(value, dict):
        return {str(key): plain_values(inner) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [plain_values(inner) for inner in value]
    return value.tolist() if isinstance(value, Tensor | np.ndarray | np.generic) else value
