"""Images decoded once, into a memory-mapped uint8 array for each domain and resolution, if the disk has room."""

import logging
import math
import os
import shutil
import time
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np
from rich.filesize import decimal

from dgbench.data.files.images import DECODER_VERSION, FULL_RANGE, Unreadable, decode, tolerating
from dgbench.data.files.parallel import in_parallel
from dgbench.data.index import DomainIndex
from dgbench.errors import UserError
from dgbench.plumbing import progress
from dgbench.plumbing.files import atomic, clear_abandoned, digest, file_digest, locked
from dgbench.plumbing.notices import say_once
from dgbench.plumbing.words import count
from dgbench.protocols.schema import Protocol

log = logging.getLogger(__name__)

_SAVE_EVERY_SECONDS = 10
_SPARE_BYTES = 5 * 10**9
"""A cache leaves this much of the disk for checkpoints and results, or its own size if that is less."""


class Uncached:
    """Stands in for a domain's cache, and decodes the same pixels whenever rows of it are read."""

    def __init__(self, index: DomainIndex, protocol: Protocol) -> None:
        self._index, self._protocol = index, protocol
        self.shape = _shape(index, protocol)

    def decoding(self) -> AbstractContextManager[None]:
        """Goes around the threads that read."""
        return tolerating(self._index.truncated_ok)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return np.stack([_decode(self._index, self._protocol, row) for row in rows.tolist()])


Stored = np.ndarray | Uncached


def cache_key(index: DomainIndex, protocol: Protocol) -> str:
    """Identifies the cached pixels and their order."""
    value_range = [] if index.value_range == FULL_RANGE else list(index.value_range)
    made_by = filter(None, [index.generator, index.revisions])
    return digest([DECODER_VERSION, index.hashes, protocol.cache_size, protocol.resize, *value_range, *made_by])[:24]


def cached_images(index: DomainIndex, protocol: Protocol, cache: Path, said: set[str] | None = None) -> Stored:
    """The domain's images in the index's order, shaped N × height × width × 3. `said` has the warnings given."""
    path, shape = _path(index, protocol, cache), _shape(index, protocol)
    if not _ready(path, shape):
        with locked(path.with_suffix(".lock"), f"decoding {index.name}"):
            if not _ready(path, shape):
                if not _has_room(path, math.prod(shape)):
                    # It names no domain and no size, so that all the runs and workers of a command say it as one.
                    warning = (
                        f"{cache} has no room for all the decoded images, so some domains are decoded each time that "
                        "they are read. The results are the same, but may take longer. "
                        "To cache them, free some space or pass --data with a folder on a larger disk."
                    )
                    say_once([warning], set() if said is None else said)
                    return Uncached(index, protocol)
                images, size = count(len(index), "image"), decimal(math.prod(shape))
                log.info("Decoding %s of %s, which need %s in %s.", images, index.name, size, cache)
                _build(index, protocol, path)
    return np.memmap(path, np.uint8, "r", shape=shape)


def is_cached(index: DomainIndex, protocol: Protocol, cache: Path) -> bool:
    return _ready(_path(index, protocol, cache), _shape(index, protocol))


def _has_room(path: Path, size: int) -> bool:
    clear_abandoned(path.parent)
    needed, free = size + min(size, _SPARE_BYTES), shutil.disk_usage(path.parent).free
    if needed > free:
        # What an interrupted attempt left is only a head start, and must not be what stands in the way.
        for part in _parts(path):
            with suppress(FileNotFoundError):
                free += part.stat().st_size
                part.unlink()
    return needed <= free


def _path(index: DomainIndex, protocol: Protocol, cache: Path) -> Path:
    return cache / "images" / f"{cache_key(index, protocol)}.rgb"


def _shape(index: DomainIndex, protocol: Protocol) -> tuple[int, ...]:
    return (len(index), *protocol.cache_size, 3)


def _ready(path: Path, shape: tuple[int, ...]) -> bool:
    return path.is_file() and path.stat().st_size == math.prod(shape)


def _build(index: DomainIndex, protocol: Protocol, path: Path) -> None:
    image_bytes = math.prod(protocol.cache_size) * 3
    with atomic(path) as temporary, temporary.open("wb") as file:
        first = _resume(path, file, image_bytes)
        _save(path, temporary, file, first)
        saved_at = time.monotonic()
        with (
            progress.task(f"Decoding {index.name}", len(index), first) as update,
            tolerating(index.truncated_ok),
            in_parallel(partial(_decode, index, protocol), range(first, len(index))) as decoded,
        ):
            for done, pixels in enumerate(decoded, first + 1):
                file.write(pixels.tobytes())
                if time.monotonic() - saved_at > _SAVE_EVERY_SECONDS:
                    _save(path, temporary, file, done)
                    saved_at = time.monotonic()
                update(done)
    for part in _parts(path):
        part.unlink(missing_ok=True)


def _decode(index: DomainIndex, protocol: Protocol, row: int) -> np.ndarray:
    image = index.images[row]
    try:
        pixels = decode(image, protocol.cache_size, protocol.resize, index.value_range)
    except Unreadable as error:
        raise UserError(f"{image} cannot be read: {error}. Replace it, or delete it.") from None
    # The cache and the run are named after the files' hashes, so other pixels under those names would stay wrong.
    if isinstance(image, Path) and file_digest(image) != index.hashes[row]:
        raise UserError(f"{image} changed while {index.name} was being decoded. Repeat the command.")
    return pixels


def _parts(path: Path) -> dict[Path, int]:
    """What interrupted attempts have left: files named `<key>.<count>.part`, whose first `count` images are sound."""
    return {part: int(part.suffixes[0][1:]) for part in path.parent.glob(f"{path.stem}.*.part")}


def _save(path: Path, temporary: Path, file: BinaryIO, done: int) -> None:
    """Give the growing file a second name, which outlives this process and says how much of it is on the disk."""
    if not done:
        return
    file.flush()
    os.fsync(file.fileno())
    for part in _parts(path):
        part.unlink(missing_ok=True)
    with suppress(OSError):  # on a file system without hard links, an interrupted domain starts again
        path.with_suffix(f".{done}.part").hardlink_to(temporary)


def _resume(path: Path, file: BinaryIO, image_bytes: int) -> int:
    """Copy the images that another attempt has decoded, and count them. Its writer may be alive, so it only reads."""
    parts, copied = _parts(path), 0
    if parts:
        best = max(parts, key=parts.__getitem__)
        with suppress(FileNotFoundError), best.open("rb") as source:
            while copied < parts[best] and len(pixels := source.read(image_bytes)) == image_bytes:
                file.write(pixels)
                copied += 1
    return copied
