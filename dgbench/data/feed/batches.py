"""Which images make each batch, and how they reach the device."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import count

import numpy as np
import torch
from torch import Tensor

from dgbench.data.feed import augment
from dgbench.data.feed.randomness import generator
from dgbench.method import Batch
from dgbench.plumbing.tensors import to_device
from dgbench.protocols.schema import Protocol

_PIXELS_PER_PASS = 32 * 224 * 224
_SHARE_OF_FREE_GPU_MEMORY = 0.2


class Samples:
    """One domain's cached images, or its fixed features. It moves to a GPU whole when there is ample room."""

    def __init__(self, values: np.ndarray, device: torch.device) -> None:
        self.device = device
        self.holds_features = values.ndim == 2
        self._values = values
        self._resident = None
        if device.type == "cuda" and values.nbytes < _SHARE_OF_FREE_GPU_MEMORY * torch.cuda.mem_get_info(device)[0]:
            # In pieces, since a whole domain need not fit in the host's memory.
            pieces = np.array_split(values, max(1, values.nbytes // 2**26))
            self._resident = torch.cat([torch.from_numpy(np.array(piece)).to(device) for piece in pieces])

    def take(self, rows: np.ndarray) -> Tensor:
        if self._resident is not None:
            return self._resident[to_device(rows, self.device)]
        return to_device(np.asarray(self._values[rows]), self.device)

    def plain(self, rows: np.ndarray, size: tuple[int, int], normalise: Callable[[Tensor], Tensor]) -> Iterator[Tensor]:
        """The rows without augmentation, in order, in batches of a size that suits evaluation."""
        step = int(np.clip(_PIXELS_PER_PASS // (size[0] * size[1]), 1, 256))
        for start in range(0, len(rows), step):
            values = self.take(rows[start : start + step])
            yield values if self.holds_features else normalise(augment.resize(values, size))


@dataclass(frozen=True)
class Pool:
    """Some of a domain's rows, with their labels."""

    samples: Samples
    rows: np.ndarray
    labels: np.ndarray
    subgroups: np.ndarray | None = None

    @cached_property
    def by_class(self) -> list[np.ndarray]:
        return [np.flatnonzero(self.labels == label) for label in np.unique(self.labels)]


def noisy_labels(labels: np.ndarray, share: float, classes: int, random: np.random.Generator) -> np.ndarray:
    """Give `share` of the labels, rounded, a uniformly drawn other class."""
    changed = random.permutation(len(labels))[: round(share * len(labels))]
    noisy = labels.copy()
    noisy[changed] = (labels[changed] + random.integers(1, classes, len(changed))) % classes
    return noisy


@lru_cache(maxsize=64)
def _epoch_order(size: int, *key: int) -> np.ndarray:
    return generator("order", *key).permutation(size)


class Feed:
    """The training batches. Each is a function of (seed, step, stream), and stream 0 is the step's own."""

    def __init__(
        self,
        sources: Sequence[Pool],
        unlabelled: Pool | None,
        protocol: Protocol,
        seed: int,
        normalise: Callable[[Tensor], Tensor],
    ) -> None:
        self._sources, self._unlabelled = sources, unlabelled
        self._protocol, self._seed, self._normalise = protocol, seed, normalise
        self._device = sources[0].samples.device
        self._starts = np.cumsum([0, *(len(pool.rows) for pool in sources[:-1])])
        self._domains = torch.arange(len(sources), device=self._device).repeat_interleave(protocol.batch_size)

    def batch(self, step: int, stream: int = 0) -> Batch:
        picks = [(pool, self._pick(pool, i, step, stream)) for i, pool in enumerate(self._sources)]
        stored = torch.cat([pool.samples.take(pool.rows[chosen]) for pool, chosen in picks])
        indices = np.concatenate([start + chosen for start, (_, chosen) in zip(self._starts, picks, strict=True)])
        raw, images = self._prepare(stored, "augment", step, stream)
        views = count()
        unlabelled = None
        if pool := self._unlabelled:
            target = pool.samples.take(pool.rows[self._pick(pool, len(self._sources), step, stream)])
            unlabelled = self._prepare(target, "unlabelled", step, stream)[1]
        return Batch(
            images=images,
            labels=to_device(np.concatenate([pool.labels[chosen] for pool, chosen in picks]), self._device),
            domains=self._domains,
            indices=to_device(indices, self._device),
            num_domains=len(self._sources),
            raw=raw,
            view=lambda: self._prepare(stored, "view", step, stream, next(views))[1],
            unlabelled=unlabelled,
        )

    def scan(self) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        for domain, pool in enumerate(self._sources):
            done = 0
            for images in pool.samples.plain(pool.rows, self._protocol.image_size, self._normalise):
                labels = to_device(pool.labels[done : done + len(images)], self._device)
                done += len(images)
                yield images, labels, torch.full_like(labels, domain)

    def _pick(self, pool: Pool, domain: int, step: int, stream: int) -> np.ndarray:
        """Positions in the pool: the next of an endless series of shuffles, or a class and then one of its images."""
        batch_size, size = self._protocol.batch_size, len(pool.rows)
        if self._protocol.sampling == "class-balanced":
            random = generator("balanced", self._seed, domain, stream, step)
            classes = random.integers(len(pool.by_class), size=batch_size)
            return np.array([random.choice(pool.by_class[label]) for label in classes])
        positions = (divmod(position, size) for position in range(step * batch_size, (step + 1) * batch_size))
        return np.array([_epoch_order(size, self._seed, domain, stream, epoch)[i] for epoch, i in positions])

    def _prepare(self, stored: Tensor, *key: int | str) -> tuple[Tensor, Tensor]:
        if stored.dim() == 2:
            return stored, stored
        protocol = self._protocol
        parameters = augment.draw(protocol.augment, len(stored), protocol.cache_size, generator(self._seed, *key))
        with torch.autocast(stored.device.type, enabled=False):
            raw = augment.augment(stored, parameters, protocol.image_size)
        return raw, self._normalise(raw)
