"""Where and how exactly a run computes. This is recorded, but is no part of the run's identity."""

import ctypes
import logging
import platform
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal, get_args, get_type_hints

import numpy as np
import torch

from dgbench.engine import cards
from dgbench.errors import DgbenchError, UserError, unknown
from dgbench.plumbing import extras
from dgbench.plumbing.version import __version__
from dgbench.results.records import Environment

log = logging.getLogger(__name__)
# PyTorch 2.9 says this of the older switch, which `cuda_settings` has to keep in step with the newer ones.
warnings.filterwarnings("ignore", "Please use the new API settings to control TF32", UserWarning)


@dataclass(frozen=True)
class Runtime:
    """Where and how a run computes. None of it is part of the run's identity.

    Args:
        device: `auto` takes a CUDA card or Apple's GPU if PyTorch can use one, and otherwise the CPU.
        gpu: The CUDA card's number, from 0. With it, a missing card is an error.
        precision: That of training. `auto` is bf16 where the hardware has it. The protocol sets that of scoring.
        checkpoint_every: In steps. None is about once a minute.
        compile: `auto` compiles a long run on CUDA if the method allows it, and goes on uncompiled if that fails.
        log: "tensorboard" writes the curves live, under `tensorboard/` in the results folder.

    Example:
        dgbench.run(dgbench.Request("dson", "pacs", target="S"), runtime=dgbench.Runtime(gpu=0))
    """

    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    gpu: int | None = None
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    checkpoint_every: int | None = None
    compile: Literal["auto", "on", "off"] = "auto"
    log: Literal["tensorboard"] | None = None

    def __post_init__(self) -> None:
        if self.log not in (None, "tensorboard"):
            raise unknown("--log value", str(self.log), ["tensorboard"])
        if self.log:
            extras.require("tensorboard", "--log tensorboard", "tensorboard")

    def open(self) -> "Device":
        device = self.torch_device()
        if device.type == "cuda":
            torch.cuda.set_device(device)
        _keep_freed_memory()
        bf16 = self.precision == "bf16" or (self.precision == "auto" and _has_fast_bf16(device))
        return Device(device, bf16, self.compile)

    def torch_device(self) -> torch.device:
        for name in ("device", "precision", "compile"):
            if (value := getattr(self, name)) not in (choices := get_args(get_type_hints(Runtime)[name])):
                raise unknown(f"--{name} value", value, choices)
        if self.gpu is not None and self.device in ("cpu", "mps"):
            raise UserError(f"--gpu picks a CUDA card, but --device is {self.device}. Leave out one of them.")
        if self.device == "cpu":
            return torch.device("cpu")
        if self.device != "cuda" and self.gpu is None and torch.backends.mps.is_available():
            return torch.device("mps")
        if self.device == "mps":
            raise UserError("PyTorch finds no Apple GPU (MPS). Leave out --device to use what there is.")
        number = self.gpu or 0
        if not (cause := _why_no_card(number)):
            return torch.device("cuda", number)
        if self.device == "cuda" or self.gpu is not None:
            raise UserError(
                f"There is no GPU {number} that PyTorch can use. {cause}\n"
                "To use the CPU, leave out --gpu and --device; --protocol short suits it."
            )
        _warn_of_unused_card(cause)
        return torch.device("cpu")


@dataclass(frozen=True)
class Device:
    torch_device: torch.device
    bf16: bool
    compile: Literal["auto", "on", "off"] = "auto"

    def autocast(self, enabled: bool = True) -> AbstractContextManager[object]:
        # A method may update its weights and use them again within one step, so casts must not be cached.
        return torch.autocast(self.torch_device.type, torch.bfloat16, self.bf16 and enabled, cache_enabled=False)

    def seed(self, seed: int) -> None:
        # torch.manual_seed would also queue a call, with a formatted stack, for each kind of device not in use.
        torch.default_generator.manual_seed(seed)
        if self.torch_device.type != "cpu":
            torch.get_device_module(self.torch_device).manual_seed(seed)

    def environment(self) -> Environment:
        kind = self.torch_device.type
        return Environment(
            device=kind,
            hardware=torch.cuda.get_device_name(self.torch_device) if kind == "cuda" else _processor(),
            precision="bf16" if self.bf16 else "fp32",
            threads=torch.get_num_threads(),
            versions={
                "dgbench": __version__,
                "python": platform.python_version(),
                "torch": str(torch.__version__),
                "numpy": np.__version__,
            },
        )


@contextmanager
def cuda_settings() -> Iterator[None]:
    """For a while, cuDNN picks its fastest kernels, and float32 means float32.

    From Ampere on, cuDNN would by default round a float32 convolution's operands to TF32's ten bits.
    """
    cudnn: Any = torch.backends.cudnn
    operations = cudnn.conv, cudnn.rnn, torch.backends.cuda.matmul
    benchmark, precisions = cudnn.benchmark, [operation.fp32_precision for operation in operations]
    # PyTorch refuses to read its older switch, allow_tf32, while that disagrees with the newer ones.
    cudnn.benchmark, cudnn.allow_tf32 = True, False
    for operation in operations:
        operation.fp32_precision = "ieee"
    try:
        yield
    finally:
        cudnn.benchmark, cudnn.allow_tf32 = benchmark, precisions[0] == "tf32"
        for operation, precision in zip(operations, precisions, strict=True):
            operation.fp32_precision = precision


@contextmanager
def explaining_out_of_memory() -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        # Only CUDA has an exception of its own; the CPU and MPS allocators raise RuntimeError.
        symptoms = ("out of memory", "can't allocate memory", "not enough memory", "bad_alloc")
        if isinstance(error, MemoryError | torch.OutOfMemoryError) or any(text in str(error) for text in symptoms):
            raise DgbenchError(
                "Out of memory. The last checkpoint is kept: free some memory or use a larger device and repeat the "
                "command, or start a smaller run with a lower --batch-size or --image-size."
            ) from error
        raise


def _why_no_card(number: int) -> str | None:
    if not (count := cards.count()):
        return cards.why_none()
    if not 0 <= number < count:
        raise UserError(f"There is no GPU {number}. Give --gpu one of: {', '.join(map(str, range(count)))}.")
    return cards.why_unsupported(number)


@cache
def _warn_of_unused_card(cause: str) -> None:
    if cards.installed():
        log.warning("This machine has a GPU, but the CPU is used. %s --device cpu silences this.", cause)


def _has_fast_bf16(device: torch.device) -> bool:
    """Emulated bf16 is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and (torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())


@cache
def _keep_freed_memory() -> None:
    """glibc hands large blocks back to the kernel, and then every step faults its feature maps in again."""
    if platform.libc_ver()[0] == "glibc":
        m_trim_threshold, m_mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(m_mmap_max, 0)
        libc.mallopt(m_trim_threshold, -1)  # never


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    name = next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine())
    return f"{name} ({torch.backends.cpu.get_cpu_capability()})"
