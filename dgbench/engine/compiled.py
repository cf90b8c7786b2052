"""Taking a method's loss through `torch.compile`. Augmentation, the optimiser and all prediction stay as they are."""

import logging
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from dgbench.engine.device import Device
from dgbench.errors import DgbenchError, first_line
from dgbench.method import Batch, Method
from dgbench.wrapper import Wrapper

log = logging.getLogger(__name__)

# Estimates, of which the first is the upper one. Each run must repay the whole of it, with no credit for the compiler's
# cache, because a search draws batch sizes and each of them compiles anew.
_COMPILING_SECONDS = 120
_SECONDS_SAVED_A_STEP = 0.01
_PREPARING_STEPS = 2
"""The first step compiles, and the second records the CUDA graphs."""


def should_compile(method: Method, device: Device) -> bool:
    """It depends on the whole run's length and not on what is left, so a resumed run computes as it began."""
    able = _is_able(method)
    if device.compile == "on" and not able:
        log.warning("This method does not declare `compiles` with an ordinary step, so it trains uncompiled.")
    if device.compile != "auto":
        return able and device.compile == "on"
    pays = method.length() * _SECONDS_SAVED_A_STEP > _COMPILING_SECONDS
    return able and pays and device.torch_device.type == "cuda"


def _is_able(method: Method) -> bool:
    if isinstance(method, Wrapper):
        return method.compiles and type(method).step is Wrapper.step and _is_able(method.inner)
    return method.compiles and type(method).step is Method.step


class CompileFailed(Exception):
    """Under `--compile auto`. The method's buffers and gradients are again as they were before the step."""


class CompiledStep:
    """`Method.step`, with its forward and backward passes compiled."""

    def __init__(self, method: Method, device: Device) -> None:
        # The buffers of a wrapper that only hands the loss on may be large, and a failed step cannot have moved them.
        while isinstance(method, Wrapper) and type(method).loss is Wrapper.loss:
            method = method.inner
        self._method, self._device = method, device
        self._before: list[Tensor] = []
        self._taken = 0

    @property
    def preparing(self) -> bool:
        """Whether the next step's time is mostly the compiler's."""
        return self._taken < _PREPARING_STEPS

    def __call__(self, batch: Batch) -> Tensor:
        self._keep_buffers()
        try:
            torch.compiler.cudagraph_mark_step_begin()
            loss = self._loss(batch)
            reported = loss.detach().clone()  # a CUDA graph's next replay overwrites its outputs
            self._method.trainer.backward(loss)
        except Exception as error:  # Triton, the C compiler and CUDA's capture share no kind of error
            cause = first_line(getattr(error, "inner_exception", error))
            if self._device.compile == "on":
                raise DgbenchError(f"torch.compile failed: {cause}\nRepeat the command with --compile off.") from error
            self._undo()
            raise CompileFailed(cause) from error
        self._method.trainer.apply()
        self._taken += 1
        return reported

    @cached_property
    def _loss(self) -> Callable[[Batch], Tensor]:
        log.info("Compiling the step, which takes a minute or two. --compile off starts at once.")
        # All runs in a sweep's worker share the code of `loss`, and Dynamo compiles one function eight times at most.
        torch.compiler.reset()
        # fallback_random draws PyTorch's usual random numbers, so the run is the one that it would be uncompiled.
        on_cuda = self._device.torch_device.type == "cuda"
        options: dict[str, Any] = {"triton.cudagraphs": on_cuda, "fallback_random": True}
        return torch.compile(self._method.loss, dynamic=False, options=options)

    def _keep_buffers(self) -> None:
        """Any step may record a graph anew, and a forward pass moves the BN statistics before its backward fails."""
        buffers = list(self._method.buffers())
        if [(each.shape, each.dtype) for each in buffers] != [(each.shape, each.dtype) for each in self._before]:
            self._before = [buffer.clone() for buffer in buffers]
        elif buffers:
            torch._foreach_copy_(self._before, buffers)

    def _undo(self) -> None:
        self._method.zero_grad()
        for buffer, before in zip(self._method.buffers(), self._before, strict=True):
            buffer.copy_(before)
        torch.compiler.reset()  # frees the graphs' memory
        if self._device.torch_device.type == "cuda":
            # A capture that breaks off leaves the generator's state marked as capturing (PyTorch's issue 171263).
            generator = torch.cuda.default_generators[self._device.torch_device.index]
            generator.graphsafe_set_state(generator.clone_state())
