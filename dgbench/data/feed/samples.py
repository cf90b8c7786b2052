"""One domain's images or features, and how its rows reach the device."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor

from dgbench.data.feed import augment
from dgbench.data.feed.cache import Stored, Uncached
from dgbench.data.files.parallel import in_parallel
from dgbench.plumbing.tensors import to_device

_PIXELS_PER_PASS = 32 * 224 * 224
_SHARE_OF_FREE_GPU_MEMORY = 0.2
_BYTES_THAT_STAY_IN_MEMORY = 2**26
_ROWS_PER_TASK = 8


class Samples:
    """One domain's images, or its fixed features. A cached one moves to a GPU whole when there is ample room."""

    def __init__(self, values: Stored, device: torch.device) -> None:
        self.device = device
        self.holds_features = len(values.shape) == 2
        self._values = values
        self._resident = None
        self.is_slow = True
        """Whether a read may wait for the disk, a decoder or pinned memory, and so is worth starting early."""
        if isinstance(values, Uncached):
            return
        if device.type != "cuda":
            self.is_slow = values.nbytes > _BYTES_THAT_STAY_IN_MEMORY
        elif values.nbytes < _SHARE_OF_FREE_GPU_MEMORY * torch.cuda.mem_get_info(device)[0]:
            # In pieces, since a whole domain need not fit in the host's memory.
            pieces = np.array_split(values, max(1, values.nbytes // 2**26))
            self._resident = torch.cat([torch.from_numpy(np.array(piece)).to(device) for piece in pieces])
            self.is_slow = False

    def take(self, rows: np.ndarray) -> Tensor:
        if self._resident is not None:
            return self._resident[to_device(rows, self.device)]
        if isinstance(self._values, Uncached):
            with self.readable(), in_parallel(self._values.__getitem__, rows[:, None]) as decoded:
                return to_device(np.concatenate(list(decoded)), self.device)
        return to_device(np.asarray(self._values[rows]), self.device)

    def start_taking(self, rows: np.ndarray, threads: Executor) -> Callable[[], Tensor]:
        """As `take`, in the background and within `readable`. The function returned waits for the result or its error.

        Every call to PyTorch stays on this thread, since a card's context and its graph capture are the thread's.
        """
        dtype = torch.float32 if self.holds_features else torch.uint8
        buffer = torch.empty(len(rows), *self._values.shape[1:], dtype=dtype, pin_memory=self.device.type == "cuda")
        array = buffer.numpy()

        def read(part: slice) -> None:
            array[part] = self._values[rows[part]]

        tasks = [threads.submit(read, slice(at, at + _ROWS_PER_TASK)) for at in range(0, len(rows), _ROWS_PER_TASK)]

        def finish() -> Tensor:
            for task in tasks:
                task.result()
            return to_device(buffer, self.device)

        return finish

    def readable(self) -> AbstractContextManager[None]:
        """Goes around the threads that read."""
        return self._values.decoding() if isinstance(self._values, Uncached) else nullcontext()

    def plain(self, rows: np.ndarray, size: tuple[int, int], normalise: Callable[[Tensor], Tensor]) -> Iterator[Tensor]:
        """The rows without augmentation, in order, in batches of a size that suits evaluation."""
        step = int(np.clip(_PIXELS_PER_PASS // (size[0] * size[1]), 1, 256))
        for start in range(0, len(rows), step):
            values = self.take(rows[start : start + step])
            yield values if self.holds_features else normalise(augment.resize(values, size))
