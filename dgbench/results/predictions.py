"""An evaluation's stored logits, from which a score that its small record lacks can be computed."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import safetensors.numpy

from dgbench.errors import UserError
from dgbench.results.bootstrap import accuracy_interval
from dgbench.results.records import Evaluation, Scores
from dgbench.results.store import RunFolder


@dataclass(frozen=True)
class Predictions:
    ids: list[str]
    labels: np.ndarray
    logits: np.ndarray
    classes: list[str]
    """The run's, and after them those that only the target has."""
    in_val: np.ndarray | None = None
    """Which images the oracle reads, if the file says."""

    @classmethod
    def load(cls, content: bytes) -> "Predictions":
        tensors = safetensors.numpy.load(content)
        # safetensors gives the metadata only of a path, and these bytes are the ones whose hash was checked.
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        classes, ids = json.loads(header["__metadata__"]["classes"]), json.loads(tensors["ids"].tobytes())
        return cls(ids, tensors["labels"], tensors["logits"], classes, tensors.get("in_val"))

    @classmethod
    def of(cls, folder: RunFolder, evaluation: Evaluation) -> "Predictions | None":
        """None if the file is missing or damaged."""
        try:
            return cls.load(folder.read_file(evaluation.predictions))
        except (UserError, OSError):
            return None


def completed(folder: RunFolder, evaluation: Evaluation, groups: Sequence[str | None] | None = None) -> Evaluation:
    """An older evaluation with every metric and, given each scored image's group, its interval. Nothing is stored."""
    lacks_interval = groups is not None and evaluation.interval is None
    if (evaluation.scores.is_whole() and not lacks_interval) or not (stored := Predictions.of(folder, evaluation)):
        return evaluation
    anew, interval = Scores.of(stored.logits, stored.labels, stored.classes), evaluation.interval
    if groups is not None:
        interval = accuracy_interval(stored.logits.argmax(1) == stored.labels, groups)
    further = (evaluation.scores.further or {}) | (anew.further or {})  # the logits do not tell the subgroups
    undefined = tuple(name for name in anew.undefined if name not in further)
    scores = replace(evaluation.scores, further=further or None, undefined=undefined)
    return replace(evaluation, scores=scores, interval=interval)
