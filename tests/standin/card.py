"""A stand-in GPU. Its tensors say that they are on `cuda:0` or on `mps:0`, and compute on the CPU.

So dgbench takes its GPU branches, under PyTorch's own CUDA autocast rules. The stand-in refuses what the real device
would refuse or get wrong, and lists the places where the host would wait for it. It alters PyTorch for good, so it
needs a process of its own.
"""

import traceback
from collections import Counter
from contextlib import ExitStack, contextmanager
from importlib import import_module
from pathlib import Path
from unittest.mock import Mock, patch

import torch
import torch._dynamo  # it takes stock of torch.cuda when imported, so that comes before any patch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing

aten = torch.ops.aten
HOST, CUDA, META = torch.device("cpu"), torch.device("cuda", 0), torch.device("meta")
INDEXING = (aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_)
READING = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
OURS = tuple(str(Path(__file__).parents[2] / folder) for folder in ("dgbench", "methods"))


class Refused(Exception):
    """The real device would fail here, or silently compute something else."""


class OnCard(torch.Tensor):
    """Python sees it on the profile's device. PyTorch's C++ always sees it on CUDA, which this build knows."""

    card = None
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, values):
        layout = values.shape, values.stride(), values.storage_offset()
        tensor = cls._make_wrapper_subclass(cls, *layout, dtype=values.dtype, device=CUDA, dispatch_device=True)
        tensor.host = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return cls.card.compute(operator, args, kwargs or {})

    device = property(lambda self: self.card.device)
    is_cuda = property(lambda self: self.device.type == "cuda")
    is_mps = property(lambda self: self.device.type == "mps")

    @property
    def data(self):
        return self.detach()

    @data.setter
    def data(self, other):
        torch._C.TensorBase.data.__set__(self, other)
        self.host = other.host

    def tolist(self):
        return self.cpu().tolist()

    def __deepcopy__(self, memo):
        copy = self.detach().clone()
        return torch.nn.Parameter(copy, self.requires_grad) if isinstance(self, torch.nn.Parameter) else copy

    def __repr__(self):
        return f"OnCard({self.host})"


class Card:
    """What all GPUs have in common. A profile adds its `device`, its `check` and its `pretences`."""

    def __init__(self):
        self.waits = []
        """For each time that the host would wait, the innermost of dgbench's files on the stack."""
        self.operators = set()
        self.pinned = 0
        """How many tensors were allocated in pinned memory."""
        self._claimed = CUDA

    @contextmanager
    def plugged_in(self):
        _prepare_pytorch()
        OnCard.card = self
        with ExitStack() as stack:
            for context in (
                *self.pretences(),
                patch.multiple(torch.cuda, _lazy_init=Mock(), is_current_stream_capturing=lambda: False),
                patch.object(torch.autograd, "_engine_run_backward", self._backward),
                # Module.to then keeps each Parameter's identity, as it does between real devices.
                patch.object(torch.__future__, "_swap_module_params_on_conversion", True),
                torch.autograd.set_multithreading_enabled(False),
                _Calls(),
                _Operators(),
            ):
                stack.enter_context(context)
            yield self

    def compute(self, operator, args, kwargs):
        if operator is torch.ops.prim.device.default:
            return self._claimed
        tensors = list(_tensors([args, *kwargs.values()]))
        reads_card = any(isinstance(tensor, OnCard) for tensor in tensors)
        ends_on_card = kwargs["device"].type in ("cuda", self._claimed.type) if kwargs.get("device") else reads_card
        if not (reads_card or ends_on_card):
            return operator(*args, **kwargs)

        if operator is aten._to_copy.default:
            self._copy(isinstance(args[0], OnCard), ends_on_card, kwargs.get("non_blocking"))
        elif operator is aten.copy_.default:
            ends_on_card = isinstance(args[0], OnCard)
            self._copy(isinstance(args[1], OnCard), ends_on_card, any(args[2:]))
        elif reads_card:
            self._check_devices(operator, args, tensors)
        if operator is aten._efficientzerotensor.default:  # its result has no memory to wrap
            operator = aten.zeros.default

        host_args, host_kwargs = _on_host(args), {key: _on_host(value) for key, value in kwargs.items()}
        result = operator(*host_args, **host_kwargs | ({"device": HOST} if kwargs.get("device") else {}))
        if not ends_on_card:
            return result
        self.operators.add(operator)
        self.check(operator.overloadpacket, host_args, result)
        if result is None:
            return None
        result = _on_card(result)
        if not (operator.is_view or operator._schema.is_mutable):
            return result
        with self._as_meta():
            return return_and_correct_aliasing(operator, args, kwargs, result)

    def _copy(self, from_card, to_card, non_blocking):
        if from_card != to_card and not non_blocking:
            self._wait()

    def _check_devices(self, operator, args, tensors):
        """A host tensor may join in if it is a single number that is only read, or if it is an index."""
        indices = [index for index in args[1] if index is not None] if operator.overloadpacket in INDEXING else []
        on_host = [tensor for tensor in tensors if not isinstance(tensor, OnCard)]
        written = args[0] if operator._schema.is_mutable else None
        if any(t is written or (t.dim() and not any(t is index for index in indices)) for t in on_host):
            raise Refused(f"{operator} expected all tensors on one device, but found {self.device} and cpu")
        if indices:
            if any(index.dtype == torch.bool or not isinstance(index, OnCard) for index in indices):
                self._wait()
        elif READING.intersection(operator.tags):
            self._wait()

    def _wait(self):
        files = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(None))
        self.waits.append(next((Path(file).name for file in files if file.startswith(OURS)), None))

    def _backward(self, *args, run=torch.autograd._engine_run_backward, **kwargs):
        """Autograd asks the driver for the stream of a CUDA tensor, but not for that of a meta tensor."""
        with self._as_meta():
            return run(*args, **kwargs)

    @contextmanager
    def _as_meta(self):
        before, self._claimed = self._claimed, META
        try:
            yield
        finally:
            self._claimed = before


class Cuda(Card):
    """An Ampere card, with bf16 and TF32."""

    device = CUDA

    def __init__(self, free_bytes=2**33):
        super().__init__()
        self.free_bytes = free_bytes

    def pretences(self):
        yield patch.multiple(
            torch.cuda,
            is_available=lambda: True,
            device_count=lambda: 1,
            current_device=lambda: 0,
            get_device_name=lambda device: "stand-in",
            get_device_capability=lambda device=None: (8, 0),
            is_bf16_supported=lambda including_emulation=True: True,
            mem_get_info=lambda device: (self.free_bytes, 2**33),
            set_device=Mock(),
            synchronize=Mock(),
            manual_seed=Mock(),
            get_rng_state=Mock(),
            set_rng_state=Mock(),
            _exchange_device=Mock(),
            _maybe_exchange_device=Mock(),
            default_generators=(Mock(),),
        )

    def check(self, operator, args, result):
        if operator in (aten.convolution, aten.convolution_backward):
            setting = torch.backends.cudnn.conv
        elif operator in (aten.mm, aten.addmm, aten.bmm):
            setting = torch.backends.cuda.matmul
        else:
            return
        if args[0].dtype == torch.float32 and setting.fp32_precision == "tf32":
            raise Refused(f"{operator} would round its float32 operands to TF32")


class Mps(Card):
    """Apple's GPU, with the faults of the PyTorch releases that dgbench supports. The numbers are PyTorch's issues."""

    device = torch.device("mps", 0)

    def pretences(self):
        yield patch.object(torch.backends.mps, "is_available", lambda: True)
        yield patch.multiple(torch.mps, get_rng_state=Mock(), set_rng_state=Mock())

    def check(self, operator, args, result):
        if any(tensor.dtype == torch.float64 for tensor in _tensors(result)):
            raise Refused(f"{operator} gives float64, which MPS lacks")
        if operator is aten.native_batch_norm_backward and not args[1].is_contiguous():
            raise Refused("BN's gradients are wrong on MPS unless its input is contiguous (175189)")
        if operator in (aten._adaptive_avg_pool2d, aten.adaptive_max_pool2d):
            sides = list(zip(args[0].shape[-2:], args[1], strict=True))
            if any(given % wanted for given, wanted in sides) and any(wanted % given for given, wanted in sides):
                raise Refused(f"MPS pools adaptively only between sizes that divide, not {sides} (96056, 190064)")

    def _copy(self, from_card, to_card, non_blocking):
        if from_card != to_card and non_blocking:
            raise Refused("A non-blocking copy may read freed memory on MPS (139550, 189690)")
        super()._copy(from_card, to_card, non_blocking)


class Launches(TorchDispatchMode):
    """Counts, by name, the operators that compute or copy. Views and allocations launch nothing on a card."""

    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name = operator.overloadpacket.__name__
        if operator.namespace == "aten" and not operator.is_view and "empty" not in name:
            self.counts[name] += 1
        return operator(*args, **kwargs or {})


class _Operators(TorchDispatchMode):
    """Catches the operators that have no tensor on the card yet, such as `zeros(device=...)`."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return OnCard.card.compute(operator, args, kwargs or {})


class _Calls(TorchFunctionMode):
    """Catches the calls that would reach a driver before they reach an operator."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        args, kwargs = [_as_cuda(value) for value in args], {k: _as_cuda(v) for k, v in (kwargs or {}).items()}
        if kwargs.pop("pin_memory", False):
            OnCard.card.pinned += 1
        if function is torch.Tensor.pin_memory:
            return args[0]
        if function is torch.Tensor.new_tensor:
            like = args.pop(0)
            function, kwargs = torch.tensor, {"dtype": like.dtype, "device": _as_cuda(like.device)} | kwargs
        if function in (torch.tensor, torch.as_tensor) and (device := kwargs.pop("device", None)):
            return function(*args, **kwargs).to(device)
        return function(*args, **kwargs)


def _tensors(value):
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _tensors(inner)


def _on_host(value):
    if isinstance(value, list | tuple):
        return [_on_host(inner) for inner in value]
    return value.host if isinstance(value, OnCard) else value


def _on_card(value):
    if isinstance(value, list | tuple):
        return type(value)(_on_card(inner) for inner in value)
    return OnCard(value) if isinstance(value, torch.Tensor) else value


def _as_cuda(value):
    return CUDA if isinstance(value, torch.device) and value.type == "mps" else value


def _prepare_pytorch():
    if torch._C._get_privateuse1_backend_name() != "privateuseone":
        return
    # With another accelerator registered, autograd leaves CUDA's streams alone.
    torch.utils.backend_registration._setup_privateuseone_for_python_backend("decoy")
    torch._C._ensureCUDADeviceGuardSet()
    torch.backends.cudnn.enabled = False
    for module in (torch.utils._foreach_utils, import_module("torch.optim.optimizer")):
        module._foreach_supported_types.append(OnCard)  # optimisers then take the path that they take on a card
