"""An unfinished run's state. Each file carries a checksum, and the one before the newest is kept."""

import logging
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import msgspec
import safetensors.torch
import torch

from dgbench.plumbing.files import write_bytes
from dgbench.plumbing.tensors import Tensors, snapshot, tensors_digest
from dgbench.results.records import Environment, History, Validation

log = logging.getLogger(__name__)


@dataclass
class Journal:
    """What a run has done so far, besides its tensors."""

    environment: Environment
    history: History = field(default_factory=History)
    best: Validation | None = None
    seconds: float = 0.0
    format: int = 1
    untimed_steps: int = 0
    """The steps that compiled, which `seconds` leaves out."""


def _as_tensor(content: bytes) -> torch.Tensor:
    return torch.frombuffer(bytearray(content), dtype=torch.uint8)


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _files(self) -> list[Path]:
        return sorted(self._folder.glob("step-*.safetensors"), reverse=True)

    def save(self, state: dict[str, Tensors], journal: Journal) -> None:
        tensors = snapshot(
            {f"{part}:{name}": tensor for part, named in state.items() for name, tensor in named.items()}
        )
        tensors["journal"] = _as_tensor(msgspec.json.encode(journal))
        tensors["checksum"] = _as_tensor(tensors_digest(tensors).encode())
        path = self._folder / f"step-{len(journal.history.losses):09d}.safetensors"
        write_bytes(path, safetensors.torch.save(tensors))
        for old in [file for file in self._files() if file < path][1:]:
            old.unlink(missing_ok=True)

    def newest(self) -> tuple[dict[str, Tensors], Journal] | None:
        """The latest checkpoint that is intact."""
        for path in self._files():
            try:
                tensors = safetensors.torch.load(path.read_bytes())
                if tensors.pop("checksum").numpy().tobytes() != tensors_digest(tensors).encode():
                    raise ValueError("wrong checksum")
            except FileNotFoundError:  # another process has moved on
                continue
            except (safetensors.SafetensorError, KeyError, ValueError):
                log.warning("The checkpoint %s is damaged, so the run goes on from before it.", path)
                path.unlink(missing_ok=True)
                continue
            journal = msgspec.json.decode(tensors.pop("journal").numpy().tobytes(), type=Journal)
            state: dict[str, Tensors] = defaultdict(dict)
            for key, tensor in tensors.items():
                part, _, name = key.partition(":")
                state[part][name] = tensor
            return state, journal
        return None

    def clear(self, but: int = 0) -> None:
        """`but` so many of the newest."""
        # The empty folder stays: where locks do not work, another process may be about to write into it.
        for path in self._files()[but:]:
            path.unlink(missing_ok=True)
