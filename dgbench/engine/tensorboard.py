"""A run's curves as TensorBoard's event files. They are a copy of its history, and nothing reads them back."""

import logging
import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from dgbench.dataset import may_be
from dgbench.metrics import METRICS
from dgbench.results.records import History, RunRecord, Validation
from dgbench.results.store import RunFolder

log = logging.getLogger(__name__)

_EVENTS = "events.out.tfevents.*"


def folder_of(record: RunRecord, results: Path) -> Path:
    """Such as `tensorboard/pacs_dson_without-sketch_seed0_3f9a0c1b22de`."""
    spec = record.spec
    unseen = "-".join(name for name in may_be("target", record.dataset.domains) if name not in spec.source_names)
    words = (spec.labels.dataset, spec.name, unseen and f"without-{unseen}", f"seed{spec.seed}", record.id)
    # A folder's name has at most 255 bytes.
    parts = (re.sub(r"[^\w+-]+", "-", word).encode()[:60].decode(errors="ignore") for word in words if word)
    return results / "tensorboard" / "_".join(parts)


@contextmanager
def writing(record: RunRecord, results: Path) -> Iterator[Callable[[History], None]]:
    """Gives a function that writes what a history has gained.

    It starts from nothing, since an earlier attempt may have written steps that its last checkpoint does not have.
    """
    from torch.utils.tensorboard import SummaryWriter

    folder, steps, validations = folder_of(record, results), 0, 0
    for earlier in folder.glob(_EVENTS):
        earlier.unlink(missing_ok=True)

    def write(history: History) -> None:
        nonlocal steps, validations
        for step, loss in enumerate(history.losses[steps:], steps + 1):
            writer.add_scalar("train/loss", loss, step)
        for validation in history.validations[validations:]:
            for tag, value in _scalars(validation).items():
                writer.add_scalar(tag, value, validation.step)
        steps, validations = len(history.losses), len(history.validations)
        writer.flush()

    # purge_step tells a TensorBoard that is already open to forget the earlier attempt.
    with SummaryWriter(str(folder), purge_step=0) as writer:
        log.info("TensorBoard's log is in %s.", folder)
        yield write


def write_ended(folder: RunFolder, record: RunRecord, results: Path) -> None:
    """A run that is reused may have been trained, or finished, without a log."""
    history = folder.history(record)
    with writing(record, results) as write:
        write(history)


def _scalars(validation: Validation) -> dict[str, float]:
    return {
        "validation/loss": validation.loss,
        **{f"validation/{name}": value for name in METRICS if math.isfinite(value := validation.mean(name))},
        **{f"source accuracy/{name}": scores.accuracy for name, scores in validation.sources.items()},
        **{f"method/{name}": value for name, value in validation.scalars().items()},
    }
