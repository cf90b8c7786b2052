"""Running the caller's own module over a domain's images. It works on copies, and leaves the module as it was."""

import copy
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dgbench.data.feed.cache import Stored
from dgbench.data.feed.samples import Samples
from dgbench.engine.device import Device, explaining_out_of_memory
from dgbench.engine.independence import Examiner
from dgbench.engine.model import naming, place
from dgbench.errors import UserError, first_line
from dgbench.method import Method, Task
from dgbench.nn import Backbone
from dgbench.plumbing.progress import Update
from dgbench.plumbing.words import count
from dgbench.tools.deploy.classifier import Classifier
from dgbench.wrapper import Wrapper

Forward = Callable[[Tensor], Tensor]
Hook = Callable[[Method], Forward]
"""What a method answers with in place of its `predict`: its validation of one source, or one branch."""


def classifiers_in(model: nn.Module) -> list[Classifier]:
    """The model itself, or the loaded runs that it is built from."""
    return [part for part in model.modules() if isinstance(part, Classifier)]


def device_of(model: nn.Module) -> torch.device:
    return next((tensor.device for tensor in chain(model.parameters(), model.buffers())), torch.device("cpu"))


@dataclass(frozen=True)
class Probe:
    """The caller's model, with what it is to be given and to answer."""

    model: nn.Module
    num_classes: int
    image_size: tuple[int, int]
    seed: int
    device: Device

    def predict(
        self, images: Stored, rows: np.ndarray, hooks: dict[Classifier, Hook], update: Update
    ) -> tuple[np.ndarray, bool]:
        """The rows' logits, and whether the answer for one image depended on the others."""
        device = self.device.torch_device
        with (
            torch.cuda.device(device.index if device.type == "cuda" else -1),  # scoring seeds the current card
            torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type),
            _in_eval(self.model),
            explaining_out_of_memory(),
            naming("The model"),
        ):
            samples = Samples(images, device)
            examiner = Examiner(lambda: self._fresh(hooks), lambda method: method.predict, samples, rows, self.device)
            logits, _, adapted = examiner.predict(examiner.load(), update)
        return logits.numpy(), adapted

    def _fresh(self, hooks: dict[Classifier, Hook]) -> Method:
        model, device = _copied(self.model), self.device.torch_device
        for original, copied in zip(classifiers_in(self.model), classifiers_in(model), strict=True):
            place(copied.method, device)  # other layers may not take channels-last weights
            if hook := hooks.get(original):
                copied.method = _Redirected(copied.method, hook)
        task = Task((), self.num_classes, (), self.image_size, batch_size=1, steps=0, seed=self.seed)
        return _AsMethod(task, model).to(device).eval()


class _AsMethod(Method):
    """A module as scoring expects a method, with a backbone that leaves the images in [0, 1]."""

    def __init__(self, task: Task, model: nn.Module) -> None:
        super().__init__(task, None, Backbone(1, 1, mean=(0.0,) * 3, std=(1.0,) * 3))
        self.model = model
        self.dtype = next((p.dtype for p in model.parameters() if p.is_floating_point()), torch.float32)

    def predict(self, images: Tensor) -> Tensor:
        logits, classes = self.model(images.to(self.dtype).contiguous()), self.task.num_classes
        if not isinstance(logits, Tensor):
            raise UserError(f"The model returns a {type(logits).__name__}. Make it return only the tensor of logits.")
        if logits.shape != (len(images), classes):
            raise UserError(
                f"For {count(len(images), 'image')} and {count(classes, 'class', 'classes')}, the model returns a "
                f"tensor shaped {tuple(logits.shape)}. Each image needs one logit for each of `classes`."
            )
        return logits

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """What can be hashed, to see whether predicting changes it. A quantised layer's state holds other things."""
        state = super().state_dict(*args, **kwargs).items()
        return {name: t for name, t in state if isinstance(t, Tensor) and not (t.is_quantized or t.is_sparse)}


class _Redirected(Wrapper):
    """Lets the hook answer inside a classifier, so that whatever the caller has put around it still applies."""

    def __init__(self, inner: Method, hook: Hook) -> None:
        super().__init__(inner.task, None, inner)
        self.hook = hook

    def predict(self, images: Tensor) -> Tensor:
        return self.hook(self.inner)(images)


def _copied(model: nn.Module) -> nn.Module:
    # Pruning and weight normalisation keep a computed weight, and deepcopy refuses a tensor that has a history.
    kept = (value for part in model.modules() for value in (*vars(part).values(), *part.buffers(recurse=False)))
    computed = {id(value): value.detach().clone() for value in kept if isinstance(value, Tensor) and not value.is_leaf}
    try:
        with explaining_out_of_memory():
            return copy.deepcopy(model, computed)
    except (TypeError, RuntimeError) as error:
        raise UserError(
            f"Scoring works on a copy of the model, but `copy.deepcopy` fails on it: {first_line(error)}. "
            "Keep that part outside the module, or give it a `__deepcopy__`."
        ) from error


@contextmanager
def _in_eval(model: nn.Module) -> Iterator[None]:
    """A copy shares the functions that the caller has attached, and those may call the original."""
    modes = {part: part.training for part in model.modules()}
    try:
        for part in modes:
            part.training = False
        yield
    finally:
        for part, training in modes.items():
            part.training = training
