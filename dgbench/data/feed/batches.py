"""Which images make each batch, and when they are read."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import count

import numpy as np
import torch
from torch import Tensor

from dgbench.data.feed import augment
from dgbench.data.feed.randomness import generator
from dgbench.data.feed.samples import Samples
from dgbench.data.files.parallel import cores, workers
from dgbench.method import Batch
from dgbench.plumbing.tensors import to_device
from dgbench.protocols.schema import Protocol

_STEPS_AHEAD = 2
_STREAMS_AHEAD = 4
"""A method may draw any number of batches in a step, and those that are read ahead take memory."""
_LEAST_READERS = 4
"""A thread that waits for the disk needs no core."""
_Started = tuple[np.ndarray, Callable[[], Tensor]]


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
        self._readers: Executor | None = None
        self._started: dict[tuple[int, int], dict[int, _Started]] = {}
        """By domain and stream, and then by step."""

    @contextmanager
    def reading_ahead(self) -> Iterator[None]:
        """In this block, threads read the next steps' images of slow domains. The batches are the same without it."""
        with ExitStack() as stack:
            # The sources come last, so their leave to read truncated files holds. A site has no such files.
            for pool in filter(None, (self._unlabelled, *self._sources)):
                stack.enter_context(pool.samples.readable())
            self._readers = stack.enter_context(workers(max(cores(), _LEAST_READERS)))
            try:
                yield
            finally:
                self._readers, self._started = None, {}

    def batch(self, step: int, stream: int = 0) -> Batch:
        picks, blocks = zip(*(self._take(pool, i, step, stream) for i, pool in enumerate(self._sources)), strict=True)
        stored = torch.cat(blocks)
        indices = np.concatenate([start + chosen for start, chosen in zip(self._starts, picks, strict=True)])
        labels = np.concatenate([pool.labels[chosen] for pool, chosen in zip(self._sources, picks, strict=True)])
        raw, images = self._prepare(stored, "augment", step, stream)
        views = count()
        unlabelled = None
        if pool := self._unlabelled:
            _, target = self._take(pool, len(self._sources), step, stream)
            unlabelled = self._prepare(target, "unlabelled", step, stream)[1]
        return Batch(
            images=images,
            labels=to_device(labels, self._device),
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

    def _take(self, pool: Pool, domain: int, step: int, stream: int) -> tuple[np.ndarray, Tensor]:
        """A domain's block of a batch: its positions in the pool, and what is stored for them."""
        if not (self._readers and pool.samples.is_slow and stream < _STREAMS_AHEAD):
            chosen = self._pick(pool, domain, step, stream)
            return chosen, pool.samples.take(pool.rows[chosen])
        steps = range(step, step + 1 + _STEPS_AHEAD)
        started = {at: read for at, read in self._started.get((domain, stream), {}).items() if at in steps}
        for at in steps:
            if at not in started:
                chosen = self._pick(pool, domain, at, stream)
                started[at] = chosen, pool.samples.start_taking(pool.rows[chosen], self._readers)
        chosen, finish = started.pop(step)
        self._started[domain, stream] = started
        return chosen, finish()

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
