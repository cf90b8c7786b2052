"""Noticing a method whose answer for one test image depends on the others. Such a method reads the target.

One that changes its saved tensors is plain to see. For the rest, a few images are predicted again after the scoring
pass, in a small batch of their own. Rounding and random numbers can change their logits too, so a change only calls for
an experiment, in which the batches keep their shape and the random numbers their seed.
"""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import pairwise, product

import numpy as np
import torch
from torch import Tensor

from dgbench.data.feed.randomness import derive_seed
from dgbench.data.feed.samples import Samples
from dgbench.engine.device import Device
from dgbench.engine.predict import predict_rows
from dgbench.method import Method
from dgbench.plumbing.progress import Update
from dgbench.plumbing.tensors import tensors_digest
from dgbench.wrapper import declares

_PROBES = 8
_BATCH = 32
_ROUNDING = 1e-3
_REPEATS = 8
"""A coin that no seed controls, tossed once for each batch, passes for an effect in under 1% of experiments."""
_NOISE_MARGIN = 3


@dataclass(frozen=True)
class Examiner:
    """Predicts some rows with one set of weights. `load` gives a new copy, and `forward` the hook to predict with."""

    load: Callable[[], Method]
    forward: Callable[[Method], Callable[[Tensor], Tensor]]
    samples: Samples
    rows: np.ndarray
    device: Device

    def predict(self, method: Method, update: Update) -> tuple[Tensor, dict[str, Tensor], bool]:
        """As `predict_rows`, and whether the method adapted. If it did, it must be loaded anew for any other use."""
        before = tensors_digest(method.state_dict())
        logits, observed = self._predict(method, self.rows, update)
        declared = declares(method, "adapts_in_predict")
        adapted = declared or tensors_digest(method.state_dict()) != before or self._depends_on_others(method, logits)
        return logits, observed, adapted

    def _depends_on_others(self, used: Method, logits: Tensor) -> bool:
        count = min(_PROBES, len(self.rows) // 2)
        if not count:
            return False
        with suppress(RuntimeError, ValueError):  # what reads the whole batch may refuse a small one
            if _gap(logits[:count], self._predict(used, self.rows[:count])[0]) <= _ROUNDING:
                return False
        usual = self.rows[:_BATCH]
        altered = np.where(np.arange(len(usual)) < count, usual, usual[0])

        def among(batch: np.ndarray) -> Tensor:
            method = self.load()
            self._predict(method, batch)  # it may learn only after it has answered
            return self._predict(method, batch)[0][:count]

        def after_all() -> Tensor:
            """For what takes effect only after many images."""
            return self._predict(used, usual)[0][:count]

        return any(_apart(partial(among, usual), other) for other in (partial(among, altered), after_all))

    def _predict(
        self, method: Method, rows: np.ndarray, update: Update | None = None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        with _seeded(self.device, derive_seed(method.task.seed, "score")):
            return predict_rows(method, self.forward(method), self.samples, rows, update)


def _apart(first: Callable[[], Tensor], second: Callable[[], Tensor]) -> bool:
    """Whether two ways of predicting differ every time, by much more than either changes from turn to turn."""
    firsts, seconds = [], []
    for _ in range(_REPEATS):
        firsts.append(first())
        seconds.append(second())
        noise = max((_gap(*pair) for own in (firsts, seconds) for pair in pairwise(own)), default=0.0)
        if min(_gap(*pair) for pair in product(firsts, seconds)) <= max(_ROUNDING, _NOISE_MARGIN * noise):
            return False
    return True


def _gap(first: Tensor, second: Tensor) -> float:
    """The largest difference, as a share of that logit's size and a typical one's, so that no scale hides it."""
    first, second = (logits.double().nan_to_num(0, 0, 0) for logits in (first, second))
    size = torch.maximum(first.abs(), second.abs())
    return ((first - second).abs() / (size + size.median())).nan_to_num(0).max().item()


@contextmanager
def _seeded(device: Device, seed: int) -> Iterator[None]:
    """Seeds torch, as every step does, and for a while the shared generators of Python and NumPy."""
    python, numpy = random.getstate(), np.random.get_state()
    device.seed(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)
    try:
        yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
